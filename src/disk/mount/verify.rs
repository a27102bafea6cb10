//! Whether each configured path, as a service would resolve it now, shows what the plan says.

use super::place::{Place, Places};
use super::{guards, options};
use crate::disk::block::device::Device;
use crate::disk::plan::{Plan, Site};
use crate::disk::usage::mountinfo::MountEntry;
use crate::error::{Error, Exit, Result};

/// Compares the device, the directory and the flags of each mount.
pub(crate) fn verify(device: &Device, plan: &Plan, site: Site<'_>) -> Result<()> {
    let fs_device = &device.fs_device(plan.partition)?;
    for place in Places::of(plan, site.root)?.all() {
        let target = place.target.display();
        let Some(entry) = place.mounted(Some(fs_device))? else {
            return Err(
                Error::new(Exit::Disk, format!("{fs_device} does not show on {target}"))
                    .fix("Look for a later mount above that directory, or a mount unit for it"),
            );
        };
        check_state(place, &entry, fs_device)?;
        if plan.fs.is_some_and(|kind| entry.kind() != Some(kind)) {
            let what = format!("{fs_device} is mounted on {target} as {}", entry.fs);
            return Err(Error::new(Exit::Refused, what).fix("Check --fs"));
        }
        if !options::has_planned_flags(&entry, place, plan) {
            let what = format!(
                "{target} is mounted with {}, and not with {}",
                entry.options, plan.mount_options
            );
            return Err(Error::new(Exit::Disk, what).fix("Run volinit up"));
        }
    }
    Ok(())
}

/// The guards for the mounts that were there before this run. They need no lock, and change nothing.
pub(crate) fn check_earlier_mounts(device: &Device, plan: &Plan, site: Site<'_>) -> Result<()> {
    let fs_device = &device.fs_device(plan.partition)?;
    for place in Places::of(plan, site.root)?.all() {
        let Some(entry) = place.mounted(Some(fs_device))? else {
            continue;
        };
        // A writable mount that should be read-only is made so.
        if entry.read_only || !place.read_only {
            check_state(place, &entry, fs_device)?;
        }
        guards::refuse_hidden_processes(place)?;
        if let Some(kind) = entry.kind() {
            options::check_known(kind, &plan.mount_options)?;
        }
        options::warn_of_differences(&entry, fs_device, plan);
    }
    Ok(())
}

fn check_state(place: &Place, entry: &MountEntry, fs_device: &Device) -> Result<()> {
    let Some(state) = place.wrong_state(entry) else {
        return Ok(());
    };
    Err(Error::new(Exit::Disk, format!("{fs_device} on {} is {state}", place.target.display()))
        .fix("Look for I/O errors in `dmesg`, then run `volinit down --keep-attached` and `volinit up` again"))
}
