//! `volinit format --erase`: the only way to format over something.

use super::no_attach::Sighting;
use super::report::Report;
use super::{Context, host};
use crate::cloud::{DeviceHint, Volume};
use crate::config::VolumeSpec;
use crate::disk;
use crate::error::{Error, Exit, Result};

/// Needs no cloud. `context`, if there is one, helps to find a device that shows no serial.
pub fn format(context: Option<&Context>, id: &str, spec: &VolumeSpec) -> Result<Report> {
    super::require_root()?;
    let _lock = context.map(|context| context.lock(id)).transpose()?;
    let by_other_means = |context: &Context| {
        Sighting::ask(context.cloud(), spec, std::time::Duration::ZERO).device(context, spec)
    };
    let device = match (disk::find(&host::identity(id, &DeviceHint::None))?, context) {
        (None, Some(context)) => by_other_means(context)?,
        (device, _) => device,
    };
    let device = device.ok_or_else(|| {
        Error::new(Exit::Unavailable, format!("{id} has no device here"))
            .fix(format!("Attach it first: volinit volume attach {id}"))
    })?;
    let mut report = Report::new(spec);
    let plan = context.map_or_else(|| spec.disk.clone(), |context| context.plan(spec));
    let file_system = disk::erase_and_format(&device, &plan, &mut report.timings)?;
    let size_gib = device.size_bytes()?.div_ceil(1 << 30);
    report.volume = Some(Volume {
        id: id.into(),
        size_gib,
        status: "in-use".into(),
        ..Volume::default()
    });
    (report.device, report.fs, report.formatted) = (
        Some(device.path().to_owned()),
        Some(file_system.kind.to_string()),
        true,
    );
    Ok(report)
}
