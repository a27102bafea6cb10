//! The part of `check` that is about whether backups are being taken.

use std::time::SystemTime;

use super::access::Access;
use super::{Findings, Topic};
use crate::acquire::refuse_if_unasked;
use crate::calendar;
use crate::cloud::Volume;
use crate::commands::volume::sets;
use crate::config::{BackupSettings, Config, VolumeSpec};
use crate::context::Context;
use crate::error::{Error, Exit};
use crate::state::backups::{BackupHistory, Seconds};
use crate::units::BACKUP_UNIT;

/// `[backup]`, less what is wrong with it. `context` is `None` if the cloud is not known.
pub(super) fn settings(
    config: &Config,
    context: Option<&Context>,
    findings: &mut Findings,
) -> BackupSettings {
    let mut settings = config.backup().unwrap_or_else(|error| {
        findings.fail(Topic::Config, error);
        BackupSettings::default()
    });
    if let Some(schedule) = &settings.schedule
        && let Err(error) = calendar::check(schedule)
    {
        findings.fail(Topic::Config, error);
        settings.schedule = None;
    }
    if (settings.schedule.is_some() || settings.keep.is_set())
        && let Some(context) = context
        && let Err(error) = context.cloud().require_snapshots()
    {
        findings.fail(Topic::Config, error);
        return BackupSettings::default();
    }
    if (settings.lock_days.is_some() || settings.copy_to.is_some())
        && let Some(context) = context
        && let Err(error) = context
            .cloud()
            .call(|provider, _| provider.safekeeping().map(drop))
    {
        findings.fail(Topic::Config, error);
    }
    settings
}

/// Volumes that flags describe are in no scheduled backup, and are passed over.
/// `volumes` are those that the spec leads to on this node.
pub(super) fn check(
    context: &Context,
    access: Option<&Access<'_>>,
    spec: &VolumeSpec,
    volumes: &[Volume],
    schedule: Option<&str>,
    findings: &mut Findings,
) {
    let Some(table) = &spec.table else { return };
    findings.subject.clone_from(&spec.name);
    let history = BackupHistory::owed(&context.state_dir, table);
    if let Some(failure) = &history.failure {
        let what = format!(
            "the last backup failed at {}: {}",
            failure.at, failure.message
        );
        let fix = "Put that right, and run `volinit snapshot create`";
        match schedule {
            Some(_) => findings.fail(Topic::Backup, Error::new(Exit::Other, what).fix(fix)),
            // It may have been one try by hand, which no timer will make good.
            None => findings.warn(Topic::Backup, what, fix),
        }
    }
    if let Some(schedule) = schedule {
        // A backup goes without an optional volume.
        if let Err(error) = refuse_if_unasked(context.cloud(), &spec.selector) {
            if !spec.optional {
                findings.fail(Topic::Backup, error.at("no backup can be taken"));
            }
            return;
        }
        let in_cloud = || newest_in_cloud(access, spec, volumes);
        check_age(schedule, &history, &in_cloud, findings);
    }
}

fn check_age(
    schedule: &str,
    history: &BackupHistory,
    newest_in_cloud: &dyn Fn() -> Option<SystemTime>,
    findings: &mut Findings,
) {
    let now = SystemTime::now();
    let is_recent = |time: Option<SystemTime>| {
        let deadline = time.and_then(|time| calendar::deadline_after(schedule, time));
        deadline.is_some_and(|deadline| now <= deadline)
    };
    let mut last = history.last_success.map(SystemTime::from);
    // The node that had the volume before has left its sets in the cloud, and its history nowhere.
    if !is_recent(last) {
        last = last.max(newest_in_cloud());
    }
    let what = match last {
        Some(last) => format!("the last backup is of {}", Seconds::from(last)),
        None => "no backup is known".into(),
    };
    let since = match history.scheduled_since {
        Some(since) if history.schedule.as_deref() == Some(schedule) => since.into(),
        _ => now,
    };
    if is_recent(last) {
        findings.ok(Topic::Backup, what);
    } else if !is_recent(Some(now)) {
        let doubt = "it takes systemd-analyze 244 to say when one is due";
        findings.unchecked(Topic::Backup, format!("{what}; {doubt}"));
    } else if !is_recent(Some(since)) {
        let error = Error::new(Exit::Other, format!("a backup is overdue: {what}"));
        let fix = format!("See `journalctl -u {BACKUP_UNIT}`, and run `volinit snapshot create`");
        findings.fail(Topic::Backup, error.fix(fix));
    } else if last.is_some() {
        let what = format!("{what}, which is older than the schedule allows");
        findings.warn(Topic::Backup, what, "Run `volinit snapshot create`");
    } else {
        findings.ok(Topic::Backup, format!("{what}, and none is overdue yet"));
    }
}

fn newest_in_cloud(
    access: Option<&Access<'_>>,
    spec: &VolumeSpec,
    volumes: &[Volume],
) -> Option<SystemTime> {
    let access = access.filter(|access| access.can_list())?;
    sets::newest_moment(access.cloud(), spec, volumes).unwrap_or_else(|error| {
        log::warn!("cannot look for other nodes' backups: {error}");
        None
    })
}
