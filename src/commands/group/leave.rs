//! `volinit group leave`: frees the volumes before the instance goes. Once a termination has begun,
//! a detach waits for its end, which can take minutes.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::cloud::{Cloud, CloudResult, Fault, Notice};
use crate::commands::down::{Extent, down};
use crate::commands::shared::hooks::{self, Passage};
use crate::commands::shared::machine::require_root;
use crate::commands::shared::report::{Outcome, first_failure};
use crate::config::{Globals, VolumeSpec, unit_of};
use crate::context::Context;
use crate::error::Result;
use crate::logging::WaitLog;
use crate::note::Note;
use crate::units::{LEAVE_UNIT, READY_UNIT, UNIT_DIR};
use crate::{acquire, programs};

/// Each look costs CPU time for as long as the instance lives, and half a pause delays each hand-over.
const POLL: Duration = Duration::from_millis(700);
/// A Spot notice comes two minutes ahead, so it is looked for less often.
const LOOKS_PER_SPOT_LOOK: u32 = 4;
/// The hook must be completed even if a volume will not go.
const LONGEST_DOWN: Duration = Duration::from_secs(100);
/// Load balancers drain before the hook is pending, by default for 300 s.
const LONGEST_HOOK_WAIT: Duration = Duration::from_secs(3600);

/// Tells a rerun that a return to the warm pool is unfinished.
fn leaving() -> Note<()> {
    Note::named("leaving")
}

pub(crate) fn run(globals: &Globals, specs: &[VolumeSpec]) -> Outcome {
    require_root()?;
    let notice = await_notice(&Context::new(globals, None)?, specs)?;
    log::info!("{notice}, so its volumes go down");
    leaving().write(&());
    let units = installed_units(specs);
    // Whatever requires a volume's unit stops first.
    systemctl(&["stop"], &units);

    let timeout = Some(globals.timeout().min(LONGEST_DOWN));
    let context = Context::new(
        &Globals {
            timeout,
            ..globals.clone()
        },
        None,
    )?;
    let failure = match down(&context, specs, Extent::Detach) {
        Ok(reports) => first_failure(&reports),
        Err(error) => {
            log::error!("{error}");
            Some(error.exit)
        }
    };
    if let Some(hook) = &globals.terminate_hook {
        let passage = if notice == Notice::Interruption {
            Passage::Interrupted
        } else {
            Passage::OutOfService
        };
        let cloud = context
            .cloud()
            .with_new_deadline(globals.timeout().min(LONGEST_HOOK_WAIT));
        hooks::complete(cloud, hook, passage)?;
    }
    leaving().clear();
    if notice == Notice::WarmPool && !units.is_empty() {
        prepare_for_return(globals, specs, units);
        // After a failure, systemd starts it again by itself, with a pause.
        if failure.is_none() {
            systemctl(&["try-restart", "--no-block"], &[LEAVE_UNIT.into()]);
        }
    }
    Ok(failure)
}

/// It waits without end, and asks nobody but the metadata service.
fn await_notice(context: &Context, specs: &[VolumeSpec]) -> Result<Notice> {
    let cloud = context
        .cloud()
        .with_new_deadline(Duration::MAX)
        .without_retries();
    // A new instance that is warming has nothing to leave.
    let mut has_served = leaving().exists()
        || specs
            .iter()
            .any(|spec| !acquire::remembered(context, spec, None).is_empty());
    let mut wait_log = WaitLog::default();
    log::info!("waiting for a termination, a return to the warm pool or a Spot notice");
    let mut looks = 0;
    loop {
        match look(cloud, looks) {
            Ok(Some(Notice::WarmPool)) if !has_served => {}
            Ok(Some(notice)) => return Ok(notice),
            Ok(None) => has_served = true,
            Err(error) if error.fault() == Fault::Transient => {
                wait_log.say(cloud.now(), &error.summary())
            }
            Err(error) => return Err(error.into()),
        }
        looks = (looks + 1) % LOOKS_PER_SPOT_LOOK;
        cloud.clock.sleep(POLL);
    }
}

fn look(cloud: Cloud<'_>, looks: u32) -> CloudResult<Option<Notice>> {
    cloud.call(|provider, deadline| {
        let groups = provider.groups()?;
        if looks == 0 && groups.is_interrupted(deadline)? {
            return Ok(Some(Notice::Interruption));
        }
        groups.notice(deadline)
    })
}

/// Empty where systemd does not run the volumes.
fn installed_units(specs: &[VolumeSpec]) -> Vec<String> {
    if !Path::new("/run/systemd/system").is_dir() {
        return Vec::new();
    }
    let units = specs
        .iter()
        .filter_map(|spec| spec.name.as_deref())
        .map(unit_of);
    units
        .filter(|unit| Path::new(UNIT_DIR).join(unit).exists())
        .collect()
}

/// A pool's instance that runs or hibernates enters service again with no boot. So the units are
/// started now, and wait for that.
fn prepare_for_return(globals: &Globals, specs: &[VolumeSpec], mut units: Vec<String>) {
    let services = specs.iter().flat_map(|spec| &spec.before);
    units.extend(services.filter(|unit| !unit.contains("@.")).cloned());
    units.extend(globals.launch_hook.as_ref().map(|_| READY_UNIT.to_owned()));
    systemctl(&["start", "--no-block"], &units);
}

/// A service that will not stop shows when `down` finds the volume in use.
fn systemctl(words: &[&str], units: &[String]) {
    if !units.is_empty()
        && let Err(error) = programs::run(Command::new("systemctl").args(words).args(units))
    {
        log::warn!("{error}");
    }
}
