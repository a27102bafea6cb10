//! An open block device. While it is open, the kernel cannot give its name or number to another disk.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{Dev, Mode, OFlags, SeekFrom};

use super::mapping::Mapping;
use super::retry::retry_until_some;
use super::sysfs::Block;
use crate::disk::units::{BLOCK, GIB};
use crate::error::{Error, Exit, OrExit, Result};
use crate::identity::VolumeId;

/// The kernel shows a disk a moment before its partitions.
const PARTITION_WAIT: Duration = Duration::from_secs(1);

/// A disk, a partition or a LUKS mapping that has been identified and opened.
///
/// Drop every clone before detaching the volume: loop and Xen devices stay while they are open.
#[derive(Clone, Debug)]
pub struct Device {
    block: Block,
    path: PathBuf,
    /// For a mapping, its link in /dev/mapper.
    lasting_path: PathBuf,
    number: Dev,
    /// Read-only and direct, since the page cache may hold what the volume contained on an earlier visit.
    file: Arc<File>,
    /// `None` for a disk that was found by its mount point.
    volume: Option<VolumeId>,
    /// The name by which it was found, where that is one attachment's.
    pub(super) attached_as: Option<String>,
    formatting: Formatting,
    incarnation: Incarnation,
}

/// Whether a device is known well enough to be formatted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Formatting {
    /// It is the whole disk, and is certainly the volume.
    Allowed,
    Forbidden,
}

/// What differs between two disks that have had the same name and number.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Incarnation {
    serial: Option<String>,
    sequence_number: Option<String>,
}

impl Incarnation {
    fn of(block: &Block) -> Self {
        let disk = block.whole_disk();
        Self {
            serial: disk.serial(),
            sequence_number: disk.text("diskseq"),
        }
    }
}

impl Device {
    pub(in crate::disk) fn open(
        block: Block,
        volume: Option<&VolumeId>,
        formatting: Formatting,
    ) -> io::Result<Self> {
        let path = block.node();
        let file = open_node(&path, OFlags::RDONLY | OFlags::DIRECT)?;
        let number =
            block_number(&file.metadata()?).filter(|number| block.number() == Some(*number));
        let number = number.ok_or_else(|| {
            io::Error::new(io::ErrorKind::NotFound, "the node is another device's")
        })?;
        let incarnation = Incarnation::of(&block);
        Ok(Self {
            lasting_path: Mapping::of(&block).map_or(path.clone(), |mapping| mapping.path()),
            block,
            path,
            number,
            file: Arc::new(file),
            volume: volume.cloned(),
            attached_as: None,
            formatting,
            incarnation,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path to give a person, who may use it after the device's number has passed to another.
    pub(in crate::disk) fn lasting_path(&self) -> &Path {
        &self.lasting_path
    }

    pub(in crate::disk) fn mapping(&self) -> Option<Mapping> {
        Mapping::of(&self.block)
    }

    /// Opens a device that lies above or below this one, and so is of the same volume.
    pub(in crate::disk) fn open_layer(&self, block: &Block) -> io::Result<Self> {
        Self::open(block.clone(), self.volume.as_ref(), self.formatting)
    }

    /// The disk or partition under a mapping. `None` for any other device.
    pub(in crate::disk) fn under_mapping(&self) -> Option<Self> {
        self.open_layer(&self.mapping()?.block.base()?).ok()
    }

    /// Where a mapping's `offset` lies on the device under it, which it is taken to fill.
    pub(in crate::disk) fn raw_place(&self, offset: u64) -> Result<Option<(Self, u64)>> {
        let Some(base) = self.under_mapping() else {
            return Ok(None);
        };
        let header = base.size_bytes()?.saturating_sub(self.size_bytes()?);
        Ok(Some((base, header + offset)))
    }

    /// The volume's ID as text, which is empty if it is not known.
    pub fn volume_id(&self) -> &str {
        self.volume
            .as_ref()
            .map(VolumeId::as_str)
            .unwrap_or_default()
    }

    pub(crate) fn attached_as(&self) -> Option<&str> {
        self.attached_as.as_deref()
    }

    /// What `--no-attach` would call this disk, which is the volume `id`.
    pub(crate) fn local_name(&self, id: &VolumeId) -> VolumeId {
        VolumeId::new(self.attached_as().unwrap_or(id.as_str()))
    }

    /// Rounded up, as clouds do.
    pub fn size_gib(&self) -> Result<u64> {
        Ok(self.size_bytes()?.div_ceil(GIB))
    }

    pub fn size_bytes(&self) -> Result<u64> {
        rustix::fs::seek(&self.file, SeekFrom::End(0))
            .or_exit(Exit::Disk, || format!("cannot read the size of {self}"))
    }

    pub(crate) fn announce_afterwards(&self) -> Announcement {
        Announcement(self.block.clone())
    }

    pub(in crate::disk) fn block(&self) -> &Block {
        &self.block
    }

    pub(in crate::disk) fn number(&self) -> Dev {
        self.number
    }

    pub(in crate::disk) fn may_format(&self) -> bool {
        self.formatting == Formatting::Allowed
    }

    /// One partition of this disk, or all of it.
    pub(in crate::disk) fn part(&self, partition: Option<u32>) -> Result<Self> {
        let Some(number) = partition else {
            return Ok(self.clone());
        };
        let found = retry_until_some(PARTITION_WAIT, || {
            self.block
                .partitions()
                .find(|block| block.partition_number() == Some(number))
        });
        let block = found.ok_or_else(|| self.no_such_partition(number))?;
        Self::open(block, self.volume.as_ref(), Formatting::Forbidden).or_exit(Exit::Disk, || {
            format!("cannot open partition {number} of {self}")
        })
    }

    fn no_such_partition(&self, number: u32) -> Error {
        let error = Error::new(Exit::Refused, format!("{self} has no partition {number}"));
        let names: Vec<String> = self.block.partitions().map(|block| block.name()).collect();
        if names.is_empty() {
            return error.fix(
                "The kernel sees no partitions on it; check the volume, or leave --partition out",
            );
        }
        error.fix(format!("Choose among {}", names.join(", ")))
    }

    /// Fails unless the path still leads to the disk that was identified. Tools and mount(2) go by the path.
    pub(in crate::disk) fn verify(&self) -> Result<()> {
        if number_at(&self.path) == Some(self.number)
            && Incarnation::of(&self.block) == self.incarnation
        {
            return Ok(());
        }
        Err(Error::new(
            Exit::Unavailable,
            format!("{self} went away or was replaced by another disk"),
        )
        .fix("Check that the volume is still attached, and run volinit again"))
    }

    /// Opens the same device a second time.
    pub(in crate::disk) fn reopen(&self, flags: OFlags) -> io::Result<File> {
        let file = open_node(&self.path, flags)?;
        if block_number(&file.metadata()?) != Some(self.number) {
            return Err(io::Error::other("another disk has taken its name"));
        }
        Ok(file)
    }

    /// `offset` and the length are whole sectors, and `bytes` starts a [`Buffer`].
    pub(in crate::disk) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(bytes, offset).map_err(|cause| {
            Error::new(
                Exit::Refused,
                format!("cannot read {self} at byte {offset}: {cause}"),
            )
            .fix(
                "A volume that cannot be read is never taken for blank; \
                 check the kernel log and the volume's status, then try again",
            )
        })
    }
}

/// Has udev read a disk again when this is dropped, since before systemd 251 it loses an event that
/// comes while the disk is locked. A refusal counts too: it may send a person to tools that need udev's links.
pub(crate) struct Announcement(Block);

impl Drop for Announcement {
    fn drop(&mut self) {
        self.0.announce();
        for partition in self.0.partitions() {
            partition.announce();
        }
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.volume {
            None => self.lasting_path.display().fmt(f),
            Some(id) => write!(f, "{id} ({})", self.lasting_path.display()),
        }
    }
}

fn open_node(path: &Path, flags: OFlags) -> io::Result<File> {
    Ok(rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn block_number(metadata: &fs::Metadata) -> Option<Dev> {
    if metadata.file_type().is_block_device() {
        Some(metadata.rdev())
    } else {
        None
    }
}

/// The number of the block device that `path` leads to.
pub(in crate::disk) fn number_at(path: &Path) -> Option<Dev> {
    block_number(&fs::metadata(path).ok()?)
}

/// Zeroed memory that is aligned for direct I/O.
pub(in crate::disk) struct Buffer {
    memory: Vec<u8>,
    aligned: Range<usize>,
}

impl Buffer {
    pub(crate) fn new(length: usize) -> Self {
        let memory = vec![0; length + BLOCK];
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK;
        Self {
            memory,
            aligned: start..start + length,
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.aligned.clone()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.aligned.clone()]
    }
}
