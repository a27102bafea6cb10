//! Makes a file system so that the next run, on any node, can finish the job after a kill or a power cut.
//!
//! The order is: write the marker, flush, mkfs, flush, clear the marker, flush. Only then may it be mounted.

use super::marking::{Marked, Target, clear_markers};
use super::tool::Tool;
use crate::disk::block::ioctl;
use crate::disk::lock::DiskLock;
use crate::disk::plan::Plan;
use crate::disk::plan::mkfs_args::MkfsArgs;
use crate::disk::plan::options::FsKind;
use crate::disk::probe;
use crate::disk::probe::layout::Uuid;
use crate::disk::probe::layout::superblock::{Health, Superblock};
use crate::disk::probe::permit::Permit;
use crate::error::{Error, Exit, Result};

/// Formats the device that the permit is for, and uses the permit up.
pub(crate) fn format(permit: Permit<'_>, plan: &Plan) -> Result<Superblock> {
    let lock = permit.lock();
    let kind = plan.new_fs();
    let mkfs = Tool::mkfs(kind)?;
    let args = MkfsArgs::parse(kind, &plan.mkfs_args).map_err(Error::usage)?;

    let marked = Marked::new(permit, Target::FileSystem)?;
    let marker = &marked.marker;
    let line = args.command_line(
        &marker.uuid.to_string(),
        plan.label.as_deref(),
        marker.erased,
    );
    let made = run_mkfs(&mkfs, lock, &line).and_then(|()| new_superblock(lock, kind, marker.uuid));
    let superblock = made.map_err(|error| marked.after_failure(error))?;
    clear_markers(lock)?;
    Ok(superblock)
}

fn run_mkfs(mkfs: &Tool, lock: &DiskLock, line: &[String]) -> Result<()> {
    let run = mkfs.run(lock, line, &[])?;
    lock.flush()?;
    if !run.status.success() {
        return Err(mkfs
            .failure(lock.device(), &run)
            .fix("The next run will start the format again"));
    }
    Ok(())
}

fn new_superblock(lock: &DiskLock, kind: FsKind, uuid: Uuid) -> Result<Superblock> {
    let device = lock.device();
    for superblock in probe::primaries(device)? {
        if superblock.kind() == kind
            && superblock.uuid == uuid
            && superblock.health == Health::Sound
        {
            return Ok(superblock);
        }
    }
    let what = format!("mkfs.{kind} succeeded, but {device} does not hold the new file system");
    Err(Error::new(Exit::Disk, what).fix("Check --mkfs-arg, and which mkfs is in PATH"))
}

/// Makes the kernel forget the partitions of an erased disk.
pub(crate) fn forget_partitions(lock: &DiskLock) {
    if lock.device().block().partitions().next().is_some()
        && let Err(cause) = ioctl::reread_partitions(lock.device())
    {
        log::warn!(
            "the kernel still lists the old partitions of {}: {cause}",
            lock.device()
        );
    }
}
