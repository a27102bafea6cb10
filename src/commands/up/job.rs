//! The steps of `up` for one configured volume.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::hand_off::Successor;
use super::preflight;
use super::publishing::{self, Publishing};
use crate::acquire::{self, Acquirer, Attached, Origin, Purpose, Target, kops};
use crate::commands::shared::guards::{self, Reservations};
use crate::commands::shared::report::{Report, first_failed};
use crate::commands::shared::side_by_side::{self, MountOrder};
use crate::config::{Nesting, VolumeSpec};
use crate::context::Context;
use crate::disk::{self, Device, FileSystem, FormatPolicy, Plan};
use crate::error::{Error, Exit, Result};
use crate::files::Lock;
use crate::metrics;
use crate::state::intent::{IntentFile, IntentStore};
use crate::state::record::Record;
use crate::state::tags::FORMAT_TAG;
use crate::state::tenancy::Tenant;
use crate::wait::{Polling, Wait};

/// How long removing the format tag may take, even after the deadline.
const UNTAG_TIME: Duration = Duration::from_secs(60);
/// The bounds of the pause after a refusal, which is a quarter of the time spent so far.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A new volume that vanishes over its key spends a token for 12 hours, and there are 200.
const LONGEST_PAUSE_WITH_CREATE: Duration = Duration::from_secs(600);

/// What to do when the cloud refuses, as for a missing permission.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Persistence {
    Fail,
    /// Nobody is watching, and the permission may be on its way.
    KeepTrying,
}

/// What the volumes of one `up` share.
pub(super) struct Run<'a> {
    pub context: &'a Context,
    pub nesting: Nesting,
    pub persistence: Persistence,
    pub successor: Successor<'a>,
    pub reservations: Reservations,
    /// For the last verification.
    pub mounted: Mutex<Vec<(Device, Plan)>>,
}

/// The work for one configured volume.
pub(super) struct UpJob<'a> {
    pub run: &'a Run<'a>,
    pub spec: &'a VolumeSpec,
    pub order: MountOrder<'a>,
}

impl UpJob<'_> {
    /// There is one report, except with `--kops`, which has one for each etcd cluster.
    pub(super) fn run(&self) -> Result<Vec<Report>> {
        let began = Instant::now();
        loop {
            let outcome = self.attempt();
            let error = match &outcome {
                Ok(reports) => first_failed(reports).and_then(|report| report.error.as_ref()),
                Err(error) => Some(error),
            };
            match error {
                Some(error) if error.exit == Exit::Cloud && self.wait_out(error, began) => {}
                _ => return outcome,
            }
        }
    }

    /// Whether to try again, after a pause.
    fn wait_out(&self, refusal: &Error, began: Instant) -> bool {
        if self.run.persistence == Persistence::Fail {
            return false;
        }
        let longest = if self.spec.create {
            LONGEST_PAUSE_WITH_CREATE
        } else {
            LONGEST_PAUSE
        };
        let pause = (began.elapsed() / 4).clamp(SHORTEST_PAUSE, longest);
        let mut waiter = self.run.context.cloud().waiter(Polling::Every(pause));
        waiter
            .wait(Wait::new(Exit::Cloud, refusal.to_string(), ""))
            .is_ok()
    }

    fn attempt(&self) -> Result<Vec<Report>> {
        let context = self.run.context;
        let started = Report::new(self.spec);
        metrics::watch_this_thread(&started.subject);
        let _lock = context.lock(&self.spec.selector.key())?;
        self.seal()?;
        preflight::check_mount_points(context, self.spec, self.run.successor)?;
        publishing::forget_if_volume_left(context, self.spec);
        let targets = acquire::discover(context, context.cloud(), self.spec, Purpose::BringUp)?;
        Ok(side_by_side::map(targets, &|target| {
            metrics::watch_this_thread(&started.subject);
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
        let context = self.run.context;
        publishing::check_tags(self.spec, &target)?;
        let mut attached = acquirer.acquire(target, &mut report.timings)?;
        report.note_attached(&attached);
        let addresses = publishing::wanted(context, self.spec, &mut attached)?;
        self.run
            .reservations
            .reserve(&attached.volume.id, self.spec)?;
        self.order.wait_for_outer(&self.run.nesting)?;
        let _lock = self.lock_volume(&attached)?;

        let site = context.site();
        let plan = kops::plan_for(self.spec, Some(&attached.volume), site);
        let _announcement = attached.device.announce_afterwards();
        let file_system = disk::prepare(
            &attached.device,
            &attached.history,
            &plan,
            site,
            &mut report.timings,
        )?;
        report.note_file_system(&file_system);
        acquirer.wait_out_hold(&mut attached, &mut report.timings)?;
        self.remove_format_tag(&mut attached)?;
        report.note_attached(&attached);

        guards::warn_if_not_the_last_mounted(
            context,
            self.spec,
            &attached.key,
            &attached.volume.id,
        );
        disk::mount(
            &attached.device,
            &file_system,
            &plan,
            site,
            &mut report.timings,
        )?;
        report.mount.clone_from(&plan.mount);

        let record = self.record(&attached, &file_system, &plan);
        if let Some(wanted) = &addresses {
            let publishing = Publishing {
                context,
                spec: self.spec,
                attached: &attached,
                plan: &plan,
                wanted,
            };
            report.note_publication(&publishing.run(record)?);
            report.timings.finish("publish");
        }
        let mut mounted = self
            .run
            .mounted
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        mounted.push((attached.device, plan));
        Ok(())
    }

    fn bring_up_or_undo(&self, target: Target<'_>, report: &mut Report) -> Result<()> {
        let mut acquirer = Acquirer::new(self.run.context, self.spec);
        let mut result = self.bring_up(&mut acquirer, target, report);
        while let Some(target) = acquirer.next_target()? {
            (report.volume, report.device, report.fs, report.formatted) = (None, None, None, false);
            result = self.bring_up(&mut acquirer, target, report);
        }
        // A volume that two selectors match serves the other one, whichever attached it.
        if result
            .as_ref()
            .is_err_and(|error| error.exit != Exit::Ambiguous)
            && self.spec.detach_on_failure
            && report.mount.is_none()
            && let Some(requested) = acquirer.requested()
            && self
                .run
                .reservations
                .reserve(&requested.volume, self.spec)
                .is_ok()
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
            self.order.wait_for_outer(&self.run.nesting)?;
            disk::seal(plan, self.run.context.site())?;
        }
        Ok(())
    }

    /// Keeps other runs off the volume, and refuses it if one of them has it for another name.
    fn lock_volume(&self, attached: &Attached) -> Result<Option<Lock>> {
        let id = &attached.volume.id;
        let lock = self.run.context.lock(id.as_str())?;
        guards::refuse_other_tenant(self.run.context, self.spec, id, &attached.device)?;
        Ok(lock)
    }

    /// Left on, the tag would permit a format of this volume after it is damaged.
    fn remove_format_tag(&self, attached: &mut Attached) -> Result<()> {
        if self.spec.disk.format != FormatPolicy::Tagged || attached.origin == Origin::FromRecord {
            return Ok(());
        }
        if attached.volume.tags.remove(FORMAT_TAG).is_some() {
            let cloud = self.run.context.cloud().with_new_deadline(UNTAG_TIME);
            cloud.remove_tags(&attached.volume.id, &[FORMAT_TAG.into()])?;
        }
        Ok(())
    }

    fn record(&self, attached: &Attached, file_system: &FileSystem, plan: &Plan) -> Record {
        if let (Some(name), Some(mount_point)) = (self.spec.name.clone(), plan.mount.clone()) {
            Tenant { name, mount_point }.note(&attached.volume.id);
        }
        let mut record = Record::new(&attached.key, &attached.volume, &file_system.uuid);
        record.mount_points = plan.mount_points().cloned().collect();
        if let Some(kops) = &attached.kops {
            kops.add_to(&mut record);
        }
        record.published = publishing::earlier(self.run.context, self.spec, attached);
        self.run.context.records.save(&record);
        // From now on the record keeps a rerun from creating another volume. A pool's node keeps the
        // intent, since a stale list could still offer it a second member.
        if !self.spec.selector.takes_any() {
            IntentFile::new(&attached.key).clear();
        }
        record
    }
}
