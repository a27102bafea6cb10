//! Takes a device to where it can be mounted: probe, then format or check.

use super::block::device::Device;
use super::fs::found::{FileSystem, mounted_superblock};
use super::fs::{format, fsck, marking};
use super::lock::Exclusive;
use super::plan::history::VolumeHistory;
use super::plan::{Plan, Site};
use super::probe::layout::superblock::Superblock;
use super::probe::permit::Permit;
use super::probe::{self, Decision, Verdict};
use super::stack::Stack;
use super::units::Bytes;
use crate::clock::Timings;
use crate::error::Result;

/// Returns the device's file system: the one that it has, checked if need be, or a new one if it is blank.
/// `allow_format` has the last word on that, and is told whether it finishes an erase.
pub(crate) fn prepare(
    stack: &Stack,
    history: &VolumeHistory,
    plan: &Plan,
    site: Site<'_>,
    timings: &mut Timings,
    allow_format: &mut dyn FnMut(bool) -> Result<()>,
) -> Result<FileSystem> {
    stack.check_layer(plan)?;
    let fs_device = &stack.top;
    let lock = stack.lock(site.deadline)?;
    if let Some(superblock) = mounted_superblock(fs_device, plan.fs)? {
        log::info!(
            "found {} on {fs_device}, already mounted ({})",
            superblock.kind(),
            timings.finish("probe")
        );
        return Ok(FileSystem::existing(superblock));
    }

    lock.drop_cache();
    let exclusive = match Exclusive::try_take(&lock)? {
        Some(exclusive) => exclusive,
        None => match probe::examine(fs_device, plan, history)? {
            Verdict::Keep { superblock, .. } => {
                return Ok(keep_in_use(fs_device, superblock, plan, timings));
            }
            // Whoever holds the device may be writing, so it is probed again once it is free.
            Verdict::Format(_) => Exclusive::take(&lock)?,
        },
    };
    match probe::decide(exclusive, plan, history)? {
        Decision::Keep {
            superblock,
            has_stale_marker,
            exclusive,
        } => {
            log_found(fs_device, &superblock, timings);
            if has_stale_marker && !plan.is_read_only() {
                log::info!(
                    "keeping the file system on {fs_device}, and clearing the marker of an earlier format"
                );
                marking::clear_markers(&lock)?;
            }
            // e2fsck needs the device to itself.
            drop(exclusive);
            if let Some(reason) = fsck::reason(&superblock, plan) {
                fsck::check(&lock, reason, timings)?;
            }
            Ok(FileSystem::existing(superblock))
        }
        Decision::Format(permit) => {
            allow_format(permit.terms().grounds.is_erase())?;
            let terms = permit.terms();
            let state = if stack.is_open() && terms.signatures.is_empty() {
                "is new, and has no file system yet"
            } else {
                terms.grounds.describe()
            };
            log::info!("{fs_device} {state} ({})", timings.finish("probe"));
            make(permit, plan, timings)
        }
    }
}

/// A device that is busy but not mounted here may be mounted in another namespace. It can be
/// mounted again, but nothing else may be done to it.
fn keep_in_use(
    fs_device: &Device,
    superblock: Superblock,
    plan: &Plan,
    timings: &mut Timings,
) -> FileSystem {
    log_found(fs_device, &superblock, timings);
    if fsck::reason(&superblock, plan).is_some() {
        log::warn!("not checking {fs_device}, because it is in use");
    }
    FileSystem::existing(superblock)
}

fn log_found(fs_device: &Device, superblock: &Superblock, timings: &mut Timings) {
    log::info!(
        "found {} on {fs_device} ({})",
        superblock.kind(),
        timings.finish("probe")
    );
}

pub(super) fn make(permit: Permit<'_>, plan: &Plan, timings: &mut Timings) -> Result<FileSystem> {
    let device = permit.lock().device();
    let made = FileSystem::made(format::format(permit, plan)?);
    let size = Bytes(device.size_bytes()?);
    log::info!(
        "formatted {device} as {}, {size}, UUID {} ({})",
        made.kind,
        made.uuid,
        timings.finish("format")
    );
    Ok(made)
}
