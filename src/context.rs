//! What all the volumes of one run share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::clock::{Deadline, SystemClock};
use crate::cloud::{Cloud, Pace, Provider, registry};
use crate::config::Globals;
use crate::disk::Site;
use crate::error::Result;
use crate::files::{self, Lock};
use crate::state::ledger::Ledger;
use crate::state::locks;

/// How long a command that only asks waits for the cloud, unless `--timeout` is given.
const QUERY_TIME: Duration = Duration::from_secs(60);

/// One run's cloud, deadline and ledger.
#[derive(Clone)]
pub struct Context {
    provider: Arc<dyn Provider>,
    pace: Arc<Pace>,
    deadline: Deadline,
    pub ledger: Arc<Ledger>,
    /// How long a new volume may be missing from the cloud's lists.
    pub list_lag: Duration,
    /// As the booted system has it.
    pub state_dir: PathBuf,
    /// Whether a hook has this node free its volumes before it is terminated.
    pub has_terminate_hook: bool,
    /// An initramfs's new root.
    root: Option<PathBuf>,
}

impl Context {
    /// Starts the deadline, and contacts nothing.
    pub fn new(globals: &Globals, root: Option<&Path>) -> Result<Self> {
        let state_dir = files::under(root, &globals.state_dir());
        let kind = match globals.provider {
            Some(kind) => kind,
            None => registry::detect(&globals.cloud)?,
        };
        Self::with((kind.open)(&globals.cloud, &state_dir)?, globals, root)
    }

    /// For `check`, which still looks at the machine where the cloud's settings are wrong.
    pub fn without_cloud(globals: &Globals) -> Result<Self> {
        Self::with(registry::no_cloud(), globals, None)
    }

    fn with(provider: Box<dyn Provider>, globals: &Globals, root: Option<&Path>) -> Result<Self> {
        Ok(Self {
            list_lag: globals.list_lag()?.unwrap_or(provider.profile().list_lag),
            provider: provider.into(),
            pace: Arc::new(Pace::of_this_node()),
            deadline: Deadline::after(Instant::now(), globals.timeout()),
            ledger: Arc::new(Ledger::new(&files::under(root, &globals.state_dir()))),
            state_dir: std::path::absolute(globals.state_dir()).unwrap_or_default(),
            has_terminate_hook: globals.terminate_hook.is_some(),
            root: root.map(Path::to_owned),
        })
    }

    /// The same run, with `limit` from now in place of its deadline.
    #[must_use]
    pub fn with_new_deadline(&self, limit: Duration) -> Self {
        Self {
            deadline: Deadline::after(Instant::now(), limit),
            ..self.clone()
        }
    }

    pub fn cloud(&self) -> Cloud<'_> {
        let mut cloud = Cloud::new(&*self.provider, &SystemClock, &self.pace, self.deadline);
        cloud.state_dir = Some(self.ledger.state_dir());
        cloud
    }

    /// The cloud for a command that only asks, and should not keep a person for the whole deadline.
    pub fn for_query(&self, globals: &Globals) -> Cloud<'_> {
        self.cloud().within(globals.timeout.unwrap_or(QUERY_TIME))
    }

    pub fn site(&self) -> Site<'_> {
        Site {
            root: self.root.as_deref(),
            deadline: self.deadline,
        }
    }

    /// Waits until no other run on this node is working on `name`: a selector's key or a volume's ID.
    pub fn lock(&self, name: &str) -> Result<Option<Lock>> {
        let lock = self.lock_or(name, &|| {});
        self.ledger.refresh();
        lock
    }

    /// Calls `before_waiting` if another run has the lock, and leaves the ledger as it was read.
    pub fn lock_or(&self, name: &str, before_waiting: &dyn Fn()) -> Result<Option<Lock>> {
        locks::wait_for(name, self.deadline, before_waiting)
    }
}
