//! What a command needs of the machine that it is run on.

use crate::error::{Error, Result};

pub(crate) fn require_root() -> Result<()> {
    if rustix::process::geteuid().is_root() {
        return Ok(());
    }
    Err(
        Error::usage("this command works on block devices, which needs root")
            .fix("Run it with sudo"),
    )
}
