//! `volume delete`.

use serde_json::json;

use super::shared::deletion::{Deletion, delete_when_free};
use super::shared::details::details;
use super::shared::lookup::no_such;
use crate::cloud::{Cloud, Volume};
use crate::commands::shared::view::Shown;
use crate::error::Result;
use crate::identity::VolumeId;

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
