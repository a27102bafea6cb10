//! Dry runs of what the backup timer does, and whether `copy-to` can work at all.

use std::time::SystemTime;

use super::access::Access;
use super::findings::{Findings, Topic};
use super::permissions::{Need, Trial};
use crate::backup::{joint_call, tags_of_copy};
use crate::cloud::{Change, Cloud, CloudResult, NewCopy, Provider, TagFilter, Volume};
use crate::config::BackupSettings;
use crate::error::{Error, Result};
use crate::sets::SnapshotSet;
use crate::state::sets::{self, Label, member_key};
use crate::state::tags::{CHECK_TAG, descriptive};

/// `volumes` are those that a set would take.
pub(super) fn check(
    access: &Access<'_>,
    backup: &BackupSettings,
    volumes: &[Volume],
    findings: &mut Findings,
) {
    if !access.can_list() {
        return;
    }
    let other = open_other_region(access.cloud(), backup, findings);
    if backup.schedule.is_none() {
        return;
    }
    let mut rehearsal = Rehearsal {
        access,
        backup,
        findings,
    };
    if !access.has_dry_run {
        rehearsal
            .trial()
            .leave_unchecked("take a set", "this provider has no dry run");
    } else if volumes.is_empty() {
        rehearsal
            .trial()
            .leave_unchecked("take a set", "there is no volume to try it on");
    } else if let Err(error) = rehearsal.run(volumes, other.as_deref()) {
        findings.fail(Topic::Permission, error);
    }
}

fn open_other_region(
    cloud: Cloud<'_>,
    backup: &BackupSettings,
    findings: &mut Findings,
) -> Option<Box<dyn Provider>> {
    let name = backup.copy_to.as_ref()?;
    // A provider without copies has failed the check of the settings.
    cloud
        .call(|provider, _| provider.safekeeping().map(drop))
        .ok()?;
    match reach(cloud, name, backup.copy_kms_key.as_deref()) {
        Ok(other) => {
            findings.ok(Topic::Backup, format!("{name} is there to copy to"));
            Some(other)
        }
        Err(error) => {
            findings.fail(
                Topic::Backup,
                Error::from(error).at(format!("copying to {name}")),
            );
            None
        }
    }
}

fn reach(home: Cloud<'_>, name: &str, key: Option<&str>) -> CloudResult<Box<dyn Provider>> {
    let other =
        home.call(|provider, deadline| provider.safekeeping()?.in_region(name, deadline))?;
    let there = home.through(&*other);
    there.snapshots(&[TagFilter::equals(CHECK_TAG, "")])?;
    if let Some(key) = key {
        there.call(|provider, deadline| provider.safekeeping()?.check_key(key, deadline))?;
    }
    Ok(other)
}

/// The dry runs of one set.
struct Rehearsal<'a> {
    access: &'a Access<'a>,
    backup: &'a BackupSettings,
    findings: &'a mut Findings,
}

impl Rehearsal<'_> {
    fn trial(&mut self) -> Trial<'_> {
        Trial::new(self.access, self.findings)
    }

    fn run(&mut self, volumes: &[Volume], other: Option<&dyn Provider>) -> Result<()> {
        self.try_taking(volumes)?;
        let ids = Vec::from_iter(volumes.iter().map(|volume| volume.id.clone()));
        let sets = SnapshotSet::among(self.access.cloud().snapshots_of(&ids)?);
        let Some(set) = sets.iter().find(|set| set.flaw().is_none()) else {
            self.trial()
                .leave_unchecked("look after a set", "run this again once there is one");
            return Ok(());
        };
        for member in &set.members {
            let (id, tags) = (
                &member.id,
                &Label::of(&member.tags).unwrap_or_default().tag(),
            );
            self.trial().run(
                Change::TagSnapshot { id, tags },
                &format!("seal {id}"),
                Need::Required,
            );
        }
        self.try_keeping(set, None);
        match other {
            Some(other) => self.try_copying(set, other),
            None => Ok(()),
        }
    }

    fn try_taking(&mut self, volumes: &[Volume]) -> Result<()> {
        let keys = Vec::from_iter(volumes.iter().map(|volume| member_key(&volume.id)));
        let mut marks = sets::tags(&sets::new_name(SystemTime::now()), "check", &keys);
        marks.extend(Label::default().tag());
        if let Some(joint) = joint_call(self.access.cloud(), volumes)? {
            let change = Change::SnapshotTogether {
                instance: &joint.instance,
                excluded: &joint.excluded,
                tags: &marks,
            };
            let what = "take the volumes' snapshots in one call";
            if self.backup.freeze_limit().is_none() || !self.trial().is_denied(change) {
                self.trial().run(change, what, Need::Required);
                return Ok(());
            }
            let instead = "each frozen volume gets a call of its own";
            self.findings
                .ok(Topic::Permission, format!("may not {what}; {instead}"));
        }
        for Volume { id, tags, .. } in volumes {
            let mut tags = descriptive(tags);
            tags.extend(marks.clone());
            let change = Change::Snapshot {
                volume: id,
                tags: &tags,
            };
            self.trial()
                .run(change, &format!("take a snapshot of {id}"), Need::Required);
        }
        Ok(())
    }

    fn try_keeping(&mut self, set: &SnapshotSet, region: Option<&dyn Provider>) {
        let mut trial = Trial::new(self.access, self.findings).in_region(region);
        for id in set.members.iter().map(|member| &member.id) {
            if let Some(days) = self.backup.lock_days {
                trial.run(
                    Change::LockSnapshot { id, days },
                    &format!("lock {id}"),
                    Need::Required,
                );
            }
            if self.backup.keep.is_set() {
                trial.run(
                    Change::DeleteSnapshot(id),
                    &format!("delete {id}"),
                    Need::Required,
                );
            }
        }
    }

    fn try_copying(&mut self, set: &SnapshotSet, other: &dyn Provider) -> Result<()> {
        let cloud = self.access.cloud();
        let home = cloud.call(|provider, deadline| provider.account()?.region(deadline))?;
        let mut trial = Trial::new(self.access, self.findings).in_region(Some(other));
        for source in &set.members {
            let copy = NewCopy {
                source,
                source_region: home.as_deref().unwrap_or_default(),
                tags: &tags_of_copy(set, source),
                kms_key: self.backup.copy_kms_key.as_deref(),
            };
            trial.run(
                Change::CopySnapshot(&copy),
                &format!("copy {}", source.id),
                Need::Required,
            );
        }
        if let Some(copy) = SnapshotSet::fetch(self.access.cloud().through(other), &set.name)? {
            self.try_keeping(&copy, Some(other));
        }
        Ok(())
    }
}
