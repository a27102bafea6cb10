//! The hold: a created volume is first handed off only once lists can be trusted to show its duplicates.
//!
//! The oldest duplicate wins. A list that is asked for one lag after a volume was made shows all
//! that are older. So of two holders, at least the younger volume's sees the other, and gives way.

use std::time::{Duration, Instant};

use super::duplicates;
use super::new_volume::with_tags_aside;
use super::race::{Loser, Race};
use crate::clock::Took;
use crate::cloud::{Cloud, TagFilter, Volume};
use crate::config::VolumeSpec;
use crate::error::Result;

/// The list that ends a hold is given at least this long, even after the deadline.
const LIST_TIME: Duration = Duration::from_secs(20);

/// What is left to do before an attached volume, which may still lose a race, can be used.
pub struct Hold {
    /// The selector's, with this node's values.
    pub(super) tags: Vec<TagFilter>,
    /// From then on, a list shows every volume that is older than this one.
    pub(super) until: Instant,
    /// Whether this run made the volume.
    pub(super) is_own: bool,
}

/// A volume that is attached here, and has lost.
pub struct Defeat {
    pub(super) loser: Loser,
    /// Whether this run made it, and so knows that it holds nothing.
    pub(super) is_own: bool,
}

impl Hold {
    /// Waits, whatever the deadline, and lists again. Marks `volume` as the winner, unless it has lost.
    pub fn wait_out(
        self,
        cloud: Cloud<'_>,
        spec: &VolumeSpec,
        volume: &mut Volume,
    ) -> Result<Option<Defeat>> {
        let left = self.until.saturating_duration_since(cloud.now());
        if !left.is_zero() {
            log::info!(
                "holding the new {} for {}, until lists would show a duplicate",
                volume.id,
                Took(left)
            );
            cloud.clock.sleep(left);
        }
        let cloud = cloud.with_new_deadline(cloud.time_left().max(LIST_TIME));
        let mut rivals = Vec::new();
        for other in cloud.list(&self.tags)? {
            if !other.is_gone() && other.id != volume.id && !cloud.is_root_disk(&other)? {
                rivals.push(other);
            }
        }
        let race = Race {
            tags: &self.tags,
            is_pool: false,
        };
        // The list that let it be made may have been too old to show that a move had set the tags aside.
        let hidden = with_tags_aside(cloud, &self.tags)?;
        let hidden = hidden.iter().find(|other| other.id != volume.id);
        let Some(winner) = race.winner_over(volume, &rivals, self.is_own).or(hidden) else {
            duplicates::mark_as_winner(cloud, spec, race, volume);
            return Ok(None);
        };
        let loser = Loser {
            volume: volume.clone(),
            winner: winner.id.clone(),
        };
        Ok(Some(Defeat {
            loser,
            is_own: self.is_own,
        }))
    }
}
