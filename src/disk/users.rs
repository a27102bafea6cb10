//! Names whatever keeps a mount or a device busy.

use std::fs;
use std::path::{Path, PathBuf};

use super::mountinfo::MountEntry;
use super::sysfs::entries;
use super::{Device, mounts};
use crate::error::{Error, Exit};

const MOST_NAMED: usize = 8;

/// The processes that have a file open on any of these mounts, run from one or sit in one.
pub fn of_mounts(busy: &[MountEntry]) -> Vec<String> {
    // The path is compared first, so that a hung network mount elsewhere is never touched.
    let leads_there = |link: PathBuf| {
        let path = fs::read_link(&link).unwrap_or_default();
        busy.iter().any(|mount| {
            path.starts_with(&mount.target) && mounts::mount_id_at(&link) == Some(mount.id)
        })
    };
    let uses = |process: &PathBuf| {
        let places = ["cwd", "root", "exe"].map(|link| process.join(link));
        places
            .into_iter()
            .chain(entries(&process.join("fd")))
            .any(leads_there)
    };
    processes()
        .filter(uses)
        .take(MOST_NAMED)
        .map(|process| name(&process))
        .collect()
}

/// The error for a device that cannot be had exclusively.
pub fn in_use(device: &Device) -> Error {
    let here = mounts::mounts_of(device).unwrap_or_default();
    let mut users: Vec<String> = here
        .iter()
        .map(|mount| format!("it is mounted on {}", mount.target.display()))
        .collect();
    let blocks = device.block().partitions().chain([device.block().clone()]);
    users.extend(
        blocks
            .flat_map(|block| block.holders())
            .map(|holder| format!("{holder} is built on it")),
    );

    let namespace = |process: &Path| fs::read_link(process.join("ns/mnt")).ok();
    let mut seen = vec![namespace(Path::new("/proc/self"))];
    let own = fs::read_link("/proc/self").unwrap_or_default();
    for process in processes().filter(|process| !process.ends_with(&own)) {
        if !seen.contains(&namespace(&process)) {
            seen.push(namespace(&process));
            let mount = mounts::only_of(device, mounts::table_of(&process).unwrap_or_default())
                .into_iter()
                .next();
            users.extend(mount.map(|mount| {
                format!(
                    "{} has it mounted on {} in another mount namespace",
                    name(&process),
                    mount.target.display()
                )
            }));
        }
        if entries(&process.join("fd"))
            .any(|link| fs::read_link(link).is_ok_and(|path| path == device.path()))
        {
            users.push(format!("{} has it open", name(&process)));
        }
    }
    users.truncate(MOST_NAMED);
    if users.is_empty() {
        users.push("it may be swap, or mounted in a container or lazily unmounted".into());
    }
    Error::new(
        Exit::Unavailable,
        format!("{device} is in use: {}", users.join("; ")),
    )
    .fix("Stop that use and try again")
}

fn processes() -> impl Iterator<Item = PathBuf> {
    let is_pid = |path: &PathBuf| {
        path.file_name()
            .and_then(|name| name.to_str()?.parse::<u32>().ok())
            .is_some()
    };
    entries(Path::new("/proc")).filter(is_pid)
}

fn name(process: &Path) -> String {
    let command = fs::read_to_string(process.join("comm")).unwrap_or_default();
    format!(
        "{} (pid {})",
        command.trim_end(),
        process.file_name().unwrap_or_default().display()
    )
}
