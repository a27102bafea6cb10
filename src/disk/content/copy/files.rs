//! Copies a tree with its owners, modes, times, links, holes, flags and extended attributes, which hold its ACLs.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::buffer::{SpareCapacity, spare_capacity};
use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, SeekFrom, Statx, Timespec, Timestamps, Uid,
    XattrFlags,
};
use rustix::io::Errno;

use super::census::Census;
use super::flags::{self, ProtectionList};
use crate::disk::content::inside::STAMP_ATTRIBUTE;
use crate::disk::content::labels::LABEL;
use crate::disk::content::listing::DIRECTORY;
use crate::disk::content::walk::{self, Entry, Visit, walk};
use crate::disk::mount::temp;
use crate::disk::units::{Bytes, MIB};

/// How much of a file is copied between two looks at the clock.
const CHUNK: u64 = 64 * MIB;
/// The kernel allocates as much as it is offered, for every file.
const USUAL_ATTRIBUTE_BYTES: usize = 256;
/// The kernel's own limit.
const MAX_ATTRIBUTE_BYTES: usize = 64 * 1024;
/// Up to this size, a read and a write cost less than setting up a copy inside the kernel.
const SMALL_FILE_BYTES: u64 = 32 * 1024;
const REPORT_EVERY: Duration = Duration::from_secs(2);

pub(super) struct TreeCopier<'a> {
    links: OwnedFd,
    protected: ProtectionList,
    /// Where the tree that is being copied will be, from the volume's top.
    destination: PathBuf,
    total: &'a Census,
    files: u64,
    bytes: u64,
    buffer: Vec<u8>,
    last_report: Instant,
}

impl<'a> TreeCopier<'a> {
    pub(super) fn new(links: OwnedFd, protected: ProtectionList, total: &'a Census) -> Self {
        Self {
            links,
            protected,
            destination: PathBuf::new(),
            total,
            files: 0,
            bytes: 0,
            buffer: Vec::new(),
            last_report: Instant::now(),
        }
    }

    pub(super) fn copy(
        &mut self,
        from: &OwnedFd,
        to: &OwnedFd,
        destination: &Path,
    ) -> io::Result<()> {
        destination.clone_into(&mut self.destination);
        let stat = walk::status(from)?;
        let mut current = to.try_clone()?;
        walk(from, &mut |entry| {
            match entry.visit {
                Visit::File => self.copy_or_link(entry, &current)?,
                Visit::Enter => {
                    fs::mkdirat(&current, entry.name, Mode::RWXU)?;
                    current = fs::openat(&current, entry.name, DIRECTORY, Mode::empty())?;
                }
                // Only now, or its files would inherit its default ACL and flags, and change its times.
                Visit::Leave => {
                    let original = fs::openat(entry.parent, entry.name, DIRECTORY, Mode::empty())?;
                    self.copy_flags(entry, original.as_fd(), current.as_fd())?;
                    copy_attributes(original, entry.stat, &current)?;
                    current = fs::openat(&current, c"..", DIRECTORY, Mode::empty())?;
                    self.files += 1;
                }
                Visit::MountPoint => fs::mkdirat(&current, entry.name, mode(entry.stat))?,
            }
            self.report();
            Ok(())
        })?;
        // The protection of a bare mount point is there to keep files off the root disk, so it stays behind.
        flags::copy_hints(from.as_fd(), current.as_fd())?;
        copy_attributes(from, &stat, &current)
    }

    fn copy_flags(
        &self,
        entry: &Entry<'_>,
        original: BorrowedFd<'_>,
        copy: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let protections = flags::copy_hints(original, copy)?;
        if protections.is_empty() {
            return Ok(());
        }
        self.protected
            .add(&self.destination.join(entry.path()), protections)
    }

    fn copy_or_link(&mut self, entry: &Entry<'_>, to: &OwnedFd) -> io::Result<()> {
        if entry.stat.stx_nlink < 2 {
            return self.copy_file(entry, to);
        }
        let (device, inode) = walk::identity(entry.stat);
        let identity = format!("{device}-{inode}");
        match fs::linkat(&self.links, &identity, to, entry.name, AtFlags::empty()) {
            Err(Errno::NOENT) => {
                self.copy_file(entry, to)?;
                Ok(fs::linkat(
                    to,
                    entry.name,
                    &self.links,
                    &identity,
                    AtFlags::empty(),
                )?)
            }
            linked => Ok(linked?),
        }
    }

    fn copy_file(&mut self, entry: &Entry<'_>, to: &OwnedFd) -> io::Result<()> {
        self.files += 1;
        if entry.kind() != FileType::RegularFile {
            return copy_special(entry, to);
        }
        let reading = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOATIME | OFlags::CLOEXEC;
        let writing = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let original = File::from(fs::openat(
            entry.parent,
            entry.name,
            reading,
            Mode::empty(),
        )?);
        let copy = File::from(fs::openat(to, entry.name, writing, Mode::RUSR)?);
        self.copy_flags(entry, original.as_fd(), copy.as_fd())?;
        let size = entry.stat.stx_size;
        if entry.stat.stx_blocks * 512 < size {
            self.copy_around_holes(&original, &copy)?;
            copy.set_len(size)?;
        } else if size <= SMALL_FILE_BYTES {
            self.buffer.resize(size as usize, 0);
            (&original).read_exact(&mut self.buffer)?;
            (&copy).write_all(&self.buffer)?;
            self.bytes += size;
        } else {
            self.copy_bytes(&original, &copy, size)?;
        }
        copy_attributes(original, entry.stat, copy)
    }

    fn copy_around_holes(&mut self, original: &File, copy: &File) -> io::Result<()> {
        let mut end = 0;
        loop {
            let start = match fs::seek(original, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => return Ok(()),
                start => start?,
            };
            end = fs::seek(original, SeekFrom::Hole(start))?;
            fs::seek(original, SeekFrom::Start(start))?;
            fs::seek(copy, SeekFrom::Start(start))?;
            self.copy_bytes(original, copy, end - start)?;
        }
    }

    fn copy_bytes(&mut self, original: &File, mut copy: &File, mut left: u64) -> io::Result<()> {
        while left > 0 {
            let copied = io::copy(&mut original.take(left.min(CHUNK)), &mut copy)?;
            if copied == 0 {
                return Err(io::Error::other("it shrank while it was copied"));
            }
            left -= copied;
            self.bytes += copied;
            self.report();
        }
        Ok(())
    }

    fn report(&mut self) {
        if self.last_report.elapsed() >= REPORT_EVERY {
            self.last_report = Instant::now();
            log::info!(
                "copied {} of {} files, and {} of {}",
                self.files,
                self.total.files,
                Bytes(self.bytes),
                Bytes(self.total.bytes)
            );
        }
    }
}

/// A symlink, a device node, a pipe or a socket, none of which may be opened.
fn copy_special(entry: &Entry<'_>, to: &OwnedFd) -> io::Result<()> {
    let Entry { name, stat, .. } = *entry;
    let is_symlink = entry.kind() == FileType::Symlink;
    if is_symlink {
        fs::symlinkat(fs::readlinkat(entry.parent, name, Vec::new())?, to, name)?;
    } else {
        let device = fs::makedev(stat.stx_rdev_major, stat.stx_rdev_minor);
        fs::mknodat(to, name, entry.kind(), Mode::empty(), device)?;
    }
    let (user, group) = owner(stat);
    fs::chownat(to, name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
    if !is_symlink {
        fs::chmodat(to, name, mode(stat), AtFlags::empty())?;
    }
    let file_name = OsStr::from_bytes(name.to_bytes());
    let (original, copy) = (
        temp::path_of(entry.parent).join(file_name),
        temp::path_of(to).join(file_name),
    );
    for key in keys(&attribute_bytes(&|buffer| {
        fs::llistxattr(&original, buffer)
    })?) {
        let value = attribute_bytes(&|buffer| fs::lgetxattr(&original, key, buffer))?;
        judge_attribute(key, fs::lsetxattr(&copy, key, &value, XattrFlags::empty()))?;
    }
    Ok(fs::utimensat(
        to,
        name,
        &times(stat),
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}

/// The owner goes first, since changing it clears set-ID bits and capabilities.
pub(super) fn copy_attributes(
    original: impl AsFd,
    stat: &Statx,
    copy: impl AsFd,
) -> io::Result<()> {
    let (user, group) = owner(stat);
    fs::fchown(&copy, user, group)?;
    fs::fchmod(&copy, mode(stat))?;
    for key in keys(&attribute_bytes(&|buffer| {
        fs::flistxattr(&original, buffer)
    })?) {
        let value = attribute_bytes(&|buffer| fs::fgetxattr(&original, key, buffer))?;
        judge_attribute(key, fs::fsetxattr(&copy, key, &value, XattrFlags::empty()))?;
    }
    Ok(fs::futimens(&copy, &times(stat))?)
}

/// A mount with `context=` takes no label, and only btrfs takes its own properties.
fn judge_attribute(key: &OsStr, outcome: Result<(), Errno>) -> io::Result<()> {
    match outcome {
        Err(Errno::NOTSUP) if key == LABEL || key.as_bytes().starts_with(b"btrfs.") => Ok(()),
        Err(cause) => Err(io::Error::other(format!("the attribute {key:?}: {cause}"))),
        Ok(()) => Ok(()),
    }
}

/// A list of extended attributes, or one value.
fn attribute_bytes(
    read: &dyn Fn(SpareCapacity<'_, u8>) -> Result<usize, Errno>,
) -> io::Result<Vec<u8>> {
    for room in [USUAL_ATTRIBUTE_BYTES, MAX_ATTRIBUTE_BYTES] {
        let mut bytes = Vec::with_capacity(room);
        match read(spare_capacity(&mut bytes)) {
            Ok(_) | Err(Errno::NOTSUP) => return Ok(bytes),
            Err(Errno::RANGE) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    Err(Errno::RANGE.into())
}

/// A stamp speaks of its own volume alone. XFS lists each ACL a second time, in its private format.
fn keys(list: &[u8]) -> impl Iterator<Item = &OsStr> {
    list.split(|byte| *byte == 0)
        .map(OsStr::from_bytes)
        .filter(|key| !key.is_empty() && *key != STAMP_ATTRIBUTE)
        .filter(|key| !key.as_bytes().starts_with(b"trusted.SGI_ACL_"))
}

fn owner(stat: &Statx) -> (Option<Uid>, Option<Gid>) {
    (
        Some(Uid::from_raw(stat.stx_uid)),
        Some(Gid::from_raw(stat.stx_gid)),
    )
}

fn mode(stat: &Statx) -> Mode {
    Mode::from_raw_mode(stat.stx_mode.into())
}

pub(super) fn times(stat: &Statx) -> Timestamps {
    let [last_access, last_modification] = [stat.stx_atime, stat.stx_mtime].map(|time| Timespec {
        tv_sec: time.tv_sec,
        tv_nsec: time.tv_nsec.into(),
    });
    Timestamps {
        last_access,
        last_modification,
    }
}
