//! `volinit format --erase`: the only way to format over something.

use super::shared::machine::require_root;
use super::shared::report::Report;
use crate::acquire::external::ExternalVolume;
use crate::clock::Deadline;
use crate::cloud::{Volume, registry};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Device, EraseConsent};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;

/// Needs no cloud. `context`, if there is one, helps to find a device that shows no serial.
pub(crate) fn format(
    context: Option<&Context>,
    id: &VolumeId,
    spec: &VolumeSpec,
    consent: EraseConsent,
) -> Result<Report> {
    require_root()?;
    let (_lock, deadline) = match context {
        Some(context) => (context.lock(id.as_str())?, context.site().deadline),
        None => (None, Deadline::NEVER),
    };
    let Some(device) = find_device(context, id, spec)? else {
        return Err(
            Error::new(Exit::Unavailable, format!("{id} has no device here"))
                .fix(format!("Attach it first: volinit volume attach {id}")),
        );
    };

    let mut report = Report::new(spec);
    let file_system =
        disk::erase_and_format(&device, consent, &spec.disk, deadline, &mut report.timings)?;
    report.note_file_system(&file_system);
    report.device = Some(device.path().to_owned());
    report.volume = Some(Volume {
        size_gib: device.size_gib()?,
        status: "in-use".into(),
        ..Volume::undescribed(id.clone())
    });
    Ok(report)
}

fn find_device(
    context: Option<&Context>,
    id: &VolumeId,
    spec: &VolumeSpec,
) -> Result<Option<Device>> {
    if let Some(device) = disk::find(&registry::serial_locator(id))? {
        return Ok(Some(device));
    }
    let Some(context) = context else {
        return Ok(None);
    };
    let cloud = context.cloud();
    disk::find(&ExternalVolume::ask(cloud, spec)?.locator(cloud, spec))
}
