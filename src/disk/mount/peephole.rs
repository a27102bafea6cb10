//! A mount that shows nowhere and ends with its descriptor, for looking into a volume. It needs Linux 5.2.

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, openat};
use rustix::io::{Errno, Result};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen,
};

use crate::disk::block::device::Device;
use crate::disk::content::listing::DIRECTORY;
use crate::disk::probe::layout::superblock::{Detail, Superblock};
use crate::disk::usage::table;

/// The option that mounts the very top of a btrfs.
pub(in crate::disk) const BTRFS_TOP: &str = "subvolid=5";

/// Opens the top that `options` select. A file system that is not mounted is not written to.
pub(in crate::disk) fn open(
    fs_device: &Device,
    superblock: &Superblock,
    options: &[&str],
) -> Result<OwnedFd> {
    let mounted = table::first_mount_of(fs_device).map_err(|_| Errno::IO)?;
    let driver = match &mounted {
        Some(entry) => &entry.fs,
        None => superblock.kind().name(),
    };
    // A mounted file system is joined in the state that it has.
    let state: &[&str] = match (&mounted, &superblock.detail) {
        (Some(entry), _) if entry.fs_is_writable() => &[],
        (Some(_), _) => &["ro"],
        // Even a read-only mount of ext4 cleans up after a crash, and records the errors that it meets.
        (None, Detail::Ext4(ext4)) if ext4.needs_replay || ext4.unclean || ext4.has_errors => {
            return Err(Errno::UCLEAN);
        }
        (None, Detail::Ext4(_)) => &["ro"],
        (None, Detail::Xfs { .. }) => &["ro", "norecovery", "nouuid"],
        (None, Detail::Btrfs { .. }) => &["ro", "rescue=nologreplay"],
    };
    let context = fsopen(driver, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "source", fs_device.path())?;
    for option in state.iter().chain(options) {
        set_option(&context, option)?;
    }
    fsconfig_create(&context)?;
    let mount = fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::MOUNT_ATTR_NOATIME,
    )?;
    openat(&mount, ".", DIRECTORY, Mode::empty())
}

pub(super) fn set_option(context: &OwnedFd, option: &str) -> Result<()> {
    match option.split_once('=') {
        Some((key, value)) => fsconfig_set_string(context, key, value),
        None => fsconfig_set_flag(context, option),
    }
}
