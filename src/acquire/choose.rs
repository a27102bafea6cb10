//! Which of the matching volumes to take, if any: a pure decision.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::refusals::{
    refuse_multi_attach, refuse_superseded, refuse_wrong_source, unfinished_move,
};
use super::{near_miss, race, spelling};
use crate::cloud::{AttachmentState, TagFilter, Volume, VolumeState};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::record::LastMount;
use crate::wait::Wait;

/// A message names at most this many volumes.
const MAX_LISTED: usize = 10;

/// All that a choice depends on, besides the matches.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    /// The selector, for messages.
    pub wanted: &'a str,
    pub tags: &'a [TagFilter],
    pub region: Option<&'a str>,
    pub instance: &'a str,
    /// `None` if any zone will do.
    pub zone: Option<&'a str>,
    /// The matches are a pool, of which any member will do.
    pub takes_any: bool,
    /// A restore may have gone ahead while this zone did not answer.
    pub may_have_unseen_heir: bool,
    pub may_create: bool,
    pub pool_size: Option<u32>,
    pub last_mount: &'a LastMount,
    pub preferences: Preferences<'a>,
}

/// What a claim has learned so far.
#[derive(Clone, Copy)]
pub(crate) struct Preferences<'a> {
    /// A volume that may be on its way here. No other is taken until that is settled.
    pub pinned: Option<&'a VolumeId>,
    /// The volume that this run created.
    pub created: Option<&'a VolumeId>,
    pub lost: &'a [LostVolume],
}

impl Preferences<'_> {
    pub(crate) const NONE: Self = Self {
        pinned: None,
        created: None,
        lost: &[],
    };
}

/// A volume that was listed as free but could not be attached.
pub(crate) struct LostVolume {
    pub id: VolumeId,
    pub why: String,
}

/// What to do about the matches.
#[derive(Debug, PartialEq)]
pub(crate) enum Choice<'a> {
    Take(&'a Volume),
    /// `slot` is the place in a pool.
    Create {
        slot: Option<u32>,
    },
    Wait(Wait),
}

pub(crate) fn choose<'a>(rules: &Rules<'_>, matches: &'a [Volume]) -> Result<Choice<'a>> {
    let here: Vec<_> = matches
        .iter()
        .filter(|volume| rules.is_here(volume))
        .collect();
    let choice = if let Some(volume) = here.iter().find(|volume| rules.last_mount.is(&volume.id)) {
        refuse_unseen_heir(rules, volume, matches)?;
        Choice::Take(volume)
    } else if rules.takes_any {
        match here.as_slice() {
            [] => from_pool(rules, matches)?,
            [volume] => Choice::Take(volume),
            several => {
                return Err(ambiguous(rules, several)
                    .fix("All of them are attached here: detach all but one"));
            }
        }
    } else {
        match matches {
            [] if rules.may_create => create_unless_recorded(rules, None)?,
            [] => Choice::Wait(nothing_matches(rules)),
            [volume] => the_only(rules, volume)?,
            several => {
                let fix = "Take the tags off all but one, add a --tag or an exact --id, or use --pool if any will do";
                return Err(ambiguous(rules, &Vec::from_iter(several)).fix(fix));
            }
        }
    };
    if let Choice::Take(volume) = choice {
        refuse_multi_attach(volume)?;
    }
    Ok(choice)
}

impl Rules<'_> {
    fn is_here(&self, volume: &Volume) -> bool {
        volume.attachment_to(self.instance).is_some()
    }

    fn is_in_zone(&self, volume: &Volume) -> bool {
        self.zone.is_none_or(|zone| zone == volume.zone)
    }

    fn lost(&self, volume: &Volume) -> Option<&LostVolume> {
        self.preferences
            .lost
            .iter()
            .find(|lost| lost.id == volume.id)
    }

    fn is_to_be_had(&self, volume: &Volume) -> bool {
        volume.is_free() && self.lost(volume).is_none()
    }
}

/// A restore past a silent zone cannot take the tags off the volume there, whose record would then settle the tie.
fn refuse_unseen_heir(rules: &Rules<'_>, own: &Volume, matches: &[Volume]) -> Result<()> {
    let is_heir = |other: &&Volume| {
        other.source.is_some()
            && other.zone != own.zone
            && other.created > own.created
            && near_miss::was_created_for(other, rules.tags)
    };
    match matches.iter().find(is_heir) {
        Some(heir) if rules.may_have_unseen_heir && !rules.takes_any => {
            let fix = format!(
                "{} was restored in place of {}. Take the tags off the one that is not to go on",
                heir.id, own.id
            );
            Err(ambiguous(rules, &[own, heir]).fix(fix))
        }
        _ => Ok(()),
    }
}

fn the_only<'a>(rules: &Rules<'_>, volume: &'a Volume) -> Result<Choice<'a>> {
    let id = &volume.id;
    // The caller refuses Multi-Attach, which is no use waiting for.
    if volume.multi_attach || rules.is_here(volume) {
        return Ok(Choice::Take(volume));
    }
    refuse_wrong_source(volume)?;
    if volume.state == VolumeState::Failed {
        return Err(Error::new(
            Exit::Unavailable,
            format!("{id} is in the state {}", volume.status),
        )
        .fix("The cloud cannot attach it. Ask its operator, or delete it and restore a backup"));
    }
    refuse_superseded(volume)?;
    if let Some(zone) = rules.zone
        && zone != volume.zone
    {
        let reason = format!(
            "{id} matches, but it is in the zone {} and this node is in {zone}",
            volume.zone
        );
        let mut fix = format!("Start the node in {}", volume.zone);
        if !volume.multi_zone {
            fix += &format!(
                ", or run volinit volume move {id} --zone {zone}; on OpenStack, --any-zone ignores zones"
            );
        }
        return Ok(Choice::Wait(Wait::new(Exit::NoMatch, reason, fix)));
    }
    if let Some(wait) = unfinished_move(volume) {
        return Ok(Choice::Wait(wait));
    }
    if !rules.is_to_be_had(volume) {
        return Ok(Choice::Wait(not_free(rules, volume)));
    }
    Ok(Choice::Take(volume))
}

fn from_pool<'a>(rules: &Rules<'_>, matches: &'a [Volume]) -> Result<Choice<'a>> {
    let (near, far): (Vec<_>, Vec<_>) = matches.iter().partition(|volume| rules.is_in_zone(volume));
    if let Some(volume) = near
        .iter()
        .find(|volume| rules.preferences.pinned == Some(&volume.id))
    {
        return Ok(Choice::Take(volume));
    }
    let free = near
        .iter()
        .filter(|volume| rules.is_to_be_had(volume) && !is_part_of_a_move(volume));
    if let Some(volume) = free.min_by_key(|volume| rank(rules, volume)) {
        return Ok(Choice::Take(volume));
    }
    if let Some(coming) = near
        .iter()
        .find(|volume| volume.state == VolumeState::Creating)
    {
        return Ok(Choice::Wait(not_free(rules, coming)));
    }
    if rules.may_create
        && let Some(size) = rules.pool_size
    {
        let open_slots = race::open_slots(&near, size).into_iter();
        if let Some(slot) = open_slots.min_by_key(|slot| spread(rules.instance, slot)) {
            return create_unless_recorded(rules, Some(slot));
        }
    }
    Ok(Choice::Wait(pool_exhausted(rules, &near, &far)))
}

fn is_part_of_a_move(volume: &Volume) -> bool {
    unfinished_move(volume).is_some() || refuse_superseded(volume).is_err()
}

/// The lowest is taken. Each node has its own order, so that nodes rarely meet, and a rerun picks the same again.
fn rank(rules: &Rules<'_>, volume: &Volume) -> impl Ord + use<> {
    let was_last_mounted = rules.last_mount.is(&volume.id);
    let was_just_created = rules.preferences.created == Some(&volume.id);
    (
        volume.multi_attach,
        !was_last_mounted,
        !was_just_created,
        spread(rules.instance, Some(volume.id.as_str())),
    )
}

fn spread(instance: &str, candidate: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (instance, candidate).hash(&mut hasher);
    hasher.finish()
}

fn create_unless_recorded<'a>(rules: &Rules<'_>, slot: Option<u32>) -> Result<Choice<'a>> {
    let Some((id, file)) = rules.last_mount.describe() else {
        return Ok(Choice::Create { slot });
    };
    // An edit does not pass by itself, so it is not waited out.
    if let LastMount::AtMountPoint { mount_point, .. } = rules.last_mount {
        let what = format!(
            "no free volume matches {}, and none is created, because this node last mounted {id} on {} by another selector",
            rules.wanted,
            mount_point.display()
        );
        return Err(Error::new(Exit::Refused, what).fix(format!(
            "Put the selector back, or tag {id} to match. To start again with an empty volume, delete {file}"
        )));
    }
    let reason = format!(
        "no free volume matches {}, and none is created, because this node last mounted {id}",
        rules.wanted
    );
    let fix = format!(
        "Bring {id} back, or restore it. To start again with an empty volume, delete {file}"
    );
    Ok(Choice::Wait(Wait::new(Exit::Refused, reason, fix)))
}

fn pool_exhausted(rules: &Rules<'_>, near: &[&Volume], far: &[&Volume]) -> Wait {
    if !near.is_empty() {
        let reason = format!(
            "none of the volumes that match {} is free: {}",
            rules.wanted,
            list(near)
        );
        return Wait::new(
            Exit::Unavailable,
            reason,
            "Stop a node that holds one, or add a volume to the pool",
        );
    }
    if !far.is_empty() {
        let zone = rules.zone.unwrap_or_default();
        let reason = format!(
            "no volume in the zone {zone} matches {}; elsewhere: {}",
            rules.wanted,
            list(far)
        );
        return Wait::new(
            Exit::NoMatch,
            reason,
            "Add a volume in this zone, or start the node in one of those",
        );
    }
    nothing_matches(rules)
}

fn nothing_matches(rules: &Rules<'_>) -> Wait {
    let mut reason = format!("no volume matches {}", rules.wanted);
    if let Some(region) = rules.region {
        reason += &format!(" in the region {region}");
    }
    let mut fix = spelling::doubt(rules.tags)
        .unwrap_or("Check the region and the selector; tags are case-sensitive".into());
    if let Some((id, file)) = rules.last_mount.describe() {
        reason += &format!(", although this node last mounted {id} (see {file})");
    } else if !rules.tags.is_empty() {
        fix += ". For a new, empty volume, add --create --size SIZE, or run volinit volume create";
    }
    Wait::new(Exit::NoMatch, reason, fix)
}

fn not_free(rules: &Rules<'_>, volume: &Volume) -> Wait {
    const TRY_AGAIN: &str = "Run it again, or raise --timeout";
    let id = &volume.id;
    let holders = volume.holders().join(", ");
    let wait = if !holders.is_empty() {
        let fix = format!("Terminate {holders}, or run volinit down there");
        Wait::new(Exit::Unavailable, format!("{id} is held by {holders}"), fix)
    } else if let Some(lost) = rules.lost(volume) {
        Wait::new(
            Exit::Unavailable,
            format!("{id} cannot be attached yet: {}", lost.why),
            TRY_AGAIN,
        )
    } else {
        Wait::new(
            Exit::Unavailable,
            format!("{id} is {}", volume.status),
            TRY_AGAIN,
        )
    };
    let is_detaching = volume
        .attachments
        .iter()
        .any(|attachment| attachment.state == AttachmentState::Detaching);
    if volume.state == VolumeState::Creating {
        wait.brief()
    } else if is_detaching {
        wait.hand_over()
    } else {
        wait
    }
}

fn ambiguous(rules: &Rules<'_>, volumes: &[&Volume]) -> Error {
    Error::new(
        Exit::Ambiguous,
        format!(
            "{} volumes match {}: {}",
            volumes.len(),
            rules.wanted,
            list(volumes)
        ),
    )
}

fn list(volumes: &[&Volume]) -> String {
    let mut listed = Vec::new();
    for volume in volumes.iter().take(MAX_LISTED) {
        listed.push(match volume.holders().as_slice() {
            [] => format!("{} ({}, {})", volume.id, volume.zone, volume.status),
            holders => format!(
                "{} ({}, held by {})",
                volume.id,
                volume.zone,
                holders.join(", ")
            ),
        });
    }
    if volumes.len() > MAX_LISTED {
        listed.push(format!("{} more", volumes.len() - MAX_LISTED));
    }
    listed.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: Rules<'static> = Rules {
        wanted: "",
        tags: &[],
        region: None,
        instance: "me",
        zone: Some("a"),
        takes_any: false,
        may_create: false,
        pool_size: None,
        may_have_unseen_heir: false,
        last_mount: &LastMount::None,
        preferences: Preferences::NONE,
    };

    fn volume(id: &str, zone: &str, holder: Option<&str>) -> Volume {
        let mut volume = Volume {
            zone: zone.into(),
            state: VolumeState::Available,
            ..Volume::undescribed(VolumeId::new(id))
        };
        if let Some(instance) = holder {
            volume.mark_attached_to(instance);
        }
        volume
    }

    fn mounted(id: &str) -> LastMount {
        LastMount::Volume {
            id: VolumeId::new(id),
            file: "record".into(),
        }
    }

    #[test]
    fn only_the_record_decides_between_two_matches() {
        let matches = [volume("v1", "a", Some("me")), volume("v2", "b", None)];
        assert_eq!(choose(&RULES, &matches).unwrap_err().exit, Exit::Ambiguous);
        let first = Rules {
            last_mount: &mounted("v1"),
            ..RULES
        };
        assert_eq!(choose(&first, &matches), Ok(Choice::Take(&matches[0])));
        let second = Rules {
            last_mount: &mounted("v2"),
            ..RULES
        };
        assert!(choose(&second, &matches).is_err());
    }

    #[test]
    fn nothing_is_created_beside_a_match_or_a_record() {
        let create = Rules {
            may_create: true,
            ..RULES
        };
        assert_eq!(choose(&create, &[]), Ok(Choice::Create { slot: None }));
        assert!(matches!(
            choose(&create, &[volume("v1", "b", None)]),
            Ok(Choice::Wait(_))
        ));
        let recorded = Rules {
            last_mount: &mounted("v1"),
            ..create
        };
        assert!(matches!(choose(&recorded, &[]), Ok(Choice::Wait(_))));
    }

    #[test]
    fn a_pool_settles_its_pinned_volume_first() {
        let matches = [volume("v1", "a", None), volume("v2", "a", Some("other"))];
        let mut pool = Rules {
            takes_any: true,
            ..RULES
        };
        assert_eq!(choose(&pool, &matches), Ok(Choice::Take(&matches[0])));
        pool.preferences.pinned = Some(&matches[1].id);
        assert_eq!(choose(&pool, &matches), Ok(Choice::Take(&matches[1])));
    }
}
