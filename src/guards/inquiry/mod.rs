//! Gathers the facts of a [`Scene`]. It reads, and changes nothing.

mod arrival;
mod companions;
mod content;
mod copy;
mod entry;
mod identity;
pub(crate) mod rehearsal;

use std::path::Path;

pub(crate) use self::companions::Patience;
pub(super) use self::companions::forgotten;
use super::company::Company;
use super::scene::{Machine, RejectedOption, Scene};
use super::{Finding, Subject, judge};
use crate::acquire::cloud_for;
use crate::acquire::kops;
use crate::cloud::{Cloud, Volume};
use crate::config::VolumeSpec;
use crate::disk::{self, FsKind, MountPoint, Site, Stack, fstab};
use crate::error::Result;
use crate::files;
use crate::state::record::RecordKey;
use crate::state::tenancy::Tenant;

/// The guards' view of one volume, through one run.
pub(crate) struct Inquiry<'a> {
    pub company: &'a Company<'a>,
    pub cloud: Cloud<'a>,
    pub scene: Scene<'a>,
    key: Option<RecordKey>,
    stack: Option<Stack>,
    was_to_be_created: bool,
    /// The guards run at each step, and should speak once.
    said: Vec<String>,
}

impl<'a> Inquiry<'a> {
    /// Starts with the machine. `awaits_outer` is set while a volume that this one goes inside is not mounted.
    pub(crate) fn new(
        company: &'a Company<'a>,
        cloud: Cloud<'a>,
        spec: &'a VolumeSpec,
        awaits_outer: bool,
    ) -> Self {
        let context = company.context;
        let root = context.site().root;
        let state_dir = company.resolve(&context.state_dir);
        let mut covering = spec
            .mount_points()
            .filter(|path| state_dir.starts_with(company.resolve(path)));
        let machine = Machine {
            awaits_outer,
            neighbours: company.paths_of(&spec.neighbours).into(),
            fstab_lines: spec
                .mount_points()
                .filter_map(|path| fstab::rival(path, root))
                .collect(),
            hidden_state_dir: covering
                .next()
                .map(|path| (context.state_dir.clone(), path.clone())),
            ..Machine::default()
        };
        let scene = Scene::of(spec, machine);
        let mut inquiry = Self {
            company,
            cloud: cloud_for(cloud, spec),
            scene,
            key: None,
            stack: None,
            was_to_be_created: false,
            said: Vec::new(),
        };
        inquiry.scene.machine.fault = inquiry.see_mount_points().err();
        inquiry
    }

    /// One for each of the selector's volumes, which repeats none of the warnings so far.
    pub(crate) fn fork(&self) -> Self {
        let scene = Scene::of(self.scene.spec, self.scene.machine.clone());
        Self {
            scene,
            key: None,
            stack: None,
            said: self.said.clone(),
            ..*self
        }
    }

    /// For a run with no command to hand off to, whose mounts are meant for other processes.
    pub(crate) fn see_audience(&mut self) {
        let bare = self.scene.bare().map(|(_, place, _)| &place.target);
        let audiences = bare.map(|target| (target.clone(), disk::audience(target)));
        self.scene.machine.audiences = audiences.collect();
    }

    /// The volumes that this one goes inside are mounted now.
    pub(crate) fn see_outer(&mut self) -> Result<()> {
        self.scene.machine.awaits_outer = false;
        self.see_mount_points()
    }

    /// `volume` is `None` if it is yet to be created, and `stack` if its disk is not here.
    pub(crate) fn see_volume(
        &mut self,
        key: &RecordKey,
        volume: Option<&Volume>,
        stack: Option<&Stack>,
    ) -> Result<()> {
        let spec = self.scene.spec;
        self.key = Some(key.clone());
        self.stack = stack.cloned();
        self.scene.instance.clone_from(&key.instance);
        self.scene.volume = volume.cloned();
        self.scene.content = None;
        self.scene.plan = kops::plan_for(spec, volume, self.site());
        if let (Some(volume), Some(stack), Some(_), false) =
            (volume, stack, &spec.name, spec.selector.kops)
        {
            self.scene.tenant = Tenant::of(&volume.id, &stack.disk, self.site())?;
        }
        // The bare ones are looked at again along with the volume's content.
        if spec.selector.kops || self.scene.bare().count() < self.scene.machine.mount_points.len() {
            self.see_mount_points()?;
        }
        Ok(())
    }

    /// The volume's LUKS layer is open now.
    pub(crate) fn see_stack(&mut self, stack: &Stack) {
        self.stack = Some(stack.clone());
    }

    /// A service may have started since the last look.
    pub(crate) fn see_mount_points(&mut self) -> Result<()> {
        let site = self.site();
        let Scene { plan, machine, .. } = &mut self.scene;
        let earlier = std::mem::take(&mut machine.mount_points);
        machine.mount_points = MountPoint::all(self.stack.as_ref(), plan, site, earlier)?;
        Ok(())
    }

    /// `kind` is `None` for a volume that is not here, which may hold any unless `--fs` says which.
    pub(crate) fn see_kind(&mut self, kind: Option<FsKind>) {
        let plan = &self.scene.plan;
        let options = &plan.mount_options;
        let rejected = disk::check_mount_options(kind.unwrap_or(plan.new_fs()), options).err();
        self.scene.rejected_option = rejected.map(|error| RejectedOption {
            error,
            may_suit: kind.or(plan.fs).is_none()
                && [FsKind::Xfs, FsKind::Btrfs]
                    .into_iter()
                    .any(|other| disk::check_mount_options(other, options).is_ok()),
        });
    }

    /// All that the guards have to say, but for the refusals that a person has accepted.
    pub(crate) fn findings(&mut self) -> Vec<(Subject, Finding)> {
        let mut findings = Vec::new();
        let mut tokens = Vec::new();
        for (subject, finding) in judge(&self.scene) {
            if let Finding::Refuse(refusal) = &finding {
                // Several witnesses may say the same.
                if refusal.token().is_some() && tokens.contains(&refusal.token()) {
                    continue;
                }
                tokens.push(refusal.token());
                if self.scene.spec.accepted.covers(refusal) {
                    if self.is_news(refusal.what()) {
                        log::info!("going on, as --accept allows: {}", refusal.what());
                    }
                    continue;
                }
            }
            findings.push((subject, finding));
        }
        findings
    }

    pub(crate) fn is_refused(&mut self) -> bool {
        self.findings()
            .iter()
            .any(|(_, finding)| finding.is_refusal())
    }

    pub(crate) fn enforce(&mut self) -> Result<()> {
        let findings = self.findings();
        self.act_on(findings)
    }

    /// Logs the warnings, and fails with the first refusal. The others that have a token are logged,
    /// so that one run shows all that there is to accept.
    pub(crate) fn act_on(&mut self, findings: Vec<(Subject, Finding)>) -> Result<()> {
        let mut first = None;
        for (_, finding) in findings {
            match finding {
                Finding::Warn(warning) if self.is_news(warning.what()) => log::warn!("{warning}"),
                Finding::Refuse(refusal) if first.is_none() => first = Some(refusal),
                Finding::Refuse(refusal) if refusal.token().is_some() => log::error!("{refusal}"),
                _ => {}
            }
        }
        first.map_or(Ok(()), Err)
    }

    fn is_news(&mut self, text: &str) -> bool {
        let is_news = self.said.iter().all(|said| said != text);
        if is_news {
            self.said.push(text.to_owned());
        }
        is_news
    }

    fn is_mount_point(&self, path: &Path) -> bool {
        matches!(
            disk::mount_rooted_at(&files::under(self.site().root, path)),
            Ok(Some(_))
        )
    }

    pub(crate) fn site(&self) -> Site<'a> {
        self.company.context.site()
    }
}
