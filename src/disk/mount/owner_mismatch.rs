//! Files that belong to the ID which the owner's name had on an earlier machine.

use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, Stat};

use super::contents;
use super::ownership::Ownership;
use super::place::Place;
use crate::suspicion;

/// How many entries of the directory are looked at.
const SAMPLE: usize = 64;

pub(in crate::disk) fn check(directory: &OwnedFd, place: &Place, ownership: &Ownership) {
    let Some(user) = ownership.user() else { return };
    let Some(earlier) = earlier_owner(directory, user) else {
        return;
    };
    let target = place.configured.display();
    suspicion::warn(
        format!(
            "the files in {target} belong to the user ID {}, but the owner has the ID {user}",
            earlier.st_uid
        ),
        "Give the user the ID that it had, or change the owner of the files",
    );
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
