//! `volinit status`: is each volume attached and mounted as configured?

use super::shared::machine::require_root;
use super::shared::report::Report;
use super::shared::side_by_side;
use super::shared::vigil::{self, Sighting};
use crate::acquire::{self, Located, Next, Origin, kops};
use crate::address::{self, Wanted};
use crate::config::{Config, VolumeSpec};
use crate::context::Context;
use crate::disk::{self, Device, Stack};
use crate::error::{Error, Exit, Result};
use crate::guards::{Company, Inquiry, Subject};
use crate::state::backups::BackupHistory;

/// Whatever is amiss gives the general exit code. Only a question that could not be asked has its own.
pub(crate) fn status(
    context: &Context,
    config: &Config,
    specs: &[VolumeSpec],
) -> Result<Vec<Report>> {
    require_root()?;
    if config.globals.metrics_file.is_some() {
        let all = vigil::all_watched(config).into_iter();
        let sightings = all.map(|(watched, names)| Sighting::of(watched, names));
        vigil::note_in_metrics(&Vec::from_iter(sightings.flatten().flatten()));
    }
    Ok(side_by_side::for_each_spec(
        specs,
        &|spec, _| match check_health(context, spec) {
            Err(ailing) if ailing.exit == Exit::Disk => Ok(vec![of_ailing(context, spec, ailing)]),
            _ => of_sound(context, spec),
        },
    ))
}

/// With `--kops` only the notes of `up` say where the mounts are.
fn check_health(context: &Context, spec: &VolumeSpec) -> Result<()> {
    if spec.disk.mount.is_some() {
        return disk::check_health(&spec.disk, context.site());
    }
    match vigil::troubles_of(spec)?.first() {
        Some(trouble) => Err(trouble.ailment.at(&trouble.path)),
        None => Ok(()),
    }
}

/// The mount comes first, since advice about the volume's new holder would harm a healthy node.
fn of_ailing(context: &Context, spec: &VolumeSpec, ailing: Error) -> Report {
    let located = acquire::locate(context, acquire::with_grace(context.cloud()), spec);
    let mut report = match located.as_deref() {
        Ok([located, ..]) => Report::of(spec, located),
        _ => Report::new(spec),
    };
    let mount = report.device.as_deref().and_then(disk::first_mount_by_name);
    (report.mount, report.fs) = mount.map(|mount| (mount.target, mount.fs)).unzip();
    report.completed_by(|_| Err(ailing.with_exit(Exit::Other)))
}

fn of_sound(context: &Context, spec: &VolumeSpec) -> Result<Vec<Report>> {
    let cloud = context.cloud().for_person();
    let all = acquire::locate(context, cloud, spec).map_err(|error| match error.exit {
        Exit::Cloud | Exit::Usage => error,
        _ => error.with_exit(Exit::Other),
    })?;
    let mut reports = Vec::new();
    for located in &all {
        reports.push(
            Report::of(spec, located)
                .completed_by(|report| inspect(context, spec, located, report)),
        );
    }
    Ok(reports)
}

fn inspect(
    context: &Context,
    spec: &VolumeSpec,
    located: &Located,
    report: &mut Report,
) -> Result<()> {
    let backups = BackupHistory::of(&context.state_dir, &spec.selector);
    report.backups = Some(backups).filter(|history| *history != BackupHistory::default());
    let id = located
        .volume
        .as_ref()
        .map(|volume| volume.id.as_str())
        .unwrap_or_default();
    let Some(device) = &located.device else {
        return Err(match &located.next {
            Next::Wait(error) => error.clone().with_exit(Exit::Other),
            Next::Create => amiss(format!("no volume matches {} yet", spec.selector)),
            Next::Attach => amiss(format!("{id} is not attached")),
            Next::Use => amiss(format!(
                "the cloud has {id} on this instance, but the kernel shows no device"
            )),
        });
    };

    let plan = kops::plan_for(spec, located.volume.as_ref(), context.site());
    report.note_first_mount(device)?;
    if report.fs.is_none()
        && let Ok(on_disk) = disk::peek(device, &plan)
    {
        report.fs = on_disk.kind().map(|kind| kind.to_string());
    }
    if let Some(mount) = &plan.mount {
        let site = context.site();
        if let Err(error) = disk::verify(device, &plan, site) {
            let (cause, _) = error.into_parts();
            return Err(amiss(format!(
                "{id} is not mounted at {} as configured: {cause}",
                mount.display()
            )));
        }
        judge_mounts(context, spec, located, device)
            .map_err(|error| error.with_exit(Exit::Other))?;
        report.mount = Some(mount.clone());
    }
    inspect_addresses(context, spec, located, report)
}

/// What `up` would say of the mounts that are there.
fn judge_mounts(
    context: &Context,
    spec: &VolumeSpec,
    located: &Located,
    device: &Device,
) -> Result<()> {
    let company = Company::new(context, &[]);
    let mut inquiry = Inquiry::new(&company, context.cloud().for_person(), spec, false);
    let stack = Stack::find(device, &spec.disk)?;
    inquiry.see_volume(&located.key, located.volume.as_ref(), Some(&stack))?;
    inquiry.see_kind(disk::peek(device, &spec.disk)?.kind());
    let mut findings = inquiry.findings();
    findings.retain(|(subject, _)| *subject != Subject::Config);
    inquiry.act_on(findings)
}

fn inspect_addresses(
    context: &Context,
    spec: &VolumeSpec,
    located: &Located,
    report: &mut Report,
) -> Result<()> {
    let Some(volume) = &located.volume else {
        return Ok(());
    };
    let Some(wanted) =
        Wanted::of(&spec.addresses, volume).map_err(|error| error.with_exit(Exit::Other))?
    else {
        return Ok(());
    };
    if located.origin == Origin::FromRecord {
        let record = context.ledger.get(&located.key);
        let record = record.filter(|record| record.is_published(spec, None));
        let published = record.and_then(|record| record.published.clone());
        report.note_publication(
            &published.ok_or_else(|| amiss("the addresses are not published".into()))?,
        );
        return Ok(());
    }
    report.survey_addresses(context.cloud().for_person(), &wanted)?;
    match report.addresses.iter().find_map(address::fault_of) {
        Some(fault) => Err(amiss(fault)),
        None => Ok(()),
    }
}

fn amiss(what: String) -> Error {
    Error::new(Exit::Other, what).fix("Run volinit up")
}
