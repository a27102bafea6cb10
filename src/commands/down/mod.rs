//! `volinit down`: `up` in reverse, for all of the chosen volumes or for none.
//!
//! A service that kept its data and lost its log would be worse off than one that is still running.
//! So every volume is found, and everything that could stand in the way, before anything is unmounted.

mod addresses;
mod directory;
mod identity;
mod survey;
mod vacate;

use std::collections::BTreeSet;
use std::path::Path;

pub(crate) use self::addresses::{published_record, releasable, unpublish};
pub(crate) use self::directory::down_directory;
use self::survey::{Departure, Survey};
pub(crate) use self::vacate::vacate;
use super::shared::machine::require_root;
use super::shared::report::{self, Report};
use super::shared::side_by_side;
use super::shared::variables::key_of;
use crate::acquire;
use crate::cloud::{Change, Cloud, CloudResult, DetachMode, Fault, Volume};
use crate::config::{VolumeSpec, unit_of};
use crate::context::Context;
use crate::disk::{self, Leaving, Opened};
use crate::error::{Error, Result};
use crate::files::Lock;
use crate::identity::VolumeId;
use crate::logging;
use crate::order::gather;

/// How far down a volume is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// It stays attached, so the cloud is seldom needed.
    Unmount,
    Detach,
}

pub(crate) fn down(context: &Context, specs: &[VolumeSpec], extent: Extent) -> Result<Vec<Report>> {
    require_root()?;
    let (mut departures, _locks) = survey_all(context, specs, extent)?;
    let release = |departures: &[Departure]| addresses::release(context, specs, departures);
    if let Err(error) = unmount_and_ask(context, &mut departures, &release) {
        return Ok(left_as_they_are(departures, error));
    }
    let reports = side_by_side::map(departures, &|departure| finish(context, departure));
    warn_of_active_units(specs);
    report::note_in_metrics(&reports);
    Ok(reports)
}

/// What is to go, and the locks that keep other runs from it.
fn survey_all(
    context: &Context,
    specs: &[VolumeSpec],
    extent: Extent,
) -> Result<(Vec<Departure>, Vec<Option<Lock>>)> {
    let mut locks = lock_all(context, specs.iter().map(|spec| spec.selector.key()))?;
    let surveys = side_by_side::map(specs.iter().collect(), &|spec| {
        Survey::new(context, spec, extent).run()
    });
    let departures: Vec<Departure> = surveys.into_iter().flatten().collect();
    let volumes = departures.iter().filter_map(Departure::volume_id);
    locks.append(&mut lock_all(context, volumes.map(VolumeId::to_string))?);
    Ok((departures, locks))
}

/// In one order, so that two runs cannot wait for each other.
fn lock_all(context: &Context, names: impl Iterator<Item = String>) -> Result<Vec<Option<Lock>>> {
    let names: BTreeSet<_> = gather(names);
    names.iter().map(|name| context.lock(name)).collect()
}

/// All that can be taken back: the unmounts, closing the mappings, and the first request to detach.
fn unmount_and_ask(
    context: &Context,
    departures: &mut [Departure],
    release_addresses: &dyn Fn(&[Departure]) -> Result<()>,
) -> Result<()> {
    if let Some(error) = departures
        .iter()
        .find_map(|departure| departure.report.error.clone())
    {
        return Err(error);
    }
    let mut seen = BTreeSet::new();
    for departure in departures.iter_mut() {
        if departure
            .volume_id()
            .is_some_and(|id| !seen.insert(id.clone()))
        {
            departure.leaving = None;
        }
    }
    let cloud = context.cloud();
    let detaches: Vec<(Volume, String)> = departures
        .iter()
        .filter_map(Departure::detachment)
        .collect();
    if cloud.profile().is_often_read_only
        || departures.iter().any(|departure| {
            !departure.addresses.is_empty()
                || departure.leaving.as_ref().is_some_and(Leaving::is_open)
        })
    {
        try_detaches(cloud, &detaches)?;
    } else if let [_, later @ ..] = detaches.as_slice() {
        try_detaches(cloud, later)?;
    }

    let leaving: Vec<Leaving> = departures
        .iter_mut()
        .filter_map(|departure| departure.leaving.take())
        .collect();
    let unmounted = disk::unmount_together(&leaving, context.site().deadline)?;
    let closed =
        release_addresses(departures).and_then(|()| leaving.iter().try_for_each(Leaving::close));
    // A loop or Xen device cannot be detached while it is open.
    drop(leaving);
    let error = match closed.map(|()| ask_for_first(cloud, departures)) {
        Ok(Ok(())) => return Ok(()),
        // The request may have taken effect, and a mount would then hold up the detach.
        Ok(Err(error)) if error.fault() == Fault::Transient => return Err(error.into()),
        Ok(Err(error)) => error.into(),
        Err(error) => error,
    };
    unmounted.put_back(&|closed| reopen(context, departures, closed));
    Err(error)
}

/// Does nothing if the volume was named without its settings.
fn reopen(context: &Context, departures: &[Departure], closed: &Opened) -> Result<()> {
    for Departure { report, spec, .. } in departures {
        if report.device == Some(closed.disk())
            && let Some(spec) = spec
            && let Some(key) = key_of(spec, context.site(), report)
        {
            return closed.reopen(&spec.disk, &key.without_waiting());
        }
    }
    Ok(())
}

/// Once an address is released or a volume is detached there is no way back, and a closed mapping needs
/// its key. So the detaches that come after such a step are tried first.
fn try_detaches(cloud: Cloud<'_>, detaches: &[(Volume, String)]) -> Result<()> {
    if detaches.is_empty()
        || !cloud
            .call(|provider, deadline| provider.permissions()?.sign_in(deadline))?
            .has_dry_run
    {
        return Ok(());
    }
    for (Volume { id: volume, .. }, instance) in detaches {
        let change = Change::Detach { volume, instance };
        match cloud.call(|provider, deadline| provider.permissions()?.dry_run(change, deadline)) {
            Err(error) if error.fault() == Fault::Denied => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

fn ask_for_first(cloud: Cloud<'_>, departures: &mut [Departure]) -> CloudResult<()> {
    for departure in departures {
        if let Some((volume, instance)) = departure.detachment() {
            ask_for(cloud, &volume, &instance)?;
            departure.is_requested = true;
            break;
        }
    }
    Ok(())
}

fn ask_for(cloud: Cloud<'_>, volume: &Volume, instance: &str) -> CloudResult<()> {
    acquire::note_departing_name(cloud, volume, instance);
    acquire::request_detach(cloud, &volume.id, instance, DetachMode::Orderly)
}

fn finish(context: &Context, departure: Departure) -> Report {
    let detachment = departure.detachment();
    let Departure {
        report,
        is_requested,
        forgets,
        ..
    } = departure;
    report.completed_by(|report| {
        if let Some((volume, instance)) = detachment {
            let cloud = context.cloud();
            if !is_requested {
                ask_for(cloud, &volume, &instance)?;
            }
            if let Some(detached) =
                acquire::await_detach(cloud, &volume.id, &instance, DetachMode::Orderly)?
            {
                report.volume = Some(detached);
            }
            report.device = None;
        }
        if let Some((id, instance)) = forgets {
            context.ledger.forget(&instance, &id);
        }
        Ok(())
    })
}

/// Each report says how its volume stands now. All have the error, since none went down.
fn left_as_they_are(departures: Vec<Departure>, error: Error) -> Vec<Report> {
    if departures
        .iter()
        .all(|departure| departure.report.error.is_none())
    {
        log::error!("{error}");
    }
    let mut reports = Vec::new();
    for Departure { mut report, .. } in departures {
        if let Some(mount) = report.device.as_deref().and_then(disk::first_mount_by_name) {
            report.mount = Some(mount.target);
            report.fs = Some(mount.fs);
        }
        report.error.get_or_insert_with(|| error.clone());
        reports.push(report);
    }
    reports
}

/// systemd goes on calling such a unit active, so a start of the service would not mount the volume again.
fn warn_of_active_units(specs: &[VolumeSpec]) {
    let own = std::env::var_os("INVOCATION_ID").unwrap_or_default();
    for name in specs.iter().filter_map(|spec| spec.name.as_deref()) {
        let unit = unit_of(name);
        let link = Path::new("/run/systemd/units").join(format!("invocation:{unit}"));
        if std::fs::read_link(link).is_ok_and(|invocation| invocation != own) {
            logging::set_subject(name);
            log::warn!(
                "{unit} is still active, so starting it does nothing; `systemctl restart {unit}` mounts the volume again"
            );
        }
    }
}
