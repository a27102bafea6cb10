//! Freeing a leaving node's volumes, each as soon as it can go.

use std::time::Duration;

use super::allowance::Allowance;
use super::dependants;
use crate::cloud::Notice;
use crate::commands::down::vacate;
use crate::commands::shared::{hooks, side_by_side};
use crate::config::{Neighbour, VolumeSpec, unit_of};
use crate::context::Context;
use crate::disk::usage::users;
use crate::error::{Error, Exit, Result};
use crate::wait::{Polling, Wait};
use crate::{disk, logging};

/// The first attempt is made without asking how much time there is. No heartbeat is under 30 s.
const FIRST_ATTEMPT: Duration = Duration::from_secs(20);

/// Returns the first failure. Each is logged.
pub(super) fn free_all(
    context: &Context,
    specs: &[VolumeSpec],
    notice: Notice,
    allowance: &Allowance<'_>,
) -> Option<Exit> {
    let failures = side_by_side::map(parties(specs), &|party| {
        if let [
            VolumeSpec {
                name: Some(name), ..
            },
        ] = &party[..]
        {
            logging::set_subject(name);
        }
        let error = free(context, specs, &party, notice, allowance).err()?;
        log::error!("{error}");
        Some(error.exit)
    });
    failures.into_iter().flatten().next()
}

/// Sorts the volumes into those that go all or none. A service that no unit stops may still be running,
/// and must not lose its data while it writes its log. So such companions stay together.
fn parties(specs: &[VolumeSpec]) -> Vec<Vec<VolumeSpec>> {
    let mut parties: Vec<Vec<VolumeSpec>> = Vec::new();
    for spec in specs {
        let mut joined = vec![spec.clone()];
        if may_be_served(spec) {
            for party in &mut parties {
                if party.iter().any(|other| are_companions(spec, other)) && may_be_served(&party[0])
                {
                    joined.append(party);
                }
            }
            parties.retain(|party| !party.is_empty());
        }
        parties.push(joined);
    }
    parties
}

fn may_be_served(spec: &VolumeSpec) -> bool {
    dependants::installed_unit(spec).is_none() && is_mounted(spec)
}

fn is_mounted(spec: &VolumeSpec) -> bool {
    let mut mount_points = spec.mount_points();
    mount_points.any(|path| !matches!(disk::occupant(path), Ok(None)))
}

fn are_companions(one: &VolumeSpec, other: &VolumeSpec) -> bool {
    let mut names = one.companions.iter().map(|table| &table.name);
    names.any(|name| Some(name) == other.name.as_ref())
}

/// The config's other volumes that could belong to the same service as one of `party`.
fn relatives(party: &[VolumeSpec]) -> Vec<&Neighbour> {
    let mut all = Vec::new();
    for spec in party
        .iter()
        .filter(|spec| !spec.neighbours.is_empty() && is_mounted(spec))
    {
        for other in &spec.neighbours {
            let is_in_party = party
                .iter()
                .any(|one| one.name.as_ref() == Some(&other.name));
            if !is_in_party && other.may_serve_with(&spec.before) {
                all.push(&**other);
            }
        }
    }
    all
}

/// Stops the services of the party and its relatives, but no volume's own unit, since that unmounts.
fn stop_services(
    specs: &[VolumeSpec],
    own: &[String],
    relatives: &[&Neighbour],
    allowance: &Allowance<'_>,
) -> Result<()> {
    let volumes = Vec::from_iter(specs.iter().filter_map(dependants::installed_unit));
    let mut units = own.to_vec();
    units.extend(relatives.iter().map(|other| unit_of(&other.name)));
    units.retain(|unit| volumes.contains(unit));
    // Without the list, the services are found still at work.
    let mut services = dependants::reached_from(&units, |_| true).unwrap_or_default();
    services.retain(|unit| !volumes.contains(unit));
    dependants::stop(&services, allowance)
}

/// Whatever is still at work on a relative may be a service that is about to write here.
fn check_unused(relatives: &[&Neighbour], is_service_stopped: bool) -> Result<()> {
    for other in relatives {
        for path in &other.paths {
            if let Ok(Some(occupant)) = disk::occupant(path)
                && let Some(user) = users::worker_on(occupant.number, is_service_stopped)
            {
                let what = format!(
                    "{} is busy, in use by {user}, which may need this volume too",
                    other.name
                );
                return Err(Error::new(Exit::Disk, what)
                    .fix("Stop that use, and name each volume's service in its `before`"));
            }
        }
    }
    Ok(())
}

fn free(
    context: &Context,
    specs: &[VolumeSpec],
    party: &[VolumeSpec],
    notice: Notice,
    allowance: &Allowance<'_>,
) -> Result<()> {
    let units = Vec::from_iter(party.iter().filter_map(dependants::installed_unit));
    let relatives = relatives(party);
    if !relatives.is_empty() {
        stop_services(specs, &units, &relatives, allowance)?;
    }
    let is_service_stopped = !units.is_empty() && !party[0].before.is_empty();
    let check = || check_unused(&relatives, is_service_stopped);
    if let Err(error) = check() {
        persist(context, notice, allowance, error, &|_| check())?;
    }
    dependants::stop(&units, allowance)?;
    // A stop can take long, and the units are about to start again.
    if !units.is_empty() && hooks::renewed(context.cloud(), notice).is_none() {
        return Ok(());
    }
    let attempt = |context: &Context| check().and_then(|()| vacate(context, party, notice));
    let time = FIRST_ATTEMPT.min(allowance.cloud.time_left());
    match vacate(&context.with_new_deadline(time), party, notice) {
        Err(error) if may_pass(error.exit) || error.exit == Exit::Cloud => {
            persist(context, notice, allowance, error, &attempt)
        }
        outcome => outcome,
    }
}

/// Repeats an attempt that has failed with `error`, while there is time and the instance is still leaving.
fn persist(
    context: &Context,
    notice: Notice,
    allowance: &Allowance<'_>,
    mut error: Error,
    attempt: &dyn Fn(&Context) -> Result<()>,
) -> Result<()> {
    let context = context.with_new_deadline(allowance.left());
    let mut waiter = context.cloud().waiter(Polling::Command);
    while waiter.wait(Wait::new(error.exit, error.what(), "")).is_ok()
        && hooks::renewed(context.cloud(), notice).is_some()
    {
        // A call now has all of the time, so one that fails was refused. Waiting would only put off
        // the instance's end, which frees the volume too.
        error = match attempt(&context) {
            Err(error) if may_pass(error.exit) => error,
            outcome => return outcome,
        };
    }
    Err(error)
}

/// An open file, a freeze, another run's lock or a slow detach.
fn may_pass(exit: Exit) -> bool {
    matches!(exit, Exit::Disk | Exit::Unavailable)
}
