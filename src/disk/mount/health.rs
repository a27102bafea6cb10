//! Whether a mounted file system still serves. The mount table alone does not tell: a mount outlasts
//! its disk, and most kernels go on listing a dead ext4 as writable.

use std::path::{Path, PathBuf};

use nix::libc::{EIO, EROFS, EUCLEAN};
use rustix::fs::major;

use super::pulse::{self, Pulse};
use crate::disk::block::device::Device;
use crate::disk::block::mapping::Mapping;
use crate::disk::block::sysfs::{Block, DISKS};
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::table;
use crate::error::{Error, Exit, Result};

/// What a dead file system answers.
const DEATHS: [i32; 3] = [EIO, EROFS, EUCLEAN];

/// What has befallen a mount. The later ones are worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ailment {
    Frozen,
    /// Its LUKS mapping is.
    Suspended,
    /// A write waits for the disk.
    Stalled,
    Unmounted,
    ReadOnly,
    ShutDown,
    DiskGone,
}

impl Ailment {
    /// `is_read_only` is how the mount is meant to be.
    pub(crate) fn of(entry: &MountEntry, is_read_only: bool) -> Option<Self> {
        if has_lost_its_disk(entry) {
            return Some(Self::DiskGone);
        }
        if entry.shut_down {
            return Some(Self::ShutDown);
        }
        if entry.read_only && !is_read_only {
            return Some(Self::ReadOnly);
        }
        if Mapping::at(&entry.source).is_some_and(|mapping| mapping.is_suspended()) {
            return Some(Self::Suspended);
        }
        match pulse::take(entry) {
            Pulse::Frozen => Some(Self::Frozen),
            Pulse::Stalled => Some(Self::Stalled),
            Pulse::Answered(errno) => DEATHS.contains(&errno).then_some(Self::ShutDown),
        }
    }

    /// Of the disk's first mount, and where that is.
    pub(in crate::disk) fn of_disk(device: &Device) -> Result<Option<(Self, PathBuf)>> {
        let mut mounts = table::mounts_of(device)?.into_iter();
        Ok(mounts.find(MountEntry::is_visible).and_then(|mount| {
            // After an error the kernel makes the file system read-only, but never the mount.
            let ailment = Self::of(&mount, mount.options.starts_with("ro"))?;
            Some((ailment, mount.target))
        }))
    }

    /// Whether only a new mount cures it.
    pub(crate) fn is_fatal(self) -> bool {
        self > Self::Stalled
    }

    /// For the metrics.
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Frozen | Self::Suspended => "frozen",
            Self::Stalled => "stalled",
            Self::Unmounted => "unmounted",
            Self::ReadOnly => "read-only",
            Self::ShutDown => "shut-down",
            Self::DiskGone => "disk-gone",
        }
    }

    pub(crate) fn at(self, target: &Path) -> Error {
        const MOUNT_AGAIN: &str = "`systemctl restart volinit-NAME`, or stop the service and run \
            `volinit down --keep-attached` and `volinit up`";
        let target = target.display();
        let after_io_error = format!("Look for I/O errors in `dmesg`. Then run {MOUNT_AGAIN}");
        let (state, fix) = match self {
            Self::Frozen => (
                "is frozen",
                format!("Unless a snapshot is being taken, run `fsfreeze --unfreeze {target}`"),
            ),
            Self::Suspended => (
                "is suspended",
                "Run `cryptsetup luksResume` on its mapping".to_owned(),
            ),
            Self::Stalled => (
                "does not answer",
                "Its disk hangs or is overloaded; see `dmesg` and the volume's status".to_owned(),
            ),
            Self::Unmounted => (
                "has been unmounted or covered",
                format!("Run {MOUNT_AGAIN}"),
            ),
            Self::ReadOnly => ("is read-only, but should be writable", after_io_error),
            Self::ShutDown => ("has shut down", after_io_error),
            Self::DiskGone => (
                "is dead: its disk is gone",
                format!(
                    "If the volume was moved on purpose, stop the service and run `volinit down`. \
                     To have it here again, run {MOUNT_AGAIN}"
                ),
            ),
        };
        Error::new(Exit::Disk, format!("the file system on {target} {state}")).fix(fix)
    }
}

/// It stays so if the disk comes back, since that is a new device.
pub(super) fn has_lost_its_disk(entry: &MountEntry) -> bool {
    if entry.kind().is_none() || !Path::new(DISKS).is_dir() {
        return false;
    }
    let block = match entry.block_number() {
        Some(number) => Block::numbered(number),
        // A btrfs names its disk only by a path, for which a container may have no node.
        None if major(entry.device) == 0 => match Mapping::at(&entry.source) {
            Some(mapping) => Some(mapping.block),
            None => Block::named_as(&entry.source),
        },
        None => None,
    };
    block.is_none_or(|block| block.has_lost_its_disk())
}

/// How full a file system is, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub used: u64,
    /// What a service that is not root may still write.
    pub free: u64,
}

impl Space {
    pub(crate) fn at(directory: &Path) -> Option<Self> {
        let blocks = rustix::fs::statvfs(directory).ok()?;
        let used = blocks.f_blocks.saturating_sub(blocks.f_bfree);
        Some(Self {
            used: used.saturating_mul(blocks.f_frsize),
            free: blocks.f_bavail.saturating_mul(blocks.f_frsize),
        })
    }
}
