//! Who wins when nodes create at once, in two zones or in a cloud without tokens.
//!
//! A new volume is tagged `pending`, and `settled` before it is first formatted. Only a volume that
//! is still pending and not attached can lose, and only to a twin that was made for the same purpose.

use crate::cloud::{TagFilter, Volume};

/// `pending:PURPOSE` or `settled:PURPOSE`.
pub const CREATE_TAG: &str = "volinit:create";
pub const SLOT_TAG: &str = "volinit:slot";

/// Stands for what a volume was created for: these tags, and this place in a pool.
pub fn purpose(tags: &[TagFilter], slot: Option<u32>) -> String {
    let mut tags: Vec<_> = tags
        .iter()
        .map(|tag| (tag.key.as_str(), tag.value.as_deref().unwrap_or_default()))
        .collect();
    tags.sort_unstable();
    tags.dedup();
    let slot = slot.map(|slot| slot.to_string()).unwrap_or_default();
    let parts = tags
        .into_iter()
        .flat_map(|(key, value)| [key, value])
        .chain([slot.as_str()]);
    crate::text::fingerprint(&parts.collect::<Vec<_>>())
}

pub fn slot(volume: &Volume) -> Option<u32> {
    volume.tags.get(SLOT_TAG)?.parse().ok()
}

/// The stage and the purpose that its tag states.
pub fn mark(volume: &Volume) -> Option<(&str, &str)> {
    volume.tags.get(CREATE_TAG)?.split_once(':')
}

/// The volume's purpose, if it was created for these tags and is not settled.
pub fn pending<'a>(volume: &'a Volume, tags: &[TagFilter], pool: bool) -> Option<&'a str> {
    let marked = volume.tags.get(CREATE_TAG)?.strip_prefix("pending:")?;
    (marked == purpose(tags, slot(volume).filter(|_| pool))).then_some(marked)
}

/// The volume that beats `volume`, if it has lost. One that `is_new` yields to any older match; later
/// that is unsafe, since a role that may not tag leaves a volume pending even when it holds data.
pub fn winner_over<'a>(
    volume: &Volume,
    rivals: impl IntoIterator<Item = &'a Volume>,
    tags: &[TagFilter],
    pool: bool,
    is_new: bool,
) -> Option<&'a Volume> {
    let purpose = volume
        .attachments
        .is_empty()
        .then(|| pending(volume, tags, pool))??;
    rivals
        .into_iter()
        .filter(|rival| rival.id != volume.id)
        .find(|rival| {
            let stage = mark(rival)
                .filter(|(_, theirs)| *theirs == purpose)
                .map(|(stage, _)| stage);
            let older = (rival.created, &rival.id) < (volume.created, &volume.id);
            match stage {
                _ if pool && rival.zone != volume.zone => false,
                Some(stage) => stage == "settled" || !rival.attachments.is_empty() || older,
                None => is_new && older && !pool,
            }
        })
}

/// The places in a pool that may still be filled. Racing nodes reach the same answer, or a part of it.
pub fn open_slots(members: &[&Volume], size: u32) -> Vec<u32> {
    let taken: std::collections::BTreeSet<_> =
        members.iter().filter_map(|volume| slot(volume)).collect();
    (0..size)
        .filter(|slot| !taken.contains(slot))
        .take((size as usize).saturating_sub(members.len()))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    fn made(id: &str, second: u64, stage: Option<&str>) -> Volume {
        let mark = stage.map(|stage| {
            (
                CREATE_TAG.to_owned(),
                format!("{stage}:{}", purpose(&[], None)),
            )
        });
        let created = Some(UNIX_EPOCH + Duration::from_secs(second));
        Volume {
            id: id.into(),
            created,
            tags: mark.into_iter().collect(),
            ..Volume::default()
        }
    }

    fn losers(matches: &[Volume]) -> Vec<&str> {
        matches
            .iter()
            .filter(|volume| winner_over(volume, matches, &[], false, volume.id == "new").is_some())
            .map(|volume| &*volume.id)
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
        let slotted = Volume {
            tags: [(SLOT_TAG.into(), "1".into())].into(),
            ..Volume::default()
        };
        assert_eq!(open_slots(&[&Volume::default(), &slotted], 4), [0, 2]);
        assert!(open_slots(&[&slotted], 1).is_empty());
    }
}
