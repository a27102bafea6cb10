//! The text of the systemd units.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::config::{VolumeSpec, unit_of};
use crate::error::{Error, Result};
use crate::text::is_alphanumeric_or;

/// Marks a file as volinit's to rewrite or remove. Installed files depend on these words.
pub(crate) const MARK: &str = "# Written by volinit";
const HEADER: &str =
    "# Written by volinit (format 2). Edits are lost; add a drop-in of your own instead.\n";

pub(crate) const READY_UNIT: &str = "volinit-group-ready.service";
pub(crate) const LEAVE_UNIT: &str = "volinit-group-leave.service";
pub(crate) const BACKUP_UNIT: &str = "volinit-backup.service";
pub(crate) const BACKUP_TIMER: &str = "volinit-backup.timer";
/// A large first snapshot and its copy take hours, but a run that hangs must end before the next day's.
const BACKUP_TIMEOUT: &str = "20h";

/// Units that the volume's unit itself follows, directly or not.
const EARLY_UNITS: [&str; 21] = [
    "NetworkManager-wait-online.service",
    "NetworkManager.service",
    "basic.target",
    "cloud-init-local.service",
    "cloud-init-main.service",
    "cloud-init-network.service",
    "cloud-init.service",
    "cryptsetup.target",
    "dbus-broker.service",
    "dbus.service",
    "local-fs-pre.target",
    "local-fs.target",
    "network-online.target",
    "network-pre.target",
    "network.target",
    "networking.service",
    "paths.target",
    "slices.target",
    "sockets.target",
    "swap.target",
    "sysinit.target",
];

/// The service that brings one volume up.
pub(crate) struct VolumeUnit<'a> {
    pub volume: &'a str,
    pub program: &'a Path,
    /// What `up` and `down` both need to find the config.
    pub config: Option<&'a Path>,
    pub waits_forever: bool,
    /// Directories whose file systems must be mounted first.
    pub needs_paths: Vec<&'a Path>,
    /// Volumes that this one is mounted inside.
    pub inside: Vec<&'a str>,
    pub has_backup_timer: bool,
}

pub(crate) fn could_be_ours(file_name: &str) -> bool {
    let has_our_type = file_name.ends_with(".service") || file_name.ends_with(".conf");
    (file_name.starts_with("volinit-") && has_our_type) || file_name == BACKUP_TIMER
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
        for outer in &self.inside {
            order += &dependency_on(outer);
        }
        // A timer that user-data installs would otherwise not start until the next boot.
        if self.has_backup_timer {
            let _ = writeln!(order, "Wants={BACKUP_TIMER}");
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

/// Refuses a `before` unit that systemd would not know, or that would close an ordering cycle.
pub(crate) fn check_dependant(unit: &str) -> Result<()> {
    if !is_service_or_target(unit) {
        let what = format!("before: {unit:?} is not the name of a service or target");
        return Err(Error::usage(what).fix("Give the whole name, such as \"etcd.service\""));
    }
    if EARLY_UNITS.contains(&unit) || unit.starts_with("volinit-") || is_early_systemd_service(unit)
    {
        let what = format!(
            "before: {unit:?} cannot wait for a volume: it starts before volinit's units, or is one of them"
        );
        return Err(Error::usage(what)
            .fix("Mount the volume from the initramfs if it is needed that early"));
    }
    Ok(())
}

fn is_service_or_target(unit: &str) -> bool {
    let Some(stem) = unit
        .strip_suffix(".service")
        .or_else(|| unit.strip_suffix(".target"))
    else {
        return false;
    };
    unit.len() <= 250
        && stem.starts_with(|first: char| first.is_ascii_alphanumeric())
        && is_alphanumeric_or(stem, ":-_.\\@")
}

fn is_early_systemd_service(unit: &str) -> bool {
    unit.starts_with("systemd-")
        && !unit.starts_with("systemd-nspawn@")
        && unit != "systemd-user-sessions.service"
}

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

    #[test]
    fn only_late_services_and_targets_can_wait() {
        for unit in [
            "etcd.service",
            "postgresql@15-main.service",
            "postgresql@.service",
            "app.target",
        ] {
            assert_eq!(check_dependant(unit), Ok(()));
        }
        for unit in [
            "etcd",
            "../a.service",
            "a b.service",
            "a.socket",
            "local-fs.target",
            "systemd-journald.service",
        ] {
            assert!(check_dependant(unit).is_err(), "{unit}");
        }
    }
}
