//! What `up` has to do with `watch`: it says which mounts to watch, and replaces those that have died.

use crate::commands::shared::vigil;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Leaving, Plan, Space, Watched, WatchedPath};
use crate::error::Result;
use crate::state::record::RecordKey;
use crate::{files, units};

/// Returns how full the volume is.
pub(super) fn begin(
    context: &Context,
    spec: &VolumeSpec,
    key: &RecordKey,
    plan: &Plan,
) -> Result<Option<Space>> {
    let site = context.site();
    let watched = Watched {
        name: spec.name.clone(),
        mount: spec.disk.mount.clone(),
        etcd_cluster: key.etcd_cluster.clone(),
        selector: key.selector.clone(),
        paths: WatchedPath::all_of(plan, site)?,
    };
    // Only an initramfs's new root becomes the root under which these paths hold.
    if site.root.is_none() || units::ran_early().exists() {
        watched.begin();
    }
    let first = watched.paths.first();
    Ok(first.and_then(|first| Space::at(&files::under(site.root, &first.path))))
}

/// The stop of the volume's unit leaves a dead mount if something was still in it.
pub(super) fn clear_dead_mounts(context: &Context, spec: &VolumeSpec) -> Result<()> {
    for trouble in vigil::troubles_of(spec)? {
        if let (true, Some(device)) = (trouble.ailment.is_fatal(), trouble.device) {
            log::warn!("{}", trouble.ailment.at(&trouble.path).what());
            disk::unmount_together(&[Leaving::DeadMount(device)], context.site().deadline)?;
        }
    }
    Ok(())
}
