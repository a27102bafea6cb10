//! What `volume move` prints.

use serde_json::{Value, json};

use super::shared::details::details;
use crate::backup::{self, Moved};
use crate::commands::shared::view::Shown;
use crate::context::Context;
use crate::error::Result;
use crate::identity::VolumeId;

/// One object for each volume, and one line with its ID.
pub(crate) fn move_to(
    context: &Context,
    ids: &[VolumeId],
    zone_flag: Option<&str>,
) -> Result<Shown> {
    let cloud = context.cloud();
    cloud.require_snapshots()?;
    let (mut objects, mut lines) = (Vec::new(), Vec::new());
    for Moved { source, volume } in backup::move_volumes(cloud, context, ids, zone_flag)? {
        let mut object = details(cloud, &volume);
        object["moved_from"] = json!(Some(source).filter(|source| *source != volume.id));
        objects.push(object);
        lines.push(volume.id.to_string());
    }
    Ok(Shown {
        json: Value::Array(objects),
        text: lines.join("\n"),
    })
}
