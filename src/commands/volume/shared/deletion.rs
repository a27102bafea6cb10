//! Deleting a volume, once it has finished being made or detached.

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
        if let Some(volume) = &last_seen {
            if volume.is_gone() {
                return Ok(Deletion {
                    last_seen,
                    was_needed: false,
                });
            }
            refuse_attached(volume)?;
            if !volume.attachments.is_empty() || volume.state == VolumeState::Creating {
                waiter.wait(Wait::new(
                    Exit::Unavailable,
                    condition(volume),
                    "Run it again",
                ))?;
                continue;
            }
        }

        // A volume too new to be described can be deleted all the same, so the cloud is always asked.
        let Err(error) = cloud.delete(id) else {
            return Ok(Deletion {
                last_seen,
                was_needed: true,
            });
        };
        match (error.fault(), &last_seen) {
            (Fault::Conflict, None) if error.proves_attachment() => return Err(error.into()),
            (Fault::Conflict | Fault::NotFound, None) => {
                return Ok(Deletion {
                    last_seen,
                    was_needed: false,
                });
            }
            // An earlier try worked, and its reply was lost.
            (Fault::NotFound, Some(_)) => {
                return Ok(Deletion {
                    last_seen,
                    was_needed: true,
                });
            }
            (Fault::Conflict, Some(_)) if waiter.elapsed() < DESCRIPTION_LAG => {
                waiter.wait(Wait::new(
                    Exit::Unavailable,
                    error.summary(),
                    "Run it again",
                ))?;
            }
            _ => return Err(error.into()),
        }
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
