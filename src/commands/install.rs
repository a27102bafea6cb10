//! `volinit install`: makes the systemd units match the config.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde_json::json;

use crate::commands::shared::view::Shown;
use crate::config::Config;
use crate::context::Context;
use crate::disk::fstab;
use crate::error::{Error, Exit, OrExit, Result};
use crate::state::backups;
use crate::units::{
    BACKUP_TIMER, Files, UNIT_DIR, UnitFile, WATCH_TIMER, installed_files, wanted_files,
};
use crate::{calendar, files};

const PROGRAM_PLACES: [&str; 3] = [
    "/usr/local/bin/volinit",
    "/usr/bin/volinit",
    "/opt/bin/volinit",
];

/// The flags of `install`.
pub(crate) struct Installation<'a> {
    /// The file that `--config` named.
    pub config_file: Option<&'a Path>,
    pub root: Option<&'a Path>,
    /// Where the booted system has volinit, if the user says.
    pub binary: Option<&'a Path>,
}

fn plan(config: &Config, installation: &Installation<'_>) -> Result<Files> {
    let Installation {
        config_file,
        root,
        binary,
    } = *installation;
    // Without this, a mistyped --root or a lost file would free every service from its volume.
    if config.files.is_empty() {
        let missing = files::under(root, Path::new("/etc/volinit.toml"));
        return Err(
            Error::usage(format!("{} does not exist", missing.display()))
                .fix("Describe the volumes there. To remove all units, leave the file empty"),
        );
    }
    if let Some(schedule) = config.backup()?.schedule {
        calendar::check(&schedule)?;
        // An image may be built outside any cloud.
        if let Ok(context) = Context::new(&config.globals, None) {
            context.cloud().require_snapshots()?;
        }
    }
    let config_file = match config_file {
        Some(file) => Some(as_seen_from(root, file)?),
        None => None,
    };
    let program = match binary {
        Some(binary) => binary.to_owned(),
        None => program(root)?,
    };
    wanted_files(config, &program, config_file.as_deref(), root)
}

/// What [`run`] would write, for a system that is provisioned from a file.
pub(crate) fn print(config: &Config, installation: &Installation<'_>) -> Result<Shown> {
    let (mut objects, mut texts) = (Vec::new(), Vec::new());
    for (name, file) in plan(config, installation)? {
        let path = format!("{UNIT_DIR}/{name}");
        match file {
            UnitFile::Text(text) => {
                texts.push(format!("# {path}\n{text}"));
                objects.push(json!({"path": path, "contents": text, "target": null}));
            }
            UnitFile::Link(target) => {
                texts.push(format!("# {path} is a link to {}\n", target.display()));
                objects.push(json!({"path": path, "contents": null, "target": target}));
            }
        }
    }
    Ok(Shown {
        json: objects.into(),
        text: texts.join("\n").trim_end().into(),
    })
}

/// Everything is checked before anything is written.
pub(crate) fn run(config: &Config, installation: &Installation<'_>) -> Result<()> {
    let (wanted, root) = (plan(config, installation)?, installation.root);
    for spec in config.volumes()? {
        for rival in spec
            .mount_points()
            .filter_map(|target| fstab::rival(target, root))
        {
            log::warn!("{rival}");
        }
    }
    let directory = files::under(root, Path::new(UNIT_DIR));
    let installed = installed_files(&directory).or_exit(Exit::Other, || {
        format!("cannot read {}", directory.display())
    })?;
    let mut new_names = wanted.keys().filter(|name| !installed.contains_key(*name));
    if let Some(name) = new_names.find(|name| directory.join(name).symlink_metadata().is_ok()) {
        return Err(Error::usage(format!(
            "{} was not written by volinit",
            directory.join(name).display()
        ))
        .fix("Remove or unmask it, or rename the volume"));
    }
    if wanted == installed {
        log::info!(
            "the units in {} already match the config",
            directory.display()
        );
    } else {
        replace_files(&directory, &installed, &wanted)?;
        if root.is_none() {
            say_what_systemd_needs(&installed, &wanted);
        }
    }
    if root.is_none() {
        backups::expect(config, config.backup()?.schedule.as_deref());
    }
    Ok(())
}

fn say_what_systemd_needs(installed: &Files, wanted: &Files) {
    log::info!("systemd sees this after `systemctl daemon-reload`, or the next boot");
    for timer in [WATCH_TIMER, BACKUP_TIMER] {
        match (installed.get(timer), wanted.get(timer)) {
            (None, Some(_)) => {
                log::info!("if the volumes are up already, then run `systemctl start {timer}`")
            }
            (Some(_), None) => log::info!("before that, run `systemctl stop {timer}`"),
            _ => {}
        }
    }
}

/// New files come first, so that a service is never without its drop-in when a volume is renamed.
fn replace_files(directory: &Path, installed: &Files, wanted: &Files) -> Result<()> {
    for (name, content) in wanted {
        if installed.get(name) != Some(content) {
            let path = directory.join(name);
            write(&path, content)
                .or_exit(Exit::Other, || format!("cannot write {}", path.display()))?;
            log::info!("wrote {}", path.display());
        }
    }
    for name in installed.keys().filter(|name| !wanted.contains_key(*name)) {
        let path = directory.join(name);
        fs::remove_file(&path)
            .or_exit(Exit::Other, || format!("cannot remove {}", path.display()))?;
        if let Some((drop_ins, _)) = name.split_once(".d/") {
            // This fails, as it should, while the directory holds anyone else's files.
            let _ = fs::remove_dir(directory.join(format!("{drop_ins}.d")));
        }
        log::info!("removed {}", path.display());
    }
    Ok(())
}

fn write(path: &Path, content: &UnitFile) -> io::Result<()> {
    match content {
        UnitFile::Text(text) => files::write_atomically(path, text.as_bytes()),
        UnitFile::Link(target) => {
            if let Some(parent) = path.parent() {
                fs::create_dir_all(parent)?;
            }
            std::os::unix::fs::symlink(target, path)
        }
    }
}

/// Where the booted system will find volinit.
fn program(root: Option<&Path>) -> Result<PathBuf> {
    let this = env::current_exe().or_exit(Exit::Other, || {
        "cannot tell where volinit is installed".into()
    })?;
    as_seen_from(root, &this).or_else(|error| {
        let usual = PROGRAM_PLACES
            .iter()
            .map(PathBuf::from)
            .find(|path| files::under(root, path).symlink_metadata().is_ok());
        usual.ok_or_else(|| error.fix(format!("First copy it to {} there", PROGRAM_PLACES[0])))
    })
}

/// The absolute path that `path` has for a system booted from `root`.
fn as_seen_from(root: Option<&Path>, path: &Path) -> Result<PathBuf> {
    let Some(root) = root else {
        return std::path::absolute(path)
            .or_exit(Exit::Usage, || format!("cannot find {}", path.display()));
    };
    match real_path(path)?.strip_prefix(real_path(root)?) {
        Ok(inside) => Ok(Path::new("/").join(inside)),
        Err(_) => Err(Error::usage(format!(
            "{} is not inside {}, so the units could not use it",
            path.display(),
            root.display()
        ))),
    }
}

fn real_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize()
        .or_exit(Exit::Usage, || format!("cannot find {}", path.display()))
}
