//! Volumes that cannot move.

use super::{copy, tags};
use crate::acquire::refusals::{condition, refuse_multi_attach, unfinished_move};
use crate::cloud::{Cloud, TagFilter, Volume, registry};
use crate::error::{Error, Exit, Result};
use crate::state::tags::{
    CREATE_TAG, CreateMark, MoveStage, RUN_TAG, SLOT_TAG, STAGE_TAG, pending,
};

/// What can be refused before anything is changed.
pub(crate) fn check_movable(cloud: Cloud<'_>, source: &Volume, zone: &str) -> Result<()> {
    let id = &source.id;
    refuse_foreign_stage(source)?;
    if !source.is_free() {
        return Err(in_use(source));
    }
    refuse_multi_attach(source)?;
    if source.multi_zone {
        let what = format!("{id} is a Multi-AZ volume, which a copy would not be");
        return Err(Error::new(Exit::Refused, what)
            .fix("Fail it over to its standby zone with EC2's FailoverVolumes"));
    }
    tags::check_fit(source, cloud.profile().tag_limits)?;
    cloud.call(|provider, deadline| {
        provider
            .provisioning()?
            .prepare(&mut copy::request(source, zone), deadline)
    })?;
    refuse_unused_duplicate(cloud, source)?;
    for key in source.tags.keys() {
        if let Some(owner) = registry::reserver_of(key) {
            log::warn!(
                "the tag {key} is {}'s own, so it stays on {id}, and the copy will not have it",
                owner.title
            );
        }
    }
    // Without the permission to remove tags, a move could be neither finished nor called off.
    Ok(cloud.remove_tags(id, &[RUN_TAG.into()])?)
}

fn refuse_unused_duplicate(cloud: Cloud<'_>, source: &Volume) -> Result<()> {
    let Some(mark) = CreateMark::of(&source.tags) else {
        return Ok(());
    };
    for other in cloud.list(&[TagFilter::equals(CREATE_TAG, pending(mark.purpose))])? {
        let competes = other.zone == source.zone || !source.tags.contains_key(SLOT_TAG);
        if competes && other.id != source.id && !other.is_gone() {
            let what = format!(
                "{} is an unused duplicate of {}, which a node would take during the move",
                other.id, source.id
            );
            return Err(Error::new(Exit::Refused, what)
                .fix(format!("Run volinit volume delete {}", other.id)));
        }
    }
    Ok(())
}

pub(crate) fn refuse_foreign_stage(source: &Volume) -> Result<()> {
    match (MoveStage::of(&source.tags), unfinished_move(source)) {
        (Some(MoveStage::DraftOf(_)), Some(wait)) => Err(wait.into_error()),
        (Some(MoveStage::Unknown), _) => {
            let what = format!(
                "the tag {STAGE_TAG} of {} was not written by this release",
                source.id
            );
            Err(Error::new(Exit::Refused, what).fix("Use the volinit that began the move"))
        }
        _ => Ok(()),
    }
}

pub(crate) fn in_use(source: &Volume) -> Error {
    Error::new(
        Exit::Unavailable,
        format!("{}, and only a free volume can move", condition(source)),
    )
    .fix("Run volinit down there, then move it")
}
