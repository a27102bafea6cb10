//! Questions that only a look at every file below a directory can answer.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, Mode, Statx};

use super::walk::{Visit, nanoseconds, walk};

/// When a file was last written. `None` if there are only directories.
pub(crate) fn last_write(directory: &OwnedFd) -> io::Result<Option<SystemTime>> {
    let mut newest = None;
    walk(directory, &mut |entry| {
        if entry.visit == Visit::File {
            newest = newest.max(Some(written_at(entry.stat)));
        }
        Ok(())
    })?;
    Ok(newest.map(|time| SystemTime::UNIX_EPOCH + Duration::from_nanos(time)))
}

/// In nanoseconds. A program can put the time of modification in the future, and a new owner moves
/// the time of change, so the earlier one counts.
pub(super) fn written_at(stat: &Statx) -> u64 {
    nanoseconds(stat.stx_mtime).min(nanoseconds(stat.stx_ctime))
}

/// Whether a regular file is set-user-ID of `user`, or set-group-ID of `group`.
pub(crate) fn has_set_id_file(directory: &OwnedFd, user: u32, group: u32) -> io::Result<bool> {
    let mut found = false;
    walk(directory, &mut |entry| {
        let mode = Mode::from_raw_mode(entry.stat.stx_mode.into());
        let runs_as_user = mode.contains(Mode::SUID) && entry.stat.stx_uid == user;
        let runs_as_group = mode.contains(Mode::SGID) && entry.stat.stx_gid == group;
        found |= entry.kind() == FileType::RegularFile && (runs_as_user || runs_as_group);
        Ok(())
    })?;
    Ok(found)
}
