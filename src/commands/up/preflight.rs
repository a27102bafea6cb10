//! What can be refused before anything is touched.

use crate::commands::shared::machine::require_root;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{fstab, readiness};
use crate::error::Result;

/// Makes no call to the cloud.
pub(crate) fn preflight(context: &Context, specs: &[VolumeSpec]) -> Result<()> {
    require_root()?;
    for spec in specs {
        check_spec(context, spec).map_err(|error| match &spec.name {
            Some(name) => error.at(name),
            None => error,
        })?;
    }
    Ok(())
}

fn check_spec(context: &Context, spec: &VolumeSpec) -> Result<()> {
    let cloud = context.cloud();
    spec.require_mount()?;
    cloud.profile().tag_limits.check(&spec.selector.tags)?;
    if spec.create {
        cloud.check_options(&spec.options)?;
    }
    if spec.disk.mount.is_some() {
        readiness::check_plan(&spec.disk, context.site())?;
    }
    Ok(())
}

pub(crate) fn warn_of_fstab_rivals(context: &Context, specs: &[VolumeSpec]) {
    for mount_point in specs.iter().flat_map(VolumeSpec::mount_points) {
        if let Some(rival) = fstab::rival(mount_point, context.site().root) {
            log::warn!("{rival}");
        }
    }
}
