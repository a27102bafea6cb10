//! What can be refused before anything is touched.

use crate::acquire::cloud_for;
use crate::address;
use crate::commands::shared::machine::require_root;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::readiness;
use crate::error::Result;

/// Needs no cloud.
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
    let cloud = cloud_for(context.cloud(), spec);
    spec.require_mount()?;
    spec.check_tags(cloud.profile().tag_limits)?;
    address::refuse_unsupported(cloud, &spec.addresses)?;
    address::refuse_rivals(context, cloud, spec)?;
    // Settings that make the cloud unusable are no reason to stop a boot that has a record.
    if spec.create && cloud.can_create() {
        cloud.check_options(&spec.options)?;
    }
    readiness::check_plan(&spec.disk, context.site())
}
