//! `volinit group leave`: frees the volumes before the instance goes. Once a termination has begun,
//! a detach waits for its end, which can take minutes.

use std::time::Duration;

use super::allowance::Allowance;
use super::dependants::{self, systemctl};
use super::resumption::Resumption;
use super::{drain, freeing};
use crate::acquire;
use crate::cloud::{Cloud, CloudResult, Fault, Notice};
use crate::commands::down::published_record;
use crate::commands::shared::hooks::{self, Passage};
use crate::commands::shared::machine::require_root;
use crate::commands::shared::report::Outcome;
use crate::config::{Globals, VolumeSpec};
use crate::context::Context;
use crate::error::Result;
use crate::logging::WaitLog;
use crate::state::leaving;
use crate::units::{LEAVE_UNIT, READY_UNIT};

/// Each look costs CPU time for as long as the instance lives, and half a pause delays each hand-over.
const POLL: Duration = Duration::from_millis(400);
/// A Spot notice comes two minutes ahead, so it is looked for every 5 s, as AWS advises.
const LOOKS_PER_SPOT_LOOK: u32 = 12;
/// A drain may outlast the wait for it, and the hook is not pending until then.
const LONGEST_HOOK_WAIT: Duration = Duration::from_secs(3600);

pub(crate) fn run(globals: &Globals, specs: &[VolumeSpec]) -> Outcome {
    require_root()?;
    let context = Context::new(globals, None)?;
    let units = Vec::from_iter(specs.iter().filter_map(dependants::installed_unit));
    loop {
        let notice = await_notice(&context, specs, &units)?;
        log::info!("{notice}, so its volumes go down");
        let context = context.with_new_deadline(globals.timeout());
        if let Some(outcome) = leave(&context, globals, specs, &units, notice) {
            return outcome;
        }
        log::info!("this instance is back in service, so its volumes stay");
    }
}

/// `None` if the instance has come back into service before anything was stopped.
fn leave(
    context: &Context,
    globals: &Globals,
    specs: &[VolumeSpec],
    units: &[String],
    notice: Notice,
) -> Option<Outcome> {
    context.ledger.refresh();
    let (cloud, hook) = (context.cloud(), globals.terminate_hook.as_deref());
    let place = match hook {
        Some(hook) if notice != Notice::Interruption => drain::await_group(cloud, hook, notice),
        _ => None,
    };
    let notice = hooks::renewed(cloud, notice)?;
    let group = place.as_ref().map(|place| place.group.as_str());
    let allowance = Allowance::start(cloud, group.zip(hook));

    leaving::unfinished().write(&());
    drain::leave_target_groups(context, specs, notice, &allowance);
    let notice = hooks::renewed(cloud, notice)?;
    let to_start = note_dependants(globals, units);
    dependants::stop_triggers(&to_start);
    let failure = freeing::free_all(context, specs, notice, &allowance);

    if let Some(hook) = hook {
        let passage = if notice == Notice::Interruption {
            Passage::Interrupted
        } else {
            Passage::OutOfService
        };
        let cloud = cloud.with_new_deadline(globals.timeout().min(LONGEST_HOOK_WAIT));
        if let Err(error) = hooks::complete_in(cloud, group, hook, passage) {
            return Some(Err(error));
        }
    }
    leaving::unfinished().clear();
    // A pool's instance that runs or hibernates enters service again with no boot. So the units
    // are started now, and wait for that.
    if notice == Notice::WarmPool && !units.is_empty() {
        systemctl("start", &to_start);
        // After a failure, systemd starts it again by itself, with a pause.
        if failure.is_none() {
            systemctl("try-restart", &[LEAVE_UNIT.into()]);
        }
    }
    Some(Ok(failure))
}

/// It waits without end, and asks nobody but the metadata service.
fn await_notice(context: &Context, specs: &[VolumeSpec], units: &[String]) -> Result<Notice> {
    let cloud = context
        .cloud()
        .with_new_deadline(Duration::MAX)
        .without_retries();
    let has_something_to_leave = has_something_to_leave(context, specs);
    let mut has_served = false;
    let mut resumption = Resumption::due(cloud.now());
    let mut wait_log = WaitLog::default();
    log::info!("waiting for a termination, a return to the warm pool or a Spot notice");
    let mut looks = 0;
    loop {
        // Until the instance is seen in service, an earlier run's Spot notice may still stand.
        match look(cloud, looks == 0 || !has_served) {
            Ok(Some(Notice::WarmPool)) if !has_served && !has_something_to_leave => {}
            Ok(Some(notice)) => return Ok(notice),
            Ok(None) => {
                has_served = true;
                resumption.advance(context, specs, units);
            }
            Err(error) if error.fault() == Fault::Transient => {
                wait_log.say(cloud.now(), &error.summary())
            }
            Err(error) => return Err(error.into()),
        }
        looks = (looks + 1) % LOOKS_PER_SPOT_LOOK;
        cloud.clock.sleep(POLL);
    }
}

/// A new instance that is warming has nothing, and neither has one that has freed all that it can.
fn has_something_to_leave(context: &Context, specs: &[VolumeSpec]) -> bool {
    let has_left = leaving::out_of_service().exists();
    let is_held = |spec: &VolumeSpec| {
        let stays_attached = has_left && spec.selector.no_attach;
        // A volume that was forced off has left its addresses here.
        let has_addresses = || {
            published_record(context, spec).is_some_and(|record| {
                (context.cloud().node()).is_ok_and(|node| node.id == record.instance)
            })
        };
        !stays_attached && (!acquire::remembered(context, spec, None).is_empty() || has_addresses())
    };
    leaving::unfinished().exists() || specs.iter().any(is_held)
}

fn look(cloud: Cloud<'_>, asks_for_spot: bool) -> CloudResult<Option<Notice>> {
    cloud.call(|provider, deadline| {
        let groups = provider.groups()?;
        if asks_for_spot && groups.is_interrupted(deadline)? {
            return Ok(Some(Notice::Interruption));
        }
        groups.notice(deadline)
    })
}

/// Notes and returns the units to start on a return to service. A killed run may have stopped some already.
fn note_dependants(globals: &Globals, units: &[String]) -> Vec<String> {
    let mut all = leaving::out_of_service().read().unwrap_or_default();
    dependants::add(&mut all, units.to_vec());
    match dependants::active(units) {
        Ok(active) => dependants::add(&mut all, active),
        Err(error) => log::warn!("the volumes' services may not start again: {error}"),
    }
    if globals.launch_hook.is_some() && !units.is_empty() {
        dependants::add(&mut all, vec![READY_UNIT.into()]);
    }
    leaving::out_of_service().write(&all);
    all
}
