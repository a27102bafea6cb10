//! Names whatever keeps a mount or a device busy.

use std::fs;
use std::path::{Path, PathBuf};

use super::mountinfo::MountEntry;
use super::table;
use crate::disk::block::device::Device;
use crate::disk::block::sysfs::entries;
use crate::error::{Error, Exit};

const MOST_NAMED: usize = 8;

/// The processes that have a file open on this mount, run from it or have their directory in it.
pub(crate) fn of_mount(mount: &MountEntry) -> Vec<String> {
    let users = processes().filter(|process| uses(process, mount));
    users
        .take(MOST_NAMED)
        .map(|process| name(&process))
        .collect()
}

fn uses(process: &Path, mount: &MountEntry) -> bool {
    let places = ["cwd", "root", "exe"].map(|link| process.join(link));
    places
        .into_iter()
        .chain(entries(&process.join("fd")))
        .any(|link| leads_into(&link, mount))
}

fn leads_into(link: &Path, mount: &MountEntry) -> bool {
    // The path is compared first, so that a hung network mount elsewhere is never touched.
    let path = fs::read_link(link).unwrap_or_default();
    path.starts_with(&mount.target) && table::mount_id_at(link) == Some(mount.id)
}

/// The error for a device that cannot be had exclusively.
pub(crate) fn in_use(device: &Device) -> Error {
    let mut uses = Vec::new();
    for mount in table::mounts_of(device).unwrap_or_default() {
        uses.push(format!("it is mounted on {}", mount.target.display()));
    }
    for block in device.block().partitions().chain([device.block().clone()]) {
        uses.extend(
            block
                .holders()
                .map(|holder| format!("{holder} is built on it")),
        );
    }
    uses.extend(uses_by_other_processes(device));
    uses.truncate(MOST_NAMED);
    if uses.is_empty() {
        uses.push("it may be swap, or mounted in a container or lazily unmounted".into());
    }
    Error::new(
        Exit::Unavailable,
        format!("{device} is in use: {}", uses.join("; ")),
    )
    .fix("Stop that use and try again")
}

/// Mounts of the device in other namespaces, and descriptors that are open on it.
fn uses_by_other_processes(device: &Device) -> Vec<String> {
    let mut uses = Vec::new();
    let mut seen = vec![mount_namespace(Path::new("/proc/self"))];
    let own = fs::read_link("/proc/self").unwrap_or_default();
    for process in processes().filter(|process| !process.ends_with(&own)) {
        let namespace = mount_namespace(&process);
        if !seen.contains(&namespace) {
            seen.push(namespace);
            let mounts = table::only_of(device, table::read_of(&process).unwrap_or_default());
            if let Some(mount) = mounts.first() {
                let target = mount.target.display();
                uses.push(format!(
                    "{} has it mounted on {target} in another mount namespace",
                    name(&process)
                ));
            }
        }
        if entries(&process.join("fd"))
            .any(|link| fs::read_link(link).is_ok_and(|path| path == device.path()))
        {
            uses.push(format!("{} has it open", name(&process)));
        }
    }
    uses
}

fn mount_namespace(process: &Path) -> Option<PathBuf> {
    fs::read_link(process.join("ns/mnt")).ok()
}

fn processes() -> impl Iterator<Item = PathBuf> {
    entries(Path::new("/proc")).filter(|path| pid(path).is_some())
}

fn pid(process: &Path) -> Option<u32> {
    process.file_name()?.to_str()?.parse().ok()
}

fn name(process: &Path) -> String {
    let command = fs::read_to_string(process.join("comm")).unwrap_or_default();
    format!(
        "{} (pid {})",
        command.trim_end(),
        pid(process).unwrap_or_default()
    )
}
