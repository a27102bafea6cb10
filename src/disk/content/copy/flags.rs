//! The inode flags of copied files, as chattr(1) sets them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use rustix::fs::{self, FileType, IFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::disk::content::alter::{PROTECTIONS, reopen};
use crate::disk::content::directories::Top;
use crate::disk::content::{listing, walk};
use crate::disk::mount::place::Place;

/// These say how a file is to be stored. The rest are a file system's own business.
const HINTS: IFlags = IFlags::SYNC
    .union(IFlags::DIRSYNC)
    .union(IFlags::NODUMP)
    .union(IFlags::NOATIME)
    .union(IFlags::NOCOW)
    .union(IFlags::COMPRESSED);

/// Gives `copy` those hints of `original` that its file system knows, and returns the protections.
/// btrfs takes `NOCOW` only while a file is empty.
pub(super) fn copy_hints(original: BorrowedFd<'_>, copy: BorrowedFd<'_>) -> io::Result<IFlags> {
    // Not every file system has flags.
    let flags = fs::ioctl_getflags(original).unwrap_or(IFlags::empty());
    for hint in flags & HINTS {
        match add(copy, hint) {
            Ok(()) | Err(Errno::NOTSUP | Errno::INVAL) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(flags & PROTECTIONS)
}

fn add(file: BorrowedFd<'_>, flags: IFlags) -> Result<(), Errno> {
    fs::ioctl_setflags(file, fs::ioctl_getflags(file)? | flags)
}

/// The files that are to be immutable or append-only. Such a file cannot be linked, moved or removed,
/// so it gets its flag only once it is in place.
///
/// Each entry is a byte of flags, the path from the volume's top, and a zero.
pub(super) struct ProtectionList(pub File);

impl ProtectionList {
    pub(super) fn add(&self, path: &Path, protections: IFlags) -> io::Result<()> {
        let flags = [protections.bits() as u8];
        (&self.0).write_all(&[&flags, path.as_os_str().as_bytes(), &[0]].concat())
    }

    /// It can be repeated.
    pub(super) fn apply(self, top: &Top<'_>, places: &[Place]) -> io::Result<()> {
        for entry in BufReader::new(self.0).split(0) {
            if let Some((flags, path)) = entry?.split_first()
                && let path = Path::new(OsStr::from_bytes(path))
                && let Some(file) = open(&top.directory, path)
            {
                // The way to a place cannot be made afterwards. The step that opens the places reports a failure.
                for place in places {
                    if let Ok(below) = place.directory().strip_prefix(path)
                        && let Some(name) = below.iter().next()
                    {
                        let _ = top.open_or_make(&file, name);
                    }
                }
                let protections = IFlags::from_bits_retain((*flags).into()) & PROTECTIONS;
                add(file.as_fd(), protections)?;
            }
        }
        Ok(())
    }
}

/// The list is on the volume, so no path in it may lead off the volume, or to a device.
fn open(top: &OwnedFd, path: &Path) -> Option<OwnedFd> {
    let is_name = |step| matches!(step, Component::Normal(_));
    if !path.components().all(is_name) {
        return None;
    }
    let parent = listing::open_below(top, path.parent()?)?;
    let pinning = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = fs::openat(parent, path.file_name()?, pinning, Mode::empty()).ok()?;
    match walk::kind(&walk::status(&file).ok()?) {
        FileType::RegularFile | FileType::Directory => reopen(&file).ok(),
        _ => None,
    }
}
