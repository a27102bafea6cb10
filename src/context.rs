//! What all the volumes of one run share.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::clock::{Deadline, SystemClock};
use crate::cloud::{Cloud, Pace, Provider, registry};
use crate::config::Globals;
use crate::disk::Site;
use crate::error::Result;
use crate::files::{self, Lock};
use crate::state::locks;
use crate::state::record::Records;

/// How long a command that only asks waits for the cloud, unless `--timeout` is given.
const QUERY_TIME: Duration = Duration::from_secs(60);

/// One run's cloud, deadline and records.
pub struct Context {
    provider: Box<dyn Provider>,
    pace: Pace,
    deadline: Deadline,
    pub records: Records,
    /// How long a new volume may be missing from the cloud's lists.
    pub list_lag: Duration,
    /// As the booted system has it.
    pub state_dir: PathBuf,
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
        let provider = (kind.open)(&globals.cloud, &state_dir)?;
        Ok(Self {
            list_lag: globals.list_lag()?.unwrap_or(provider.profile().list_lag),
            provider,
            pace: Pace::default(),
            deadline: Deadline::after(Instant::now(), globals.timeout()),
            records: Records::new(&state_dir),
            state_dir: std::path::absolute(globals.state_dir()).unwrap_or_default(),
            root: root.map(Path::to_owned),
        })
    }

    pub fn cloud(&self) -> Cloud<'_> {
        Cloud::new(&*self.provider, &SystemClock, &self.pace, self.deadline)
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
        locks::wait_for(name, self.deadline)
    }
}
