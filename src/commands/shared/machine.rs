//! What a command needs of the machine that it is run on.

use std::time::Duration;

use crate::cloud::{Cloud, Fault, Node, registry};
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

/// This machine, as the default of `argument`. Outside the cloud, metadata is not waited for.
pub(crate) fn this_node(cloud: Cloud<'_>, argument: &str) -> Result<Node> {
    if registry::is_in_a_cloud() {
        return Ok(cloud.for_person().node()?);
    }
    cloud.within(Duration::ZERO).node().map_err(|cause| {
        if cause.fault() == Fault::Usage {
            return cause.into();
        }
        Error::usage(format!(
            "this machine is not an instance of the cloud ({})",
            cause.summary()
        ))
        .fix(format!("Give {argument}"))
    })
}
