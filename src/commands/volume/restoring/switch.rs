//! Passing the tags from all the old volumes to all the new ones.

use super::slot::{Slot, refuse_attached};
use super::source::Source;
use crate::acquire::refusals::condition;
use crate::cloud::{Cloud, Snapshot, Tags, VolumeState};
use crate::commands::volume::moving::tags;
use crate::commands::volume::shared::lookup::existing;
use crate::commands::volume::shared::tags::{descriptive, nonce};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::order::gather;
use crate::state::tags::{MoveStage, RESTORE_TAG, RUN_TAG, RestoreRole, STAGE_TAG};

pub(super) fn switch(cloud: Cloud<'_>, slots: &mut [Slot<'_>], source: &Source) -> Result<()> {
    let run = Tags::from([(RUN_TAG.into(), nonce())]);
    for slot in slots.iter_mut().filter(|slot| !slot.is_finished) {
        refresh_new(cloud, slot, &run)?;
    }
    // Once one new volume has its tags, a service may have written to it, and the only way is forward.
    let is_committed = slots
        .iter()
        .any(|slot| slot.has_switched() || slot.is_finished);
    match withdraw_old(cloud, slots, source, &run).and_then(|()| check_old(slots, is_committed)) {
        Ok(()) => {}
        Err(error) if is_committed || cloud.expired() => return Err(error),
        Err(error) => {
            undo(cloud.for_clean_up(), slots, &run);
            return Err(error);
        }
    }
    for (slot, snapshot) in slots.iter_mut().zip(&source.snapshots) {
        if !slot.has_switched() && !slot.is_finished {
            give_tags(cloud, slot, &source.name, snapshot)?;
        }
    }
    Ok(())
}

/// An old description could show a draft that has the tags by now.
fn refresh_new(cloud: Cloud<'_>, slot: &mut Slot<'_>, run: &Tags) -> Result<()> {
    let Some(new) = &mut slot.new else {
        return Ok(());
    };
    *new = tags::write_and_see(cloud, &new.id, run, RUN_TAG)?;
    if new.state == VolumeState::Failed {
        return Err(Error::new(Exit::Cloud, condition(new)).fix("Delete it, and run this again"));
    }
    // Without the permission to remove tags, a restore could be neither finished nor called off.
    new.tags.remove(RUN_TAG);
    Ok(cloud.remove_tags(&new.id, &[RUN_TAG.into()])?)
}

/// Afterwards no node can select an old volume, and each is described as it is now.
fn withdraw_old(
    cloud: Cloud<'_>,
    slots: &mut [Slot<'_>],
    source: &Source,
    run: &Tags,
) -> Result<()> {
    for slot in slots.iter_mut().filter(|slot| !slot.has_switched()) {
        let mut marks = slot.mark(RestoreRole::Old, &source.name).tag();
        marks.extend(MoveStage::Started.tag());
        marks.extend(run.clone());
        let Some(old) = &mut slot.old else { continue };
        *old = tags::write_and_see(cloud, &old.id, &marks, RUN_TAG)?;
        tags::set_aside(cloud, old)?;
        log::info!(
            "set the tags of {} aside, so that no node claims it",
            old.id
        );
    }
    for slot in slots.iter_mut().filter(|slot| !slot.has_switched()) {
        let Some(old) = &mut slot.old else { continue };
        *old = tags::seen_aside(cloud, &old.id, &old.tags)?;
        if old.tags.get(RUN_TAG) != run.get(RUN_TAG) {
            let what = format!("another run has taken {} over", old.id);
            return Err(Error::new(Exit::Unavailable, what).fix("Let that one finish"));
        }
    }
    Ok(())
}

/// A node may have attached one while the new volumes were made.
fn check_old(slots: &[Slot<'_>], is_committed: bool) -> Result<()> {
    for old in slots.iter().flat_map(|slot| &slot.old) {
        match refuse_attached(old) {
            Err(_) if is_committed => {
                log::warn!("{}, although it is being replaced", condition(old))
            }
            free => free?,
        }
    }
    Ok(())
}

/// Gives the old volumes their tags back, so that the service can start again. The drafts stay for the next try.
fn undo(cloud: Cloud<'_>, slots: &[Slot<'_>], run: &Tags) {
    for old in slots.iter().flat_map(|slot| &slot.old) {
        if let Err(error) = put_back(cloud, &old.id, run) {
            log::warn!(
                "the tags of {} may still be aside, until this is run again: {error}",
                old.id
            );
        }
    }
}

fn put_back(cloud: Cloud<'_>, id: &VolumeId, run: &Tags) -> Result<()> {
    if existing(cloud, id)?.tags.get(RUN_TAG) != run.get(RUN_TAG) {
        return Ok(());
    }
    let current =
        tags::write_and_see(cloud, id, &Tags::from([(RUN_TAG.into(), nonce())]), RUN_TAG)?;
    tags::put_back(cloud, &current)?;
    cloud.remove_tags(id, &[STAGE_TAG.into(), RUN_TAG.into(), RESTORE_TAG.into()])?;
    log::info!("called the restore off: {id} has its tags back");
    Ok(())
}

fn give_tags(
    cloud: Cloud<'_>,
    slot: &mut Slot<'_>,
    source: &str,
    snapshot: &Snapshot,
) -> Result<()> {
    let mut given = inherited_tags(slot, snapshot);
    given.extend(slot.mark(RestoreRole::New, source).tag());
    let Some(new) = &mut slot.new else {
        return Ok(());
    };
    cloud.set_tags(&new.id, &given)?;
    new.tags.extend(given);
    log::info!("{} has the data of {}, and the tags", new.id, snapshot.id);
    Ok(())
}

/// A snapshot of another selector's volume keeps its tags to itself, or its copy would rival that volume.
fn inherited_tags(slot: &Slot<'_>, snapshot: &Snapshot) -> Tags {
    let Slot { selection, old, .. } = slot;
    if let Some(old) = old {
        let mut tags = tags::carried(&old.tags);
        tags.extend(MoveStage::From(old.id.clone()).tag());
        return tags;
    }
    if selection.owns(snapshot) {
        return descriptive(&snapshot.tags);
    }
    let wanted = selection.tags.iter().cloned();
    gather(wanted.map(|tag| (tag.key, tag.value.unwrap_or_default())))
}

/// The new volumes' marks go last, since they are what shows a rerun how far this one came.
pub(super) fn remove_marks(cloud: Cloud<'_>, slots: &mut [Slot<'_>]) -> Result<()> {
    for slot in slots.iter() {
        let (Some(old), Some(new)) = (&slot.old, &slot.new) else {
            continue;
        };
        cloud.set_tags(&old.id, &MoveStage::To(new.id.clone()).tag())?;
        cloud.remove_tags(&old.id, &[RUN_TAG.into(), RESTORE_TAG.into()])?;
        log::info!("{} is kept, with its tags aside", old.id);
        if slot.selection.spec.selector.id.is_some() {
            log::warn!(
                "a config that names {} by its ID must now name {}",
                old.id,
                new.id
            );
        }
    }
    for slot in slots.iter_mut().filter(|slot| !slot.is_finished) {
        let Some(new) = &mut slot.new else { continue };
        cloud.remove_tags(&new.id, &[RESTORE_TAG.into()])?;
        new.tags.remove(RESTORE_TAG);
        slot.is_finished = true;
    }
    Ok(())
}
