//! `volume delete`.

use serde_json::json;

use super::shared::details::details;
use crate::acquire::deletion::{Deletion, delete_when_free, refuse_attached};
use crate::acquire::lookup::{live, no_such};
use crate::cloud::{Cloud, Volume};
use crate::commands::shared::view::{Shown, cell};
use crate::error::Result;
use crate::identity::VolumeId;
use crate::state::tags::descriptive;
use crate::text::printable;

pub(crate) fn delete(cloud: Cloud<'_>, id: &VolumeId) -> Result<Shown> {
    let Deletion {
        last_seen,
        was_needed,
    } = delete_when_free(cloud, id)?;
    let mut volume = last_seen.unwrap_or_else(|| Volume::undescribed(id.clone()));
    volume.status = "deleted".into();
    volume.attachments.clear();

    let mut json = details(cloud, &volume);
    json["deleted"] = json!(was_needed);
    let text = if was_needed {
        format!("deleted {id}")
    } else {
        format!("{}; nothing to delete", no_such(cloud, id))
    };
    Ok(Shown { json, text })
}

/// What [`delete`] would take away.
pub(crate) fn preview_delete(cloud: Cloud<'_>, id: &VolumeId) -> Result<Shown> {
    let live = live(cloud, id)?;
    let text = match &live {
        Some(volume) => {
            refuse_attached(volume)?;
            let tags = cell(&json!(descriptive(&volume.tags)));
            printable(&format!(
                "would delete {id}: {} GiB in {}, tagged {tags}",
                volume.size_gib, volume.zone
            ))
        }
        None => format!("{}; nothing to delete", no_such(cloud, id)),
    };
    let mut json = details(
        cloud,
        &live.unwrap_or_else(|| Volume::undescribed(id.clone())),
    );
    json["deleted"] = json!(false);
    Ok(Shown { json, text })
}
