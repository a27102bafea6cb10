//! Mounts again what a `down` has unmounted before it failed.

use std::ffi::CString;

use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};

use super::temp::TempMount;
use crate::disk::block::sysfs::Block;
use crate::disk::luks::opened::Opened;
use crate::disk::plan::mount_options::MountOptions;
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::table;
use crate::error::{Error, Exit, OrExit, Result};

/// A mount as it was before the unmount.
pub(super) struct Restorable {
    entry: MountEntry,
    /// Its device's number may pass to another volume meanwhile.
    opened: Option<Opened>,
}

impl Restorable {
    pub(super) fn of(entry: &MountEntry) -> Self {
        let block = entry.block_number().and_then(Block::numbered);
        Self {
            entry: entry.clone(),
            opened: block.as_ref().and_then(Opened::of),
        }
    }

    fn put_back(&self, reopen: &dyn Fn(&Opened) -> Result<()>) -> Result<()> {
        let mut entry = self.entry.clone();
        let is_there = table::read()?.iter().any(|now| {
            now.target == entry.target && now.source == entry.source && now.root == entry.root
        });
        if is_there {
            return Ok(());
        }
        let target = self.entry.target.display();
        if let Some(opened) = &self.opened {
            if opened.node().is_none() {
                reopen(opened)?;
            }
            let what = format!("no key is at hand to open {} again", opened.mapping);
            entry.source = opened
                .node()
                .ok_or_else(|| Error::new(Exit::Disk, what).fix("Run volinit up"))?;
        }
        let source = entry.source.display();
        let hidden = TempMount::new(&format!("{}-put-back", entry.device))?;
        mount_again(&entry, &hidden).or_exit(Exit::Disk, || {
            format!("cannot mount {source} on {target} again; run volinit up")
        })?;
        log::info!("mounted {source} on {target} again");
        Ok(())
    }
}

/// `mounts` are oldest first. Those that are still there are left alone, and those inside one that fails are left out.
/// The caller has a failure to report, so another is only logged.
pub(super) fn put_back(mounts: &[Restorable], reopen: &dyn Fn(&Opened) -> Result<()>) {
    let mut failed = Vec::new();
    for mount in mounts {
        let target = &mount.entry.target;
        if failed.iter().any(|outer| target.starts_with(outer)) {
            log::error!("{} stays unmounted too", target.display());
        } else if let Err(error) = mount.put_back(reopen) {
            log::error!("{} stays unmounted: {error}", target.display());
            failed.push(target);
        }
    }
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
