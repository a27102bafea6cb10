//! Checks ext4 when it asks for it. XFS and btrfs check themselves as they mount, and repairing them is a person's job.

use std::time::UNIX_EPOCH;

use super::tool::Tool;
use crate::clock::Timings;
use crate::disk::lock::DiskLock;
use crate::disk::plan::Plan;
use crate::disk::plan::options::FsckPolicy;
use crate::disk::probe::layout::superblock::{Detail, Superblock};
use crate::error::Result;

/// Without this, e2fsck updates the superblock two bytes at a time, and a kill leaves its checksum wrong.
const WHOLE_SECTOR_WRITES: (&str, &str) = ("UNIX_IO_FORCE_BOUNCE", "1");
const IN_ENGLISH: (&str, &str) = ("LC_ALL", "C");
/// e2fsck's exit codes for a file system that was clean or has been repaired.
const FIT_TO_MOUNT: std::ops::RangeInclusive<i32> = 0..=3;

/// Why e2fsck is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FsckReason {
    Asked,
    Errors,
    Unclean,
    Routine,
    Replay,
}

impl FsckReason {
    pub(crate) fn why(self) -> &'static str {
        match self {
            Self::Asked => "--fsck is `always`",
            Self::Errors => "its superblock records errors",
            Self::Unclean => "it has no journal and was not unmounted",
            Self::Replay => "the kernel cannot mount it until its journal is replayed",
            Self::Routine => "its routine check is due",
        }
    }
}

pub(crate) fn reason(superblock: &Superblock, plan: &Plan) -> Option<FsckReason> {
    let Detail::Ext4(ext4) = &superblock.detail else {
        return None;
    };
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    if !plan.may_fsck() {
        None
    } else if plan.fsck == FsckPolicy::Always {
        Some(FsckReason::Asked)
    } else if ext4.has_errors {
        Some(FsckReason::Errors)
    } else if ext4.unclean {
        Some(FsckReason::Unclean)
    } else if ext4.mounts_used_up || ext4.check_due.is_some_and(|due| now >= due) {
        Some(FsckReason::Routine)
    } else {
        None
    }
}

/// For a file system that the kernel has rejected as corrupt.
///
/// The kernel checks ext4's group descriptors before it replays the journal. After a power cut during growth, the
/// superblock can count groups whose descriptors are only in the journal. e2fsck replays first.
pub(crate) fn reason_after_rejection(superblock: &Superblock, plan: &Plan) -> Option<FsckReason> {
    match &superblock.detail {
        Detail::Ext4(ext4) if ext4.needs_replay && plan.may_fsck() => Some(FsckReason::Replay),
        _ => None,
    }
}

/// `None` if the check is only routine and e2fsck is missing, which is no reason to stop a boot.
pub(crate) fn tool(reason: FsckReason) -> Result<Option<Tool>> {
    match Tool::e2fsck() {
        Err(missing) if reason == FsckReason::Routine => {
            log::warn!("a routine check is due, but {missing}");
            Ok(None)
        }
        Err(missing) => Err(missing.at("the file system needs a check")),
        Ok(tool) => Ok(Some(tool)),
    }
}

pub(crate) fn check(lock: &DiskLock, reason: FsckReason, timings: &mut Timings) -> Result<()> {
    let Some(e2fsck) = tool(reason)? else {
        return Ok(());
    };
    let device = lock.device();
    let why = reason.why();
    let flags = if reason == FsckReason::Asked {
        "-pf"
    } else {
        "-p"
    };
    log::info!("running e2fsck on {device}, because {why}");
    let outcome = e2fsck.run(lock, &[flags.into()], &[WHOLE_SECTOR_WRITES, IN_ENGLISH])?;
    // Its exit code for a feature that it does not know is the same as for damage.
    if outcome.output.contains("Get a newer version of e2fsck") {
        let error = e2fsck
            .failure(device, &outcome)
            .fix("Install a newer e2fsprogs");
        if reason != FsckReason::Routine {
            return Err(error);
        }
        log::warn!("mounting without the routine check: {error}");
        return Ok(());
    }
    if !outcome
        .status
        .code()
        .is_some_and(|code| FIT_TO_MOUNT.contains(&code))
    {
        let fix = format!(
            "Take a snapshot, then run `e2fsck -f {}` by hand",
            device.lasting_path().display()
        );
        return Err(e2fsck.failure(device, &outcome).fix(fix));
    }
    if !outcome.status.success() {
        log::warn!("e2fsck changed {device}: {}", outcome.output);
    }
    log::info!("checked {device} ({})", timings.finish("fsck"));
    Ok(())
}
