//! What each command does, told in terms of `cloud` and `disk`.

mod check;
pub mod claim;
mod down;
mod format;
pub mod group;
pub mod host;
#[cfg(feature = "aws")]
pub mod iam_policy;
mod locate;
mod no_attach;
mod preview;
pub mod record;
pub mod report;
mod side_by_side;
mod status;
mod survey;
mod up;
pub mod volume;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use self::check::check;
pub use self::down::{detach_and_wait, down, down_directory};
pub use self::format::format;
pub use self::preview::preview;
use self::record::Records;
pub use self::status::status;
pub use self::up::{preflight, up};
use crate::clock::{Deadline, SystemClock};
use crate::cloud::{Cloud, Pace, Provider, ProviderKind};
use crate::config::{Globals, VolumeSpec};
use crate::disk::Plan;
use crate::error::{Error, Exit, Result};
use crate::files::{self, Lock};
use crate::logging::WaitLog;

/// The tag, and its value, that `--format tagged` asks for.
pub const FORMAT_TAG: (&str, &str) = ("volinit:format", "allowed");
/// A command that only asks is run by a person, who should not wait for the whole deadline.
const QUESTION_TIME: Duration = Duration::from_secs(15);
const LOCK_POLL: Duration = Duration::from_millis(50);

/// What all the volumes of one run share.
pub struct Context {
    provider: Box<dyn Provider>,
    pace: Pace,
    deadline: Deadline,
    pub records: Records,
    /// An initramfs's new root.
    pub root: Option<PathBuf>,
}

impl Context {
    /// Starts the deadline, and contacts nothing.
    pub fn new(globals: &Globals, root: Option<&Path>) -> Result<Self> {
        let state_dir = files::under(root, &globals.state_dir());
        let kind = globals
            .provider
            .map_or_else(|| ProviderKind::detect(&globals.cloud), Ok)?;
        Ok(Self {
            provider: kind.open(&globals.cloud, &state_dir)?,
            pace: Pace::default(),
            deadline: Deadline::after(Instant::now(), globals.timeout()),
            records: Records::new(&state_dir),
            root: root.map(Path::to_owned),
        })
    }

    pub fn cloud(&self) -> Cloud<'_> {
        Cloud::new(&*self.provider, &SystemClock, &self.pace, self.deadline)
    }

    /// For a command that only asks: it is patient only if `--timeout` says so.
    pub fn for_query(&self, globals: &Globals) -> Cloud<'_> {
        self.cloud()
            .within(globals.timeout.unwrap_or(QUESTION_TIME * 4))
    }

    fn plan(&self, spec: &VolumeSpec) -> Plan {
        Plan {
            root: self.root.clone(),
            deadline: self.deadline,
            ..spec.disk.clone()
        }
    }

    /// Waits until no other run on this node is working on `name`.
    pub fn lock(&self, name: &str) -> Result<Option<Lock>> {
        let (cloud, mut waiting) = (self.cloud(), WaitLog::default());
        let reason = "another volinit on this node is working on this volume";
        loop {
            match Lock::try_take(name) {
                Ok(None) => waiting.say(cloud.now(), reason),
                Ok(lock) => return Ok(lock),
                // Formatting has a lock of its own, on the device.
                Err(cause) => {
                    log::warn!(
                        "cannot lock in {}, so other runs are not kept out: {cause}",
                        files::RUN_DIR
                    );
                    return Ok(None);
                }
            }
            if !cloud.pause(LOCK_POLL) {
                return Err(Error::new(Exit::Unavailable, reason)
                    .at("gave up at the --timeout")
                    .fix("Let it finish"));
            }
        }
    }
}

pub fn require_root() -> Result<()> {
    match rustix::process::geteuid().is_root() {
        true => Ok(()),
        false => Err(
            Error::usage("this command works on block devices, which needs root")
                .fix("Run it with sudo"),
        ),
    }
}
