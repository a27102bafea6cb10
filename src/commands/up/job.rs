//! The steps of `up` for one configured volume.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::hand_off::Successor;
use super::publishing::{self, Publishing};
use super::serving::serve;
use super::unlocking::{self, unlock};
use super::watching;
use crate::acquire::{self, Acquirer, Attached, Origin, Purpose, Start, Target};
use crate::commands::shared::report::{Report, first_failed};
use crate::commands::shared::side_by_side::{self, MountOrder};
use crate::commands::shared::variables::key_of;
use crate::config::{Nesting, VolumeSpec};
use crate::context::Context;
use crate::disk::{self, Device, FormatPolicy, Opened, Sight, Stack, readiness};
use crate::error::{Error, Exit, Result};
use crate::files::Lock;
use crate::guards::{Company, Inquiry, Patience};
use crate::metrics;
use crate::state::intent::{IntentFile, IntentStore};
use crate::state::record::Record;
use crate::state::showing::Showing;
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
    /// Nobody is watching, and the permission may be on its way. A dead mount is replaced too.
    KeepTrying,
}

/// What the volumes of one `up` share.
pub(super) struct Run<'a> {
    pub context: &'a Context,
    pub nesting: Nesting,
    pub persistence: Persistence,
    pub successor: Successor<'a>,
    pub company: &'a Company<'a>,
    /// For the last verification.
    pub mounted: Mutex<Vec<(Device, Inquiry<'a>)>>,
}

/// The work for one configured volume.
pub(super) struct UpJob<'r, 'a> {
    pub run: &'r Run<'a>,
    pub spec: &'a VolumeSpec,
    pub order: MountOrder<'r>,
}

impl<'a> UpJob<'_, 'a> {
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
        let mut waiter = self
            .run
            .context
            .cloud()
            .waiter(Polling::Every(pause))
            .since(began);
        waiter
            .wait(Wait::new(Exit::Cloud, refusal.to_string(), ""))
            .is_ok()
    }

    fn attempt(&self) -> Result<Vec<Report>> {
        let context = self.run.context;
        let started = Report::new(self.spec);
        metrics::watch_this_thread(&started.subject);
        let _lock = self.lock(&self.spec.selector.key())?;
        context.ledger.refresh_selector(&self.spec.selector.key());
        if self.run.persistence == Persistence::KeepTrying {
            watching::clear_dead_mounts(context, self.spec)?;
        }
        self.seal()?;
        let inquiry = self.judge_machine()?;
        publishing::forget_if_volume_left(context, self.spec);
        let targets = acquire::discover(context, context.cloud(), self.spec, Purpose::BringUp)?;
        Ok(side_by_side::map(targets, &|target| {
            metrics::watch_this_thread(&started.subject);
            let report = started.for_etcd_cluster(target.etcd_cluster());
            report.completed_by(|report| self.bring_up_or_undo(&inquiry, target, report))
        }))
    }

    /// The guards that need no volume, and so come before the cloud is asked.
    fn judge_machine(&self) -> Result<Inquiry<'a>> {
        let Run {
            context, company, ..
        } = *self.run;
        let has_outer = self.order.has_outer(&self.run.nesting);
        let mut inquiry = Inquiry::new(company, context.cloud(), self.spec, has_outer);
        if matches!(self.run.successor, Successor::Caller) {
            inquiry.see_audience();
        }
        inquiry.enforce()?;
        // An outer volume may yet bring the key file.
        if !has_outer {
            unlocking::check_means(&inquiry)?;
        }
        Ok(inquiry)
    }

    /// Every volume takes these steps, whether it comes from the cloud, the record or `--no-attach`.
    fn bring_up(
        &self,
        acquirer: &mut Acquirer<'_>,
        mut inquiry: Inquiry<'a>,
        target: Target<'_>,
        report: &mut Report,
        opened: &mut Option<Opened>,
    ) -> Result<()> {
        let context = self.run.context;
        publishing::check_tags(context, self.spec, &target)?;
        match Start::of(self.spec, &target) {
            // What would refuse an empty volume refuses its creation too.
            Start::CreateEmpty(key) => {
                inquiry.see_volume(key, None, None)?;
                judge_blank(&mut inquiry, false)?;
                if self.spec.disk.luks.is_some() {
                    readiness::check_dm_crypt()?;
                }
            }
            // It may never come, and would refuse a stand-in that has gone ahead.
            Start::Wait => self.run.company.pass(self.spec),
            Start::Other => {}
        }
        let mut attached = acquirer.acquire(target, &mut report.timings)?;
        report.note_attached(&attached);
        let addresses = publishing::wanted(context, self.spec, &mut attached)?;
        for id in [
            &attached.volume.id,
            &attached.device.local_name(&attached.volume.id),
        ] {
            self.run.company.reserve(id, self.spec)?;
        }

        let _announcement = attached.device.announce_afterwards();
        let stack = Stack::find(&attached.device, &self.spec.disk)?;
        self.go_inside_outer(&mut inquiry, &attached, &stack, report)?;
        let _lock = self.lock(attached.volume.id.as_str())?;
        acquirer.refuse_departing(&attached)?;
        inquiry.see_volume(&attached.key, Some(&attached.volume), Some(&stack))?;
        inquiry.enforce()?;

        let stack = unlock(&mut inquiry, stack, &attached.history, report, opened)?;
        let plan = inquiry.scene.plan.clone();
        let file_system = disk::prepare(
            &stack,
            &attached.history,
            &plan,
            context.site(),
            &mut report.timings,
            &mut |is_erased| judge_blank(&mut inquiry, is_erased),
        )?;
        report.note_file_system(&file_system);
        acquirer.wait_out_hold(&mut attached, &mut report.timings)?;
        self.remove_format_tag(&mut attached)?;
        report.note_attached(&attached);

        let showing = serve(&mut inquiry, &stack, &file_system, &mut report.timings)?;
        report.mount.clone_from(&plan.mount);
        report.space = watching::begin(context, self.spec, &attached.key, &plan)?;
        let record = self.record(&attached, &stack, &inquiry, showing);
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
        mounted.push((attached.device, inquiry));
        Ok(())
    }

    /// Waits for the volumes that this one goes inside. They may be blank, and so hear its stamp first.
    fn go_inside_outer(
        &self,
        inquiry: &mut Inquiry<'_>,
        attached: &Attached,
        stack: &Stack,
        report: &Report,
    ) -> Result<()> {
        if !self.order.has_outer(&self.run.nesting) {
            return Ok(());
        }
        let (plan, site) = (&self.spec.disk, inquiry.site());
        let key = key_of(self.spec, site, report);
        if !self.spec.companions.is_empty()
            && let Ok(sight @ Sight::Files(_)) =
                Sight::of(stack, &attached.history, plan, site, key.as_ref())
        {
            inquiry.see_volume(&attached.key, Some(&attached.volume), Some(stack))?;
            inquiry.see(&sight)?;
        }
        self.wait_for_outer()?;
        inquiry.see_outer()
    }

    /// No companion waits for a volume that is waiting itself, here or for a lock. That could never end.
    fn wait_for_outer(&self) -> Result<()> {
        if self.order.has_outer(&self.run.nesting) {
            self.run.company.release_companions(self.spec);
        }
        self.order.wait_for_outer(&self.run.nesting)
    }

    fn lock(&self, name: &str) -> Result<Option<Lock>> {
        self.run
            .context
            .lock_or(name, &|| self.run.company.release_companions(self.spec))
    }

    /// A mapping can be closed only once the steps have let go of it.
    fn bring_up_or_close(
        &self,
        acquirer: &mut Acquirer<'_>,
        inquiry: &Inquiry<'a>,
        target: Target<'_>,
        report: &mut Report,
    ) -> Result<()> {
        let mut opened = None;
        let result = self.bring_up(acquirer, inquiry.fork(), target, report, &mut opened);
        match (result, opened) {
            (Err(error), Some(opened)) => Err(opened.close_after(error)),
            (result, _) => result,
        }
    }

    fn bring_up_or_undo(
        &self,
        inquiry: &Inquiry<'a>,
        target: Target<'_>,
        report: &mut Report,
    ) -> Result<()> {
        let mut acquirer = Acquirer::new(self.run.context, self.spec);
        let mut result = self.bring_up_or_close(&mut acquirer, inquiry, target, report);
        while let Some(target) = acquirer.next_target()? {
            (report.volume, report.device, report.fs, report.formatted) = (None, None, None, false);
            result = self.bring_up_or_close(&mut acquirer, inquiry, target, report);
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
                .company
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
            self.wait_for_outer()?;
            disk::seal(plan, self.run.context.site())?;
        }
        Ok(())
    }

    /// Left on, the tag would permit a format of this volume after it is damaged.
    fn remove_format_tag(&self, attached: &mut Attached) -> Result<()> {
        if self.spec.disk.format != FormatPolicy::Tagged
            || attached.history.origin == Origin::FromRecord
        {
            return Ok(());
        }
        if attached.volume.tags.remove(FORMAT_TAG).is_some() {
            let cloud = self.run.context.cloud().with_new_deadline(UNTAG_TIME);
            cloud.remove_tags(&attached.volume.id, &[FORMAT_TAG.into()])?;
        }
        Ok(())
    }

    fn record(
        &self,
        attached: &Attached,
        stack: &Stack,
        inquiry: &Inquiry<'_>,
        showing: Showing,
    ) -> Record {
        let ledger = &self.run.context.ledger;
        if let (Some(name), Some(mount_point)) = (self.spec.name.clone(), showing.ats().next()) {
            Tenant {
                name,
                mount_point: mount_point.to_owned(),
            }
            .note(&attached.volume.id, &attached.device);
        }
        let mut record = Record::new(&attached.key, &attached.volume, &showing.lineage);
        record.luks_uuid = stack.luks_uuid();
        inquiry.enter(showing, &mut record);
        if let Some(kops) = &attached.kops {
            kops.add_to(&mut record);
        }
        record.published = publishing::earlier(self.run.context, self.spec, attached);
        ledger.save(&record);
        // From now on the record keeps a rerun from creating another volume. A pool's node keeps the
        // intent, since a stale list could still offer it a second member.
        if !self.spec.selector.takes_any() {
            IntentFile::new(&attached.key).clear();
        }
        record
    }
}

pub(super) fn judge_blank(inquiry: &mut Inquiry<'_>, is_erased: bool) -> Result<()> {
    inquiry.see_blank(is_erased)?;
    inquiry.hear_companions(None, Patience::Wait);
    inquiry.enforce()
}
