//! Which of the matching volumes to take, if any: a pure decision.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{move_tags, race};
use crate::cloud::{Volume, VolumeState};
use crate::error::{Error, Exit, Result};

/// A message names at most this many volumes.
const MAX_LISTED: usize = 10;

#[derive(Clone, Copy, Default)]
pub struct Rules<'a> {
    /// The selector, for messages.
    pub wanted: &'a str,
    pub instance: &'a str,
    /// `None` if any zone will do.
    pub zone: Option<&'a str>,
    pub takes_any: bool,
    pub create: bool,
    pub pool_size: Option<u32>,
    /// The volume that this node last mounted for the selector, and the file that says so.
    pub recorded: Option<(&'a str, &'a str)>,
    /// A volume that may be on its way here. No other is taken until that is settled.
    pub pinned: Option<&'a str>,
    pub favourite: Option<&'a str>,
    /// Volumes that were listed as free but could not be attached, and why.
    pub lost: &'a [(String, String)],
}

#[derive(Debug, PartialEq)]
pub enum Choice<'a> {
    Take(&'a Volume),
    /// `slot` is the place in a pool.
    Create {
        slot: Option<u32>,
    },
    Wait(Wait),
}

/// Something that may pass, and the error that it becomes if it does not.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: String,
    /// Whether it should pass within seconds.
    pub brief: bool,
    exit: Exit,
    fix: String,
}

impl Wait {
    pub fn new(exit: Exit, reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            brief: false,
            exit,
            fix: fix.into(),
        }
    }

    #[must_use]
    pub fn brief(self) -> Self {
        Self {
            brief: true,
            ..self
        }
    }

    pub fn into_error(self) -> Error {
        Error::new(self.exit, self.reason).fix(self.fix)
    }

    pub fn give_up(self) -> Error {
        self.into_error().at("gave up at the --timeout")
    }
}

pub fn choose<'a>(rules: &Rules<'_>, matches: &'a [Volume]) -> Result<Choice<'a>> {
    let here: Vec<_> = matches
        .iter()
        .filter(|volume| volume.attachment_to(rules.instance).is_some())
        .collect();
    let recorded_here = here
        .iter()
        .find(|volume| rules.recorded.is_some_and(|(id, _)| id == volume.id));
    let choice = match (recorded_here, here.as_slice(), matches) {
        (Some(volume), ..) => Choice::Take(volume),
        (None, [volume], _) if rules.takes_any => Choice::Take(volume),
        (None, [], _) if rules.takes_any => from_pool(rules, matches)?,
        (None, several, _) if rules.takes_any => return Err(ambiguous(rules, several)),
        (None, _, []) => nothing_matches(rules),
        (None, _, [volume]) => the_only(rules, volume)?,
        (None, _, several) => return Err(ambiguous(rules, &several.iter().collect::<Vec<_>>())),
    };
    if let Choice::Take(volume) = choice {
        refuse_multi_attach(volume)?;
    }
    Ok(choice)
}

fn the_only<'a>(rules: &Rules<'_>, volume: &'a Volume) -> Result<Choice<'a>> {
    let id = &volume.id;
    if volume.multi_attach || volume.attachment_to(rules.instance).is_some() {
        return Ok(Choice::Take(volume));
    }
    if volume.state == VolumeState::Failed {
        return Err(Error::new(
            Exit::Unavailable,
            format!("{id} is in the state {}", volume.status),
        )
        .fix("The cloud cannot attach it. Ask its operator, or delete it and restore a backup"));
    }
    move_tags::refuse_superseded(volume)?;
    if let Some(zone) = rules.zone.filter(|zone| *zone != volume.zone) {
        let reason = format!(
            "{id} matches, but it is in the zone {} and this node is in {zone}",
            volume.zone
        );
        let fix = format!(
            "Start the node in {}, or run volinit volume move {id} --zone {zone}; on OpenStack, --any-zone ignores zones",
            volume.zone
        );
        return Ok(Choice::Wait(Wait::new(Exit::NoMatch, reason, fix)));
    }
    if let Some(wait) = move_tags::unfinished(volume) {
        return Ok(Choice::Wait(wait));
    }
    Ok(if is_free(rules, volume) {
        Choice::Take(volume)
    } else {
        Choice::Wait(not_free(rules, volume))
    })
}

fn from_pool<'a>(rules: &Rules<'_>, matches: &'a [Volume]) -> Result<Choice<'a>> {
    let (near, far): (Vec<_>, Vec<_>) = matches
        .iter()
        .partition(|volume| rules.zone.is_none_or(|zone| zone == volume.zone));
    if let Some(volume) = near.iter().find(|volume| rules.pinned == Some(&volume.id)) {
        return Ok(Choice::Take(volume));
    }
    // Each node has its own order, so that nodes rarely meet, and a rerun picks the same again.
    let preference = |volume: &&&Volume| {
        let id = Some(volume.id.as_str());
        (
            volume.multi_attach,
            id != rules.recorded.map(|(id, _)| id),
            id != rules.favourite,
            spread(rules.instance, id),
        )
    };
    let is_settled = |volume| {
        move_tags::unfinished(volume).is_none() && move_tags::refuse_superseded(volume).is_ok()
    };
    if let Some(volume) = near
        .iter()
        .filter(|volume| is_free(rules, volume) && is_settled(volume))
        .min_by_key(preference)
    {
        return Ok(Choice::Take(volume));
    }
    if let Some(coming) = near
        .iter()
        .find(|volume| volume.state == VolumeState::Creating)
    {
        return Ok(Choice::Wait(not_free(rules, coming)));
    }
    let open_slots = race::open_slots(&near, rules.pool_size.filter(|_| rules.create).unwrap_or(0));
    if let Some(slot) = open_slots
        .into_iter()
        .min_by_key(|slot| spread(rules.instance, slot))
    {
        return Ok(create_unless_recorded(rules, Some(slot)));
    }
    Ok(Choice::Wait(match (near.as_slice(), far.as_slice()) {
        ([], []) => {
            return Ok(nothing_matches(&Rules {
                create: false,
                ..*rules
            }));
        }
        ([], far) => {
            let zone = rules.zone.unwrap_or_default();
            let reason = format!(
                "no volume in the zone {zone} matches {}; elsewhere: {}",
                rules.wanted,
                list(far)
            );
            Wait::new(
                Exit::NoMatch,
                reason,
                "Add a volume in this zone, or start the node in one of those",
            )
        }
        (near, _) => {
            let reason = format!(
                "none of the volumes that match {} is free: {}",
                rules.wanted,
                list(near)
            );
            Wait::new(
                Exit::Unavailable,
                reason,
                "Stop a node that holds one, or add a volume to the pool",
            )
        }
    }))
}

fn nothing_matches<'a>(rules: &Rules<'_>) -> Choice<'a> {
    if rules.create {
        return create_unless_recorded(rules, None);
    }
    let mut reason = format!("no volume matches {}", rules.wanted);
    reason.extend(
        rules
            .recorded
            .map(|(id, file)| format!(", although this node last mounted {id} (see {file})")),
    );
    Choice::Wait(Wait::new(
        Exit::NoMatch,
        reason,
        "Check the region and the selector; tags are case-sensitive",
    ))
}

fn create_unless_recorded<'a>(rules: &Rules<'_>, slot: Option<u32>) -> Choice<'a> {
    let Some((id, file)) = rules.recorded else {
        return Choice::Create { slot };
    };
    let reason = format!(
        "no free volume matches {}, and none is created, because this node last mounted {id}",
        rules.wanted
    );
    let fix = format!(
        "Bring {id} back, or restore it. To start again with an empty volume, delete {file}"
    );
    Choice::Wait(Wait::new(Exit::Refused, reason, fix))
}

fn is_free(rules: &Rules<'_>, volume: &Volume) -> bool {
    volume.state == VolumeState::Available
        && volume.attachments.is_empty()
        && !rules.lost.iter().any(|(id, _)| *id == volume.id)
}

fn not_free(rules: &Rules<'_>, volume: &Volume) -> Wait {
    let id = &volume.id;
    let lost = rules.lost.iter().find(|(lost, _)| lost == id);
    let (reason, fix) = match (volume.holders().as_slice(), lost) {
        ([], Some((_, why))) => (
            format!("{id} cannot be attached yet: {why}"),
            "Run it again, or raise --timeout".into(),
        ),
        ([], None) => (
            format!("{id} is {}", volume.status),
            "Run it again, or raise --timeout".into(),
        ),
        (holders, _) => {
            let holders = holders.join(", ");
            (
                format!("{id} is held by {holders}"),
                format!("Terminate {holders}, or run volinit down there"),
            )
        }
    };
    Wait {
        brief: volume.state == VolumeState::Creating,
        ..Wait::new(Exit::Unavailable, reason, fix)
    }
}

fn ambiguous(rules: &Rules<'_>, volumes: &[&Volume]) -> Error {
    let what = format!(
        "{} volumes match {}: {}",
        volumes.len(),
        rules.wanted,
        list(volumes)
    );
    Error::new(Exit::Ambiguous, what).fix(match rules.takes_any {
        true => "All of them are attached here: detach all but one",
        false => "Take the tags off all but one, add a --tag or --id, or use --pool if any will do",
    })
}

pub fn refuse_multi_attach(volume: &Volume) -> Result<()> {
    let on_standby = volume
        .attachments
        .iter()
        .any(|it| it.zone.as_ref().is_some_and(|zone| *zone != volume.zone));
    if volume.multi_zone && (on_standby || volume.attachments.len() > 1) {
        let what = format!(
            "{} is a Multi-AZ volume that is attached outside its active zone, or twice",
            volume.id
        );
        let fix = format!(
            "Leave it attached to one instance in {}, or fail it over",
            volume.zone
        );
        return Err(Error::new(Exit::Refused, what).fix(fix));
    }
    if !volume.multi_attach {
        return Ok(());
    }
    Err(Error::new(
        Exit::Refused,
        format!(
            "{} is a Multi-Attach volume, so nothing keeps two nodes from writing to it",
            volume.id
        ),
    )
    .fix("Turn Multi-Attach off, or use another volume"))
}

fn list(volumes: &[&Volume]) -> String {
    let describe = |volume: &&Volume| match volume.holders().as_slice() {
        [] => format!("{} ({}, {})", volume.id, volume.zone, volume.status),
        holders => format!(
            "{} ({}, held by {})",
            volume.id,
            volume.zone,
            holders.join(", ")
        ),
    };
    let mut listed: Vec<_> = volumes.iter().take(MAX_LISTED).map(describe).collect();
    listed.extend(
        (volumes.len() > MAX_LISTED).then(|| format!("{} more", volumes.len() - MAX_LISTED)),
    );
    listed.join(", ")
}

fn spread(instance: &str, candidate: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (instance, candidate).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::Attachment;

    fn volume(id: &str, zone: &str, holder: Option<&str>) -> Volume {
        let attachments = holder.map(|instance| Attachment {
            instance: instance.into(),
            ..Attachment::default()
        });
        let state = if holder.is_some() {
            VolumeState::InUse
        } else {
            VolumeState::Available
        };
        Volume {
            id: id.into(),
            zone: zone.into(),
            state,
            attachments: Vec::from_iter(attachments),
            ..Volume::default()
        }
    }

    fn rules() -> Rules<'static> {
        Rules {
            instance: "me",
            zone: Some("a"),
            ..Rules::default()
        }
    }

    #[test]
    fn only_the_record_decides_between_two_matches() {
        let matches = [volume("v1", "a", Some("me")), volume("v2", "b", None)];
        assert_eq!(
            choose(&rules(), &matches).unwrap_err().exit,
            Exit::Ambiguous
        );
        assert_eq!(
            choose(
                &Rules {
                    recorded: Some(("v1", "")),
                    ..rules()
                },
                &matches
            ),
            Ok(Choice::Take(&matches[0]))
        );
        assert!(
            choose(
                &Rules {
                    recorded: Some(("v2", "")),
                    ..rules()
                },
                &matches
            )
            .is_err()
        );
    }

    #[test]
    fn nothing_is_created_beside_a_match_or_a_record() {
        let create = Rules {
            create: true,
            ..rules()
        };
        assert_eq!(choose(&create, &[]), Ok(Choice::Create { slot: None }));
        assert!(matches!(
            choose(&create, &[volume("v1", "b", None)]),
            Ok(Choice::Wait(_))
        ));
        assert!(matches!(
            choose(
                &Rules {
                    recorded: Some(("v1", "")),
                    ..create
                },
                &[]
            ),
            Ok(Choice::Wait(_))
        ));
    }

    #[test]
    fn a_pool_settles_its_pinned_volume_first() {
        let matches = [volume("v1", "a", None), volume("v2", "a", Some("other"))];
        let pool = Rules {
            takes_any: true,
            ..rules()
        };
        assert_eq!(choose(&pool, &matches), Ok(Choice::Take(&matches[0])));
        assert_eq!(
            choose(
                &Rules {
                    pinned: Some("v2"),
                    ..pool
                },
                &matches
            ),
            Ok(Choice::Take(&matches[1]))
        );
    }
}
