//! How each configured volume's backups have gone on this node. The files are a stored format.

use std::fmt::{self, Display};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, Records};
use crate::config::{Config, Neighbour, Selector, VolumeSpec};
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
    /// Whether this node had the volume then.
    #[serde(default)]
    had_volume: bool,
}

impl BackupHistory {
    /// No command fails over this file: one that cannot be read counts as empty.
    pub(crate) fn of(state_dir: &Path, selector: &Selector) -> Self {
        let text = files::read_utf8(&path(state_dir, selector)).unwrap_or_default();
        match serde_json::from_str::<Self>(&text) {
            Ok(history) if history.version == VERSION => history,
            _ => Self::default(),
        }
    }

    /// The part that can raise an alarm. A node that has given its volume away could never end one.
    /// The file stays as it is, so a failure counts again if the volume comes back.
    pub(crate) fn owed(state_dir: &Path, table: &Neighbour) -> Self {
        let mut history = Self::of(state_dir, &table.selector);
        if history != Self::default() && !has_volume(&Ledger::new(state_dir).records(None), table) {
            history.follow(None);
            history.failure.take_if(|failure| failure.had_volume);
        }
        history
    }

    fn write(mut self, state_dir: &Path, selector: &Selector) {
        self.version = VERSION;
        let path = path(state_dir, selector);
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
fn path(state_dir: &Path, selector: &Selector) -> PathBuf {
    state_dir.join(format!("backups/{}.json", selector.key()))
}

/// An image, a standby and a node that has given its volume away have no record of it.
/// A record outlasts a reboot and a failed mount, and its mount point outlasts an edit of the selector.
fn has_volume(records: &Records, table: &Neighbour) -> bool {
    let mut paths = table.paths.iter();
    records.for_selector(table.selector.key()).next().is_some()
        || paths.any(|path| records.at_path(path).is_some())
}

/// Starts or ends the wait for scheduled backups. Only a node that has the volume owes them.
pub(crate) fn expect(config: &Config, schedule: Option<&str>) {
    let state_dir = config.globals.state_dir();
    let records = Ledger::new(&state_dir).records(None);
    for table in config.as_written() {
        let schedule = schedule.filter(|_| has_volume(&records, table));
        let mut history = BackupHistory::of(&state_dir, &table.selector);
        let lacks_deadline = schedule.is_some() && history.deadline.is_none();
        if history.schedule.as_deref() != schedule || lacks_deadline {
            history.follow(schedule);
            history.write(&state_dir, &table.selector);
        }
    }
}

/// Notes how a backup of `asked` ended, for those of them that the config has.
/// `outcome` has the volumes that are in the set.
pub(crate) fn note_run(
    config: &Config,
    asked: &[VolumeSpec],
    began: SystemTime,
    outcome: Result<&[VolumeSpec], &Error>,
) {
    let state_dir = config.globals.state_dir();
    let records = Ledger::new(&state_dir).records(None);
    let tables = config.as_written();
    for table in tables.iter().filter(|table| is_among(table, asked)) {
        let had_volume = has_volume(&records, table);
        let mut history = BackupHistory::of(&state_dir, &table.selector);
        let mut companions = tables.iter().filter(|other| table.is_companion_of(other));
        match outcome {
            Err(error) => {
                history.failure = Some(Failure {
                    at: SystemTime::now().into(),
                    exit_code: error.exit as u8,
                    message: error.what().to_owned(),
                    had_volume,
                });
            }
            // An optional volume that was left out is no failure, but its deadline stands.
            Ok(taken) if !is_among(table, taken) => history.failure = None,
            Ok(taken) if companions.all(|other| is_among(other, taken)) => {
                history.failure = None;
                history.last_success = Some(began.into());
            }
            // `latest` passes over a set that lacks a companion.
            Ok(_) => continue,
        }
        if let Ok(settings) = config.backup() {
            history.follow(settings.schedule.as_deref().filter(|_| had_volume));
        }
        history.write(&state_dir, &table.selector);
    }
}

fn is_among(table: &Neighbour, specs: &[VolumeSpec]) -> bool {
    let key = table.selector.key();
    specs.iter().any(|spec| spec.selector.key() == key)
}

/// Has the metrics file show the histories, as they are whenever it is written.
/// A mistake in a volume's table stops the backups, so it must not take their gauges away.
pub(crate) fn show_in_metrics(config: &Config, root: Option<&Path>) {
    if config.globals.metrics_file.is_none() {
        return;
    }
    let state_dir = files::under(root, &config.globals.state_dir());
    let tables = config.as_written().to_vec();
    metrics::read_backups_with(Box::new(move || {
        Vec::from_iter(tables.iter().map(|table| figures(&state_dir, table)))
    }));
}

fn figures(state_dir: &Path, table: &Neighbour) -> BackupFigures {
    let stored = BackupHistory::of(state_dir, &table.selector);
    let owed = BackupHistory::owed(state_dir, table);
    BackupFigures {
        subject: Subject::new(Some(&table.name), table.mount.as_deref()),
        last_success: stored.last_success.map(|time| time.0),
        deadline: owed.deadline.map(|time| time.0),
        // A failure that no longer counts is still no success.
        exit_code: stored
            .exit_code()
            .filter(|_| owed.failure == stored.failure),
    }
}
