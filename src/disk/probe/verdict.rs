//! Keep, format or refuse: the rule itself, as a pure function.

use super::refusal::Refusal;
use super::{Evidence, Grounds, Permit, Verdict};
use crate::disk::layout::content::Content;
use crate::disk::layout::crc32c;
use crate::disk::layout::marker::{self, Marker};
use crate::disk::layout::signature::{Foreign, Found, Signature};
use crate::disk::layout::superblock::{BTRFS_OFFSET, Health, Superblock};
use crate::disk::{Facts, FormatPolicy, Plan};

pub struct Circumstances<'a> {
    pub volume_id: &'a str,
    /// The device is known to be this volume, not merely said to be.
    pub may_format: bool,
    pub plan: &'a Plan,
    pub facts: &'a Facts,
}

pub fn decide(evidence: &Evidence, case: &Circumstances<'_>) -> Result<Verdict, Refusal> {
    let grounds = if let Some(marker) = evidence.interrupted_format(case.volume_id) {
        Grounds::Interrupted(marker.clone())
    } else if let Some(superblock) = evidence.file_system() {
        return keep(evidence, superblock, case.plan);
    } else {
        blank(evidence, case.facts)?
    };
    match objection(&grounds, case) {
        Some(why) => Err(Refusal::Forbidden { grounds, why }),
        None => permit(evidence, grounds, case.may_format).map(Verdict::Format),
    }
}

fn keep(evidence: &Evidence, superblock: &Superblock, plan: &Plan) -> Result<Verdict, Refusal> {
    if let Some(wanted) = plan.fs.filter(|wanted| *wanted != superblock.kind()) {
        return Err(Refusal::OtherKind {
            found: superblock.kind(),
            wanted,
        });
    }
    if superblock.size_bytes > evidence.size {
        return Err(Refusal::CutShort {
            kind: superblock.kind(),
            needs: superblock.size_bytes,
        });
    }
    Ok(Verdict::Keep {
        superblock: superblock.clone(),
        stale_marker: evidence.marker.as_ref().map(|(at, _)| *at),
    })
}

fn blank(evidence: &Evidence, facts: &Facts) -> Result<Grounds, Refusal> {
    if !evidence.signatures.is_empty() || evidence.marker.is_some() {
        return Err(Refusal::Holds);
    }
    match evidence.content {
        Content {
            zeros: Some(_),
            noise: None,
            data: None,
        } => Ok(Grounds::Zeros),
        Content {
            zeros: None,
            noise: Some(_),
            data: None,
        } if facts.encrypted => Ok(Grounds::EncryptedNoise),
        Content {
            zeros: None,
            noise: Some(_),
            data: None,
        } => Err(Refusal::UnexplainedNoise),
        _ => Err(Refusal::Holds),
    }
}

/// Why a volume that could be formatted without loss must not be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Objection {
    MadeFrom(String),
    UsedBefore(String),
    Offline,
    ReadOnly,
    Partition,
    Never,
    NotTagged,
}

fn objection(
    grounds: &Grounds,
    Circumstances { plan, facts, .. }: &Circumstances<'_>,
) -> Option<Objection> {
    // A person who began an erase has already given up the volume's past.
    let past_matters = !matches!(grounds, Grounds::Interrupted(Marker { erased: true, .. }));
    [
        facts
            .source
            .clone()
            .filter(|_| past_matters)
            .map(Objection::MadeFrom),
        facts
            .used_before
            .clone()
            .filter(|_| past_matters)
            .map(Objection::UsedBefore),
        facts.offline.then_some(Objection::Offline),
        plan.is_read_only().then_some(Objection::ReadOnly),
        plan.partition.map(|_| Objection::Partition),
        (plan.format == FormatPolicy::Never).then_some(Objection::Never),
        (plan.format == FormatPolicy::Tagged && !facts.format_tagged)
            .then_some(Objection::NotTagged),
    ]
    .into_iter()
    .flatten()
    .next()
}

pub fn permit(evidence: &Evidence, grounds: Grounds, may_format: bool) -> Result<Permit, Refusal> {
    if !may_format {
        return Err(Refusal::Unidentified);
    }
    Ok(Permit {
        grounds,
        marker_offset: marker::place_on(evidence.size).ok_or(Refusal::TooSmall)?,
        first_sector: evidence.first_sector,
        signatures: evidence.signatures.clone(),
    })
}

impl Evidence {
    /// The file system to mount: there is one primary superblock, it is sound, and nothing else claims the device.
    pub(super) fn file_system(&self) -> Option<&Superblock> {
        let mut primaries = self.signatures.iter().filter_map(Signature::primary);
        let (Some(superblock), None) = (primaries.next(), primaries.next()) else {
            return None;
        };
        let is_rival = |signature: &Signature| match signature.found {
            Found::FileSystem(_) | Found::Foreign(Foreign::GptBackup | Foreign::LuksBackup) => {
                false
            }
            // A RAID 1 member looks like its file system but for a header behind it. One inside is a file's content.
            Found::Foreign(Foreign::Raid) => {
                signature.offset >= superblock.size_bytes || signature.offset <= 4096
            }
            // Further on, it is a file's content or a leftover that mkfs had no need to overwrite.
            Found::Foreign(_) => signature.offset <= BTRFS_OFFSET,
        };
        (superblock.health == Health::Sound && !self.signatures.iter().any(is_rival))
            .then_some(superblock)
    }

    /// The marker, if it is this volume's and nothing but volinit's own mkfs has been at work since.
    fn interrupted_format(&self, volume_id: &str) -> Option<&Marker> {
        let (_, marker) = self.marker.as_ref()?;
        let is_ours = |signature: &Signature| {
            signature
                .superblock()
                .is_some_and(|sb| sb.uuid == marker.uuid)
        };
        // Raw data has no signature, but nearly all of it starts at the first sector.
        let start_is_explained = [marker.first_sector, crc32c(&[0; 512])]
            .contains(&self.first_sector)
            || self
                .signatures
                .first()
                .is_some_and(|signature| signature.offset == 0);
        let untouched =
            self.signatures.iter().all(is_ours) && start_is_explained && !self.shows_use;
        (marker.volume_id == volume_id && untouched).then_some(marker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::layout::superblock::Detail;
    use crate::disk::layout::{GIB, Uuid};

    fn xfs(uuid: u8, offset: u64) -> Signature {
        let detail = Detail::Xfs {
            log_offset: None,
            inode_percent: 25,
        };
        let superblock = Superblock {
            uuid: Uuid::from_bytes([uuid; 16]),
            block_size: 4096,
            size_bytes: GIB,
            health: Health::Sound,
            detail,
        };
        Signature {
            offset,
            found: Found::FileSystem(superblock),
        }
    }

    /// The promise, stated apart from the code that keeps it, against every kind of input.
    #[test]
    fn a_format_is_permitted_exactly_when_nothing_can_be_lost() {
        let mut rng = fastrand::Rng::with_seed(6);
        let mut formats = 0;
        for _ in 0..50_000 {
            let mut rarely = || rng.u8(..5) == 0;
            let (ours, theirs, luks) = (rarely(), rarely(), rarely());
            let (marked, copied, erased, shows_use, overwritten) =
                (rarely(), rarely(), rarely(), rarely(), rarely());
            let content = Content {
                zeros: (!rarely()).then_some(0),
                noise: rarely().then_some(0),
                data: rarely().then_some(0),
            };
            let facts = Facts {
                encrypted: !rarely(),
                source: rarely().then(String::new),
                used_before: rarely().then(String::new),
                format_tagged: rarely(),
                offline: rarely(),
            };
            let (never, tagged, may_format) = (rarely(), rarely(), !rarely());
            let format = [
                FormatPolicy::Auto,
                FormatPolicy::Tagged,
                FormatPolicy::Never,
            ][if never { 2 } else { tagged.into() }];
            let plan = Plan {
                format,
                read_only: rarely(),
                partition: rarely().then_some(1),
                ..Plan::default()
            };
            let volume_id = if copied { "other" } else { "vol" }.into();
            let marker = Marker {
                volume_id,
                uuid: Uuid::from_bytes([1; 16]),
                erased,
                first_sector: 1,
            };
            let luks_header = Signature {
                offset: 16384,
                found: Found::Foreign(Foreign::LuksBackup),
            };
            let signatures = [
                ours.then(|| xfs(1, 0)),
                theirs.then(|| xfs(2, GIB / 4)),
                luks.then_some(luks_header),
            ];
            let evidence = Evidence {
                size: GIB,
                signatures: signatures.into_iter().flatten().collect(),
                marker: marked.then_some((0, marker)),
                first_sector: if overwritten { 2 } else { 1 },
                content,
                shows_use,
            };

            let all_zeros = content
                == Content {
                    zeros: Some(0),
                    ..Content::default()
                };
            let all_noise = content
                == Content {
                    noise: Some(0),
                    ..Content::default()
                };
            let is_blank = !ours && !marked && (all_zeros || all_noise && facts.encrypted);
            let is_unfinished = marked && !copied && !shows_use && (ours || !overwritten);
            let has_past = (facts.source.is_some() || facts.used_before.is_some())
                && !(is_unfinished && erased);
            let allowed = !never
                && (!tagged || facts.format_tagged)
                && !plan.read_only
                && plan.partition.is_none();
            let expected = (is_blank || is_unfinished)
                && !theirs
                && !luks
                && !has_past
                && allowed
                && !facts.offline
                && may_format;

            let verdict = decide(
                &evidence,
                &Circumstances {
                    volume_id: "vol",
                    may_format,
                    plan: &plan,
                    facts: &facts,
                },
            );
            assert_eq!(
                matches!(verdict, Ok(Verdict::Format(_))),
                expected,
                "{evidence:?} {facts:?} {plan:?}"
            );
            formats += usize::from(expected);
        }
        assert!(formats > 1000);
    }
}
