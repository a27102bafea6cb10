//! Who wins when nodes create at once, in two zones or in a cloud without tokens.
//!
//! A new volume is tagged `pending`, and `settled` before it is first formatted. Only a volume that
//! is still pending and not attached can lose, and only to a duplicate: one made for the same purpose.

use std::collections::{BTreeMap, BTreeSet};

use crate::cloud::{TagFilter, Volume};
use crate::identity::VolumeId;
use crate::state::tags::{self, CreateMark, CreateState};
use crate::text::fingerprint;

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
        let tags: BTreeSet<_> = self
            .tags
            .iter()
            .map(|tag| [tag.key.as_str(), tag.value.as_deref().unwrap_or_default()])
            .collect();
        let slot = slot.map(|slot| slot.to_string()).unwrap_or_default();
        let mut parts: Vec<&str> = tags.into_iter().flatten().collect();
        parts.push(&slot);
        fingerprint(&parts)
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
        for volume in matches
            .iter()
            .filter(|volume| volume.attachments.is_empty())
        {
            let Some(purpose) = self.pending_purpose(volume) else {
                continue;
            };
            let mut winner = by_purpose[purpose]
                .iter()
                .copied()
                .find(|duplicate| self.beats(duplicate, volume));
            // A new volume also yields to any older match. Later that is unsafe, since a role that
            // may not tag leaves a volume pending even when it holds data.
            if winner.is_none() && created == Some(&volume.id) && !self.is_pool {
                winner = matches.iter().find(|rival| is_older(rival, volume));
            }
            if let Some(winner) = winner {
                losers.push(Loser {
                    volume: volume.clone(),
                    winner: winner.id.clone(),
                });
            }
        }
        losers
    }

    fn beats(&self, duplicate: &Volume, unused: &Volume) -> bool {
        // Each zone has a pool of its own.
        if duplicate.id == unused.id || (self.is_pool && duplicate.zone != unused.zone) {
            return false;
        }
        let is_settled =
            CreateMark::of(&duplicate.tags).is_some_and(|mark| mark.state == CreateState::Settled);
        is_settled || !duplicate.attachments.is_empty() || is_older(duplicate, unused)
    }
}

/// The ID breaks a tie, so that all nodes agree.
pub fn is_older(volume: &Volume, other: &Volume) -> bool {
    (volume.created, &volume.id) < (other.created, &other.id)
}

/// The places in a pool that may still be filled. Racing nodes reach the same answer, or a part of it.
pub fn open_slots(members: &[&Volume], size: u32) -> Vec<u32> {
    let taken: BTreeSet<_> = members
        .iter()
        .filter_map(|volume| tags::slot(&volume.tags))
        .collect();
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
    fn the_oldest_wins_unless_another_is_in_use() {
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
