//! What `up` would do with a volume, for `up --dry-run` and `check`. The guards are those of `up`.

use super::report::Report;
use super::variables::key_of;
use crate::acquire::latest;
use crate::acquire::taken::refuse_taken_mount_point;
use crate::acquire::{Located, Next, Origin, Target, before_create};
use crate::address::{self, Wanted};
use crate::cloud::Cloud;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, FsKind, Inside, Key, Sight, Stack, VolumeHistory};
use crate::error::{Error, Result};
use crate::guards::{Finding, Inquiry, Patience, Subject, Work};

/// A look ahead at one volume. All of a run's are taken before any is judged, so that each hears its companions.
pub(crate) struct Foresight<'a> {
    pub inquiry: Inquiry<'a>,
    pub located: Located,
    pub key: Option<Key<'a>>,
    /// If the volume is here.
    stack: Option<Stack>,
    disk: Option<Disk>,
    /// How `up` would fail before, or while, it looks at the volume.
    failure: Option<(Subject, Error)>,
}

/// What was seen of a volume that is here.
struct Disk {
    history: VolumeHistory,
    /// `None` if it is blank.
    kind: Option<FsKind>,
    is_closed: bool,
    forecast: Result<Vec<Error>>,
}

impl<'a> Foresight<'a> {
    pub(crate) fn take(inquiry: Inquiry<'a>, target: &Target<'_>, located: Located) -> Self {
        let spec = inquiry.scene.spec;
        let key = key_of(spec, inquiry.site(), &Report::of(spec, &located));
        let mut foresight = Self {
            key: key.map(Key::without_waiting),
            stack: None,
            inquiry,
            located,
            disk: None,
            failure: None,
        };
        let context = foresight.inquiry.company.context;
        if let Target::FromCloud(candidates) = target
            && let Err(taken) = refuse_taken_mount_point(context, spec, candidates)
        {
            foresight.failure = Some((Subject::MountPoint, taken));
        } else if let Err(error) = foresight.choose(target).and_then(|()| foresight.look()) {
            foresight.failure = Some((Subject::Volume, error));
        }
        foresight
    }

    /// What the claim would meet.
    fn choose(&self, target: &Target<'_>) -> Result<()> {
        let Inquiry { company, cloud, .. } = self.inquiry;
        let (spec, next) = (self.inquiry.scene.spec, &self.located.next);
        if let (Target::FromCloud(candidates), Next::Create) = (target, next) {
            before_create::check(cloud, spec, &candidates.search, &latest::alone)?.into_result()?;
        }
        match (next, &self.located.volume) {
            (Next::Wait(error), _) => Err(error.clone()),
            // Free members of a pool are as good as each other, so two selectors need not meet.
            (Next::Attach, _) if spec.selector.takes_any() => Ok(()),
            (_, Some(volume)) => company.reserve(&volume.id, spec),
            (_, None) => Ok(()),
        }
    }

    fn look(&mut self) -> Result<()> {
        let (inquiry, located) = (&mut self.inquiry, &self.located);
        let spec = inquiry.scene.spec;
        self.stack = located
            .device
            .as_ref()
            .map(|disk| Stack::find(disk, &spec.disk))
            .transpose()?;
        inquiry.see_volume(&located.key, located.volume.as_ref(), self.stack.as_ref())?;
        if inquiry.is_refused() {
            return Ok(());
        }
        let (Some(stack), Some(history)) = (&self.stack, located.history(inquiry.company.context))
        else {
            if located.next == Next::Create && !spec.options.has_source() {
                return inquiry.see_blank(false);
            }
            inquiry.see_kind(None);
            return Ok(());
        };
        let sight = Sight::of(
            stack,
            &history,
            &spec.disk,
            inquiry.site(),
            self.key.as_ref(),
        )?;
        self.disk = Some(Disk {
            kind: sight.file_system().map(|found| found.kind),
            is_closed: matches!(sight, Sight::Closed(_)),
            forecast: sight.forecast(stack, &inquiry.scene.plan),
            history,
        });
        inquiry.see(&sight)
    }

    pub(crate) fn stack(&self) -> Option<&Stack> {
        self.stack.as_ref()
    }

    /// The kind of file system that it holds, if that was seen.
    pub(crate) fn kind(&self) -> Option<FsKind> {
        self.disk.as_ref()?.kind
    }

    /// Fills in the report's planned steps, as far as `up` would come.
    pub(crate) fn findings(&mut self, report: &mut Report) -> Vec<(Subject, Finding)> {
        let (site, spec) = (self.inquiry.site(), self.inquiry.scene.spec);
        let look = |see: &mut dyn FnMut(&Inside)| {
            if let (Some(stack), Some(Disk { history, .. })) = (&self.stack, &self.disk)
                && let Ok(sight) = Sight::of(stack, history, &spec.disk, site, self.key.as_ref())
            {
                sight.inside().map(see);
            }
        };
        self.inquiry.hear_companions(Some(&look), Patience::None);
        let mut findings = self.inquiry.findings();
        if let Some((subject, error)) = self.failure.take() {
            findings.push((subject, Finding::Refuse(error)));
        }
        if !findings.iter().any(|(_, finding)| finding.is_refusal())
            && let Err(error) = self.plan(report, &mut findings)
        {
            findings.push((Subject::Volume, Finding::Refuse(error)));
        }
        findings
    }

    fn plan(&self, report: &mut Report, findings: &mut Vec<(Subject, Finding)>) -> Result<()> {
        let scene = &self.inquiry.scene;
        let plan = &scene.plan;
        let (is_new, is_away) = (
            self.located.next == Next::Create,
            self.located.next != Next::Use,
        );
        let will_copy = scene.work() != Work::Nothing;
        let mut steps = vec![(is_new, "create"), (is_away, "attach")];
        let is_locked = self
            .stack
            .as_ref()
            .map_or(plan.luks.is_some(), |stack| stack.is_locked(plan));
        steps.push((is_locked, "unlock"));
        if let Some(disk) = &self.disk {
            let warnings = disk.forecast.clone()?.into_iter();
            findings.extend(warnings.map(|warning| (Subject::Volume, Finding::Warn(warning))));
            if disk.is_closed {
                let unseen = "its layout and owners: they show only once it is mounted";
                findings.push((Subject::Volume, Finding::Unknown(unseen.into())));
            }
            report.fs = Some(disk.kind.unwrap_or(plan.new_fs()).to_string());
            steps.extend([
                (disk.kind.is_none(), "format"),
                (will_copy, "copy"),
                (!scene.is_mounted(), "mount"),
            ]);
        } else if plan.mount.is_some() {
            let may_copy = !scene.sources().is_empty();
            steps.extend([
                (plan.may_format(), "format-if-blank"),
                (may_copy, "copy-if-empty"),
                (true, "mount"),
            ]);
        }
        report.planned = steps
            .into_iter()
            .filter(|(is_due, _)| *is_due)
            .map(|(_, step)| step)
            .collect();
        self.plan_addresses(self.inquiry.cloud, report)?;
        report.mount.clone_from(&plan.mount);
        Ok(())
    }

    fn plan_addresses(&self, cloud: Cloud<'_>, report: &mut Report) -> Result<()> {
        let (spec, located) = (self.inquiry.scene.spec, &self.located);
        if spec.addresses.is_empty() || located.origin == Origin::FromRecord {
            return Ok(());
        }
        address::refuse_rivals(self.inquiry.company.context, cloud, spec)?;
        // The addresses of a volume that does not exist yet are not known.
        if let Some(volume) = &located.volume
            && let Some(wanted) = Wanted::of(&spec.addresses, volume)?
        {
            report.survey_addresses(cloud, &wanted)?;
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
}

/// Whether one of these `outer` volumes has yet to be mounted.
pub(crate) fn awaits_outer(context: &Context, specs: &[VolumeSpec], outer: &[usize]) -> bool {
    let mut plans = outer.iter().map(|index| &specs[*index].disk);
    plans.any(|plan| disk::check_mount_point(None, plan, context.site()).is_ok())
}
