//! The part of `check` that is about what starts volinit.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Findings, Topic};
use crate::config::{Config, VolumeSpec, unit_of};
use crate::error::Error;
use crate::units::{self, BACKUP_TIMER, Files, UNIT_DIR, UnitFile};
use crate::{files, programs};

const INSTALL: &str = "Run `volinit install` and `systemctl daemon-reload`";
/// Where systemd looks for a system's units.
const UNIT_PATH: [&str; 8] = [
    UNIT_DIR,
    "/run/systemd/system",
    "/run/systemd/transient",
    "/run/systemd/generator",
    "/run/systemd/generator.late",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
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
    for spec in specs {
        let Some(name) = &spec.name else { continue };
        findings.subject = Some(name.clone());
        for dependant in &spec.before {
            check_dependant(dependant, findings);
        }
        let unit = unit_of(name);
        let Some(UnitFile::Text(text)) = installed.get(&unit) else {
            note_missing(spec, &unit, findings);
            continue;
        };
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
    } else if Path::new("/run/systemd/system").is_dir()
        && programs::run(Command::new("systemctl").args(["is-active", BACKUP_TIMER])).is_err()
    {
        let what = format!("{BACKUP_TIMER} is not running, {EFFECT}");
        findings.warn(
            Topic::Units,
            what,
            format!("Run `systemctl daemon-reload` and `systemctl start {BACKUP_TIMER}`"),
        );
    }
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

fn check_dependant(unit: &str, findings: &mut Findings) {
    if let Err(error) = units::check_dependant(unit) {
        return findings.fail(Topic::Units, error);
    }
    let Some(file) = find_unit(unit) else {
        let what = format!(
            "before names {unit}, but there is no such unit, so nothing waits for the volume"
        );
        return findings.warn(
            Topic::Units,
            what,
            "Correct the name, or install the service",
        );
    };
    // Debian's postgresql.service is such an umbrella, and its instances do not wait for it.
    let template = unit.replace(".service", "@.service");
    let does_nothing = files::read_edited(&file).is_ok_and(|text| {
        text.lines()
            .any(|line| line.trim() == "ExecStart=/bin/true")
    });
    if does_nothing && template != unit && find_unit(&template).is_some() {
        let what = format!("before names {unit}, which runs nothing itself");
        findings.warn(Topic::Units, what, format!("Name {template} too"));
    }
}

/// An instance, such as `postgresql@15-main.service`, is made from its template.
fn find_unit(unit: &str) -> Option<PathBuf> {
    let mut names = vec![unit.to_owned()];
    if let Some((stem, rest)) = unit.split_once('@')
        && let Some((_, kind)) = rest.rsplit_once('.')
    {
        names.push(format!("{stem}@.{kind}"));
    }
    let mut files = UNIT_PATH.iter().flat_map(|directory| {
        names
            .iter()
            .map(move |name| Path::new(directory).join(name))
    });
    files.find(|file| file.is_file())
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
