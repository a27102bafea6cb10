//! Finding out whether an earlier run finished the move.

use super::tags;
use super::watch::{SourceWatch, leave};
use crate::acquire::refusals::condition;
use crate::cloud::{Cloud, TagFilter, Volume};
use crate::commands::volume::shared::lookup::live;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::{MoveStage, STAGE_TAG};

/// The copy that an earlier run gave the tags to. `source` is from [`SourceWatch::take_over`].
pub(crate) fn finished_copy(
    cloud: Cloud<'_>,
    watch: &SourceWatch<'_>,
    source: &Volume,
) -> Result<Option<Volume>> {
    let id = &source.id;
    let mut vanished = None;
    match MoveStage::of(&source.tags) {
        Some(MoveStage::To(copy_id)) => match describe_copy(cloud, watch, &copy_id)? {
            Some(copy) if !is_draft_of(&copy, id) => return Ok(Some(copy)),
            Some(_) => {}
            None => vanished = Some(copy_id),
        },
        Some(MoveStage::Started) => {}
        _ => return Ok(None),
    }
    // Of two runs at once, the one that lost can still overwrite the stage that the other finished with.
    if let Some(copy) = copy_with_the_tags(cloud, source)? {
        cloud.set_tags(id, &MoveStage::To(copy.id.clone()).tag())?;
        return Ok(Some(copy));
    }
    if let Some(copy_id) = vanished {
        leave(cloud, id);
        let what =
            format!("{id} was moved to {copy_id}, which is gone, and lacks what was written there");
        let fix = format!(
            "If no newer copy exists, remove the tag {STAGE_TAG} from {id} and run this again"
        );
        return Err(Error::new(Exit::Refused, what).fix(fix));
    }
    Ok(None)
}

pub(crate) fn is_draft_of(copy: &Volume, source: &VolumeId) -> bool {
    MoveStage::of(&copy.tags) == Some(MoveStage::DraftOf(source.clone()))
}

/// A draft is about to be discarded, so an old description of one is not good enough.
fn describe_copy(
    cloud: Cloud<'_>,
    watch: &SourceWatch<'_>,
    copy_id: &VolumeId,
) -> Result<Option<Volume>> {
    match live(cloud, copy_id)? {
        Some(copy) if is_draft_of(&copy, watch.id) => {
            let copy = watch.take_over(cloud, copy_id)?;
            leave(cloud, copy_id);
            Ok(Some(copy))
        }
        other => Ok(other),
    }
}

fn copy_with_the_tags(cloud: Cloud<'_>, source: &Volume) -> Result<Option<Volume>> {
    let carried = tags::carried(&source.tags);
    let copies = cloud.list(&[TagFilter::equals(
        STAGE_TAG,
        MoveStage::From(source.id.clone()).value(),
    )])?;
    Ok(copies
        .into_iter()
        .find(|copy| !copy.is_gone() && carried.keys().all(|key| copy.tags.contains_key(key))))
}

/// A finished copy is the answer only if it is in `zone`, and has not moved on.
pub(crate) fn accept(source: &Volume, copy: Volume, zone: &str) -> Result<Volume> {
    let moved = format!("{} was moved to {} in {}", source.id, copy.id, copy.zone);
    let stage = MoveStage::of(&copy.tags);
    if let Some(MoveStage::To(next)) = &stage {
        return Err(
            Error::new(Exit::Refused, format!("{moved}, and that to {next}"))
                .fix("Move the newest copy"),
        );
    }
    if stage == Some(MoveStage::Started) || copy.zone != zone {
        let fix = format!(
            "That has the current data: volinit volume move {} --zone {zone}",
            copy.id
        );
        return Err(Error::new(Exit::Refused, moved).fix(fix));
    }
    if !source.is_free() {
        log::warn!(
            "{}; what is written there is not in the copy",
            condition(source)
        );
    }
    log::info!("{moved} already");
    Ok(copy)
}
