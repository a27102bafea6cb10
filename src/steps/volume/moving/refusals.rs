//! Volumes that cannot move.

use super::{copy, tags};
use crate::cloud::{Cloud, TagFilter, Volume, VolumeState};
use crate::error::{Error, Exit, Result};
use crate::steps::claim::move_tags::{self, RUN_TAG, STAGE_TAG, Stage};
use crate::steps::claim::{self, CREATE_TAG, SLOT_TAG};
use crate::steps::volume::{condition, is_free, is_reserved};

/// What can be refused before anything is changed.
pub fn check_movable(cloud: Cloud<'_>, source: &Volume, zone: &str) -> Result<()> {
    let id = &source.id;
    refuse_foreign_stage(source)?;
    if !is_free(source) {
        return Err(in_use(source));
    }
    claim::refuse_multi_attach(source)?;
    if source.multi_zone {
        let what = format!("{id} is a Multi-AZ volume, which a copy would not be");
        return Err(Error::new(Exit::Refused, what)
            .fix("Fail it over to its standby zone with EC2's FailoverVolumes"));
    }
    tags::check_fit(source, cloud.provider.tag_limits())?;
    cloud.call(|provider, deadline| {
        provider.prepare_create(&mut copy::request(source, zone), deadline)
    })?;
    if let Some((_, purpose)) = source
        .tags
        .get(CREATE_TAG)
        .and_then(|mark| mark.split_once(':'))
    {
        let unused = [TagFilter::equals(CREATE_TAG, format!("pending:{purpose}"))];
        let is_twin = |other: &Volume| {
            let competes = other.zone == source.zone || !source.tags.contains_key(SLOT_TAG);
            other.id != *id && other.state != VolumeState::Gone && competes
        };
        if let Some(twin) = cloud
            .call(|provider, deadline| provider.volumes(&unused, deadline))?
            .into_iter()
            .find(is_twin)
        {
            let what = format!(
                "{} is an unused twin of {id}, which a node would take during the move",
                twin.id
            );
            return Err(Error::new(Exit::Refused, what)
                .fix(format!("Run volinit volume delete {}", twin.id)));
        }
    }
    for key in source.tags.keys().filter(|key| is_reserved(key)) {
        log::warn!(
            "the tag {key} is AWS's own, so it stays on {id}, and the copy will not have it"
        );
    }
    // Without the right to remove tags, a move could be neither finished nor called off.
    Ok(cloud.call(|provider, deadline| provider.remove_tags(id, &[RUN_TAG.into()], deadline))?)
}

pub fn refuse_foreign_stage(source: &Volume) -> Result<()> {
    match (Stage::of(&source.tags), move_tags::unfinished(source)) {
        (Some(Stage::DraftOf(_)), Some(wait)) => Err(wait.into_error()),
        (Some(Stage::Unknown), _) => {
            let what = format!(
                "the tag {STAGE_TAG} of {} was not written by this release",
                source.id
            );
            Err(Error::new(Exit::Refused, what).fix("Use the volinit that began the move"))
        }
        _ => Ok(()),
    }
}

pub fn in_use(source: &Volume) -> Error {
    Error::new(
        Exit::Unavailable,
        format!("{}, and only a free volume can move", condition(source)),
    )
    .fix("Run volinit down there, then move it")
}
