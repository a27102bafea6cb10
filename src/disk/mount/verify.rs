//! Whether each configured path, as a service would resolve it now, shows what the plan says.

use super::options;
use super::place::Places;
use crate::disk::block::device::Device;
use crate::disk::plan::{Plan, Site};
use crate::disk::stack::Stack;
use crate::error::{Error, Exit, Result};

/// Compares the device, the directory and the flags of each mount.
pub(crate) fn verify(device: &Device, plan: &Plan, site: Site<'_>) -> Result<()> {
    let fs_device = &Stack::find(device, plan)?.top;
    for place in Places::of(plan, site.root)?.all() {
        let target = place.target.display();
        let Some(entry) = place.mounted(Some(fs_device))? else {
            return Err(
                Error::new(Exit::Disk, format!("{fs_device} does not show on {target}"))
                    .fix("Look for a later mount above that directory, or a mount unit for it"),
            );
        };
        if let Some(fault) = place.fault(&entry, fs_device) {
            return Err(fault);
        }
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
