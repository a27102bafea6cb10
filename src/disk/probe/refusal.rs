//! Tells a person what was found on a refused volume, where, and what to try.

use super::verdict::Objection;
use super::{Evidence, Grounds};
use crate::disk::layout::signature::{Foreign, Found, Signature};
use crate::disk::layout::superblock::{Detail, Health};
use crate::disk::layout::{Bytes, marker};
use crate::disk::{Device, FsKind};
use crate::error::{Error, Exit};

const MOST_LISTED: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Something is there, and it cannot be mounted.
    Holds,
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
    TooSmall,
}

impl Refusal {
    pub(super) fn explain(self, device: &Device, evidence: &Evidence) -> Error {
        let erase = format!("`volinit format --id {} --erase`", device.volume_id());
        let (what, fix) = match self {
            Self::Holds => {
                let advice = advice(&evidence.signatures, &device.path().display().to_string());
                let what = format!("has no file system to mount, and is not blank: found {}", what_was_found(evidence));
                (what, format!("{advice}. If nothing on it is wanted, run {erase}"))
            }
            Self::UnexplainedNoise => (
                "is full of random bytes, but no cloud says that it is encrypted, so they may be ciphertext".into(),
                format!("If it is a new encrypted volume, let volinit describe it, or run {erase}"),
            ),
            Self::OtherKind { found, wanted } => (
                format!("holds {found}, but --fs asks for {wanted}"),
                format!("Check that this is the right volume, then use --fs {found} or leave --fs out"),
            ),
            Self::CutShort { kind, needs } => (
                format!("has {} but holds {kind} that needs {}", Bytes(evidence.size), Bytes(needs)),
                "Its end is missing: enlarge the volume, or copy the original again".into(),
            ),
            Self::Forbidden { grounds, why } => {
                let state = match grounds {
                    Grounds::Interrupted(_) => "holds only an interrupted format",
                    _ => "looks blank",
                };
                let (why, fix) = objection(why, &erase);
                (format!("{state}, but {why}"), fix)
            }
            Self::Unidentified => (
                "is known only by its device name, which may be another disk's".into(),
                "Check the disk and make its file system by hand".into(),
            ),
            Self::TooSmall => (
                format!("has only {}, too little to format safely", Bytes(evidence.size)),
                format!("Enlarge it to {} or more", Bytes(marker::PLACES[1].1)),
            ),
        };
        Error::new(
            Exit::Refused,
            format!("{device} {what}; nothing was written"),
        )
        .fix(fix)
    }
}

fn objection(why: Objection, erase: &str) -> (String, String) {
    let start_empty = format!("To start with an empty one, run {erase}");
    match why {
        Objection::MadeFrom(source) => (
            format!("it was made from {source}, so it should hold data"),
            format!("Check that the source is the right one. {start_empty}"),
        ),
        Objection::UsedBefore(record) => (
            record,
            format!("Find the volume that has the data. {start_empty}"),
        ),
        Objection::Offline => (
            "volinit never formats while the cloud does not answer".into(),
            "Run it again once the cloud does".into(),
        ),
        Objection::ReadOnly => (
            "a read-only volume is never formatted".into(),
            "Bring it up once without --read-only".into(),
        ),
        Objection::Partition => (
            "volinit never formats a partition".into(),
            "Check --partition, or make the file system by hand".into(),
        ),
        Objection::Never => (
            "--format is `never`".into(),
            format!("Use --format auto, or run {erase}"),
        ),
        Objection::NotTagged => (
            "--format is `tagged` and it lacks the tag volinit:format=allowed".into(),
            format!("Add the tag, or run {erase}"),
        ),
    }
}

fn what_was_found(evidence: &Evidence) -> String {
    let mut signatures: Vec<&Signature> = evidence.signatures.iter().collect();
    // Backups are many, and say the least.
    signatures
        .sort_by_key(|signature| signature.superblock().is_some() && signature.primary().is_none());
    let mut found: Vec<String> = signatures
        .iter()
        .take(MOST_LISTED)
        .map(ToString::to_string)
        .collect();
    if let Some(more) = evidence
        .signatures
        .len()
        .checked_sub(MOST_LISTED)
        .filter(|more| *more > 0)
    {
        found.push(format!("{more} more"));
    }
    if let Some((offset, marker)) = &evidence.marker {
        found.push(format!(
            "the marker of an interrupted format of {:?} at byte {offset}",
            marker.volume_id
        ));
    }
    if evidence.shows_use {
        found.push("signs that it has been used since".into());
    }
    if evidence.signatures.is_empty() {
        found.extend(
            match (
                evidence.content.data,
                evidence.content.noise,
                evidence.content.zeros,
            ) {
                (Some(data), ..) => Some(format!("data of no known format at byte {data}")),
                (_, Some(noise), Some(zeros)) => Some(format!(
                    "random bytes at byte {noise} but zeros at byte {zeros}"
                )),
                _ => None,
            },
        );
    }
    found.join(", ")
}

fn advice(signatures: &[Signature], path: &str) -> String {
    let is_foreign = |signature: &&Signature| signature.superblock().is_none();
    let primaries = signatures.iter().filter_map(Signature::primary).count();
    let Some(chief) = signatures.iter().find(is_foreign).or(signatures.first()) else {
        return "Take a snapshot and find out what wrote to it".into();
    };
    let repair = |command: String| format!("Take a snapshot, then try `{command}`");
    match &chief.found {
        Found::Foreign(Foreign::Raid) => "Assemble the array with mdadm and mount that".into(),
        Found::Foreign(Foreign::Mbr | Foreign::Gpt) => {
            "Choose a partition with --partition N".into()
        }
        _ if primaries > 1 => {
            format!("Take a snapshot, then remove the stale signature; `wipefs {path}` lists them")
        }
        Found::Foreign(Foreign::GptBackup) => {
            "Take a snapshot, then restore the partition table with gdisk".into()
        }
        Found::Foreign(Foreign::Luks | Foreign::LuksBackup) => {
            "Attach it with `volinit volume attach`, then use cryptsetup".into()
        }
        Found::Foreign(Foreign::Lvm) => {
            "Attach it with `volinit volume attach`, then use vgchange".into()
        }
        Found::Foreign(_) => "Check that this is the right volume".into(),
        Found::FileSystem(sb) if sb.health == Health::Unfinished && primaries == 1 => {
            "A mkfs or a repair was cut short on it".into()
        }
        Found::FileSystem(sb) => match &sb.detail {
            Detail::Ext4(_) => match signatures
                .iter()
                .find(|signature| is_ext4_backup(signature))
            {
                Some(backup) => repair(format!(
                    "e2fsck -b {} -B {} {path}",
                    backup.offset / sb.block_size,
                    sb.block_size
                )),
                None if primaries == 1 => repair(format!("e2fsck {path}")),
                None => "Take a snapshot, then look for a lost partition table".into(),
            },
            Detail::Xfs { .. } => repair(format!("xfs_repair {path}")),
            Detail::Btrfs { .. } => repair(format!("btrfs rescue super-recover {path}")),
        },
    }
}

fn is_ext4_backup(signature: &Signature) -> bool {
    let is_home =
        |detail: &Detail| matches!(detail, Detail::Ext4(ext4) if ext4.home == signature.offset);
    signature.primary().is_none() && signature.superblock().is_some_and(|sb| is_home(&sb.detail))
}
