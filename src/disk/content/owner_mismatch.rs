//! Files that belong to the ID which the owner's name had on an earlier machine.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, Stat};

use super::hand_over::{IdChange, Reach};
use super::listing;
use super::ownership::Ownership;
use crate::disk::mount::place::Place;
use crate::disk::plan::options::OwnerMismatch;
use crate::error::{Error, Exit, Result};
use crate::suspicion;

/// How many entries of the directory are looked at.
const SAMPLE: usize = 64;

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
    let files: Vec<Stat> = listing::names_in(directory)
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
        unfinished.carry_out(top, &Reach { binds, spared: &[] })?;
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
    if listing::names_in(top).next().is_some() {
        log::info!(
            "giving the files of {}:{} to {}:{}, as --owner-mismatch asks",
            change.from_user,
            change.from_group,
            change.user,
            change.group
        );
    }
    change.begin(top)?;
    change.carry_out(top, &Reach { binds, spared: &[] })
}
