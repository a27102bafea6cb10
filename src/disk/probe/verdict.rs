//! Keep, format or refuse: the rule itself, as a pure function.

use super::evidence::Evidence;
use super::layout::content::Content;
use super::layout::crc32c;
use super::layout::marker::{self, Marker};
use super::layout::signature::Signature;
use super::layout::superblock::Superblock;
use crate::disk::plan::Plan;
use crate::disk::plan::history::{Origin, VolumeHistory};
use crate::disk::plan::options::{FormatPolicy, FsKind};

/// All that bears on a verdict, apart from the volume's bytes.
pub(crate) struct Circumstances<'a> {
    pub volume_id: &'a str,
    /// The device is known to be this volume, not merely said to be.
    pub may_format: bool,
    /// It is the inside of a LUKS layer, which reads as noise whatever is lost there.
    pub is_mapping: bool,
    pub plan: &'a Plan,
    pub history: &'a VolumeHistory,
}

/// What may be done with a volume that is not refused.
pub(crate) enum Verdict {
    /// Mount it. A stale marker must be cleared first, or it could permit a format later.
    Keep {
        superblock: Superblock,
        has_stale_marker: bool,
    },
    Format(FormatTerms),
}

/// Why a volume may be formatted, and what the format must know of it.
pub(crate) struct FormatTerms {
    pub grounds: Grounds,
    pub marker_offset: u64,
    /// The checksum of the first 512 bytes.
    pub first_sector: u32,
    /// What is on the device and must be wiped, so that it cannot be mistaken for the new file system.
    pub signatures: Vec<Signature>,
}

/// Why a format loses nothing that is wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Grounds {
    Zeros,
    EncryptedNoise,
    Interrupted(Marker),
    Erase,
}

impl Grounds {
    /// Whether a person has given up the volume's past.
    pub(crate) fn is_erase(&self) -> bool {
        matches!(
            self,
            Self::Erase | Self::Interrupted(Marker { erased: true, .. })
        )
    }

    /// For the log, after the device's name.
    pub(crate) fn describe(&self) -> &'static str {
        match self {
            Self::Zeros => "is blank",
            Self::EncryptedNoise => "is blank: it has only the noise of a new encrypted volume",
            Self::Interrupted(_) => "holds an interrupted format and was never mounted",
            Self::Erase => "is to be erased",
        }
    }
}

/// Why a volume can be neither mounted nor formatted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// Something is there, and it cannot be mounted.
    NotBlank,
    UnexplainedNoise,
    OtherKind {
        found: FsKind,
        wanted: FsKind,
    },
    CutShort {
        kind: FsKind,
        needs: u64,
    },
    Forbidden {
        grounds: Grounds,
        why: Objection,
    },
    Unidentified,
    TooSmall {
        least: u64,
    },
    /// A file system, where LUKS is wanted.
    Plain(FsKind),
    /// A LUKS header that no key can open.
    Keyless,
    PartlyPlain,
    NothingInside,
}

/// Why a volume that could be formatted without loss must not be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Objection {
    MadeFrom(String),
    UsedBefore(String),
    Offline,
    ReadOnly,
    Partition,
    Never,
    NotTagged,
}

pub(crate) fn decide(
    evidence: &Evidence,
    circumstances: &Circumstances<'_>,
) -> Result<Verdict, Refusal> {
    let grounds = if let Some(marker) = interrupted_format(evidence, circumstances.volume_id) {
        Grounds::Interrupted(marker.clone())
    } else if let Some(superblock) = evidence.file_system() {
        return keep(evidence, superblock, circumstances.plan);
    } else if circumstances.is_mapping {
        return Err(match evidence.signatures.first() {
            Some(_) => Refusal::NotBlank,
            None => Refusal::NothingInside,
        });
    } else {
        blank(evidence, circumstances.history)?
    };
    allowed(evidence, grounds, circumstances).map(Verdict::Format)
}

/// The terms of a format that would lose nothing, unless the settings or the volume's past forbid it.
pub(super) fn allowed(
    evidence: &Evidence,
    grounds: Grounds,
    circumstances: &Circumstances<'_>,
) -> Result<FormatTerms, Refusal> {
    if let Some(why) = objection(&grounds, circumstances.plan, circumstances.history) {
        return Err(Refusal::Forbidden { grounds, why });
    }
    format_terms(evidence, grounds, circumstances.may_format)
}

/// The marker, if it is this volume's and nothing but volinit's own mkfs has been at work since.
pub(super) fn interrupted_format<'e>(
    evidence: &'e Evidence,
    volume_id: &str,
) -> Option<&'e Marker> {
    let (_, marker) = evidence.marker.as_ref()?;
    let all_are_ours = evidence.signatures.iter().all(|signature| {
        signature
            .superblock()
            .is_some_and(|superblock| superblock.uuid == marker.uuid)
    });
    // Raw data has no signature, but nearly all of it starts at the first sector.
    let start_is_explained = [marker.first_sector, crc32c(&[0; 512])]
        .contains(&evidence.first_sector)
        || evidence
            .signatures
            .first()
            .is_some_and(|signature| signature.offset == 0);
    let is_untouched = all_are_ours && start_is_explained && !evidence.shows_use;
    if marker.volume_id == volume_id && marker.inner_start.is_none() && is_untouched {
        Some(marker)
    } else {
        None
    }
}

fn keep(evidence: &Evidence, superblock: &Superblock, plan: &Plan) -> Result<Verdict, Refusal> {
    if let Some(wanted) = plan.fs
        && wanted != superblock.kind()
    {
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
        has_stale_marker: evidence.marker.is_some(),
    })
}

pub(super) fn blank(evidence: &Evidence, history: &VolumeHistory) -> Result<Grounds, Refusal> {
    if !evidence.signatures.is_empty() || evidence.marker.is_some() {
        return Err(Refusal::NotBlank);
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
        } if history.is_encrypted => Ok(Grounds::EncryptedNoise),
        Content {
            zeros: None,
            noise: Some(_),
            data: None,
        } => Err(Refusal::UnexplainedNoise),
        _ => Err(Refusal::NotBlank),
    }
}

fn objection(grounds: &Grounds, plan: &Plan, history: &VolumeHistory) -> Option<Objection> {
    let past_matters = !grounds.is_erase();
    if past_matters && let Some(source) = &history.source {
        Some(Objection::MadeFrom(source.to_owned()))
    } else if past_matters && let Some(why) = &history.used_before {
        Some(Objection::UsedBefore(why.to_owned()))
    } else if history.origin == Origin::FromRecord {
        Some(Objection::Offline)
    } else if plan.is_read_only() {
        Some(Objection::ReadOnly)
    } else if plan.partition.is_some() {
        Some(Objection::Partition)
    } else if plan.format == FormatPolicy::Never {
        Some(Objection::Never)
    } else if plan.format == FormatPolicy::Tagged && !history.has_format_tag {
        Some(Objection::NotTagged)
    } else {
        None
    }
}

pub(crate) fn format_terms(
    evidence: &Evidence,
    grounds: Grounds,
    may_format: bool,
) -> Result<FormatTerms, Refusal> {
    if !may_format {
        return Err(Refusal::Unidentified);
    }
    Ok(FormatTerms {
        grounds,
        marker_offset: marker::place_on(evidence.size).ok_or(Refusal::TooSmall {
            least: marker::PLACES[1].1,
        })?,
        first_sector: evidence.first_sector,
        signatures: evidence.signatures.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::probe::layout::Uuid;
    use crate::disk::probe::layout::signature::{Foreign, Found};
    use crate::disk::probe::layout::superblock::{Detail, Health};
    use crate::disk::units::GIB;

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
            let (is_mapping, for_luks) = (rarely(), rarely());
            let content = Content {
                zeros: (!rarely()).then_some(0),
                noise: rarely().then_some(0),
                data: rarely().then_some(0),
            };
            let is_offline = rarely();
            let is_described = !is_offline && !rarely();
            let is_encrypted = is_described && !rarely();
            let has_source = is_described && rarely();
            let has_format_tag = is_described && rarely();
            let was_used = !is_offline && rarely();
            let history = VolumeHistory {
                origin: match (is_offline, is_described) {
                    (true, _) => Origin::FromRecord,
                    (_, true) => Origin::Described,
                    _ => Origin::Undescribed,
                },
                is_encrypted,
                source: has_source.then(String::new),
                has_format_tag,
                used_before: was_used.then(String::new),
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
                inner_start: for_luks.then_some(0),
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
                luks: None,
                inner_start: None,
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
            let is_blank =
                !is_mapping && !ours && !marked && (all_zeros || all_noise && is_encrypted);
            let is_unfinished =
                marked && !for_luks && !copied && !shows_use && (ours || !overwritten);
            let has_past = (has_source || was_used) && !(is_unfinished && erased);
            let allowed = !never
                && (!tagged || has_format_tag)
                && !plan.read_only
                && plan.partition.is_none();
            let expected = (is_blank || is_unfinished)
                && !theirs
                && !luks
                && !has_past
                && allowed
                && !is_offline
                && may_format;

            let verdict = decide(
                &evidence,
                &Circumstances {
                    volume_id: "vol",
                    may_format,
                    is_mapping,
                    plan: &plan,
                    history: &history,
                },
            );
            assert_eq!(
                matches!(verdict, Ok(Verdict::Format(_))),
                expected,
                "{evidence:?} {history:?} {plan:?}"
            );
            formats += usize::from(expected);
        }
        assert!(formats > 1000);
    }
}
