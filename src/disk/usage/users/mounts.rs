//! What would keep a file system alive, or busy, if its mounts were taken away.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::Dev;

use super::MOST_NAMED;
use super::process::Process;
use super::tree::{Hold, Tree};
use crate::disk::block::sysfs::Block;
use crate::disk::usage::mountinfo::{self, MountEntry};
use crate::disk::usage::snapshot::Snapshot;
use crate::disk::usage::table;
use crate::order::gather;

/// Names the processes, swap files and loop devices that use the file system behind `mounts`.
pub(crate) fn of_file_system(mounts: &[MountEntry]) -> Vec<String> {
    let devices: BTreeSet<Dev> = gather(mounts.iter().map(|mount| mount.device));
    let mut processes = Vec::new();
    for device in devices {
        let holders = Tree::whole(device).holders(None);
        processes.extend(holders.into_iter().map(|(process, _)| process));
    }
    let named: BTreeSet<String> = gather(processes.iter().map(Process::to_string));
    let mut users: Vec<String> = named.into_iter().collect();
    for (user, file) in swap_files().into_iter().chain(loop_files()) {
        if mounts.iter().any(|mount| file.starts_with(&mount.target)) && is_on(&file, mounts) {
            users.push(format!("{user} {}", file.display()));
        }
    }
    users.truncate(MOST_NAMED);
    users
}

/// Names a process that may be a service at work on the file system. One that merely stands in a
/// directory there is none if it reads a terminal, or if the service is known to be stopped.
pub(crate) fn worker_on(device: Dev, is_service_stopped: bool) -> Option<String> {
    let mut holders = Tree::whole(device).holders(None).into_iter();
    let (process, _) = holders.find(|(process, hold)| {
        let is_bystander = *hold != Hold::File && (is_service_stopped || process.reads_terminal());
        !is_bystander && !process.is_volinit()
    })?;
    Some(process.to_string())
}

fn is_on(file: &Path, mounts: &[MountEntry]) -> bool {
    let id = table::mount_id_at(file);
    mounts.iter().any(|mount| Some(mount.id) == id)
}

fn swap_files() -> Vec<(String, PathBuf)> {
    let table = fs::read("/proc/swaps").unwrap_or_default();
    let rows = table.split(|byte| *byte == b'\n');
    rows.filter_map(|row| row.split(u8::is_ascii_whitespace).next())
        .map(|file| ("the swap file".to_owned(), mountinfo::unescape(file)))
        .collect()
}

fn loop_files() -> Vec<(String, PathBuf)> {
    let mut files = Vec::new();
    for disk in Block::disks() {
        if let Some(file) = disk.text("loop/backing_file") {
            files.push((format!("{} on", disk.node().display()), file.into()));
        }
    }
    files
}

/// Names the mounts of the same file system in other namespaces that would outlast `mounts`, as a
/// container's do. `table` is this namespace's.
pub(crate) fn outlasting(mounts: &[MountEntry], table: &[MountEntry]) -> Vec<String> {
    let mut propagated = Vec::new();
    for mount in mounts {
        if let Some(parent) = table.iter().find(|entry| entry.id == mount.parent)
            && parent.shared.is_some()
        {
            propagated.extend(Tree::at(parent, &mount.target));
        }
    }
    let mut found = Vec::new();
    for process in Process::one_of_each_other_namespace() {
        let theirs = process.mounts();
        let mut copies =
            theirs.select(|copy| mounts.iter().any(|mount| mount.device == copy.device));
        let outlasting = copies.find(|copy| !follows(copy, &theirs, &propagated));
        found.extend(outlasting.map(|copy| describe_foreign_mount(process, &copy)));
    }
    found.truncate(MOST_NAMED);
    found
}

/// Whether the kernel would pass an unmount from one of these mount points on to `copy`.
fn follows(copy: &MountEntry, table: &Snapshot, mount_points: &[Tree]) -> bool {
    let Some(parent) = table.numbered(copy.parent) else {
        return false;
    };
    let receives = parent.shared.is_some() || parent.master.is_some();
    receives && Tree::at(&parent, &copy.target).is_some_and(|place| mount_points.contains(&place))
}

pub(super) fn describe_foreign_mount(process: Process, mount: &MountEntry) -> String {
    format!(
        "{process} has it mounted on {} in another mount namespace",
        mount.target.display()
    )
}
