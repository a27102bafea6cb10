//! What the cloud can say against a create or a first format: a new volume must not stand in for one that has the data.

use std::collections::BTreeSet;

use super::latest::Agree;
use super::refusals::{refuse_superseded, unfinished_move};
use super::search::Search;
use super::{latest, near_miss, new_volume, spelling};
use crate::clock::age_of;
use crate::cloud::{Cloud, CloudResult, Snapshot, TagFilter, Volume, VolumeOptions};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::order::gather;
use crate::state::sets::SET_TAG;
use crate::state::tags::{CreateMark, MoveStage, put_back};
use crate::wait::Wait;

/// What the guards found, other than a refusal.
pub(crate) enum Clearance {
    Clear {
        /// The spec's, with a snapshot's ID in place of `latest`.
        options: VolumeOptions,
        /// The volumes that were created for this selector, and that a person has given up.
        given_up: Vec<VolumeId>,
    },
    Wait(Wait),
}

impl Clearance {
    /// For a look ahead, which does not wait.
    pub(crate) fn into_result(self) -> Result<()> {
        match self {
            Self::Clear { .. } => Ok(()),
            Self::Wait(wait) => Err(wait.into_error()),
        }
    }
}

/// Runs every guard. Each refusal has been judged against the spec's tokens.
pub(crate) fn check(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    agree: Agree<'_>,
) -> Result<Clearance> {
    if let Some(wait) = new_volume::hidden_by_a_move(cloud, search)? {
        return Ok(Clearance::Wait(wait));
    }
    let around = near_miss::surroundings(cloud, search)?;
    let (matches, others): (Vec<_>, Vec<_>) = around
        .iter()
        .filter(|volume| could_have_the_data(spec, search, volume))
        .partition(|volume| TagFilter::all_match(&search.tags, &volume.tags));
    if let Some(latecomer) = matches.first()
        && !spec.selector.pool
    {
        return Ok(not_listed_yet(latecomer));
    }

    let mut given_up = Vec::new();
    // The selector of a pool that has members is spelt right.
    if matches.is_empty() {
        match near_miss::refusal(cloud, spec, search, &others, None)? {
            Some(refusal) => spec.accepted.overrule(refusal)?,
            None if spec.options.has_source() => {}
            None => overrule(spec, mistyped(search, &others))?,
        }
        for volume in others {
            if near_miss::was_created_for(volume, &search.tags) {
                given_up.push(volume.id.clone());
            }
        }
    }
    let options = match latest::options_for(cloud, spec, search, agree)? {
        Ok(options) => options,
        Err(wait) => return Ok(Clearance::Wait(wait)),
    };
    let cloud = cloud.if_possible();
    if let Some(snapshot) = &options.from_snapshot {
        if let Some(original) = unless_denied(original_of(cloud, search, snapshot))? {
            if is_in_no_list(spec, search, &original) {
                return Ok(not_listed_yet(&original));
            }
            overrule(spec, untagged_original(search, snapshot, &original))?;
        }
    } else if !options.has_source() {
        overrule(
            spec,
            unless_denied(sets_of_lost_volumes(cloud, spec, &search.tags, None))?,
        )?;
    }
    Ok(Clearance::Clear { options, given_up })
}

fn not_listed_yet(volume: &Volume) -> Clearance {
    let reason = format!("{} matches, but is not in every list yet", volume.id);
    Clearance::Wait(Wait::new(Exit::Unavailable, reason, "Run it again").brief())
}

/// For `volume create`, where a person has asked for a new volume in so many words.
pub(crate) fn check_for_person(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
) -> Result<Clearance> {
    if let Some(wait) = new_volume::hidden_by_a_move(cloud, search)? {
        return Ok(Clearance::Wait(wait));
    }
    Ok(Clearance::Clear {
        options: latest::options_for(cloud, spec, search, &latest::alone)?
            .map_err(Wait::into_error)?,
        given_up: Vec::new(),
    })
}

/// Set if a volume nearly matches, which `blank` would stand in for. It is not judged against the
/// spec's tokens. `tags` are the selector's, with this node's values.
pub(crate) fn near_match_refusal(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    tags: Vec<TagFilter>,
    blank: &Volume,
) -> Result<Option<Error>> {
    // A single tag is spared the call: `blank` shows that it is spelt right, and none can have a part of it.
    if tags.len() < 2 || spec.selector.id.is_some() || spec.selector.takes_any() {
        return Ok(None);
    }
    let mut search = Search::in_zone(&spec.selector, None);
    search.tags = tags;
    let around = near_miss::surroundings(cloud, &search)?;
    let others = around.iter().filter(|volume| {
        could_have_the_data(spec, &search, volume)
            && !TagFilter::all_match(&search.tags, &volume.tags)
    });
    near_miss::refusal(cloud, spec, &search, &Vec::from_iter(others), Some(blank))
}

/// A volume that `--create` makes has no ID when it is first judged, and its token must not change later.
pub(crate) fn id_for_token(volume: &Volume) -> Option<&str> {
    CreateMark::of(&volume.tags)
        .is_none()
        .then_some(volume.id.as_str())
}

fn overrule(spec: &VolumeSpec, refusal: Option<Error>) -> Result<()> {
    match refusal {
        Some(refusal) => spec.accepted.overrule(refusal),
        None => Ok(()),
    }
}

fn could_have_the_data(spec: &VolumeSpec, search: &Search<'_>, volume: &Volume) -> bool {
    // Each zone has a pool of its own.
    let is_in_reach = !spec.selector.pool || search.is_in_zone(volume);
    is_in_reach && !is_root_disk(search, volume) && is_current(volume)
}

/// A launch template's tags land on every root disk, and those go with their instances.
fn is_root_disk(search: &Search<'_>, volume: &Volume) -> bool {
    volume.is_deleted_on_termination() || search.has_seen_as_root_disk(volume)
}

/// Whether it is neither deleted nor given up in a move or a restore.
pub(crate) fn is_current(volume: &Volume) -> bool {
    !volume.is_gone() && refuse_superseded(volume).is_ok() && unfinished_move(volume).is_none()
}

/// An unfilled variable may have been meant to name any volume that has the same key.
fn mistyped(search: &Search<'_>, others: &[&Volume]) -> Option<Error> {
    let doubt = spelling::doubt(&search.tags)?;
    let what = format!("a tag of {} looks mistyped", search.wanted());
    let has_key = |volume: &&&Volume| {
        search
            .tags
            .iter()
            .any(|tag| volume.tags.contains_key(&tag.key))
    };
    let Some(other) = others.iter().find(has_key) else {
        log::warn!("{what}. {doubt}");
        return None;
    };
    let what = format!(
        "{what}, and {} may be meant, so no volume is created",
        other.id
    );
    let purpose = search.race().purpose(None);
    Some(
        Error::refused(what)
            .fix(doubt)
            .unless_accepted("mistyped-tag", &[&purpose]),
    )
}

/// Snapshots that the role may not see are no witness. A cloud that does not answer is no excuse.
pub(crate) fn unless_denied<T>(answer: CloudResult<Option<T>>) -> Result<Option<T>> {
    match answer {
        Err(error) if !error.may_pass() => {
            log::debug!("going on without a look at the snapshots: {error}");
            Ok(None)
        }
        answer => Ok(answer?),
    }
}

/// The volume that the snapshot was taken of, if that was this selector's and still exists.
fn original_of(
    cloud: Cloud<'_>,
    search: &Search<'_>,
    snapshot: &str,
) -> CloudResult<Option<Volume>> {
    match cloud.describe_snapshot(snapshot)? {
        Some(snapshot) if TagFilter::all_match(&search.tags, &snapshot.tags) => Ok(cloud
            .describe(&snapshot.volume_id)?
            .filter(|original| !original.is_gone())),
        _ => Ok(None),
    }
}

/// While its tags go aside or come back, two lists of different ages can both miss a volume.
fn is_in_no_list(spec: &VolumeSpec, search: &Search<'_>, original: &Volume) -> bool {
    !spec.selector.pool
        && !is_root_disk(search, original)
        && TagFilter::all_match(&search.tags, &put_back(&original.tags))
}

/// Set if the snapshot's volume goes on with newer data.
fn untagged_original(search: &Search<'_>, snapshot: &str, original: &Volume) -> Option<Error> {
    if !is_current(original) || TagFilter::all_match(&search.tags, &original.tags) {
        return None;
    }
    let id = &original.id;
    let what = format!(
        "{snapshot} is not restored, because its volume {id} still exists with newer data, and has only lost its tags"
    );
    let refusal =
        Error::refused(what).fix(format!("Give {id} the tags again: {}", search.wanted()));
    Some(near_miss::with_token(refusal, search, vec![id.as_str()]))
}

/// Set if this selector has sets, so that an empty volume would take the place of a lost one. It is
/// not judged against the spec's tokens. `tags` are the selector's, with this node's values.
pub(crate) fn sets_refusal(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    tags: &[TagFilter],
    blank: &Volume,
) -> Result<Option<Error>> {
    unless_denied(sets_of_lost_volumes(
        cloud.if_possible(),
        spec,
        tags,
        Some(blank),
    ))
}

fn sets_of_lost_volumes(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    tags: &[TagFilter],
    blank: Option<&Volume>,
) -> CloudResult<Option<Error>> {
    let mut snapshots = Vec::new();
    // With no tags, the answer would be all of the account's sets.
    if !tags.is_empty() {
        snapshots = cloud.snapshots(&in_a_set(tags))?;
    }
    if let Some(id) = &spec.selector.id {
        let own = blank.map_or(id, |volume| &volume.id);
        snapshots.retain(|snapshot| snapshot.volume_id == *own);
        snapshots.extend(sets_by_name(cloud, id, tags, blank)?);
    }
    if spec.selector.takes_any() && !snapshots.is_empty() {
        let members = cloud.list(tags)?;
        let living = living_on(&members, &snapshots);
        snapshots.retain(|snapshot| !living.contains(&snapshot.volume_id));
    }
    let Some(newest) = snapshots.iter().max_by_key(|snapshot| snapshot.created) else {
        return Ok(None);
    };
    let set = newest.tags.get(SET_TAG).unwrap_or(&newest.id);
    let what = format!(
        "an empty volume would take the place of {}, which has backups; the last is {set}, which is {} old",
        newest.volume_id,
        age_of(newest.created)
    );
    let ids = snapshots.iter().map(|snapshot| snapshot.volume_id.as_str());
    let volumes: BTreeSet<_> = gather(ids.chain(blank.and_then(id_for_token)));
    Ok(Some(
        Error::refused(what)
            .fix("Bring that volume back, or restore it with `volinit restore`")
            .unless_accepted("sets", &Vec::from_iter(volumes)),
    ))
}

fn in_a_set(tags: &[TagFilter]) -> Vec<TagFilter> {
    [tags, &[TagFilter::any_value(SET_TAG)]].concat()
}

/// A name outlasts its volume, as tags do. These are the sets' snapshots of all that have had it, if `id` is one.
/// `bearer` has it now.
pub(crate) fn sets_by_name(
    cloud: Cloud<'_>,
    id: &VolumeId,
    tags: &[TagFilter],
    bearer: Option<&Volume>,
) -> CloudResult<Vec<Snapshot>> {
    if !(cloud.profile().is_name)(id.as_str()) {
        return Ok(Vec::new());
    }
    let (zone, tags) = (bearer.map(|volume| volume.zone.as_str()), in_a_set(tags));
    cloud.call(|provider, deadline| provider.snapshots()?.of_name(id, zone, &tags, deadline))
}

/// The volumes whose data is still in the pool: its members, and those that they were moved or restored from.
fn living_on(members: &[Volume], snapshots: &[Snapshot]) -> BTreeSet<VolumeId> {
    let mut living = BTreeSet::new();
    let mut sources = BTreeSet::new();
    for member in members.iter().filter(|member| !member.is_gone()) {
        living.insert(member.id.clone());
        sources.extend(&member.source);
        if let Some(MoveStage::From(earlier)) = MoveStage::of(&member.tags) {
            living.insert(earlier);
        }
    }
    for snapshot in snapshots {
        if sources.contains(&snapshot.id) {
            living.insert(snapshot.volume_id.clone());
        }
    }
    living
}
