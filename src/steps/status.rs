//! `volinit status`: is each volume attached and mounted as configured?

use super::locate::{Located, Next, locate};
use super::report::Report;
use super::side_by_side::{self, Order};
use super::{Context, QUESTION_TIME};
use crate::config::VolumeSpec;
use crate::disk;
use crate::error::{Error, Exit, Result};

pub fn status(context: &Context, specs: &[VolumeSpec]) -> Result<Vec<Report>> {
    super::require_root()?;
    Ok(side_by_side::run(
        specs,
        Order::Any,
        &|spec, _| match locate(context, context.cloud().within(QUESTION_TIME), spec) {
            Ok(all) => all
                .into_iter()
                .map(|one| {
                    one.report
                        .clone()
                        .completed_by(|report| inspect(context, spec, one, report))
                })
                .collect(),
            Err(error) if matches!(error.exit, Exit::Cloud | Exit::Usage) => {
                vec![Report::new(spec).failed(error)]
            }
            Err(error) => vec![Report::new(spec).failed(error.with_exit(Exit::Other))],
        },
    ))
}

fn inspect(
    context: &Context,
    spec: &VolumeSpec,
    located: Located,
    report: &mut Report,
) -> Result<()> {
    let amiss = |what: String| Err(Error::new(Exit::Other, what).fix("Run volinit up"));
    let id = report
        .volume
        .as_ref()
        .map(|volume| volume.id.clone())
        .unwrap_or_default();
    let device = match (located.device, located.next) {
        (Some(device), _) => device,
        (None, Next::Wait(error)) => return Err(error.with_exit(Exit::Other)),
        (None, Next::Create(_)) => {
            return amiss(format!("no volume matches {} yet", spec.selector));
        }
        (None, Next::Attach) => return amiss(format!("{id} is not attached")),
        (None, Next::Use) => {
            return amiss(format!(
                "the cloud has {id} on this instance, but the kernel shows no device"
            ));
        }
    };
    let plan = report.place(context.plan(spec));
    let mounts = disk::mounts_of(&device)?;
    let as_planned = plan.mount.is_some() && disk::is_mounted_as_planned(&device, &plan)?;
    report.mount = if as_planned {
        plan.mount.clone()
    } else {
        mounts.first().map(|mount| mount.target.clone())
    };
    let on_disk = || Some(disk::peek(&device, &plan).ok()??.kind.to_string());
    report.fs = mounts
        .first()
        .map(|mount| mount.fs.clone())
        .or_else(on_disk);
    match plan.mount {
        Some(mount) if !as_planned => amiss(format!(
            "{id} is not mounted at {} as configured",
            mount.display()
        )),
        _ => Ok(()),
    }
}
