//! The systemd units that stop with the volumes, and start again when the node is back in service.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::allowance::Allowance;
use crate::config::{VolumeSpec, unit_of};
use crate::error::{Error, Exit, OrExit, Result};
use crate::programs;
use crate::units::{is_installed, is_systemd_running};

/// The ways in which a stop reaches other units, and the units that could start one again.
const RELATIONS: &str = "RequiredBy,RequisiteOf,BoundBy,ConsistsOf,PropagatesStopTo,TriggeredBy";
const TRIGGERS: [&str; 3] = [".socket", ".timer", ".path"];
const STOP_POLL: Duration = Duration::from_millis(10);
/// Most services stop within this time, which even the shortest heartbeat allows.
const PROMPT_STOP: Duration = Duration::from_secs(5);

/// `None` where systemd does not run the volume.
pub(super) fn installed_unit(spec: &VolumeSpec) -> Option<String> {
    let unit = unit_of(spec.name.as_deref()?);
    let is_run = is_systemd_running() && is_installed(&unit);
    is_run.then_some(unit)
}

/// Those of `units`, and of all that depend on them, that run or are about to.
pub(super) fn active(units: &[String]) -> Result<Vec<String>> {
    reached_from(units, is_active)
}

/// Those of `units`, and of all that depend on them, whose properties pass `is_wanted`.
pub(super) fn reached_from(units: &[String], is_wanted: fn(&str) -> bool) -> Result<Vec<String>> {
    let mut known = units.to_vec();
    let mut wanted = Vec::new();
    let mut asked = 0;
    while asked < known.len() {
        let shown = programs::output_of(
            Command::new("systemctl")
                .args(["show", "--property=Id,ActiveState,Job", "--property"])
                .args([RELATIONS, "--"])
                .args(&known[asked..]),
        )?;
        asked = known.len();
        for unit in shown.split("\n\n") {
            if is_wanted(unit) {
                wanted.extend(names(unit, "Id"));
            }
            for relation in RELATIONS.split(',') {
                add(&mut known, names(unit, relation));
            }
        }
    }
    Ok(wanted)
}

pub(super) fn add(units: &mut Vec<String>, more: Vec<String>) {
    for unit in more {
        if !units.contains(&unit) {
            units.push(unit);
        }
    }
}

fn is_active(unit: &str) -> bool {
    match property(unit, "ActiveState") {
        // Its start may be waiting for the volume.
        "inactive" | "failed" => !matches!(property(unit, "Job"), "" | "0"),
        state => state != "deactivating",
    }
}

fn property<'u>(unit: &'u str, name: &str) -> &'u str {
    let mut values = unit
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    values.next().unwrap_or_default()
}

/// In a list, systemctl quotes a name that has a backslash.
fn names(unit: &str, name: &str) -> Vec<String> {
    let words = property(unit, name).split_whitespace();
    Vec::from_iter(words.map(|word| word.trim_matches('"').replace("\\\\", "\\")))
}

/// One client or one tick would otherwise start a service again.
pub(super) fn stop_triggers(units: &[String]) {
    let mut triggers = units.to_vec();
    triggers.retain(|unit| TRIGGERS.iter().any(|kind| unit.ends_with(kind)));
    systemctl("stop", &triggers);
}

/// Stops the units, each of which follows all that require it. A stop that fails shows when the
/// volume is found in use. One that has not ended is an error, since its service may yet write.
pub(super) fn stop(units: &[String], allowance: &Allowance<'_>) -> Result<()> {
    if units.is_empty() {
        return Ok(());
    }
    let began = Instant::now();
    let mut child = Command::new("systemctl")
        .args(["stop", "--job-mode=replace-irreversibly", "--"])
        .args(units)
        .stdin(Stdio::null())
        .spawn()
        .or_exit(Exit::Other, || "cannot run systemctl".to_owned())?;
    while matches!(child.try_wait(), Ok(None)) {
        if began.elapsed() > PROMPT_STOP && allowance.left().is_zero() {
            let _ = child.kill();
            let _ = child.wait();
            let what = format!("{} has not stopped in time", units.join(" or "));
            return Err(Error::new(Exit::Unavailable, what)
                .fix("`systemctl list-jobs` shows which service it waits for"));
        }
        std::thread::sleep(STOP_POLL);
    }
    Ok(())
}

/// Queues the jobs, and does not wait for them. Returns whether all were taken.
pub(super) fn systemctl(verb: &str, units: &[String]) -> bool {
    let words = [verb, "--no-block", "--"];
    units.is_empty()
        || programs::run(Command::new("systemctl").args(words).args(units))
            .inspect_err(|error| log::warn!("{error}"))
            .is_ok()
}
