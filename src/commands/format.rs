//! `volinit format --erase`: the only way to format over something.

use super::shared::machine::require_root;
use super::shared::report::Report;
use super::shared::variables::key_of;
use crate::acquire::external::ExternalVolume;
use crate::acquire::with_grace;
use crate::cloud::{Tags, Volume, registry};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Device, EraseConsent, Key, KeySource, Site};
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
    let (_lock, site) = match context {
        Some(context) => (context.lock(id.as_str())?, context.site()),
        None => (None, Site::HERE),
    };
    let Some(device) = find_device(context, id, spec)? else {
        return Err(
            Error::new(Exit::Unavailable, format!("{id} has no device here"))
                .fix(format!("Attach it first: volinit volume attach {id}")),
        );
    };

    let mut report = Report::new(spec);
    report.device = Some(device.path().to_owned());
    report.volume = Some(Volume {
        size_gib: device.size_gib()?,
        status: "in-use".into(),
        tags: tags_for_key_command(context, spec)?,
        ..Volume::undescribed(id.clone())
    });
    let key = key_of(spec, site, &report).map(Key::without_waiting);
    let timings = &mut report.timings;
    let file_system =
        disk::erase_and_format(&device, consent, &spec.disk, site, key.as_ref(), timings)?;
    report.note_file_system(&file_system);
    Ok(report)
}

/// The command may choose the key by a tag.
fn tags_for_key_command(context: Option<&Context>, spec: &VolumeSpec) -> Result<Tags> {
    match (context, &spec.disk.luks) {
        (Some(context), Some(KeySource::Command(_))) => {
            Ok(ExternalVolume::ask_of(with_grace(context.cloud()), spec)?
                .volume
                .tags)
        }
        _ => Ok(Tags::new()),
    }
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
