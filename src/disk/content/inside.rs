//! A view into a file system, and the attribute on its top that holds the stamp.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{self, XattrFlags};
use rustix::io::Errno;

use super::directories::{self, Top};
use super::{listing, survey};
use crate::disk::block::device::{Device, Formatting};
use crate::disk::block::sysfs::Block;
use crate::disk::fs::found::{FileSystem, mounted_superblock};
use crate::disk::mount::peephole;
use crate::disk::mount::place::Place;
use crate::disk::plan::Plan;
use crate::disk::plan::options::FsKind;
use crate::disk::usage::table;
use crate::error::Result;

pub(super) const STAMP_ATTRIBUTE: &str = "trusted.volinit";
/// ext4 keeps an attribute in one block, which it shares with the directory's others.
const MAX_STAMP_BYTES: usize = 3500;
const BLOCK_OVERHEAD: usize = 200;

/// Every path that its methods take starts at the very top of the file system.
pub(crate) struct Inside {
    top: OwnedFd,
    /// What `top` is. It is empty, unless an old kernel shows only a btrfs subvolume.
    reach: PathBuf,
    /// The btrfs subvolume that the plan takes for the top. Otherwise it is empty.
    subvolume: PathBuf,
    pub file_system: FileSystem,
}

impl Inside {
    pub(crate) fn of_mount(top: &Top<'_>, file_system: &FileSystem) -> Result<Self> {
        let mut inside = Self::of_very_top(top.descend(None)?, file_system);
        if file_system.kind == FsKind::Btrfs
            && let Some(entry) = table::entry_of(&inside.top)?
            && entry.root != Path::new("/")
        {
            inside.subvolume = entry.root.iter().skip(1).collect();
            match peep(top.fs_device, file_system, None) {
                Some(very_top) => inside.top = very_top,
                None => inside.reach.clone_from(&inside.subvolume),
            }
        }
        Ok(inside)
    }

    /// Looks in without a write. `None` if that cannot be done, as before the replay of a journal.
    pub(in crate::disk) fn of_device(
        fs_device: &Device,
        file_system: &FileSystem,
        plan: &Plan,
    ) -> Option<Self> {
        let mut inside = Self::of_very_top(peep(fs_device, file_system, None)?, file_system);
        if let Some(named) = plan.mount_options.subvolume() {
            inside.subvolume = named;
        } else if file_system.kind == FsKind::Btrfs {
            // The path of a subvolume that is the default, or is given by its number, shows only in a real mount.
            let mut choice = plan.mount_options.data();
            choice.retain(|option| option.starts_with("subvolid="));
            let planned = fs::fstat(peep(fs_device, file_system, Some(&choice))?).ok()?;
            if planned.st_dev != fs::fstat(&inside.top).ok()?.st_dev {
                return None;
            }
        }
        Some(inside)
    }

    /// The file system that is mounted on `target`, which has no symlinks in it.
    pub(crate) fn at(target: &Path) -> Option<Self> {
        let entry = table::visible_at(target).ok()??;
        let block = Block::numbered(entry.block_number()?)?;
        let fs_device = Device::open(block, None, Formatting::Forbidden).ok()?;
        let file_system = FileSystem::existing(mounted_superblock(&fs_device, None).ok()??);
        let top = if entry.root == Path::new("/") {
            directories::open(target).ok()?
        } else {
            peep(&fs_device, &file_system, None)?
        };
        Some(Self::of_very_top(top, &file_system))
    }

    fn of_very_top(top: OwnedFd, file_system: &FileSystem) -> Self {
        Self {
            top,
            reach: PathBuf::new(),
            subvolume: PathBuf::new(),
            file_system: file_system.clone(),
        }
    }

    /// The directory that the plan takes for the top.
    pub(crate) fn planned_top(&self) -> &Path {
        &self.subvolume
    }

    /// The directory that is to show at `place`.
    pub(crate) fn directory_of(&self, place: &Place) -> PathBuf {
        self.subvolume.iter().chain(place.directory()).collect()
    }

    /// `None` unless it is a real directory.
    pub(crate) fn open(&self, directory: &Path) -> Option<OwnedFd> {
        listing::open_below(&self.top, directory.strip_prefix(&self.reach).ok()?)
    }

    /// Whether there is a file below `directory`, other than in those `apart`. One that cannot be read counts.
    pub(crate) fn holds_files(&self, directory: &Path, apart: &[&Path]) -> bool {
        let Ok(below) = directory.strip_prefix(&self.reach) else {
            return true;
        };
        match listing::try_open_below(&self.top, below) {
            Ok(opened) => {
                listing::first_file(&opened, &|path| apart.contains(&&*directory.join(path)))
                    .is_some()
            }
            Err(cause) => !matches!(cause, Errno::NOENT | Errno::NOTDIR | Errno::LOOP),
        }
    }

    /// Whether someone has moved what `outer` held into `inner`.
    pub(crate) fn was_moved_into(&self, outer: &Path, inner: &Path) -> bool {
        match (self.open(outer), self.open(inner)) {
            (Some(outer), Some(inner)) => listing::has_taken_over(&inner, &outer),
            _ => false,
        }
    }

    pub(crate) fn last_write(&self) -> Option<SystemTime> {
        survey::last_write(&self.top).ok()?
    }

    /// How many bytes a stamp may have here.
    pub(crate) fn stamp_room(&self) -> usize {
        match self.file_system.kind {
            FsKind::Ext4 => {
                let block = self.file_system.superblock.block_size as usize;
                MAX_STAMP_BYTES.min(block - BLOCK_OVERHEAD)
            }
            FsKind::Xfs | FsKind::Btrfs => MAX_STAMP_BYTES,
        }
    }

    /// `None` if the volume has none.
    pub(crate) fn read_stamp(&self) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = [0; MAX_STAMP_BYTES];
        match fs::fgetxattr(&self.top, STAMP_ATTRIBUTE, &mut bytes) {
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            length => Ok(Some(bytes[..length?].to_vec())),
        }
    }

    /// The flush keeps a power cut from leaving the service's data without it.
    pub(crate) fn write_stamp(&self, bytes: &[u8]) -> io::Result<()> {
        fs::fsetxattr(&self.top, STAMP_ATTRIBUTE, bytes, XattrFlags::empty())?;
        Ok(fs::fsync(&self.top)?)
    }
}

/// The btrfs subvolume that `choice` selects, or else the very top.
fn peep(fs_device: &Device, file_system: &FileSystem, choice: Option<&[&str]>) -> Option<OwnedFd> {
    let options = match (choice, file_system.kind) {
        (Some(choice), _) => choice,
        (None, FsKind::Btrfs) => &[peephole::BTRFS_TOP],
        (None, FsKind::Ext4 | FsKind::Xfs) => &[],
    };
    peephole::open(fs_device, &file_system.superblock, options)
        .inspect_err(|cause| log::debug!("cannot look into {fs_device}: {cause}"))
        .ok()
}
