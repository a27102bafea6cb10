//! Ending a race to create: the winner is marked, and a loser is deleted by the run that made it.

use std::time::Duration;

use super::race::{Loser, is_older};
use super::search::{Matches, Search};
use crate::cloud::{Cloud, Tags, Volume, VolumeState};
use crate::config::VolumeSpec;
use crate::state::tags::{self, CREATE_TAG};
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
    let purpose = search.race().pending_purpose(volume)?;
    let mark = Tags::from([(CREATE_TAG.into(), tags::settled(purpose))]);
    if spec.create {
        match cloud
            .if_possible()
            .within(TIDYING_TIME)
            .set_tags(&volume.id, &mark)
        {
            Ok(()) => {
                volume.tags.extend(mark);
                return None;
            }
            Err(error) => log::warn!("could not mark {} as in use: {error}", volume.id),
        }
    }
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
            false
        }
    }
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
