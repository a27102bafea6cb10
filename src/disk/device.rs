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

use super::layout::BLOCK;
use super::patience::retry_for;
use super::sysfs::Block;
use crate::error::{Error, Exit, OrExit, Result};

/// The kernel shows a disk a moment before its partitions.
const PARTITION_WAIT: Duration = Duration::from_secs(1);

/// Drop every clone before detaching the volume: loop and Xen devices stay while they are open.
#[derive(Clone, Debug)]
pub struct Device {
    block: Block,
    path: PathBuf,
    number: Dev,
    /// Read-only and past the page cache, which may still hold what the volume contained on an earlier visit.
    file: Arc<File>,
    volume_id: String,
    may_format: bool,
    fingerprint: [Option<String>; 2],
}

impl Device {
    pub(super) fn open(block: Block, volume_id: &str, may_format: bool) -> io::Result<Self> {
        let path = block.node();
        let file = open_node(&path, OFlags::RDONLY | OFlags::DIRECT)?;
        let number =
            block_number(&file.metadata()?).filter(|number| block.number() == Some(*number));
        let number = number.ok_or_else(|| {
            io::Error::new(io::ErrorKind::NotFound, "the node is another device's")
        })?;
        let fingerprint = fingerprint(&block);
        Ok(Self {
            block,
            path,
            number,
            file: Arc::new(file),
            volume_id: volume_id.to_owned(),
            may_format,
            fingerprint,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn volume_id(&self) -> &str {
        &self.volume_id
    }

    pub fn size_bytes(&self) -> Result<u64> {
        rustix::fs::seek(&self.file, SeekFrom::End(0))
            .or_exit(Exit::Disk, || format!("cannot read the size of {self}"))
    }

    pub(super) fn block(&self) -> &Block {
        &self.block
    }

    pub(super) fn number(&self) -> Dev {
        self.number
    }

    pub(super) fn may_format(&self) -> bool {
        self.may_format
    }

    /// The part of the disk that holds the file system: one partition, or all of it.
    pub(super) fn part(&self, partition: Option<u32>) -> Result<Self> {
        let Some(number) = partition else {
            return Ok(self.clone());
        };
        let find = || {
            self.block
                .partitions()
                .find(|block| block.partition_number() == Some(number))
        };
        let block = retry_for(PARTITION_WAIT, || find().ok_or(()), |()| true).map_err(|()| {
            let names: Vec<String> = self.block.partitions().map(|block| block.name()).collect();
            let fix = match names.is_empty() {
                true => "The kernel sees no partitions on it; check the volume, or leave --partition out".into(),
                false => format!("Choose among {}", names.join(", ")),
            };
            Error::new(Exit::Refused, format!("{self} has no partition {number}")).fix(fix)
        })?;
        Self::open(block, &self.volume_id, false).or_exit(Exit::Disk, || {
            format!("cannot open partition {number} of {self}")
        })
    }

    /// Fails unless the path still leads to the disk that was identified. Tools and mount(2) go by the path.
    pub(super) fn verify(&self) -> Result<()> {
        if number_at(&self.path) == Some(self.number)
            && fingerprint(&self.block) == self.fingerprint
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
    pub(super) fn reopen(&self, flags: OFlags) -> io::Result<File> {
        let file = open_node(&self.path, flags)?;
        if block_number(&file.metadata()?) != Some(self.number) {
            return Err(io::Error::other("another disk has taken its name"));
        }
        Ok(file)
    }

    /// `offset` and the length are whole sectors, and `bytes` starts a [`Buffer`].
    pub(super) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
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

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.volume_id.as_str() {
            "" => self.path.display().fmt(f),
            id => write!(f, "{id} ({})", self.path.display()),
        }
    }
}

fn open_node(path: &Path, flags: OFlags) -> io::Result<File> {
    Ok(rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn fingerprint(block: &Block) -> [Option<String>; 2] {
    let disk = block.whole_disk();
    [disk.serial(), disk.text("diskseq")]
}

fn block_number(metadata: &fs::Metadata) -> Option<Dev> {
    metadata
        .file_type()
        .is_block_device()
        .then(|| metadata.rdev())
}

/// The number of the block device that `path` leads to.
pub(super) fn number_at(path: &Path) -> Option<Dev> {
    block_number(&fs::metadata(path).ok()?)
}

/// Zeroed memory that is aligned for direct I/O.
pub(super) struct Buffer {
    memory: Vec<u8>,
    aligned: Range<usize>,
}

impl Buffer {
    pub fn new(length: usize) -> Self {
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
