//! The part of `check` that is about what starts volinit.

use std::path::Path;
use std::process::Command;

use super::{Findings, Topic};
use crate::commands::shared::vigil;
use crate::config::{Config, VolumeSpec, unit_of};
use crate::error::Error;
use crate::programs;
use crate::units::{self, BACKUP_TIMER, Files, System, UNIT_DIR, UnitFile, WATCH_TIMER};

const INSTALL: &str = "Run `volinit install` and `systemctl daemon-reload`";
/// What is here does not last until the next boot, or belongs to a person or a build.
const PASSING_PLACES: [&str; 7] = [
    "/tmp", "/var/tmp", "/run", "/dev/shm", "/home", "/root", "/proc",
];

/// Volumes that flags describe have no units, and are passed over.
pub(crate) fn check(
    config: &Config,
    config_file: Option<&Path>,
    specs: &[VolumeSpec],
    findings: &mut Findings,
) {
    let installed = units::installed_files(Path::new(UNIT_DIR)).unwrap_or_default();
    let system = System::below(None);
    for spec in specs {
        let Some(name) = &spec.name else { continue };
        findings.subject = Some(name.clone());
        let mut members = Vec::new();
        for dependant in &spec.before {
            members.extend(check_dependant(dependant, &system, findings));
        }
        let unit = unit_of(name);
        let Some(UnitFile::Text(text)) = installed.get(&unit) else {
            note_missing(spec, &unit, findings);
            continue;
        };
        members.retain(|member| !installed.contains_key(&units::drop_in_path(member, name)));
        if !members.is_empty() {
            let members = members.join(", ");
            let what = format!("{members} would start without the volume");
            let fix = format!(
                "{INSTALL}. Name {members} too, in `before`, if it is installed after that"
            );
            findings.fail(Topic::Units, Error::usage(what).fix(fix));
        }
        if is_active(&unit) == Some(true) {
            check_watch(config, name, &unit, findings);
        }
        let program = units::program_in(text).unwrap_or_default();
        check_program(&unit, &program, spec, findings);
        let config_file = config_file.and_then(|file| std::path::absolute(file).ok());
        match units::wanted_files(config, &program, config_file.as_deref(), None) {
            Ok(wanted) if wanted == installed => {
                findings.ok(Topic::Units, format!("{unit} matches the config"))
            }
            Ok(wanted) => findings.warn(Topic::Units, difference(&wanted, &installed), INSTALL),
            // That is a finding about the config already.
            Err(_) if config.backup().is_err() => {}
            Err(error) => findings.fail(Topic::Units, error),
        }
    }
    findings.subject = None;
    let is_scheduled = config
        .backup()
        .is_ok_and(|backup| backup.schedule.is_some());
    if is_scheduled && specs.iter().any(|spec| spec.name.is_some()) {
        check_timer(&installed, findings);
    }
}

fn check_timer(installed: &Files, findings: &mut Findings) {
    const EFFECT: &str = "so no backup is taken on the schedule";
    if !installed.contains_key(BACKUP_TIMER) {
        let what = format!("{BACKUP_TIMER} is not installed, {EFFECT}");
        findings.warn(Topic::Units, what, INSTALL);
    } else if is_active(BACKUP_TIMER) == Some(false) {
        let what = format!("{BACKUP_TIMER} is not running, {EFFECT}");
        findings.warn(
            Topic::Units,
            what,
            format!("Run `systemctl daemon-reload` and `systemctl start {BACKUP_TIMER}`"),
        );
    }
}

fn check_watch(config: &Config, name: &str, unit: &str, findings: &mut Findings) {
    let mut watched = vigil::all_watched(config).into_iter();
    if !watched.any(|(_, names)| names.iter().any(|own| own == name))
        || is_active(WATCH_TIMER) != Some(true)
    {
        findings.warn(
            Topic::Units,
            "the volume is not watched, so its services would not stop if it died",
            format!("Run `systemctl start {WATCH_TIMER}` and `systemctl reload {unit}`"),
        );
    }
}

/// `None` where systemd does not run.
fn is_active(unit: &str) -> Option<bool> {
    units::is_systemd_running()
        .then(|| programs::run(Command::new("systemctl").args(["is-active", unit])).is_ok())
}

fn note_missing(spec: &VolumeSpec, unit: &str, findings: &mut Findings) {
    if units::ran_early().exists() {
        return findings.ok(Topic::Units, "volinit ran before init on this boot");
    }
    let mut what =
        format!("{unit} is not installed, so systemd does not bring the volume up at boot");
    if !spec.before.is_empty() {
        what += &format!(", and {} does not wait for it", spec.before.join(", "));
    }
    findings.warn(
        Topic::Units,
        what,
        format!("{INSTALL}, unless something else runs volinit up at every boot"),
    );
}

/// Returns the units that wait for the volume only because `unit` does.
fn check_dependant(unit: &str, system: &System<'_>, findings: &mut Findings) -> Vec<String> {
    let mut held = match system.held_with(unit) {
        Ok(held) => held,
        Err(error) => {
            findings.fail(Topic::Units, error);
            return Vec::new();
        }
    };
    if system.file_of(unit).is_none() {
        let what = format!(
            "before names {unit}, but there is no such unit, so nothing waits for the volume"
        );
        findings.warn(
            Topic::Units,
            what,
            "Correct the name, or install the service",
        );
    }
    held.retain(|other| other != unit);
    held
}

fn check_program(unit: &str, program: &Path, spec: &VolumeSpec, findings: &mut Findings) {
    const FIX: &str = "Copy volinit to /usr/local/bin, and run `volinit install` from there";
    let what = format!("{unit} runs {}", program.display());
    if !program.is_file() {
        let missing = Error::usage(format!("{what}, which does not exist"));
        findings.fail(Topic::Units, missing.fix(FIX));
    } else if PASSING_PLACES
        .iter()
        .any(|place| program.starts_with(place))
    {
        findings.warn(
            Topic::Units,
            format!("{what}, which may be gone at the next boot"),
            FIX,
        );
    } else if spec
        .mount_points()
        .any(|mount_point| program.starts_with(mount_point))
    {
        findings.warn(
            Topic::Units,
            format!("{what}, which is on the volume itself"),
            FIX,
        );
    }
}

fn difference(wanted: &Files, installed: &Files) -> String {
    let mut names = wanted.keys().chain(installed.keys());
    let name = names.find(|name| wanted.get(*name) != installed.get(*name));
    format!(
        "the installed units are out of date: {} differs from what the config asks for",
        name.cloned().unwrap_or_default()
    )
}
