//! `volinit format --erase`: the only way to format over something.

use super::shared::machine::require_root;
use super::shared::report::Report;
use super::shared::variables::key_of;
use crate::acquire::external::ExternalVolume;
use crate::acquire::{cloud_for, host, unasked, with_grace};
use crate::cloud::{DevicePath, Fault, Tags, Volume, registry};
use crate::config::{Config, VolumeSpec};
use crate::context::Context;
use crate::disk::{self, Device, EraseConsent, Key, KeySource, Site};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;

/// Needs no cloud where a disk shows its ID. `context`, if there is one, helps to find any other.
pub(crate) fn format(
    context: Option<&Context>,
    config: &Config,
    id: &VolumeId,
    spec: &VolumeSpec,
    consent: EraseConsent,
) -> Result<Report> {
    require_root()?;
    let (mut id, mut spec) = (id.clone(), spec.clone());
    if let Some(context) = context {
        match meaning_of(context, config, &id, &spec)? {
            Meaning::LocalName => spec.selector.no_attach = true,
            Meaning::Volume(volume) => id = volume,
        }
        spec.selector.id = Some(id.clone());
    }
    erase(context, &id, &spec, consent)
}

fn erase(
    context: Option<&Context>,
    id: &VolumeId,
    spec: &VolumeSpec,
    consent: EraseConsent,
) -> Result<Report> {
    let (_lock, site) = match context {
        Some(context) => (context.lock(id.as_str())?, context.site()),
        None => (None, Site::HERE),
    };
    let Some(device) = find_device(context, id, spec)? else {
        let mut fix = format!("Attach it first: volinit volume attach {id}");
        if context.is_some_and(|context| unasked(context.cloud(), &spec.selector).is_some()) {
            fix = "Attach it first, with the cloud's own tools".into();
        }
        return Err(Error::new(Exit::Unavailable, format!("{id} has no device here")).fix(fix));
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

/// What `--id` stands for.
enum Meaning {
    /// The name that a disk shows here, as with `--no-attach`.
    LocalName,
    Volume(VolumeId),
}

/// One disk's name in the cloud can be the name that another shows here, and a guess would erase the wrong one.
fn meaning_of(
    context: &Context,
    config: &Config,
    id: &VolumeId,
    spec: &VolumeSpec,
) -> Result<Meaning> {
    let cloud = context.cloud().for_person();
    let Some(platform) = cloud.without_api() else {
        return Ok(Meaning::Volume(id.clone()));
    };
    let records = context.ledger.records(None);
    let mut tables = config.as_written().iter().map(|table| &table.selector);
    let is_a_volumes = records.iter().any(|record| record.has_volume_name(id))
        || (tables.clone()).any(|one| !one.no_attach && one.id.as_ref() == Some(id));
    let is_local = records.of_volume(id).any(|record| !record.is_described())
        || tables.any(|one| one.no_attach && one.id.as_ref() == Some(id));
    if spec.selector.no_attach || (is_local && !is_a_volumes) {
        return Ok(Meaning::LocalName);
    }
    if !host::goes_by_attachment(cloud) {
        return Ok(Meaning::Volume(id.clone()));
    }
    let namesake = disk::find(&platform.disks().locator(id, None, DevicePath::Untrusted))?;
    let is_only_a_name = namesake.is_some() && !is_a_volumes;
    let by_name = format!("If {id} is a device name, add --no-attach");
    let volume = match cloud.describe(id) {
        Ok(Some(volume)) => volume,
        Ok(None) if is_only_a_name => return Ok(Meaning::LocalName),
        Ok(None) => {
            return Err(
                Error::new(Exit::Unavailable, format!("there is no volume {id}")).fix(by_name),
            );
        }
        // A machine that may not use the API knows its disks by their names alone.
        Err(error) if is_only_a_name && matches!(error.fault(), Fault::Denied | Fault::Usage) => {
            return Ok(Meaning::LocalName);
        }
        Err(error) if namesake.is_some() => return Err(Error::from(error).fix(by_name)),
        Err(error) => return Err(error.into()),
    };
    if let Some(namesake) = namesake
        && host::described_name(&volume, &cloud.node()?.id) != Some(id.as_str())
    {
        let (number, path) = (&volume.id, namesake.path().display());
        let what = format!(
            "{id} is the name of the volume {number}, and the device name of another, {path}"
        );
        let fix = format!("Give --id {number} for the first, or add --no-attach for the second");
        return Err(Error::new(Exit::Ambiguous, what).fix(fix));
    }
    Ok(Meaning::Volume(volume.id))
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
    let Some(context) = context else {
        return disk::find(&registry::serial_locator(id));
    };
    let cloud = cloud_for(context.cloud(), spec);
    // A name can look like an ID, which as a serial would also fit a longer name.
    let without_a_call = match cloud.without_api() {
        Some(_) => cloud.disks().locator(id, None, DevicePath::Untrusted),
        None => registry::serial_locator(id),
    };
    if let Some(device) = disk::find(&without_a_call)? {
        return Ok(Some(device));
    }
    let external = ExternalVolume::ask(cloud, spec)?;
    let locator = external.locator(cloud, spec);
    match disk::find(&locator)? {
        Some(device)
            if device.attached_as().is_some()
                && !host::confirm(cloud.for_person(), &locator, &external.instance, &device)? =>
        {
            Ok(None)
        }
        found => Ok(found),
    }
}
