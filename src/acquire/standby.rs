//! What `up` does on a node that is warming, is leaving or has left.

use crate::cloud::Cloud;
use crate::error::{Error, Exit, Result};
use crate::state::leaving;
use crate::wait::{Polling, Wait};

const FIX: &str = "It claims no volume until it is in service";

/// Set while the cloud keeps this instance out of service. It fails while `group leave` is at
/// work, since that needs the locks which a waiting run holds.
pub(crate) fn standby(cloud: Cloud<'_>) -> Result<Option<Wait>> {
    let Some(reason) = cloud.standby_reason()? else {
        return Ok(None);
    };
    if leaving::unfinished().exists() {
        let what = format!("`group leave` is freeing this node's volumes: {reason}");
        return Err(Error::new(Exit::Unavailable, what).fix(FIX));
    }
    Ok(Some(Wait::new(Exit::Unavailable, reason, FIX)))
}

/// Fails while `group leave` is at work, and otherwise asks nobody.
pub(crate) fn give_way(cloud: Cloud<'_>) -> Result<()> {
    if leaving::unfinished().exists() {
        standby(cloud)?;
    }
    Ok(())
}

/// A node that has left does not even mount a volume that is still attached.
pub(super) fn await_return(cloud: Cloud<'_>) -> Result<()> {
    if !leaving::out_of_service().exists() {
        return give_way(cloud);
    }
    let mut waiter = cloud.waiter(Polling::Claim);
    while let Some(wait) = standby(cloud)? {
        waiter.wait(wait)?;
    }
    Ok(())
}
