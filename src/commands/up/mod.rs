//! `volinit up`: acquire the volume, prepare it, mount it, verify the mount, record it, and hand off.

mod dry_run;
mod hand_off;
mod preflight;
mod variables;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub(crate) use self::dry_run::dry_run;
pub(crate) use self::hand_off::{HandOff, Successor};
pub(crate) use self::preflight::preflight;
pub use self::variables::env_file;
use super::shared::report::{Outcome, Report};
use super::shared::side_by_side::{self, MountOrder};
use crate::acquire::{self, Acquirer, Attached, Purpose, Target, kops};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, FileSystem, FormatPolicy, VolumeHistory};
use crate::error::{Error, Exit, Result};
use crate::files::Lock;
use crate::identity::VolumeId;
use crate::state::intent::{IntentFile, IntentStore};
use crate::state::record::Record;
use crate::state::tags::FORMAT_TAG;

/// How long removing the format tag may take, even after the deadline.
const UNTAG_TIME: Duration = Duration::from_secs(60);

/// Bad settings fail the whole run before anything is touched. After that, each volume succeeds or fails by itself.
pub(crate) fn up(context: &Context, specs: &[VolumeSpec], hand_off: HandOff<'_>) -> Outcome {
    preflight(context, specs)?;
    preflight::warn_of_fstab_rivals(context, specs);
    let reserved = Mutex::default();
    let reports = side_by_side::for_each_spec(specs, &|spec, order| {
        UpJob {
            context,
            spec,
            order,
            reserved: &reserved,
        }
        .run()
    });
    hand_off.run(&reports)
}

/// The work for one configured volume.
struct UpJob<'a> {
    context: &'a Context,
    spec: &'a VolumeSpec,
    order: MountOrder<'a>,
    /// The volumes that this run's selectors have led to.
    reserved: &'a Mutex<BTreeSet<VolumeId>>,
}

impl UpJob<'_> {
    /// There is one report, except with `--kops`, which has one for each etcd cluster.
    fn run(&self) -> Result<Vec<Report>> {
        let started = Report::new(self.spec);
        let _lock = self.context.lock(&self.spec.selector.key())?;
        self.seal()?;
        let targets = acquire::discover(
            self.context,
            self.context.cloud(),
            self.spec,
            Purpose::BringUp,
        )?;
        Ok(side_by_side::map(targets, &|target| {
            let report = started.for_etcd_cluster(target.etcd_cluster());
            report.completed_by(|report| self.bring_up_or_undo(target, report))
        }))
    }

    /// Every volume takes these steps, whether it comes from the cloud, the record or `--no-attach`.
    fn bring_up(
        &self,
        acquirer: &mut Acquirer<'_>,
        target: Target<'_>,
        report: &mut Report,
    ) -> Result<()> {
        let mut attached = acquirer.acquire(target, &mut report.timings)?;
        report.note_attached(&attached);
        let _lock = self.reserve(&attached.volume.id)?;
        self.order.wait_for_outer()?;

        let site = self.context.site();
        let plan = kops::plan_for(self.spec, Some(&attached.volume), site);
        let file_system = disk::prepare(
            &attached.device,
            &attached.history,
            &plan,
            site,
            &mut report.timings,
        )?;
        report.note_file_system(&file_system);
        self.remove_format_tag(&mut attached)?;
        report.note_attached(&attached);

        self.warn_if_not_the_last_mounted(&attached);
        let mounts = disk::mount(
            &attached.device,
            &file_system,
            &plan,
            site,
            &mut report.timings,
        )?;
        disk::verify(mounts, &mut report.timings)?;
        report.mount = plan.mount;

        self.record(&attached, &file_system);
        Ok(())
    }

    fn bring_up_or_undo(&self, target: Target<'_>, report: &mut Report) -> Result<()> {
        let mut acquirer = Acquirer::new(self.context, self.spec);
        let result = self.bring_up(&mut acquirer, target, report);
        if result.is_err()
            && self.spec.detach_on_failure
            && let Some(requested) = acquirer.requested()
        {
            match acquirer.undo(requested, report.volume.as_ref()) {
                Ok(volume) => {
                    report.volume = volume;
                    report.device = None;
                }
                Err(error) => log::warn!("{} stays attached: {error}", requested.volume),
            }
        }
        result
    }

    /// Sealed first, the mount point is safe even if the volume never comes.
    fn seal(&self) -> Result<()> {
        let plan = &self.spec.disk;
        if plan.seal && plan.mount.is_some() {
            self.order.wait_for_outer()?;
            disk::seal(plan, self.context.site())?;
        }
        Ok(())
    }

    /// Keeps other selectors, of this run and of others, off the volume.
    fn reserve(&self, id: &VolumeId) -> Result<Option<Lock>> {
        let is_first = self
            .reserved
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(id.clone());
        if !is_first {
            let what = format!("{id} matches two of the configured volumes");
            return Err(Error::new(Exit::Ambiguous, what).fix("Give each a tag of its own"));
        }
        self.context.lock(id.as_str())
    }

    /// Left on, the tag would permit a format of this volume after it is damaged.
    fn remove_format_tag(&self, attached: &mut Attached) -> Result<()> {
        if self.spec.disk.format != FormatPolicy::Tagged
            || attached.history == VolumeHistory::FromRecord
        {
            return Ok(());
        }
        if attached.volume.tags.remove(FORMAT_TAG).is_some() {
            let cloud = self.context.cloud().with_new_deadline(UNTAG_TIME);
            cloud.remove_tags(&attached.volume.id, &[FORMAT_TAG.into()])?;
        }
        Ok(())
    }

    fn warn_if_not_the_last_mounted(&self, attached: &Attached) {
        let id = &attached.volume.id;
        let last_mount = self.context.records.last_mount(&attached.key);
        if !last_mount.is(id)
            && let Some((recorded, _)) = last_mount.describe()
        {
            log::warn!("mounting {id}, although this node last mounted {recorded}");
        }
    }

    fn record(&self, attached: &Attached, file_system: &FileSystem) {
        if attached.history == VolumeHistory::FromRecord {
            return;
        }
        let mut record = Record::new(&attached.key, &attached.volume, &file_system.uuid);

        if let Some(kops) = &attached.kops {
            kops.add_to(&mut record);
        }
        self.context.records.save(&record);
        // From now on the record keeps a rerun from creating another volume. A pool's node keeps the
        // intent, since a stale list could still offer it a second member.
        if !self.spec.selector.takes_any() {
            IntentFile::new(&attached.key).clear();
        }
    }
}
