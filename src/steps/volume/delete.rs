//! `volume delete`.

use serde_json::json;

use super::progress::Progress;
use super::view::{self, Shown};
use super::{LAG, condition, no_such};
use crate::cloud::{AttachmentState, Cloud, Fault, Volume, VolumeState};
use crate::error::{Error, Exit, Result};
use crate::steps::claim::Wait;

pub fn delete(cloud: Cloud<'_>, id: &str) -> Result<Shown> {
    let (volume, deleted) = delete_when_free(cloud, id)?;
    let known = volume.unwrap_or_else(|| Volume {
        id: id.into(),
        ..Volume::default()
    });
    let mut json = view::details(
        cloud,
        &Volume {
            status: "deleted".into(),
            attachments: Vec::new(),
            ..known
        },
    );
    json["deleted"] = json!(deleted);
    let text = if deleted {
        format!("deleted {id}")
    } else {
        format!("{}; nothing to delete", no_such(cloud, id))
    };
    Ok(Shown { json, text })
}

/// The volume as last seen, and whether there was one to delete.
pub(super) fn delete_when_free(cloud: Cloud<'_>, id: &str) -> Result<(Option<Volume>, bool)> {
    let mut progress = Progress::new(cloud);
    loop {
        let volume = cloud.call(|provider, deadline| provider.volume(id, deadline))?;
        if volume
            .as_ref()
            .is_some_and(|volume| volume.state == VolumeState::Gone)
        {
            return Ok((volume, false));
        }
        let passing = volume.as_ref().map(passing_state).transpose()?.flatten();
        // A volume too new to be described can be deleted all the same, so the cloud is always asked.
        let reason = match passing {
            Some(reason) => reason,
            None => match cloud.call(|provider, deadline| provider.delete(id, deadline)) {
                Ok(()) => return Ok((volume, true)),
                Err(error)
                    if matches!(error.fault(), Fault::NotFound | Fault::Conflict)
                        && volume.is_none() =>
                {
                    return match error.fault() == Fault::Conflict && error.code() == "VolumeInUse" {
                        true => Err(error.into()),
                        false => Ok((None, false)),
                    };
                }
                Err(error) if error.fault() == Fault::NotFound => return Ok((volume, true)),
                Err(error) if error.fault() == Fault::Conflict && progress.elapsed() < LAG => {
                    error.summary()
                }
                Err(error) => return Err(error.into()),
            },
        };
        progress.wait(Wait::new(Exit::Unavailable, reason, "Run it again"))?;
    }
}

/// What must end before it can be deleted. An error if that will not end by itself.
fn passing_state(volume: &Volume) -> Result<Option<String>> {
    if volume
        .attachments
        .iter()
        .any(|attachment| attachment.state != AttachmentState::Detaching)
    {
        let what = format!("{}, so it is not deleted", condition(volume));
        return Err(Error::new(Exit::Unavailable, what)
            .fix("Run volinit down there, or volinit volume detach"));
    }
    let is_passing = !volume.attachments.is_empty() || volume.state == VolumeState::Creating;
    Ok(is_passing.then(|| condition(volume)))
}
