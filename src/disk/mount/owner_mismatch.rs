//! Files that belong to the ID which the owner's name had on an earlier machine.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Stat, Uid, XattrFlags};
use serde::{Deserialize, Serialize};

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
/// On the top while a change is under way, since the next node may give the owner yet another ID.
const UNFINISHED_CHANGE: &str = "trusted.volinit.owner";

/// Warns or refuses, as the policy says. It changes nothing.
pub(in crate::disk) fn check(
    directory: &OwnedFd,
    places: &[Place],
    ownership: &Ownership,
    policy: OwnerMismatch,
) -> Result<()> {
    let (Some(user), Some(main)) = (ownership.user(), places.first()) else {
        return Ok(());
    };
    let earlier = match (
        IdChange::unfinished(directory),
        earlier_owner(directory, places, user),
    ) {
        (Some(change), _) if change.user != user => change.user,
        (Some(change), _) => change.from_user,
        (None, Some(file)) => file.st_uid,
        (None, None) => return Ok(()),
    };
    let what = format!(
        "the files in {} belong to the user ID {earlier}, but the owner has the ID {user}",
        main.configured.display(),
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
fn earlier_owner(directory: &OwnedFd, places: &[Place], user: u32) -> Option<Stat> {
    let top = fs::fstat(directory).ok()?;
    let files: Vec<Stat> = contents::names_in(directory)
        .filter(|name| !leads_to_bind(name, places))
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

/// A bind may be another service's, so its owner says nothing. The first place is the mount point.
fn leads_to_bind(name: &OsStr, places: &[Place]) -> bool {
    let [main, binds @ ..] = places else {
        return false;
    };
    let path = main.directory().join(name);
    binds.iter().any(|bind| bind.directory().starts_with(&path))
}

/// Hands over what has the earlier owner's IDs, in the mount point's directory and in those of the binds.
pub(super) fn hand_over(
    top: &OwnedFd,
    binds: &[&OwnedFd],
    places: &[Place],
    ownership: &Ownership,
) -> io::Result<()> {
    let Some(user) = ownership.user() else {
        return Ok(());
    };
    if let Some(unfinished) = IdChange::unfinished(top) {
        unfinished.carry_out(top, binds)?;
    }
    let earlier = match earlier_owner(top, places, user) {
        Some(file) if fs::fstat(top)?.st_uid == user => file,
        _ => fs::fstat(top)?,
    };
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
    fs::fsetxattr(
        top,
        UNFINISHED_CHANGE,
        &serde_json::to_vec(&change)?,
        XattrFlags::empty(),
    )?;
    fs::fsync(top)?;
    change.carry_out(top, binds)
}

#[derive(Serialize, Deserialize)]
struct IdChange {
    from_user: u32,
    from_group: u32,
    user: u32,
    group: u32,
}

impl IdChange {
    fn unfinished(top: &OwnedFd) -> Option<Self> {
        let mut bytes = [0; 128];
        let length = fs::fgetxattr(top, UNFINISHED_CHANGE, &mut bytes).ok()?;
        serde_json::from_slice(&bytes[..length]).ok()
    }

    fn carry_out(&self, top: &OwnedFd, binds: &[&OwnedFd]) -> io::Result<()> {
        for directory in binds.iter().chain([&top]) {
            self.apply_below(directory)?;
            self.apply(directory)?;
        }
        fs::syncfs(top)?;
        Ok(fs::fremovexattr(top, UNFINISHED_CHANGE)?)
    }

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
