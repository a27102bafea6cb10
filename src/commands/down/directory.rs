//! `down --mount DIR`, with nothing else to say which volume is meant.

use std::path::Path;

use super::identity::{by_device_alone, by_record, identify};
use super::{Extent, down};
use crate::acquire;
use crate::commands::shared::machine::require_root;
use crate::commands::shared::report::Report;
use crate::config::{Selector, VolumeSpec};
use crate::context::Context;
use crate::disk::{self, Mounted, Plan};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;

pub(crate) fn down_directory(
    context: &Context,
    directory: &Path,
    extent: Extent,
) -> Result<Vec<Report>> {
    require_root()?;
    let Some(occupant) = disk::occupant(directory)? else {
        log::info!("nothing is mounted at {}", directory.display());
        if extent == Extent::Detach {
            warn_of_idle_volumes(context);
        }
        return Ok(Vec::new());
    };
    let identified = match &occupant.disk {
        Some(mounted) => identify(context, directory, mounted, extent)?,
        None => None,
    };
    if let (Some(Selector { id: Some(id), .. }), Some(mounted)) = (&identified, &occupant.disk)
        && mounted.is_bind
        && disk::mounts_of(&mounted.device)?.len() > 1
    {
        disk::unmount(directory)?;
        context.ledger.release(&[directory.to_owned()], None);
        return report_remaining_mount(context, id.clone(), mounted);
    }
    let Some(selector) = identified.or_else(|| recorded_at(context, directory)) else {
        let what = format!(
            "{} is mounted from {}, which names no volume",
            directory.display(),
            occupant.source.display()
        );
        return Err(
            Error::new(Exit::Refused, what).fix("Give --tag or --id as well, or use umount")
        );
    };
    // A loop or Xen device cannot be detached while it is open.
    drop(occupant);
    let spec = VolumeSpec {
        selector,
        disk: Plan {
            mount: Some(directory.to_owned()),
            ..Plan::default()
        },
        ..VolumeSpec::default()
    };
    down(context, &[spec], extent)
}

/// A disk that was pulled out no longer says which volume it was.
fn recorded_at(context: &Context, directory: &Path) -> Option<Selector> {
    let records = context.ledger.records(None);
    Some(by_record(context, records.at_path(directory)?))
}

fn report_remaining_mount(
    context: &Context,
    id: VolumeId,
    mounted: &Mounted,
) -> Result<Vec<Report>> {
    let spec = VolumeSpec {
        selector: by_device_alone(id),
        ..VolumeSpec::default()
    };
    let mut reports = Vec::new();
    for mut located in acquire::locate(context, context.cloud(), &spec)? {
        located.device = Some(mounted.device.clone());
        reports.push(
            Report::of(&spec, &located)
                .completed_by(|report| report.note_first_mount(&mounted.device)),
        );
    }
    Ok(reports)
}

/// An earlier run may have ended between the unmount and the detach, and the directory no longer names the volume.
fn warn_of_idle_volumes(context: &Context) {
    for record in context.ledger.records(None).iter() {
        if !acquire::is_by_name(context, record)
            && let Some(device) = acquire::device_of(context, &VolumeSpec::default(), record)
            && disk::is_mounted(&device) == Ok(false)
        {
            log::warn!(
                "{0} is attached but not mounted; volinit down --id {0} detaches it",
                record.volume
            );
        }
    }
}
