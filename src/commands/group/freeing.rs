//! Freeing a leaving node's volumes, each as soon as it can go.

use std::time::Duration;

use super::allowance::Allowance;
use super::dependants;
use crate::cloud::Notice;
use crate::commands::down::vacate;
use crate::commands::shared::{hooks, side_by_side};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::error::{Exit, Result};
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
        let error = free(context, &party, notice, allowance).err()?;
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
    let mut mount_points = spec.mount_points();
    dependants::installed_unit(spec).is_none()
        && mount_points.any(|path| !matches!(disk::occupant(path), Ok(None)))
}

fn are_companions(one: &VolumeSpec, other: &VolumeSpec) -> bool {
    let mut names = one.companions.iter().map(|table| &table.name);
    names.any(|name| Some(name) == other.name.as_ref())
}

fn free(
    context: &Context,
    party: &[VolumeSpec],
    notice: Notice,
    allowance: &Allowance<'_>,
) -> Result<()> {
    for unit in party.iter().filter_map(dependants::installed_unit) {
        dependants::stop(&unit, allowance)?;
    }
    let time = FIRST_ATTEMPT.min(allowance.cloud.time_left());
    let mut error = match vacate(&context.with_new_deadline(time), party, notice) {
        Err(error) if may_pass(error.exit) || error.exit == Exit::Cloud => error,
        outcome => return outcome,
    };
    let context = context.with_new_deadline(allowance.left());
    let mut waiter = context.cloud().waiter(Polling::Command);
    while waiter.wait(Wait::new(error.exit, error.what(), "")).is_ok() {
        if notice == Notice::WarmPool && hooks::is_back_in_service(context.cloud()) {
            break;
        }
        // A call now has all of the time, so one that fails was refused. Waiting would only put off
        // the instance's end, which frees the volume too.
        error = match vacate(&context, party, notice) {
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
