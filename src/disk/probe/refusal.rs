//! Tells a person what was found on a refused volume, where, and what to try.

use super::evidence::Evidence;
use super::layout::content::Content;
use super::layout::signature::{Foreign, Found, Signature};
use super::layout::superblock::{Detail, Health, Superblock};
use super::verdict::{Grounds, Objection, Refusal};
use crate::disk::block::device::Device;
use crate::disk::plan::Plan;
use crate::disk::units::Bytes;
use crate::error::{Error, Exit};
use crate::order::Order;

const MOST_LISTED: usize = 3;
const GIVE_KEY: &str = "Give its key with --luks-key-file or --luks-key-command";
const MEND_HEADER: &str =
    "Take a snapshot, then try `cryptsetup repair` or `cryptsetup luksHeaderRestore`";

pub(crate) fn explain(
    refusal: Refusal,
    device: &Device,
    evidence: &Evidence,
    plan: &Plan,
) -> Error {
    let mut erase = format!("`volinit format --id {} --erase`", device.volume_id());
    if plan.luks.is_some() {
        erase += " with the key's flag";
    }
    let path = device.lasting_path().display().to_string();
    let (what, fix) = match refusal {
            Refusal::NotBlank => {
                let advice = match &evidence.marker {
                    Some((_, marker)) if marker.inner_start.is_some() && plan.luks.is_none() => GIVE_KEY.into(),
                    _ => advice(&evidence.signatures, &path),
                };
                let what = format!("has no file system to mount, and is not blank: found {}", what_was_found(evidence));
                (what, format!("{advice}. If nothing on it is wanted, run {erase}"))
            }
            Refusal::UnexplainedNoise => (
                "is full of random bytes, but no cloud says that it is encrypted, so they may be ciphertext".into(),
                format!("If it is a new encrypted volume, let volinit describe it, or run {erase}"),
            ),
            Refusal::OtherKind { found, wanted } => (
                format!("holds {found}, but --fs asks for {wanted}"),
                format!("Check that this is the right volume, then use --fs {found} or leave --fs out"),
            ),
            Refusal::CutShort { kind, needs } => (
                format!("has {} but holds {kind} that needs {}", Bytes(evidence.size), Bytes(needs)),
                "Its end is missing: enlarge the volume, or copy the original again".into(),
            ),
            Refusal::Forbidden { grounds, why } => {
                let state = match grounds {
                    Grounds::Interrupted(_) => "holds only an interrupted format",
                    _ => "looks blank",
                };
                let (why, fix) = objection(why, &erase);
                (format!("{state}, but {why}"), fix)
            }
            Refusal::Unidentified => (
                "is known only by its device name, which may be another disk's".into(),
                "Check the disk and make its file system by hand".into(),
            ),
            Refusal::TooSmall { least } => (
                format!("has only {}, too little to format safely", Bytes(evidence.size)),
                format!("Enlarge it to {} or more", Bytes(least)),
            ),
            Refusal::Plain(kind) => (
                format!("holds {kind} that is not encrypted, but the settings ask for LUKS"),
                format!("volinit never encrypts in place: copy the files to a new volume, or leave the key out. If nothing on it is wanted, run {erase}"),
            ),
            Refusal::Keyless => (
                "has a LUKS header that is damaged, or has no key slot".into(),
                format!("{MEND_HEADER}. If nothing on it is wanted, run {erase}"),
            ),
            Refusal::PartlyPlain => (
                "has a LUKS header, but some or all of its data is not encrypted".into(),
                "Finish `cryptsetup reencrypt`, or copy the files to a new volume".into(),
            ),
            Refusal::NothingInside => (
                "has no file system inside its LUKS layer, where lost data looks the same as none".into(),
                format!("If it had one, take a snapshot and try that file system's repair tool on {path}. If nothing on it is wanted, run {erase}"),
            ),
        };
    Error::new(
        Exit::Refused,
        format!("{device} {what}; nothing was written"),
    )
    .fix(fix)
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
            "the cloud does not answer, and volinit never formats a volume that it knows only from its record".into(),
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
            format!("Add the tag, which as a label is volinit_format=allowed, or run {erase}"),
        ),
    }
}

fn what_was_found(evidence: &Evidence) -> String {
    let mut signatures: Vec<&Signature> = evidence.signatures.iter().collect();
    // Backup superblocks are many and say the least, so they come last.
    signatures.order_by_key(|signature| {
        signature.superblock().is_some() && signature.primary().is_none()
    });
    let mut found: Vec<String> = signatures
        .iter()
        .take(MOST_LISTED)
        .map(ToString::to_string)
        .collect();
    if signatures.len() > MOST_LISTED {
        found.push(format!("{} more", signatures.len() - MOST_LISTED));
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
    if signatures.is_empty() {
        found.extend(unnamed_content(evidence.content));
    }
    found.join(", ")
}

fn unnamed_content(content: Content) -> Option<String> {
    if let Some(data) = content.data {
        return Some(format!("data of no known format at byte {data}"));
    }
    Some(format!(
        "random bytes at byte {} but zeros at byte {}",
        content.noise?, content.zeros?
    ))
}

fn advice(signatures: &[Signature], path: &str) -> String {
    // A bare magic number says least, and an old swap signature can outlast a newer header.
    // A RAID header says most, since the rest is the array's content.
    let foreign = signatures
        .iter()
        .filter(|signature| signature.superblock().is_none())
        .min_by_key(|signature| match signature.found {
            _ if signature.is_of_member() => 0,
            Found::Foreign(Foreign::Other(_) | Foreign::Swap) => 2,
            _ => 1,
        });
    let primaries = signatures.iter().filter_map(Signature::primary).count();
    let Some(chief) = foreign.or(signatures.first()) else {
        return format!(
            "Take a snapshot and find out what wrote to it; `blkid -p {path}` may know"
        );
    };

    match &chief.found {
        Found::Foreign(Foreign::Raid) => "Assemble the array with mdadm and mount that".into(),
        Found::Foreign(Foreign::Member(_)) => {
            "Attach it with `volinit volume attach`, and mount the device that it is a part of"
                .into()
        }
        Found::Foreign(Foreign::Mbr | Foreign::Gpt) => {
            "Choose a partition with --partition N".into()
        }
        _ if primaries > 1 => {
            format!("Take a snapshot, then remove the stale signature; `wipefs {path}` lists them")
        }
        Found::Foreign(Foreign::GptBackup) => {
            "Take a snapshot, then restore the partition table with gdisk".into()
        }
        Found::Foreign(Foreign::Luks) => GIVE_KEY.into(),
        Found::Foreign(Foreign::LuksBackup) => MEND_HEADER.into(),
        Found::Foreign(Foreign::Lvm) => {
            "Attach it with `volinit volume attach`, then use vgchange".into()
        }
        Found::Foreign(_) => "Check that this is the right volume".into(),
        Found::FileSystem(sb) if sb.health == Health::Unfinished && primaries == 1 => {
            "A mkfs or a repair was cut short on it".into()
        }
        Found::FileSystem(sb) => match repair_command(sb, signatures, path) {
            Some(command) => format!("Take a snapshot, then try `{command}`"),
            None => "Take a snapshot, then look for a lost partition table".into(),
        },
    }
}

fn repair_command(superblock: &Superblock, signatures: &[Signature], path: &str) -> Option<String> {
    let block_size = superblock.block_size;
    let backup = signatures
        .iter()
        .find(|signature| is_ext4_backup(signature));
    let has_primary = signatures
        .iter()
        .any(|signature| signature.primary().is_some());
    match (&superblock.detail, backup) {
        (Detail::Ext4(_), Some(backup)) => Some(format!(
            "e2fsck -b {} -B {block_size} {path}",
            backup.offset / block_size
        )),
        (Detail::Ext4(_), None) if has_primary => Some(format!("e2fsck {path}")),
        (Detail::Ext4(_), None) => None,
        (Detail::Xfs { .. }, _) => Some(format!("xfs_repair {path}")),
        (Detail::Btrfs { .. }, _) => Some(format!("btrfs rescue super-recover {path}")),
    }
}

fn is_ext4_backup(signature: &Signature) -> bool {
    let Some(Superblock {
        detail: Detail::Ext4(ext4),
        ..
    }) = signature.superblock()
    else {
        return false;
    };
    signature.primary().is_none() && ext4.home == signature.offset
}
