//! Checks ext4 when it asks for it. XFS and btrfs check themselves as they mount, and repairing them is a person's job.

use std::time::{SystemTime, UNIX_EPOCH};

use super::claim::DiskLock;
use super::layout::superblock::{Detail, Superblock};
use super::tool::Tool;
use super::{FsckPolicy, Plan};
use crate::clock::Timings;
use crate::error::Result;

/// Without this, e2fsck updates the superblock two bytes at a time, and a kill leaves its checksum wrong.
const WHOLE_SECTOR_WRITES: (&str, &str) = ("UNIX_IO_FORCE_BOUNCE", "1");
/// e2fsck's exit codes for a file system that was clean or has been repaired.
const FIT_TO_MOUNT: std::ops::RangeInclusive<i32> = 0..=3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FsckReason {
    Asked,
    Errors,
    Unclean,
    Routine,
    Replay,
}

pub fn reason(superblock: &Superblock, plan: &Plan) -> Option<FsckReason> {
    let Detail::Ext4(ext4) = &superblock.detail else {
        return None;
    };
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs());
    match plan.fsck {
        _ if plan.is_read_only() => None,
        FsckPolicy::Never => None,
        FsckPolicy::Always => Some(FsckReason::Asked),
        FsckPolicy::Auto if ext4.has_errors => Some(FsckReason::Errors),
        FsckPolicy::Auto if ext4.unclean => Some(FsckReason::Unclean),
        FsckPolicy::Auto => (ext4.mounts_used_up || ext4.check_due.is_some_and(|due| now >= due))
            .then_some(FsckReason::Routine),
    }
}

/// For a file system that the kernel has rejected as corrupt.
///
/// The kernel checks ext4's group descriptors before it replays the journal. After a power cut during growth, the
/// superblock can count groups whose descriptors are only in the journal. e2fsck replays first.
pub fn reason_after_rejection(superblock: &Superblock, plan: &Plan) -> Option<FsckReason> {
    let needs_replay = matches!(&superblock.detail, Detail::Ext4(ext4) if ext4.needs_replay);
    (needs_replay && plan.fsck != FsckPolicy::Never && !plan.is_read_only())
        .then_some(FsckReason::Replay)
}

/// `None` if the check is only routine and e2fsck is missing, which is no reason to stop a boot.
pub fn tool(reason: FsckReason) -> Result<Option<Tool>> {
    match Tool::e2fsck() {
        Err(missing) if reason == FsckReason::Routine => {
            log::warn!("a routine check is due, but {missing}");
            Ok(None)
        }
        Err(missing) => Err(missing.at("the file system needs a check")),
        Ok(tool) => Ok(Some(tool)),
    }
}

pub fn check(claim: &DiskLock<'_>, reason: FsckReason, timings: &mut Timings) -> Result<()> {
    let Some(e2fsck) = tool(reason)? else {
        return Ok(());
    };
    let device = claim.part;
    let (why, flags) = match reason {
        FsckReason::Asked => ("--fsck is `always`", "-pf"),
        FsckReason::Errors => ("its superblock records errors", "-p"),
        FsckReason::Unclean => ("it has no journal and was not unmounted", "-p"),
        FsckReason::Replay => (
            "the kernel cannot mount it until its journal is replayed",
            "-p",
        ),
        FsckReason::Routine => ("its routine check is due", "-p"),
    };
    log::info!("running e2fsck on {device}, because {why}");
    let outcome = e2fsck.run(claim, &[flags.into()], &[WHOLE_SECTOR_WRITES])?;
    if !outcome
        .status
        .code()
        .is_some_and(|code| FIT_TO_MOUNT.contains(&code))
    {
        let fix = format!(
            "Take a snapshot, then run `e2fsck -f {}` by hand",
            device.path().display()
        );
        return Err(e2fsck.failure(claim, &outcome).fix(fix));
    }
    if !outcome.status.success() {
        log::warn!("e2fsck changed {device}: {}", outcome.output);
    }
    log::info!("checked {device} ({})", timings.finish("fsck"));
    Ok(())
}
