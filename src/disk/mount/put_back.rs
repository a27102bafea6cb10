//! Mounts again what a `down` has unmounted before it failed.

use std::ffi::CString;

use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};

use super::temp::TempMount;
use crate::disk::plan::mount_options::MountOptions;
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::table;
use crate::error::{Exit, OrExit, Result};

/// `mounts` are oldest first. Those that are still there are left alone.
pub(crate) fn put_back(mounts: &[MountEntry]) -> Result<()> {
    for entry in mounts {
        let is_there = table::read()?.iter().any(|now| {
            now.target == entry.target && now.source == entry.source && now.root == entry.root
        });
        if is_there {
            continue;
        }
        let (source, target) = (entry.source.display(), entry.target.display());
        let hidden = TempMount::new(&format!("{}-put-back", entry.device))?;
        mount_again(entry, &hidden).or_exit(Exit::Disk, || {
            format!("cannot mount {source} on {target} again; run volinit up")
        })?;
        log::info!("mounted {source} on {target} again");
    }
    Ok(())
}

fn mount_again(entry: &MountEntry, hidden: &TempMount) -> std::io::Result<()> {
    let of_file_system: MountOptions = entry.fs_options.parse().unwrap_or_default();
    let mut data = of_file_system.data();
    // The table gives a btrfs directory from the very top, whichever subvolume was mounted.
    if entry.subvolume.is_some() {
        data.retain(|option| !option.starts_with("subvol"));
        data.push("subvolid=5");
    }
    let data = CString::new(data.join(","))?;
    mount(
        &entry.source,
        hidden.path(),
        &entry.fs,
        of_file_system.flags(),
        Some(&*data),
    )?;
    let directory = entry.root.strip_prefix("/").unwrap_or(&entry.root);
    mount_bind(hidden.path().join(directory), &entry.target)?;
    let of_mount: MountOptions = entry.options.parse().unwrap_or_default();
    Ok(mount_remount(
        &entry.target,
        of_mount.flags() | MountFlags::BIND,
        "",
    )?)
}
