//! `volume tag`.

use super::shared::details::details;
use crate::acquire::lookup::existing;
use crate::cloud::{Cloud, TagFilter, Tags};
use crate::commands::shared::view::{Shown, cell};
use crate::error::{Error, Result};
use crate::identity::VolumeId;
use crate::state::tags::is_reserved;
use crate::text::printable;

/// New tags are written first, so that a volume is never without both its old and its new ones.
pub(crate) fn tag(
    cloud: Cloud<'_>,
    id: &VolumeId,
    add: &[TagFilter],
    remove: &[String],
) -> Result<Shown> {
    cloud.profile().tag_limits.check(add)?;
    let mut added = Tags::new();
    for TagFilter { key, value } in add {
        let Some(value) = value else {
            return Err(Error::usage(format!("the tag {key} has no value"))
                .fix(format!("Write {key}=VALUE, or --remove {key}")));
        };
        if added.insert(key.clone(), value.clone()).is_some() || remove.contains(key) {
            return Err(Error::usage(format!("the tag {key} is given twice")).fix("Keep one"));
        }
    }
    if let Some(key) = added.keys().chain(remove).find(|key| is_reserved(key)) {
        return Err(Error::usage(format!("the tag {key} is reserved")).fix("Use another key"));
    }

    let mut volume = existing(cloud, id)?;
    if !added.is_empty() {
        cloud.set_tags(id, &added)?;
    }
    if !remove.is_empty() {
        cloud.remove_tags(id, remove)?;
    }
    let before = volume.tags.clone();
    volume.tags.extend(added);
    volume.tags.retain(|key, _| !remove.contains(key));
    if !volume.holders().is_empty()
        && before
            .iter()
            .any(|(key, value)| volume.tags.get(key) != Some(value))
    {
        log::warn!(
            "{id} is in use; if its node selects it by a tag that has changed, change the selector too"
        );
    }
    let json = details(cloud, &volume);
    let text = printable(&format!("{id}: {}", cell(&json["tags"])));
    Ok(Shown { json, text })
}
