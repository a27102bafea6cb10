//! Who wins when nodes create at once, in two zones or in a cloud without tokens.
//!
//! A new volume is tagged `pending`, and `settled` before it is first used. Only a volume that is
//! still pending can lose, and only to a duplicate: one made for the same purpose.

use std::collections::{BTreeMap, BTreeSet};

use crate::cloud::{TagFilter, Volume};
use crate::config::fingerprints;
use crate::identity::VolumeId;
use crate::order::gather;
use crate::state::tags::{self, CreateMark, CreateState};

/// The race to create the volumes of one selector.
#[derive(Clone, Copy)]
pub struct Race<'a> {
    pub tags: &'a [TagFilter],
    pub is_pool: bool,
}

/// A volume that lost, and is ignored.
#[derive(Clone, Debug)]
pub struct Loser {
    pub volume: Volume,
    pub winner: VolumeId,
}

impl Race<'_> {
    /// Stands for what a volume is created for: these tags, and this place in a pool.
    pub fn purpose(&self, slot: Option<u32>) -> String {
        fingerprints::purpose(self.tags, slot)
    }

    /// The volume's purpose, if it was created for these tags and is not settled.
    pub fn pending_purpose<'v>(&self, volume: &'v Volume) -> Option<&'v str> {
        let mark = CreateMark::of(&volume.tags)?;
        let slot = if self.is_pool {
            tags::slot(&volume.tags)
        } else {
            None
        };
        if mark.state == CreateState::Pending && mark.purpose == self.purpose(slot) {
            return Some(mark.purpose);
        }
        None
    }

    /// Those of `matches` that have lost. `created` is the one that this run has just made.
    pub fn losers(&self, matches: &[Volume], created: Option<&VolumeId>) -> Vec<Loser> {
        // Comparing each volume with every other would take minutes in a large pool.
        let mut by_purpose = BTreeMap::<&str, Vec<&Volume>>::new();
        for volume in matches {
            if let Some(mark) = CreateMark::of(&volume.tags) {
                by_purpose.entry(mark.purpose).or_default().push(volume);
            }
        }

        let mut losers = Vec::new();
        for volume in matches {
            let Some(purpose) = self.pending_purpose(volume) else {
                continue;
            };
            let winner = if created == Some(&volume.id) && !self.is_pool {
                self.winner_over(volume, matches, volume.attachments.is_empty())
            } else {
                self.winner_over(volume, by_purpose[purpose].iter().copied(), false)
            };
            if let Some(winner) = winner {
                losers.push(Loser {
                    volume: volume.clone(),
                    winner: winner.id.clone(),
                });
            }
        }
        losers
    }

    /// One of `rivals` to which the `pending` volume loses.
    ///
    /// One that `is_unused` also yields to an older match of any origin. For others that is unsafe,
    /// since a role that may not tag leaves a volume pending even when it holds data.
    pub fn winner_over<'v>(
        &self,
        pending: &Volume,
        rivals: impl IntoIterator<Item = &'v Volume>,
        is_unused: bool,
    ) -> Option<&'v Volume> {
        let purpose = self.pending_purpose(pending)?;
        let mut others = rivals.into_iter().filter(|rival| rival.id != pending.id);
        others.find(|rival| match CreateMark::of(&rival.tags) {
            Some(mark) if mark.purpose == purpose => self.beats(rival, mark.state, pending),
            _ => is_unused && is_older(rival, pending),
        })
    }

    fn beats(&self, duplicate: &Volume, state: CreateState, pending: &Volume) -> bool {
        let came_first = state == CreateState::Settled || is_older(duplicate, pending);
        if !self.is_pool {
            return came_first;
        }
        // Each zone has a pool of its own. Its members have no hold, so one that is attached is in use.
        duplicate.zone == pending.zone
            && pending.attachments.is_empty()
            && (came_first || !duplicate.attachments.is_empty())
    }
}

/// The ID breaks a tie, so that all nodes agree.
pub fn is_older(volume: &Volume, other: &Volume) -> bool {
    (volume.created, &volume.id) < (other.created, &other.id)
}

/// The places in a pool that may still be filled. Racing nodes reach the same answer, or a part of it.
pub fn open_slots(members: &[&Volume], size: u32) -> Vec<u32> {
    let taken: BTreeSet<_> = gather(members.iter().filter_map(|volume| tags::slot(&volume.tags)));
    let missing = (size as usize).saturating_sub(members.len());
    (0..size)
        .filter(|slot| !taken.contains(slot))
        .take(missing)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    const RACE: Race<'static> = Race {
        tags: &[],
        is_pool: false,
    };

    fn made(id: &str, second: u64, state: Option<&str>) -> Volume {
        let mut volume = Volume::undescribed(VolumeId::new(id));
        volume.created = Some(UNIX_EPOCH + Duration::from_secs(second));
        if let Some(state) = state {
            volume.tags.insert(
                tags::CREATE_TAG.into(),
                format!("{state}:{}", RACE.purpose(None)),
            );
        }
        volume
    }

    fn losers(matches: &[Volume]) -> Vec<String> {
        let losers = RACE.losers(matches, Some(&VolumeId::new("new")));
        losers
            .iter()
            .map(|loser| loser.volume.id.to_string())
            .collect()
    }

    #[test]
    fn the_oldest_wins_unless_another_is_settled() {
        assert_eq!(
            losers(&[made("a", 2, Some("pending")), made("b", 1, Some("pending"))]),
            ["a"]
        );
        assert_eq!(
            losers(&[made("a", 2, Some("settled")), made("b", 1, Some("pending"))]),
            ["b"]
        );
        assert_eq!(
            losers(&[made("new", 2, Some("pending")), made("b", 1, None)]),
            ["new"]
        );
    }

    #[test]
    fn a_volume_that_may_hold_data_never_loses() {
        assert!(losers(&[made("a", 2, Some("settled")), made("b", 1, Some("settled"))]).is_empty());
        assert!(losers(&[made("a", 2, Some("pending")), made("b", 1, None)]).is_empty());
        assert!(losers(&[made("a", 1, Some("pending")), made("b", 2, None)]).is_empty());
    }

    #[test]
    fn members_without_a_slot_use_up_the_highest() {
        let mut slotted = made("a", 1, None);
        slotted.tags.insert(tags::SLOT_TAG.into(), "1".into());
        assert_eq!(open_slots(&[&made("b", 1, None), &slotted], 4), [0, 2]);
        assert!(open_slots(&[&slotted], 1).is_empty());
    }
}
