//! How a volume came to take its place: created, erased, moved or restored.

use std::time::SystemTime;

use crate::acquire::before_create::unless_denied;
use crate::cloud::{Cloud, Snapshot, Volume};
use crate::error::Result;
use crate::state::sets::SET_TAG;
use crate::state::showing::{Arrival, Showing};
use crate::state::tags::{CreateMark, MoveStage};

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
    let earlier_id = earlier.and_then(|earlier| earlier.volume.as_ref());
    if earlier_id == Some(&volume.id) {
        return Ok(unchanged);
    }
    let unknown = Arrival::Restored(None, None);
    let Some(source) = &volume.source else {
        return Ok(earlier_id.map(|_| unknown));
    };
    let answer = cloud.if_possible().describe_snapshot(source);
    let Some(described) = unless_denied(answer.map(Some))? else {
        return Ok(Some(unknown));
    };
    // A move marks its snapshot, and deletes it at the end.
    let is_of_move =
        |snapshot: &Snapshot| matches!(MoveStage::of(&snapshot.tags), Some(MoveStage::DraftOf(_)));
    let Some(snapshot) = described.filter(|snapshot| !is_of_move(snapshot)) else {
        return Ok(match MoveStage::of(&volume.tags) {
            Some(MoveStage::From(from)) if earlier_id.is_none_or(|id| *id == from) => unchanged,
            _ => Some(unknown),
        });
    };
    // The time of a copy's snapshot says nothing of how old that copy was.
    let is_of_original = earlier_id.is_none_or(|id| *id == snapshot.volume_id);
    let taken = snapshot.created.filter(|_| is_of_original);
    let since_1970 = taken.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let set = snapshot.tags.get(SET_TAG).cloned();
    Ok(Some(Arrival::Restored(
        set,
        since_1970.map(|time| time.as_millis() as u64),
    )))
}
