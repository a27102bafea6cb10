//! What `up` would do with a volume, for `up --dry-run` and `check`. It runs the guards of `up`.

use super::guards::{self, Reservations};
use super::report::Report;
use crate::acquire::refusals::refuse_multi_attach;
use crate::acquire::taken::refuse_taken_mount_point;
use crate::acquire::{Candidates, Located, Next, Origin, Target, before_create, kops};
use crate::address::{self, Wanted};
use crate::cloud::{AttachmentState, Cloud, Volume};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, FsKind, Plan};
use crate::error::{Error, Exit, Result};
use crate::suspicion;

/// A look ahead at one configured volume.
pub(crate) struct Prediction<'a> {
    pub context: &'a Context,
    pub cloud: Cloud<'a>,
    pub spec: &'a VolumeSpec,
    pub reservations: &'a Reservations,
}

/// How much of an attached volume could be judged.
#[derive(PartialEq, Eq)]
pub(crate) enum Sight {
    Whole,
    /// Its files cannot be read without a write, such as the replay of its journal.
    NotItsFiles,
}

impl Prediction<'_> {
    /// Fills in the report's planned steps, or fails as `up` would.
    pub(crate) fn run(
        &self,
        target: &Target<'_>,
        located: &Located,
        report: &mut Report,
    ) -> Result<Sight> {
        if let Target::FromCloud(candidates) = target {
            self.check_candidates(candidates, &located.next)?;
        }
        report.planned = match &located.next {
            Next::Wait(error) => return Err(error.clone()),
            Next::Create => vec!["create", "attach"],
            Next::Attach => vec!["attach"],
            Next::Use => Vec::new(),
        };
        if let Some(volume) = &located.volume {
            self.check_volume(volume, located)?;
        }
        let plan = kops::plan_for(self.spec, located.volume.as_ref(), self.context.site());
        // Where a kops volume goes is known only once there is one.
        if plan.mount.is_none() {
            return Ok(Sight::Whole);
        }
        let sight = self.check_disk(located, &plan, report)?;
        self.check_addresses(located, report)?;
        report.mount = plan.mount;
        Ok(sight)
    }

    fn check_addresses(&self, located: &Located, report: &mut Report) -> Result<()> {
        if self.spec.addresses.is_empty() || located.origin == Origin::FromRecord {
            return Ok(());
        }
        // The addresses of a volume that does not exist yet are not known.
        if let Some(volume) = &located.volume
            && let Some(wanted) = Wanted::of(&self.spec.addresses, volume)?
        {
            report.survey_addresses(self.cloud, &wanted)?;
        }
        for (address, seen) in &report.addresses {
            if let Some(wait) = address::obstacle(address, seen)? {
                return Err(wait.into_error());
            }
        }
        if report.addresses.is_empty()
            || report
                .addresses
                .iter()
                .any(|seen| address::fault_of(seen).is_some())
        {
            report.planned.push("publish");
        }
        Ok(())
    }

    fn check_candidates(&self, candidates: &Candidates<'_>, next: &Next) -> Result<()> {
        let search = &candidates.search;
        refuse_taken_mount_point(self.context, self.spec, candidates)?;
        if *next != Next::Create {
            return Ok(());
        }
        before_create::check(self.cloud, self.spec, search)?.into_result()
    }

    fn check_volume(&self, volume: &Volume, located: &Located) -> Result<()> {
        let id = &volume.id;
        refuse_multi_attach(volume)?;
        if volume.state_on(&located.key.instance) == Some(AttachmentState::Detaching) {
            let what = format!(
                "{id} is detaching from this instance, and goes as soon as it is unmounted"
            );
            return Err(Error::new(Exit::Unavailable, what)
                .fix("Stop the service, and run `volinit down` and `volinit up`"));
        }
        // Free members of a pool are as good as each other, so two selectors need not meet.
        if located.next == Next::Use || !self.spec.selector.takes_any() {
            self.reservations.reserve(id, self.spec)?;
        }
        if let Some(device) = &located.device {
            guards::refuse_other_tenant(self.context, self.spec, id, device)?;
        }
        guards::warn_if_not_the_last_mounted(self.context, self.spec, &located.key, id);
        Ok(())
    }

    /// A volume that is not here may hold any file system, unless `--fs` says which or it is new.
    fn check_mount_options(&self, located: &Located, plan: &Plan) -> Result<()> {
        let Err(rejected) = disk::check_mount_options(plan.new_fs(), &plan.mount_options) else {
            return Ok(());
        };
        let is_new = located.next == Next::Create && !self.spec.options.has_source();
        let suits_another = [FsKind::Xfs, FsKind::Btrfs]
            .into_iter()
            .any(|kind| disk::check_mount_options(kind, &plan.mount_options).is_ok());
        if plan.fs.is_some() || is_new || !suits_another {
            return Err(rejected);
        }
        suspicion::warn_of(
            rejected.fix("If the volume holds another file system, say so with --fs"),
        );
        Ok(())
    }

    fn check_disk(&self, located: &Located, plan: &Plan, report: &mut Report) -> Result<Sight> {
        let site = self.context.site();
        let (Some(device), Some(history)) =
            (&located.device, located.history(self.context, self.spec))
        else {
            disk::check_mount_point(None, plan, site)?;
            disk::check_bare_mount_points(plan, site)?;
            self.check_mount_options(located, plan)?;
            if plan.may_format() {
                report.planned.push("format-if-blank");
            }
            if plan.copies_files() && disk::readiness::bare_mount_points(plan, site)?.is_some() {
                report.planned.push("copy-if-empty");
            }
            report.planned.push("mount");
            return Ok(Sight::Whole);
        };
        let preview = disk::preview(device, &history, plan, site)?;
        report.fs = Some(preview.fs.to_string());
        if preview.would_format {
            report.planned.push("format");
        }
        if preview.would_copy {
            report.planned.push("copy");
        }
        if preview.would_mount {
            report.planned.push("mount");
        }
        Ok(if preview.is_unseen {
            Sight::NotItsFiles
        } else {
            Sight::Whole
        })
    }
}
