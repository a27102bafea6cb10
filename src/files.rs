//! Small files: bounded reads, atomic writes and locks.

use std::fs::{self, File, Metadata, OpenOptions, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, PROC_SUPER_MAGIC, statfs};
use tempfile::NamedTempFile;

use crate::order::Order;

/// The most that any config, credentials or state file may hold.
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 20;
/// The most symlinks that the kernel follows in one path.
pub(crate) const MAX_SYMLINKS: usize = 40;

/// The directory for what ends with this boot.
pub(crate) const RUN_DIR: &str = "/run/volinit";

/// Reads a file that a program wrote.
pub(crate) fn read_utf8(path: &Path) -> io::Result<String> {
    String::from_utf8(read_bounded(path)?).map_err(io::Error::other)
}

/// Reads a file that a person may have saved: UTF-8 or UTF-16 by its BOM, with LF or CRLF.
pub(crate) fn read_edited(path: &Path) -> io::Result<String> {
    decode(&read_bounded(path)?)
}

fn decode(bytes: &[u8]) -> io::Result<String> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.map(|text| text.replace("\r\n", "\n"))
        .ok_or_else(|| io::Error::other("it is not valid text; save it as UTF-8"))
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else {
        return None;
    };
    String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(unit))).ok()
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    // Most files then take one read.
    let mut bytes = Vec::with_capacity(2048);
    File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    Ok(bytes)
}

/// Turns "no such file" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// How long ago the file was written. If the clock has been set back since, how far ahead that now seems.
pub(crate) fn age_of(path: &Path) -> Option<std::time::Duration> {
    let written = path.metadata().ok()?.modified().ok()?;
    Some(written.elapsed().unwrap_or_else(|ahead| ahead.duration()))
}

/// The names in a directory, sorted. A missing directory has none.
pub fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    let Some(entries) = if_present(fs::read_dir(directory))? else {
        return Ok(Vec::new());
    };
    let mut names = Vec::new();
    for entry in entries {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.order();
    Ok(names)
}

/// `path` as seen from outside of `root`.
pub(crate) fn under(root: Option<&Path>, path: &Path) -> PathBuf {
    match root {
        Some(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
        None => path.to_owned(),
    }
}

/// Replaces a file so that a reader, even after a power cut, sees the old content or the new.
pub(crate) fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = draft_of(path, content)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(directory_of(path))?.sync_all()
}

/// As [`write_atomically`], for a file that need not outlast a power cut.
pub(crate) fn write_for_this_boot(path: &Path, content: &[u8]) -> io::Result<()> {
    draft_of(path, content)?.persist(path)?;
    Ok(())
}

/// Writes where a setting says, which may be a symlink, or a stream that a rename would destroy.
pub(crate) fn write_output(path: &Path, content: &[u8]) -> io::Result<()> {
    match destination(path)? {
        Destination::File(file) => write_atomically(&file, content),
        Destination::Stream(stream) => append(&stream, content),
    }
}

/// What a path to write to leads to.
enum Destination {
    File(PathBuf),
    Stream(PathBuf),
}

fn destination(path: &Path) -> io::Result<Destination> {
    let mut path = path.to_owned();
    for _ in 0..MAX_SYMLINKS {
        let Some(found) = if_present(path.symlink_metadata())? else {
            return Ok(Destination::File(path));
        };
        let kind = found.file_type();
        if kind.is_block_device() {
            return Err(io::Error::other("it is a block device"));
        }
        if kind.is_char_device() || kind.is_fifo() {
            return Ok(Destination::Stream(path));
        }
        // Another user's symlink is replaced and not followed, or it could aim root at any file.
        let is_trusted = found.uid() == 0 || found.uid() == rustix::process::geteuid().as_raw();
        if !kind.is_symlink() || !is_trusted {
            return Ok(Destination::File(path));
        }
        // A link in /proc stands for an open descriptor, such as a redirected stderr.
        if statfs(directory_of(&path))?.f_type == PROC_SUPER_MAGIC {
            return Ok(Destination::Stream(path));
        }
        path = directory_of(&path).join(fs::read_link(&path)?);
    }
    Err(io::Error::other("its symlinks form a loop"))
}

fn directory_of(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}

/// The draft gets the owner and mode of the file that it is to replace, which a person may have chosen.
fn draft_of(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    fs::create_dir_all(directory_of(path))?;
    let mut draft = tempfile::Builder::new()
        .prefix(".volinit-")
        .suffix(".tmp")
        .permissions(Permissions::from_mode(0o644))
        .tempfile_in(directory_of(path))?;
    let file = draft.as_file_mut();
    if let Some(earlier) = path.symlink_metadata().ok().filter(Metadata::is_file) {
        // Only root may give a file away, and some file systems have no owners.
        let _ = fchown(&file, Some(earlier.uid()), Some(earlier.gid()));
        file.set_permissions(Permissions::from_mode(earlier.mode() & 0o777))?;
    }
    file.write_all(content)?;
    Ok(draft)
}

fn append(stream: &Path, content: &[u8]) -> io::Result<()> {
    // A pipe that nobody reads must fail, and not hang the boot.
    let flags = open_flags(OFlags::NONBLOCK | OFlags::NOCTTY);
    OpenOptions::new()
        .append(true)
        .custom_flags(flags)
        .open(stream)?
        .write_all(content)
}

/// `flags` as [`OpenOptionsExt::custom_flags`] takes them.
pub(crate) fn open_flags(flags: OFlags) -> i32 {
    flags.bits().cast_signed()
}

/// A lock between runs on this node. It ends when dropped, on exec and on a kill.
pub struct Lock {
    file: File,
}

/// Why a lock was not taken.
pub enum LockError {
    /// Another run or thread holds it.
    Held,
    /// Its file cannot be made or locked.
    Unusable(io::Error),
}

impl LockError {
    pub fn is_held(&self) -> bool {
        matches!(self, Self::Held)
    }
}

impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Lock {
    /// Takes the lock without waiting. `name` may be any text.
    pub fn try_take(name: &str) -> Result<Self, LockError> {
        let file = Self::open(name).map_err(LockError::Unusable)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { file }),
            Err(TryLockError::WouldBlock) => Err(LockError::Held),
            Err(TryLockError::Error(cause)) => Err(LockError::Unusable(cause)),
        }
    }

    fn open(name: &str) -> io::Result<File> {
        fs::create_dir_all(RUN_DIR)?;
        let file_name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
        let path = Path::new(RUN_DIR).join(file_name + ".lock");
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)
    }

    /// Says that a run goes on without a lock, because the lock's file could not be made.
    pub fn warn_of_failure(cause: &io::Error) {
        log::warn!("cannot lock in {RUN_DIR}, so other runs are not kept out: {cause}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_file_is_decoded_by_its_byte_order_mark() {
        for bytes in [
            &b"\xff\xfea\0\r\0\n\0"[..],
            b"\xfe\xff\0a\0\n",
            b"\xef\xbb\xbfa\r\n",
        ] {
            assert_eq!(decode(bytes).unwrap(), "a\n");
        }
        assert!(decode(b"\xff\xfea").is_err());
        assert!(decode(b"caf\xe9").is_err());
    }
}
