//! Whether each configured path, as a service would resolve it now, shows what the plan says.

use super::options;
use super::place::Places;
use crate::disk::block::device::Device;
use crate::disk::plan::{Plan, Site};
use crate::disk::stack::Stack;
use crate::disk::usage::table;
use crate::error::{Error, Exit, Result};

/// Fails if what is mounted on one of the paths is ailing, whichever disk it is of.
pub(crate) fn check_health(plan: &Plan, site: Site<'_>) -> Result<()> {
    for place in Places::of(plan, site.root)?.all() {
        let entry = table::visible_at(&place.target)?.filter(|entry| entry.kind().is_some());
        if let Some(fault) = entry.and_then(|entry| place.fault(&entry)) {
            return Err(fault);
        }
    }
    Ok(())
}

/// Compares the device, the directory and the flags of each mount.
pub(crate) fn verify(device: &Device, plan: &Plan, site: Site<'_>) -> Result<()> {
    let stack = Stack::find(device, plan)?;
    if stack.is_locked(plan) {
        return stack.check_layer(plan);
    }
    let fs_device = &stack.top;
    for place in Places::of(plan, site.root)?.all() {
        let target = place.target.display();
        let Some(entry) = place.mounted(Some(fs_device))? else {
            return Err(
                Error::new(Exit::Disk, format!("{fs_device} does not show on {target}"))
                    .fix("Look for a later mount above that directory, or a mount unit for it"),
            );
        };
        if let Some(fault) = place.fault(&entry) {
            return Err(fault);
        }
        if place.read_only && !entry.read_only {
            let what = format!("{fs_device} on {target} is writable, but should be read-only");
            return Err(Error::new(Exit::Disk, what).fix("Run volinit up"));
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
