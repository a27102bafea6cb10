//! How a volume came to take its place: created, erased, moved or restored.

use crate::acquire::before_create::unless_denied;
use crate::clock::as_millis;
use crate::cloud::{Cloud, Snapshot, Volume};
use crate::disk::Inside;
use crate::error::Result;
use crate::identity::VolumeId;
use crate::state::sets::SET_TAG;
use crate::state::showing::{Arrival, Showing};
use crate::state::tags::{CreateMark, MoveStage, restored_from};

/// How many copies of copies are followed back. Each costs two calls.
const MOST_STEPS: usize = 6;

const UNKNOWN: Arrival = Arrival::Restored(None, None);

/// For a volume with no past. It is `None` if it is yet to be created.
pub(super) fn of_empty(volume: Option<&Volume>, is_erased: bool) -> Option<Arrival> {
    if is_erased {
        return Some(Arrival::Erased);
    }
    match volume {
        Some(volume) if CreateMark::of(&volume.tags).is_none() => Some(Arrival::New),
        _ => Some(Arrival::Created),
    }
}

/// For a volume whose data last showed as `earlier` has it. The cloud is asked only about a new ID.
pub(super) fn of_used(
    cloud: Cloud<'_>,
    volume: &Volume,
    earlier: Option<&Showing>,
) -> Result<Option<Arrival>> {
    let unchanged = earlier.and_then(|earlier| earlier.arrival.clone());
    let original = earlier.and_then(|earlier| earlier.volume.as_ref());
    if original == Some(&volume.id) || (original.is_none() && volume.source.is_none()) {
        return Ok(unchanged);
    }

    // A copy that has never served keeps its original's stamp, so the way back may have several steps.
    let cloud = cloud.if_possible();
    let mut copy = volume.clone();
    let mut oldest = None;
    for _ in 0..MOST_STEPS {
        let step = step_back(cloud, &copy, original)?;
        // Once its set is deleted, a restore looks like a move but for this tag.
        if original.is_some()
            && step.as_ref().is_none_or(|step| step.snapshot.is_none())
            && let Some(set) = restored_from(&copy)
        {
            return Ok(Some(Arrival::Restored(Some(set), None)));
        }
        let Some(Step { from, snapshot }) = step else {
            break;
        };
        oldest = snapshot.or(oldest);
        let set = oldest
            .as_ref()
            .and_then(|one| one.tags.get(SET_TAG).cloned());
        if original.is_none_or(|id| *id == from) {
            // A copy of a restored volume that has yet to meet its companions is as old as that one.
            let is_older = set.is_none() && matches!(unchanged, Some(Arrival::Restored(..)));
            return Ok(match oldest.filter(|_| !is_older) {
                Some(snapshot) => Some(Arrival::Restored(set, snapshot.created.map(as_millis))),
                None => unchanged,
            });
        }
        if set.is_some() {
            return Ok(Some(Arrival::Restored(set, None)));
        }
        match unless_denied(cloud.describe(&from))? {
            Some(parent) => copy = parent,
            None => break,
        }
    }
    Ok(Some(UNKNOWN))
}

/// Whether its ID is new only because `--no-attach`, which has another name for it, was dropped or added.
pub(super) fn is_renamed(
    cloud: Cloud<'_>,
    volume: &Volume,
    earlier: &Showing,
    inside: &Inside,
) -> bool {
    let is_name = |id: &VolumeId| (cloud.profile().is_name)(id.as_str());
    let is_other_form = |original: &VolumeId| {
        let mut devices = volume.attachments.iter().map(|one| one.device.as_deref());
        is_name(original) != is_name(&volume.id)
            || devices.any(|name| name == Some(original.as_str()))
    };
    if !earlier.volume.as_ref().is_some_and(is_other_form) {
        return false;
    }
    // A copy that has yet to serve has no file that is newer than itself.
    volume.source.is_none()
        || volume
            .created
            .is_some_and(|made| inside.last_write() > Some(made))
}

/// With no stamp to say so, only its files show that a volume has served since it was restored.
pub(super) fn without_stamp(arrival: Arrival, inside: &Inside) -> Arrival {
    match arrival {
        Arrival::Restored(_, Some(taken)) if inside.last_write().map(as_millis) > Some(taken) => {
            UNKNOWN
        }
        arrival => arrival,
    }
}

/// How one volume was made from another.
struct Step {
    from: VolumeId,
    /// `None` for a move, which loses no write.
    snapshot: Option<Snapshot>,
}

/// `None` if the cloud cannot say.
fn step_back(cloud: Cloud<'_>, copy: &Volume, original: Option<&VolumeId>) -> Result<Option<Step>> {
    let Some(source) = &copy.source else {
        return Ok(None);
    };
    let Some(described) = unless_denied(cloud.describe_snapshot(source).map(Some))? else {
        return Ok(None);
    };
    // A move marks its snapshot, and deletes it at the end.
    let snapshot =
        described.filter(|one| !matches!(MoveStage::of(&one.tags), Some(MoveStage::DraftOf(_))));
    let from = match (&snapshot, MoveStage::of(&copy.tags)) {
        (Some(snapshot), _) => snapshot.volume_id.clone(),
        (None, Some(MoveStage::From(from))) => from,
        // Its next move has overwritten where it came from, which the original still says.
        (None, Some(MoveStage::To(_))) => match original {
            Some(id) if was_moved(cloud, id, &copy.id)? => id.clone(),
            _ => return Ok(None),
        },
        (None, _) => return Ok(None),
    };
    Ok(Some(Step { from, snapshot }))
}

fn was_moved(cloud: Cloud<'_>, from: &VolumeId, to: &VolumeId) -> Result<bool> {
    let stage = unless_denied(cloud.describe(from))?.and_then(|old| MoveStage::of(&old.tags));
    Ok(matches!(stage, Some(MoveStage::To(successor)) if successor == *to))
}
