//! Ending a race to create: the winner is marked, and a loser is deleted by the run that made it.

use std::time::Duration;

use super::detach::detach_and_wait;
use super::race::{Loser, Race, is_older};
use super::search::{Matches, Search};
use crate::cloud::{Cloud, DetachMode, Fault, Tags, Volume, VolumeState};
use crate::config::VolumeSpec;
use crate::state::tags::{self, CREATE_TAG, CreateMark};
use crate::wait::{CREATION_POLL, Polling};

/// Neither step is worth holding up a boot for longer.
const TIDYING_TIME: Duration = Duration::from_secs(10);

/// Marks an attached volume as the winner. Says why it must not be formatted, if it could still lose.
pub(crate) fn settle(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    volume: &mut Volume,
    matches: &Matches,
) -> Option<String> {
    mark_as_winner(cloud, spec, search.race(), volume);
    search.race().pending_purpose(volume)?;
    // Without the mark, it wins later only by its age.
    let mut losers = matches.losers.iter().map(|loser| &loser.volume);
    let older = losers.find(|loser| {
        tags::slot(&loser.tags) == tags::slot(&volume.tags) && is_older(loser, volume)
    })?;
    Some(format!(
        "a later boot could prefer its unused duplicate {0}; run volinit volume delete {0}",
        older.id
    ))
}

/// Settles a pending volume, if the role that `spec` calls for may tag.
pub(super) fn mark_as_winner(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    race: Race<'_>,
    volume: &mut Volume,
) {
    let Some(purpose) = race.pending_purpose(volume).filter(|_| spec.create) else {
        return;
    };
    let mark = Tags::from([(CREATE_TAG.into(), tags::settled(purpose))]);
    let cloud = cloud.if_possible().within(TIDYING_TIME);
    match cloud.set_tags(&volume.id, &mark) {
        Ok(()) => volume.tags.extend(mark),
        Err(error) => log::warn!("could not mark {} as in use: {error}", volume.id),
    }
}

/// Detaches a loser from this instance, and says whether that worked. If it stays, it is only a cost.
pub(super) fn let_go(cloud: Cloud<'_>, loser: &Loser, instance: &str) -> bool {
    let id = &loser.volume.id;
    log::info!("giving up {id}, because {} came first", loser.winner);
    let detached = detach_and_wait(cloud.for_clean_up(), id, instance, DetachMode::Orderly);
    if let Err(error) = &detached {
        log::warn!("the unused {id} stays attached: {error}");
    }
    detached.is_ok()
}

/// Deletes this run's own volume, which lost, and says whether it is gone. The cloud refuses if some
/// node has attached it after all.
pub(crate) fn withdraw(cloud: Cloud<'_>, loser: &Loser) -> bool {
    let cloud = cloud.if_possible().within(TIDYING_TIME);
    if !is_still_unused(cloud, &loser.volume) {
        return false;
    }
    let id = &loser.volume.id;
    match cloud.at_most_once().delete(id) {
        Ok(()) => {
            log::info!(
                "deleted the new, unused {id}, because {} came first",
                loser.winner
            );
            true
        }
        Err(error) => {
            log::warn!("could not delete the unused {id}: {error}");
            error.fault() == Fault::Denied && untag(cloud, loser)
        }
    }
}

/// Other nodes pass a loser over only beside a volume that was made for the same selector. Beside any other, they would find two.
fn untag(cloud: Cloud<'_>, Loser { volume, winner }: &Loser) -> bool {
    let winner = cloud.describe(winner).ok().flatten();
    if winner.is_none_or(|winner| purpose_of(&winner) == purpose_of(volume)) {
        return false;
    }
    let keys = Vec::from_iter(volume.tags.keys().cloned());
    let is_untagged = cloud.remove_tags(&volume.id, &keys).is_ok();
    if is_untagged {
        log::warn!("took the tags off {}, which can be deleted", volume.id);
    }
    is_untagged
}

fn purpose_of(volume: &Volume) -> Option<&str> {
    CreateMark::of(&volume.tags).map(|mark| mark.purpose)
}

/// The list that showed it unused may be old. This also waits while it is being made, when it cannot be deleted.
fn is_still_unused(cloud: Cloud<'_>, listed: &Volume) -> bool {
    let mut waiter = cloud.waiter(Polling::Every(CREATION_POLL));
    loop {
        let Ok(Some(volume)) = cloud.describe(&listed.id) else {
            return false;
        };
        if volume.tags.get(CREATE_TAG) != listed.tags.get(CREATE_TAG)
            || !volume.attachments.is_empty()
        {
            return false;
        }
        if volume.state != VolumeState::Creating || !waiter.pause() {
            return true;
        }
    }
}
