//! The text of the systemd units.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::config::{VolumeSpec, unit_of};
use crate::error::{Error, Result};
use crate::text::is_alphanumeric_or;

/// Marks a file as volinit's to rewrite or remove. Installed files depend on these words.
pub(crate) const MARK: &str = "# Written by volinit";
const HEADER: &str =
    "# Written by volinit (format 3). Edits are lost; add a drop-in of your own instead.\n";

pub(crate) const READY_UNIT: &str = "volinit-group-ready.service";
pub(crate) const LEAVE_UNIT: &str = "volinit-group-leave.service";
pub(crate) const BACKUP_UNIT: &str = "volinit-backup.service";
pub(crate) const BACKUP_TIMER: &str = "volinit-backup.timer";
pub(crate) const WATCH_UNIT: &str = "volinit-watch.service";
pub(crate) const WATCH_TIMER: &str = "volinit-watch.timer";
/// Under an idle service, one look makes a failed disk show and the next one sees it. Both fit in a minute.
const WATCH_PAUSE: &str = "25s";
/// A large first snapshot and its copy take hours, but a run that hangs must end before the next day's.
const BACKUP_TIMEOUT: &str = "20h";

/// The service that brings one volume up.
pub(crate) struct VolumeUnit<'a> {
    pub volume: &'a str,
    pub program: &'a Path,
    /// What `up` and `down` both need to find the config.
    pub config: Option<&'a Path>,
    pub waits_forever: bool,
    /// Paths whose file systems must be mounted first.
    pub needs_paths: Vec<&'a Path>,
    /// Volumes that this one is mounted inside, or that hold its key file.
    pub follows: Vec<&'a str>,
    /// The timers and sockets that start with it.
    pub wants: Vec<String>,
}

pub(crate) fn could_be_ours(file_name: &str) -> bool {
    let has_our_type = file_name.ends_with(".service") || file_name.ends_with(".conf");
    (file_name.starts_with("volinit-") && has_our_type)
        || [BACKUP_TIMER, WATCH_TIMER].contains(&file_name)
}

pub(crate) fn drop_in_path(unit: &str, volume: &str) -> String {
    format!("{unit}.d/volinit-{volume}.conf")
}

impl VolumeUnit<'_> {
    /// Not ordered before remote-fs.target: logins wait for that, and a volume that never comes
    /// must not lock out the person who can fix it.
    pub(crate) fn text(&self) -> Result<String> {
        let volume = self.volume;
        let volinit = command(self.program, self.config)?;
        // A oneshot that fails leaves its dependants failed for good, so it had better wait.
        let timeout = if self.waits_forever {
            " --timeout never"
        } else {
            ""
        };
        let mut order = String::new();
        for path in &self.needs_paths {
            let _ = writeln!(order, "RequiresMountsFor={}", quoted(path)?);
        }
        for other in &self.follows {
            order += &dependency_on(other);
        }
        for unit in &self.wants {
            let _ = writeln!(order, "Wants={unit}");
        }
        Ok(format!(
            "{HEADER}[Unit]
Description=Data volume {volume}
Wants=network-online.target
After=network-online.target
{order}
[Service]
Type=oneshot
RemainAfterExit=yes
EnvironmentFile=-/etc/default/volinit
ExecStart={volinit} up {volume}{timeout} --keep-trying
ExecReload={volinit} up {volume}
ExecStop={volinit} down {volume} --keep-attached
TimeoutStartSec=infinity
NotifyAccess=main
SyslogIdentifier=volinit
StandardError=journal+console

[Install]
WantedBy=multi-user.target
"
        ))
    }
}

/// The service that runs `group ready` or `group leave`. It holds up no target and follows no volume,
/// since a warming or a waiting instance must answer its hooks too.
pub(crate) fn hook_unit(arguments: &str, program: &Path, config: Option<&Path>) -> Result<String> {
    let volinit = command(program, config)?;
    Ok(format!(
        "{HEADER}[Unit]
Description=Auto Scaling hook: volinit {arguments}
Wants=network-online.target
After=network-online.target

[Service]
EnvironmentFile=-/etc/default/volinit
ExecStart={volinit} {arguments} --timeout never
Restart=on-failure
RestartSec=10
SyslogIdentifier=volinit

[Install]
WantedBy=multi-user.target
"
    ))
}

/// It follows the volumes' units without starting them, and does nothing while a volume is down.
/// Optional volumes do not count, unless all are: then one must be up.
pub(crate) fn backup_unit(
    volumes: &[VolumeSpec],
    program: &Path,
    config: Option<&Path>,
) -> Result<String> {
    let volinit = command(program, config)?;
    let mut order = String::new();
    let are_all_optional = volumes.iter().all(|spec| spec.optional);
    let any_of = if are_all_optional { "|" } else { "" };
    for spec in volumes {
        let _ = writeln!(order, "After={}", unit_of(super::name(spec)));
        if let Some(mount) = &spec.disk.mount
            && !spec.selector.kops
            && (are_all_optional || !spec.optional)
        {
            let _ = writeln!(
                order,
                "ConditionPathIsMountPoint={any_of}{}",
                unquoted(mount)?
            );
        }
    }
    Ok(format!(
        "{HEADER}[Unit]
Description=Backup of the data volumes
Wants=network-online.target
After=network-online.target
{order}
[Service]
Type=oneshot
EnvironmentFile=-/etc/default/volinit
ExecStart={volinit} snapshot create --timeout {BACKUP_TIMEOUT}
TimeoutStartSec=infinity
SyslogIdentifier=volinit
"
    ))
}

/// The config allows no character in a schedule that needs quoting.
pub(crate) fn backup_timer(schedule: &str) -> String {
    format!(
        "{HEADER}[Unit]
Description=Scheduled backup of the data volumes

[Timer]
OnCalendar={schedule}
Persistent=true

[Install]
WantedBy=timers.target
"
    )
}

/// A look at a frozen file system leaves a process that cannot be killed, so systemd is not to wait for it.
pub(crate) fn watch_unit(program: &Path, config: Option<&Path>) -> Result<String> {
    let volinit = command(program, config)?;
    Ok(format!(
        "{HEADER}[Unit]
Description=Look for dead data volumes

[Service]
Type=oneshot
ExecStart={volinit} watch
TimeoutStartSec=1min
KillMode=process
LogLevelMax=notice
SyslogIdentifier=volinit
"
    ))
}

/// The volumes' units start it.
pub(crate) fn watch_timer() -> String {
    format!(
        "{HEADER}[Unit]
Description=Regular look for dead data volumes

[Timer]
OnActiveSec={WATCH_PAUSE}
OnUnitInactiveSec={WATCH_PAUSE}
AccuracySec=1s
"
    )
}

fn command(program: &Path, config: Option<&Path>) -> Result<String> {
    let mut words = quoted(program)?;
    if let Some(config) = config {
        let _ = write!(words, " --config {}", quoted(config)?.replace('$', "$$"));
    }
    Ok(words)
}

/// The volinit that an installed unit runs.
pub(crate) fn program_in(unit: &str) -> Option<PathBuf> {
    let command = unit
        .lines()
        .find_map(|line| line.strip_prefix("ExecStart="))?;
    let program = shlex::Shlex::new(command).next()?;
    Some(program.replace("%%", "%").into())
}

/// Makes a unit require and follow the unit of `volume`, if given, and assert each mount point.
pub(crate) fn drop_in<'a>(
    volume: Option<&str>,
    mounts: impl Iterator<Item = &'a PathBuf>,
) -> Result<String> {
    let mut text = format!(
        "{HEADER}[Unit]\n{}",
        volume.map(dependency_on).unwrap_or_default()
    );
    for mount in mounts {
        let _ = writeln!(text, "AssertPathIsMountPoint={}", unquoted(mount)?);
    }
    Ok(text)
}

fn dependency_on(volume: &str) -> String {
    format!("Requires={0}\nAfter={0}\n", unit_of(volume))
}

/// Makes a socket, timer or path unit stop with the unit of `volume`. It may not follow that, since it starts earlier.
pub(crate) fn trigger_drop_in(volume: &str) -> String {
    format!("{HEADER}[Unit]\nPartOf={}\n", unit_of(volume))
}

/// For a socket whose file is on the volume. By default it would start before the network, and so on the root disk.
pub(crate) const LATE_SOCKET: &str =
    "DefaultDependencies=no\nConflicts=shutdown.target\nBefore=shutdown.target\n";

/// A path as the whole of a setting that knows no quoting.
fn unquoted(path: &Path) -> Result<String> {
    match path.to_str() {
        Some(text) if !text.contains(char::is_control) && !text.ends_with([' ', '\\']) => {
            Ok(text.replace('%', "%%"))
        }
        _ => Err(
            Error::usage(format!("{path:?} cannot be written in a systemd unit"))
                .fix("Use a path with no control character, and no space or backslash at its end"),
        ),
    }
}

/// A path as one word of a list or a command.
fn quoted(path: &Path) -> Result<String> {
    let text = unquoted(path)?;
    if is_alphanumeric_or(&text, "/._-") {
        return Ok(text);
    }
    Ok(format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_text() {
        assert_eq!(quoted(Path::new("/srv/data")).unwrap(), "/srv/data");
        assert_eq!(
            quoted(Path::new(r#"/a b/%n"\x"#)).unwrap(),
            r#""/a b/%%n\"\\x""#
        );
        for path in ["/a\nExecStart=/bin/sh", "/a\\", "/a "] {
            assert!(unquoted(Path::new(path)).is_err(), "{path:?}");
        }
    }
}
