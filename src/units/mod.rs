//! The systemd units that a config asks for, and those that are installed.

mod dependants;
mod system;
mod text;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) use self::system::System;
use self::text::VolumeUnit;
pub(crate) use self::text::{
    BACKUP_TIMER, BACKUP_UNIT, LEAVE_UNIT, READY_UNIT, WATCH_TIMER, WATCH_UNIT, drop_in,
    drop_in_path, program_in,
};
use crate::config::{Config, Nesting, VolumeSpec, unit_of};
use crate::disk::KeySource;
use crate::error::{Error, Result};
use crate::files;
use crate::note::Note;
use crate::order::gather;

pub(crate) const UNIT_DIR: &str = "/etc/systemd/system";
pub(crate) const RUNTIME_UNIT_DIR: &str = "/run/systemd/system";
const WANTS_DIRS: [&str; 2] = [SERVICES_DIR, TIMERS_DIR];
const SERVICES_DIR: &str = "multi-user.target.wants";
const TIMERS_DIR: &str = "timers.target.wants";

/// What one entry of the unit directory holds.
#[derive(PartialEq)]
pub(crate) enum UnitFile {
    Text(String),
    Link(PathBuf),
}

/// Files by their path within the unit directory.
pub(crate) type Files = BTreeMap<String, UnitFile>;

pub(crate) fn is_systemd_running() -> bool {
    Path::new(RUNTIME_UNIT_DIR).is_dir()
}

pub(crate) fn is_installed(unit: &str) -> bool {
    Path::new(UNIT_DIR).join(unit).exists()
}

/// Says that volinit ran before init on this boot, so that the volumes need no units.
pub(crate) fn ran_early() -> Note<()> {
    Note::named("ran-early")
}

pub(crate) fn wanted_files(
    config: &Config,
    program: &Path,
    config_file: Option<&Path>,
    root: Option<&Path>,
) -> Result<Files> {
    let volumes = config.volumes()?;
    let nesting = Nesting::of(&volumes, root)?;
    let state_dir = config.globals.state_dir();
    let schedule = config.backup()?.schedule.filter(|_| !volumes.is_empty());
    let system = System::below(root);
    // A timer that user-data installs would otherwise not start until the next boot.
    let mut timers = vec![WATCH_TIMER.to_owned()];
    timers.extend(schedule.as_ref().map(|_| BACKUP_TIMER.to_owned()));
    let mut wanted = Files::new();
    for (index, spec) in volumes.iter().enumerate() {
        let volume = name(spec);
        check_env_file_is_its_own(spec, &volumes)?;
        let parents = spec.mount_points().filter_map(|target| target.parent());
        let mut needs_paths: Vec<&Path> = parents.chain([state_dir.as_path()]).collect();
        let key_file = match &spec.disk.luks {
            Some(KeySource::File(file)) => Some(file.as_path()),
            _ => None,
        };
        needs_paths.extend(key_file);
        // The volume cannot wait for a mount that it makes itself.
        needs_paths.retain(|path| {
            path.is_absolute() && !spec.mount_points().any(|target| path.starts_with(target))
        });
        let mut follows = Vec::new();
        for (place, other) in volumes.iter().enumerate() {
            let has_key = place != index
                && key_file
                    .is_some_and(|file| other.mount_points().any(|mount| file.starts_with(mount)));
            if has_key || nesting.outer(index).contains(&place) {
                follows.push(name(other));
            }
        }
        let service = VolumeUnit {
            volume,
            program,
            config: config_file,
            waits_forever: config.globals.timeout.is_none() && !spec.optional,
            needs_paths,
            follows,
            wants: timers.clone(),
        };
        let files = files_of(spec, service, &system)
            .map_err(|error| error.at(format!("volume {volume}")))?;
        wanted.extend(files);
    }
    if !volumes.is_empty() {
        check_name_is_free(WATCH_UNIT, "the watch's unit", &wanted)?;
        let service = text::watch_unit(program, config_file)?;
        wanted.insert(WATCH_UNIT.into(), UnitFile::Text(service));
        wanted.insert(WATCH_TIMER.into(), UnitFile::Text(text::watch_timer()));
    }
    let globals = &config.globals;
    for (hook, unit, arguments) in [
        (&globals.launch_hook, READY_UNIT, "group ready"),
        (&globals.terminate_hook, LEAVE_UNIT, "group leave"),
    ] {
        if hook.is_none() {
            continue;
        }
        check_name_is_free(unit, "a hook's unit", &wanted)?;
        let text = text::hook_unit(arguments, program, config_file)?;
        wanted.extend(enabled(unit, SERVICES_DIR, text));
    }
    if let Some(schedule) = schedule {
        check_name_is_free(BACKUP_UNIT, "the backup's unit", &wanted)?;
        let service = text::backup_unit(&volumes, program, config_file)?;
        wanted.insert(BACKUP_UNIT.into(), UnitFile::Text(service));
        wanted.extend(enabled(
            BACKUP_TIMER,
            TIMERS_DIR,
            text::backup_timer(&schedule),
        ));
    }
    Ok(wanted)
}

fn check_name_is_free(unit: &str, owner: &str, wanted: &Files) -> Result<()> {
    if wanted.contains_key(unit) {
        return Err(Error::usage(format!("{unit} is the name of {owner}")).fix("Rename the volume"));
    }
    Ok(())
}

/// A unit, and the link that starts it at boot.
fn enabled(unit: &str, wants_dir: &str, text: String) -> Files {
    let link = UnitFile::Link(Path::new(UNIT_DIR).join(unit));
    gather([
        (format!("{wants_dir}/{unit}"), link),
        (unit.to_owned(), UnitFile::Text(text)),
    ])
}

/// One volume's unit, its link, and a drop-in for each unit that needs it or starts one that does.
fn files_of(spec: &VolumeSpec, mut service: VolumeUnit<'_>, system: &System<'_>) -> Result<Files> {
    let volume = service.volume;
    let (mut files, mut held) = (Files::new(), Vec::new());
    for dependant in &spec.before {
        held.extend(system.held_with(dependant)?);
    }
    for unit in &held {
        let text = drop_in(Some(volume), spec.mount_points())?;
        files.insert(drop_in_path(unit, volume), UnitFile::Text(text));
    }
    for trigger in system.triggers_of(&held) {
        let mut paths = trigger.paths.iter();
        let text = if paths.any(|path| spec.mount_points().any(|mount| path.starts_with(mount))) {
            system.refuse_early(&trigger.unit)?;
            drop_in(Some(volume), spec.mount_points())? + text::LATE_SOCKET
        } else {
            text::trigger_drop_in(volume)
        };
        files.insert(drop_in_path(&trigger.unit, volume), UnitFile::Text(text));
        if trigger.is_enabled {
            service.wants.push(trigger.unit);
        }
    }
    files.extend(enabled(&unit_of(volume), SERVICES_DIR, service.text()?));
    Ok(files)
}

/// Each unit writes the whole file, so the service would be told of whichever volume came last.
fn check_env_file_is_its_own(spec: &VolumeSpec, volumes: &[VolumeSpec]) -> Result<()> {
    let Some(file) = &spec.env_file else {
        return Ok(());
    };
    let Some(other) = volumes
        .iter()
        .find(|other| other.name != spec.name && other.env_file == spec.env_file)
    else {
        return Ok(());
    };
    Err(Error::usage(format!(
        "the units of {} and {} would overwrite each other's {}",
        name(spec),
        name(other),
        file.display()
    ))
    .fix("Give each volume an env-file of its own"))
}

fn name(spec: &VolumeSpec) -> &str {
    spec.name.as_deref().unwrap_or_default()
}

/// The files that an earlier run wrote.
pub(crate) fn installed_files(directory: &Path) -> io::Result<Files> {
    let mut names = files::names_in(directory)?;
    for parent in names.clone() {
        if (parent.ends_with(".d") || WANTS_DIRS.contains(&parent.as_str()))
            && directory.join(&parent).is_dir()
        {
            names.extend(
                files::names_in(&directory.join(&parent))?
                    .iter()
                    .map(|name| format!("{parent}/{name}")),
            );
        }
    }
    let mut installed = Files::new();
    for name in names {
        let (parent, file_name) = name.split_once('/').unwrap_or(("", &name));
        if !text::could_be_ours(file_name) {
            continue;
        }
        let path = directory.join(&name);
        if let Ok(target) = fs::read_link(&path) {
            // Units come before links in `names`. A link is ours unless its unit is someone else's.
            let is_unit_ours = installed.contains_key(file_name)
                || directory.join(file_name).symlink_metadata().is_err();
            if WANTS_DIRS.contains(&parent)
                && is_unit_ours
                && target == Path::new(UNIT_DIR).join(file_name)
            {
                installed.insert(name, UnitFile::Link(target));
            }
        } else {
            let text = files::read_edited(&path)?;
            if text.starts_with(text::MARK) {
                installed.insert(name, UnitFile::Text(text));
            }
        }
    }
    Ok(installed)
}
