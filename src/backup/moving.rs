//! `volume move`: copies in another zone succeed some free volumes.
//!
//! No cloud says whether a free volume was attached a while ago. So a snapshot is trusted only by the run that
//! took it and has watched the source ever since; a rerun takes another and discards what it finds.

use std::time::Duration;

use super::premises::Premises;
use super::selection::{Selection, outlast_lag};
use super::succession::{self, Kind, Place, RESUME, Succession, Successor};
use super::taking::{self, Purpose, Taker};
use crate::acquire::before_create::unless_denied;
use crate::acquire::lookup::{existing, live};
use crate::acquire::new_volume::with_tags_aside;
use crate::acquire::refusals::{condition, unfinished_move};
use crate::acquire::refuse_if_unasked;
use crate::acquire::zone;
use crate::cloud::{Cloud, Snapshot, TagFilter, Tags, Volume};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::{
    MoveStage, RESTORE_TAG, RUN_TAG, RestoreMark, RestoreRole, STAGE_TAG, is_leaving, is_void,
    restored_from,
};

/// Where one volume's data is afterwards.
pub struct Moved {
    pub source: VolumeId,
    /// The source itself, if it was in the zone or the move was called off.
    pub volume: Volume,
}

/// The volume that a table of the config stands for, even if a move that was cut short has set its tags aside.
pub fn volume_to_move(cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<VolumeId> {
    refuse_if_unasked(cloud, &spec.selector)?;
    if let Some(id) = &spec.selector.id {
        return Ok(id.clone());
    }
    let mut selection = Selection::of_one(cloud, spec)?;
    if selection.matches.is_empty() {
        selection.matches = with_tags_aside(cloud, &selection.subject.tags)?;
    }
    // The sources of earlier moves have their tags aside too.
    match selection.matches.iter().max_by_key(|volume| volume.created) {
        Some(volume) => Ok(volume.id.clone()),
        None => Err(selection.none_matches().into_error()),
    }
}

/// Moves all of them or none. The result is in the order of `ids`.
pub fn move_volumes(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    ids: &[VolumeId],
    zone_flag: Option<&str>,
) -> Result<Vec<Moved>> {
    let (mut succession, sources, zone) = outlast_lag(cloud, &mut || {
        let sources = Result::<Vec<_>>::from_iter(ids.iter().map(|id| existing(cloud, id)))?;
        let zone = zone::choose(cloud, zone_flag, &succession::carried(&sources[0].tags))?;
        let sources = sources
            .into_iter()
            .map(|source| where_it_began(cloud, source, &zone));
        let sources = Result::<Vec<_>>::from_iter(sources)?;
        let succession = plan(cloud, &sources, &zone, premises.list_lag())?;
        Ok(match succession.obstacle(premises)? {
            Some(wait) => Err(wait),
            None => Ok((succession, sources, zone)),
        })
    })?;
    succession.refuse()?;

    let was_under_way = succession
        .places
        .iter()
        .any(|place| is_leaving(&place.olds[0].tags));
    let mut moved = Vec::from_iter(sources.into_iter().map(|volume| Moved {
        source: volume.id.clone(),
        volume,
    }));
    let mut ends = Vec::new();
    succession.or_undo(&mut |succession| {
        succession.check_permission()?;
        ends = settle_earlier_runs(succession, &zone)?;
        // To call the rest off would leave them in two zones.
        if was_under_way && succession.places.len() < ids.len() {
            succession.commit();
        }
        carry(succession, premises)
    })?;
    for place in succession.places {
        ends.extend(place.heir.map(|volume| Moved {
            source: place.olds[0].id.clone(),
            volume,
        }));
    }
    for end in ends {
        let index = moved
            .iter()
            .position(|one| one.source == end.source)
            .unwrap_or_default();
        moved[index] = end;
    }
    Ok(moved)
}

/// A name stands for the copy once that has the tags, even if its move was killed before it could tidy up.
fn where_it_began(cloud: Cloud<'_>, volume: Volume, zone: &str) -> Result<Volume> {
    let is_untidy = volume.tags.contains_key(RUN_TAG) && !volume.tags.contains_key(RESTORE_TAG);
    if let Some(MoveStage::From(id)) = MoveStage::of(&volume.tags)
        && is_untidy
        && volume.zone == zone
        && let Some(source) = live(cloud, &id)?
        && MoveStage::of(&source.tags) == Some(MoveStage::To(volume.id.clone()))
    {
        return Ok(source);
    }
    Ok(volume)
}

fn plan<'a>(
    cloud: Cloud<'a>,
    sources: &[Volume],
    zone: &str,
    list_lag: Duration,
) -> Result<Succession<'a>> {
    super::selection::refuse_twice(sources.iter())?;
    let mut places = Vec::new();
    for source in sources {
        refuse_foreign_stage(cloud, source, zone)?;
        if source.zone == zone && !is_leaving(&source.tags) && !succession::has_tags_aside(source) {
            log::info!("{} is in {zone} already", source.id);
            continue;
        }
        places.push(Place {
            olds: vec![source.clone()],
            heir: None,
            request: succession::request_like(source, zone),
            mark: None,
            first_tags: Tags::new(),
            selector: Vec::new(),
        });
    }
    Ok(Succession::new(
        cloud,
        Kind::Move,
        places,
        sources,
        list_lag,
    ))
}

fn refuse_foreign_stage(cloud: Cloud<'_>, source: &Volume, zone: &str) -> Result<()> {
    let id = &source.id;
    if let Some(mark) = RestoreMark::of(&source.tags) {
        // With nothing left to restore, it can be called off like a move.
        if mark.role == RestoreRole::Old
            && source.zone == zone
            && !super::source::exists(cloud, &mark.source)?
        {
            return Ok(());
        }
        let what = format!("{id} is part of an unfinished restore");
        return Err(Error::new(Exit::Unavailable, what).fix(mark.how_to_finish()));
    }
    match (MoveStage::of(&source.tags), unfinished_move(source)) {
        (Some(MoveStage::Unknown), _) => {
            let what = format!("the tag {STAGE_TAG} of {id} was not written by this release");
            Err(Error::refused(what).fix("Use the volinit that began the move"))
        }
        (Some(MoveStage::DraftOf(_)), Some(wait)) => Err(wait.into_error()),
        (_, Some(wait)) if is_void(&source.tags) => Err(wait.into_error()),
        _ => Ok(()),
    }
}

/// Takes out the places whose move has finished, or is called off by naming the source's own zone.
fn settle_earlier_runs(succession: &mut Succession<'_>, zone: &str) -> Result<Vec<Moved>> {
    let mut ends = Vec::new();
    let mut left = Vec::new();
    for mut place in succession.places.clone() {
        let successor = succession.take(&mut place.olds[0], &[])?;
        let source = place.olds[0].clone();
        refuse_foreign_stage(succession.cloud, &source, zone)?;
        let volume = match successor {
            Successor::Live(copy) => {
                succession.close(&source, &copy)?;
                refuse_restored(succession.cloud, &source, &copy)?;
                accept(&source, *copy, zone)?
            }
            Successor::Gone(copy) => return Err(vanished(&source.id, &copy)),
            Successor::None if source.zone == zone => succession.call_off(&source)?,
            Successor::None => {
                left.push(place);
                continue;
            }
        };
        ends.push(Moved {
            source: source.id,
            volume,
        });
    }
    succession.places = left;
    Ok(ends)
}

fn carry(succession: &mut Succession<'_>, premises: &dyn Premises) -> Result<()> {
    let cloud = succession.cloud;
    succession.withdraw()?;
    let sources = Vec::from_iter(succession.places.iter().map(|place| place.olds[0].clone()));
    let mut earlier = Vec::new();
    for source in &sources {
        succession.discard_drafts(&source.id);
        earlier.extend(snapshots_of_moves(cloud, &source.id)?);
    }
    // Once an earlier snapshot is complete, the next one has only the changes to copy.
    for snapshot in &earlier {
        if let Err(error) = await_snapshot(succession, snapshot.clone())
            && (cloud.expired() || error.exit != Exit::Cloud)
        {
            return Err(error);
        }
    }

    let mut started = Vec::new();
    for source in sources.chunks(1) {
        started.extend(
            Taker::new(cloud, premises, source, Purpose::Move, None)?
                .take()?
                .snapshots,
        );
        succession.watch()?;
    }
    for (index, snapshot) in started.into_iter().enumerate() {
        let snapshot = await_snapshot(succession, snapshot)?;
        succession.places[index].request.options.restore(&snapshot);
    }
    succession.make_drafts()?;
    succession.await_latecomers()?;
    succession.fence()?;
    succession.hand_over()?;
    taking::discard(cloud, &earlier, succession::OF_AN_UNFINISHED_MOVE);
    succession
        .places
        .iter()
        .try_for_each(|place| refuse_late_attachment(cloud, place))
}

fn await_snapshot(succession: &Succession<'_>, snapshot: Snapshot) -> Result<Snapshot> {
    taking::await_completion(succession.cloud, snapshot, RESUME, &|| succession.watch())
}

/// The snapshots that moves of `source` have taken.
pub(super) fn snapshots_of_moves(cloud: Cloud<'_>, source: &VolumeId) -> Result<Vec<Snapshot>> {
    let mark = MoveStage::DraftOf(source.clone()).value();
    let mut snapshots = cloud.snapshots(&[TagFilter::equals(STAGE_TAG, mark)])?;
    snapshots.retain(|snapshot| snapshot.volume_id == *source);
    Ok(snapshots)
}

fn refuse_late_attachment(cloud: Cloud<'_>, place: &Place) -> Result<()> {
    let described = cloud
        .try_once(|provider, deadline| provider.volumes()?.describe(&place.olds[0].id, deadline));
    if let (Some(Some(source)), Some(copy)) = (described, &place.heir)
        && !source.is_free()
        && MoveStage::of(&source.tags) == Some(MoveStage::To(copy.id.clone()))
    {
        let what = format!("{} just as {} took its tags", condition(&source), copy.id);
        return Err(
            Error::refused(what).fix("What is written there is not in the copy: stop one of them")
        );
    }
    Ok(())
}

/// What a restore has put in its place lacks its last writes, and so is not its copy.
fn refuse_restored(cloud: Cloud<'_>, source: &Volume, heir: &Volume) -> Result<()> {
    let snapshot = match &heir.source {
        Some(id) => unless_denied(cloud.if_possible().describe_snapshot(id))?,
        None => None,
    };
    if restored_from(heir).is_none()
        && snapshot.is_none_or(|one| MoveStage::of(&one.tags).is_some())
    {
        return Ok(());
    }
    let what = format!(
        "a restore has replaced {} by {}, in {}",
        source.id, heir.id, heir.zone
    );
    Err(Error::refused(what).fix("If that is the data to go on with, move it instead"))
}

/// A finished copy is the answer only if it is in `zone`, and has not moved on.
fn accept(source: &Volume, copy: Volume, zone: &str) -> Result<Volume> {
    let moved = format!("{} was moved to {} in {}", source.id, copy.id, copy.zone);
    let stage = MoveStage::of(&copy.tags);
    if let Some(MoveStage::To(next)) = &stage {
        return Err(
            Error::refused(format!("{moved}, and that to {next}")).fix("Move the newest copy")
        );
    }
    if stage.is_some_and(|stage| stage.is_leaving()) || copy.zone != zone {
        let fix = format!(
            "That has the current data: volinit volume move {} --zone {zone}",
            copy.id
        );
        return Err(Error::refused(moved).fix(fix));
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

fn vanished(source: &VolumeId, copy: &VolumeId) -> Error {
    let what =
        format!("{source} was moved to {copy}, which is gone, and lacks what was written there");
    Error::refused(what).fix(format!(
        "If no newer copy exists, remove the tag {STAGE_TAG} from {source} and run this again"
    ))
}
