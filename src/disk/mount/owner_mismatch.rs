//! Files that belong to the ID which the owner's name had on an earlier machine.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Stat, Uid, XattrFlags};

use super::ownership::Ownership;
use super::place::Place;
use super::walk::{Visit, walk};
use super::{contents, temp};
use crate::disk::plan::options::OwnerMismatch;
use crate::error::{Error, Exit, Result};
use crate::suspicion;

/// How many entries of the directory are looked at.
const SAMPLE: usize = 64;
const SET_ID_BITS: u32 = 0o6000;
/// A change of owner clears a program's set-ID bits. They wait here, in case the run is killed before it puts them back.
const SAVED_MODE: &str = "trusted.volinit.mode";

/// Warns or refuses, as the policy says. It changes nothing.
pub(in crate::disk) fn check(
    directory: &OwnedFd,
    place: &Place,
    ownership: &Ownership,
    policy: OwnerMismatch,
) -> Result<()> {
    let Some(user) = ownership.user() else {
        return Ok(());
    };
    let Some(earlier) = earlier_owner(directory, user) else {
        return Ok(());
    };
    let what = format!(
        "the files in {} belong to the user ID {}, but the owner has the ID {user}",
        place.configured.display(),
        earlier.st_uid
    );
    let error = Error::new(Exit::Refused, what)
        .fix("Give the user the ID that it had, or use --owner-mismatch chown");
    match policy {
        OwnerMismatch::Warn => suspicion::warn_of(error),
        OwnerMismatch::Refuse => return Err(error),
        OwnerMismatch::Chown => {}
    }
    Ok(())
}

/// One of the files that `user` does not own, if the directory was someone else's.
fn earlier_owner(directory: &OwnedFd, user: u32) -> Option<Stat> {
    let top = fs::fstat(directory).ok()?;
    let files: Vec<Stat> = contents::names_in(directory)
        .take(SAMPLE)
        .filter_map(|name| fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).ok())
        .collect();
    if top.st_uid != user {
        return files.into_iter().find(|file| file.st_uid == top.st_uid);
    }
    // An earlier run has handed over the top alone. Root's files are no sign of that.
    if files.iter().any(|file| file.st_uid == user) {
        return None;
    }
    files.into_iter().find(|file| file.st_uid != 0)
}

/// Hands over what has the earlier owner's IDs, in the mount point's directory and in those of the binds.
///
/// The top keeps those IDs, which tells a rerun that the work is unfinished. The caller changes it.
pub(super) fn hand_over<'a>(
    top: &OwnedFd,
    binds: impl Iterator<Item = &'a OwnedFd>,
    ownership: &Ownership,
) -> io::Result<()> {
    let Some(user) = ownership.user() else {
        return Ok(());
    };
    let mut earlier = fs::fstat(top)?;
    if earlier.st_uid == user
        && let Some(file) = earlier_owner(top, user)
    {
        earlier = file;
        let group = ownership.group().map(|_| Gid::from_raw(file.st_gid));
        fs::fchown(top, Some(Uid::from_raw(file.st_uid)), group)?;
        fs::fsync(top)?;
    }
    let change = IdChange {
        from_user: earlier.st_uid,
        from_group: earlier.st_gid,
        user,
        group: ownership.group().unwrap_or(earlier.st_gid),
    };
    if (change.from_user, change.from_group) == (change.user, change.group) {
        return Ok(());
    }
    if contents::names_in(top).next().is_some() {
        log::info!(
            "giving the files of {}:{} to {}:{}, as --owner-mismatch asks",
            change.from_user,
            change.from_group,
            change.user,
            change.group
        );
    }
    for bind in binds {
        change.apply_below(bind)?;
        change.apply(bind)?;
    }
    change.apply_below(top)?;
    Ok(fs::syncfs(top)?)
}

struct IdChange {
    from_user: u32,
    from_group: u32,
    user: u32,
    group: u32,
}

impl IdChange {
    fn apply_below(&self, directory: &OwnedFd) -> io::Result<()> {
        walk(directory, &mut |entry| {
            if entry.visit != Visit::Enter
                && let Some(file) = entry.pin()?
            {
                self.apply(&file)?;
            }
            Ok(())
        })
    }

    fn apply(&self, file: &OwnedFd) -> io::Result<()> {
        let stat = fs::fstat(file)?;
        let has_user = stat.st_uid == self.from_user;
        // Root's group on someone else's file was never the owner's doing.
        let has_group = stat.st_gid == self.from_group && (has_user || self.from_group != 0);
        let user = Some(Uid::from_raw(self.user)).filter(|_| has_user);
        let group = Some(Gid::from_raw(self.group)).filter(|_| has_group);
        let is_regular = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
        let path = temp::path_of(file);
        if has_user || has_group {
            if is_regular && stat.st_mode & SET_ID_BITS != 0 {
                fs::setxattr(
                    &path,
                    SAVED_MODE,
                    &stat.st_mode.to_le_bytes(),
                    XattrFlags::empty(),
                )?;
            }
            fs::chownat(file, c"", user, group, AtFlags::EMPTY_PATH)?;
        }
        let mut saved = [0; 4];
        if is_regular && fs::getxattr(&path, SAVED_MODE, &mut saved).is_ok() {
            fs::chmod(&path, Mode::from_raw_mode(u32::from_le_bytes(saved)))?;
            fs::removexattr(&path, SAVED_MODE)?;
        }
        Ok(())
    }
}
