//! How a volume came to take its place: created, erased, moved or restored.

use std::time::SystemTime;

use crate::cloud::{Cloud, Volume};
use crate::state::sets::SET_TAG;
use crate::state::showing::{Arrival, Showing};
use crate::state::tags::{CreateMark, MoveStage};

/// For a volume with no data yet. It is `None` if it is yet to be created.
pub(super) fn of_empty(volume: Option<&Volume>, is_erased: bool) -> Option<Arrival> {
    if is_erased {
        return Some(Arrival::Erased);
    }
    match volume {
        Some(volume) if CreateMark::of(&volume.tags).is_none() => None,
        _ => Some(Arrival::Created),
    }
}

/// For a volume whose data last showed as `earlier` has it. The cloud is asked only about a new ID.
pub(super) fn of_used(
    cloud: Cloud<'_>,
    volume: &Volume,
    earlier: Option<&Showing>,
) -> Option<Arrival> {
    let unchanged = earlier.and_then(|earlier| earlier.arrival.clone());
    let earlier_id = earlier.and_then(|earlier| earlier.volume.as_ref());
    if earlier_id == Some(&volume.id) {
        return unchanged;
    }
    let unknown = Arrival::Restored(None, None);
    let Some(source) = &volume.source else {
        return earlier_id.map(|_| unknown);
    };
    let has_tags_of_earlier = match MoveStage::of(&volume.tags) {
        Some(MoveStage::From(from)) => earlier_id.is_none_or(|id| *id == from),
        _ => false,
    };
    // A move marks its snapshot, and deletes it at the end.
    let snapshot = match cloud.if_possible().describe_snapshot(source) {
        Ok(Some(snapshot))
            if !matches!(MoveStage::of(&snapshot.tags), Some(MoveStage::DraftOf(_))) =>
        {
            snapshot
        }
        Ok(_) if has_tags_of_earlier => return unchanged,
        Ok(_) => return Some(unknown),
        Err(error) => {
            log::debug!("going on without the moment of {source}: {error}");
            return Some(unknown);
        }
    };
    let since_1970 = snapshot
        .created
        .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    // The time of a copy's snapshot says nothing of how old that copy was.
    let is_of_original = earlier_id.is_none_or(|id| *id == snapshot.volume_id);
    let taken = since_1970
        .filter(|_| is_of_original)
        .map(|time| time.as_millis() as u64);
    Some(Arrival::Restored(
        snapshot.tags.get(SET_TAG).cloned(),
        taken,
    ))
}
