//! How each configured volume's backups have gone on this node. The files are a stored format.

use std::fmt::{self, Display};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use crate::config::{Config, VolumeSpec};
use crate::error::Error;
use crate::metrics::{self, BackupFigures, Subject};
use crate::{calendar, files};

const VERSION: u32 = 1;

/// A time as it is stored: whole seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seconds(u32);

impl From<SystemTime> for Seconds {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(since.as_secs().try_into().unwrap_or(u32::MAX))
    }
}

impl From<Seconds> for SystemTime {
    fn from(seconds: Seconds) -> Self {
        UNIX_EPOCH + Duration::from_secs(seconds.0.into())
    }
}

impl Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds((*self).into()).fmt(f)
    }
}

/// One volume's file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupHistory {
    version: u32,
    /// When the newest run that did all that it was asked began.
    pub last_success: Option<Seconds>,
    /// Set if the last run failed.
    pub failure: Option<Failure>,
    pub schedule: Option<String>,
    /// Since when this node has had both that schedule and the volume. No backup was due before.
    pub scheduled_since: Option<Seconds>,
    /// When the next backup is overdue. It is stored so that a boot need not ask systemd.
    deadline: Option<Seconds>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub at: Seconds,
    pub exit_code: u8,
    pub message: String,
}

impl BackupHistory {
    /// No command fails over this file: one that cannot be read counts as empty.
    pub(crate) fn of(state_dir: &Path, spec: &VolumeSpec) -> Self {
        let text = files::read_utf8(&path(state_dir, spec)).unwrap_or_default();
        match serde_json::from_str::<Self>(&text) {
            Ok(history) if history.version == VERSION => history,
            _ => Self::default(),
        }
    }

    fn write(mut self, state_dir: &Path, spec: &VolumeSpec) {
        self.version = VERSION;
        let path = path(state_dir, spec);
        let text = serde_json::to_vec(&self).unwrap_or_default();
        match files::write_atomically(&path, &text) {
            // Someone who is not root takes a set from a laptop.
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {}
            Err(cause) => log::warn!("cannot note the backups in {}: {cause}", path.display()),
            Ok(()) => {}
        }
    }

    fn follow(&mut self, schedule: Option<&str>) {
        if self.schedule.as_deref() != schedule {
            self.schedule = schedule.map(str::to_owned);
            self.scheduled_since = schedule.map(|_| SystemTime::now().into());
        }
        self.deadline = None;
        if let Some(schedule) = schedule
            && let Some(last) = self.last_success.max(self.scheduled_since)
        {
            self.deadline = calendar::deadline_after(schedule, last.into()).map(Seconds::from);
        }
    }

    /// That of the last run, if there was one.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        match &self.failure {
            Some(failure) => Some(failure.exit_code),
            None => self.last_success.map(|_| 0),
        }
    }
}

/// A volume keeps its history when it is renamed or restored, and loses it with its selector.
fn path(state_dir: &Path, spec: &VolumeSpec) -> PathBuf {
    state_dir.join(format!("backups/{}.json", spec.selector.key()))
}

/// Starts or ends the wait for scheduled backups. An image, a standby and a node that has
/// given its volume away have no record of it, and owe none.
pub(crate) fn expect(config: &Config, schedule: Option<&str>) {
    let state_dir = config.globals.state_dir();
    let records = Ledger::new(&state_dir).records(None);
    for spec in config.volumes().unwrap_or_default() {
        let has_volume = records.for_selector(spec.selector.key()).next().is_some();
        let schedule = schedule.filter(|_| has_volume);
        let mut history = BackupHistory::of(&state_dir, &spec);
        let lacks_deadline = schedule.is_some() && history.deadline.is_none();
        if history.schedule.as_deref() != schedule || lacks_deadline {
            history.follow(schedule);
            history.write(&state_dir, &spec);
        }
    }
}

/// Notes how a backup of `specs` ended, for those of them that the config has.
pub(crate) fn note_run(
    config: &Config,
    specs: &[VolumeSpec],
    began: SystemTime,
    error: Option<&Error>,
) {
    let state_dir = config.globals.state_dir();
    let keys = Vec::from_iter(specs.iter().map(|spec| spec.selector.key()));
    for spec in config.volumes().unwrap_or_default() {
        if !keys.contains(&spec.selector.key()) {
            continue;
        }
        let mut history = BackupHistory::of(&state_dir, &spec);
        history.failure = error.map(|error| Failure {
            at: SystemTime::now().into(),
            exit_code: error.exit as u8,
            message: error.what().to_owned(),
        });
        if error.is_none() {
            history.last_success = Some(began.into());
        }
        if let Ok(settings) = config.backup() {
            history.follow(settings.schedule.as_deref());
        }
        history.write(&state_dir, &spec);
    }
}

/// Has the metrics file show the histories, as they are whenever it is written.
pub(crate) fn show_in_metrics(config: &Config, root: Option<&Path>) {
    if config.globals.metrics_file.is_none() {
        return;
    }
    let state_dir = files::under(root, &config.globals.state_dir());
    let specs = config.volumes().unwrap_or_default();
    metrics::read_backups_with(Box::new(move || {
        specs.iter().map(|spec| figures(&state_dir, spec)).collect()
    }));
}

fn figures(state_dir: &Path, spec: &VolumeSpec) -> BackupFigures {
    let history = BackupHistory::of(state_dir, spec);
    BackupFigures {
        subject: Subject::new(spec.name.as_deref(), spec.disk.mount.as_deref()),
        last_success: history.last_success.map(|time| time.0),
        deadline: history.deadline.map(|time| time.0),
        exit_code: history.exit_code(),
    }
}
