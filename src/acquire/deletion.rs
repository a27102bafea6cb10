//! Deleting a volume, once it has finished being made or detached.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use crate::acquire::refusals::condition;
use crate::cloud::{AttachmentState, Cloud, DESCRIPTION_LAG, Fault, Volume, VolumeState};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::wait::{Polling, Wait};

/// How a deletion ended.
pub(crate) struct Deletion {
    pub last_seen: Option<Volume>,
    /// False if there was nothing to delete.
    pub was_needed: bool,
}

pub(crate) fn delete_when_free(cloud: Cloud<'_>, id: &VolumeId) -> Result<Deletion> {
    let mut waiter = cloud.waiter(Polling::Command);
    loop {
        let last_seen = cloud.describe(id)?;
        let reason = match try_to_delete(cloud, id, last_seen.as_ref(), waiter.elapsed())? {
            Break(was_needed) => {
                return Ok(Deletion {
                    last_seen,
                    was_needed,
                });
            }
            Continue(reason) => reason,
        };
        waiter.wait(Wait::new(Exit::Unavailable, reason, "Run it again"))?;
    }
}

/// Ends with whether there was anything to delete, or goes on with the reason to wait.
fn try_to_delete(
    cloud: Cloud<'_>,
    id: &VolumeId,
    seen: Option<&Volume>,
    waited: Duration,
) -> Result<ControlFlow<bool, String>> {
    if let Some(volume) = seen {
        if volume.is_gone() {
            return Ok(Break(false));
        }
        refuse_attached(volume)?;
        if !volume.attachments.is_empty() || volume.state == VolumeState::Creating {
            return Ok(Continue(condition(volume)));
        }
    }
    // A volume too new to be described can be deleted all the same, so the cloud is always asked.
    let Err(error) = cloud.delete(id) else {
        return Ok(Break(true));
    };
    match (error.fault(), seen) {
        (Fault::Conflict, None) if error.proves_attachment() => Err(error.into()),
        (Fault::Conflict | Fault::NotFound, None) => Ok(Break(false)),
        // An earlier try worked, and its reply was lost.
        (Fault::NotFound, Some(_)) => Ok(Break(true)),
        (Fault::Conflict, Some(_)) if waited < DESCRIPTION_LAG => Ok(Continue(error.summary())),
        _ => Err(error.into()),
    }
}

pub(crate) fn refuse_attached(volume: &Volume) -> Result<()> {
    if volume
        .attachments
        .iter()
        .all(|attachment| attachment.state == AttachmentState::Detaching)
    {
        return Ok(());
    }
    let what = format!("{}, so it is not deleted", condition(volume));
    Err(Error::new(Exit::Unavailable, what).fix("Run volinit down there, or volinit volume detach"))
}
