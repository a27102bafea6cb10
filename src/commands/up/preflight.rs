//! What can be refused before anything is touched.

use super::hand_off::Successor;
use crate::commands::shared::guards;
use crate::commands::shared::machine::require_root;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, fstab, readiness};
use crate::error::Result;
use crate::{address, suspicion};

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
    address::refuse_unsupported(cloud, &spec.addresses)?;
    // Settings that make the cloud unusable are no reason to stop a boot that has a record.
    if spec.create && cloud.can_create() {
        cloud.check_options(&spec.options)?;
    }
    readiness::check_plan(&spec.disk, context.site())
}

/// The guards that need no volume, and so come before anything is attached.
pub(super) fn check_mount_points(
    context: &Context,
    spec: &VolumeSpec,
    successor: Successor<'_>,
) -> Result<()> {
    let site = context.site();
    guards::warn_of_settings(context, spec);
    for mount_point in spec.mount_points() {
        if let Some(rival) = fstab::rival(mount_point, site.root) {
            suspicion::warn_of(rival);
        }
    }
    if matches!(successor, Successor::Caller) {
        disk::check_others_would_see(&spec.disk, site)?;
    }
    disk::check_bare_mount_points(&spec.disk, site)
}
