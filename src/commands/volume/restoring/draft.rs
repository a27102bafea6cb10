//! The restored volume, while it has none of the tags.

use super::slot::Slot;
use crate::cloud::{Cloud, NewVolume, Snapshot, Tags, VolumeState};
use crate::commands::volume::moving::{copy, watch::RESUME};
use crate::commands::volume::shared::lookup::existing;
use crate::commands::volume::shared::tags::nonce;
use crate::commands::volume::shared::zone;
use crate::error::{Exit, Result};
use crate::state::tags::RestoreRole;
use crate::wait::{Polling, Wait};

/// A volume like the old one, or as configured if that is lost. `None` if it exists already.
pub(super) fn request(
    cloud: Cloud<'_>,
    slot: &Slot<'_>,
    source: &str,
    snapshot: &Snapshot,
    zone_flag: Option<&str>,
) -> Result<Option<NewVolume>> {
    if slot.new.is_some() {
        return Ok(None);
    }
    let configured = &slot.selection.spec.options;
    let zone = match (&slot.old, zone_flag) {
        (Some(old), None) => old.zone.clone(),
        _ => zone::choose(cloud, zone_flag, &snapshot.tags)?,
    };
    let mut request = match &slot.old {
        Some(old) => copy::request(old, &zone),
        None => NewVolume {
            zone: Some(zone),
            name: None,
            tags: Tags::new(),
            token: String::new(),
            options: configured.clone(),
        },
    };
    let options = &mut request.options;
    options.size_gib = options.size_gib.max(Some(snapshot.size_gib));
    options.from_snapshot = Some(snapshot.id.clone());
    options.from_volume = None;
    options.initialization_rate = configured.initialization_rate;
    for tag in &configured.extra_tags {
        request
            .tags
            .insert(tag.key.clone(), tag.value.clone().unwrap_or_default());
    }
    request
        .tags
        .extend(slot.mark(RestoreRole::Draft, source).tag());
    // A rerun finds the draft by its mark. A token that it shared could lead back to a volume with newer data.
    request.token = format!("volinit-restore-{}", nonce());
    cloud.call(|provider, deadline| provider.provisioning()?.prepare(&mut request, deadline))?;
    Ok(Some(request))
}

pub(super) fn make(
    cloud: Cloud<'_>,
    slot: &mut Slot<'_>,
    request: Option<NewVolume>,
) -> Result<()> {
    if let Some(request) = request {
        let new = copy::create(cloud, request, &mut || Ok(()))?;
        log::info!(
            "created {} from {}",
            new.id,
            new.source.as_deref().unwrap_or_default()
        );
        slot.new = Some(new);
    }
    let mut waiter = cloud.waiter(Polling::Command);
    while let Some(new) = slot
        .new
        .as_mut()
        .filter(|new| new.state == VolumeState::Creating)
    {
        waiter.wait(Wait::new(
            Exit::Cloud,
            format!("{} is being created", new.id),
            RESUME,
        ))?;
        *new = existing(cloud, &new.id)?;
    }
    Ok(())
}
