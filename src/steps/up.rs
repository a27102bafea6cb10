//! `volinit up`: find the volume, attach it, format it if it is blank, and mount it.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::claim::{Claim, Claimed, Host};
use super::host::ThisMachine;
use super::record::Record;
use super::report::Report;
use super::side_by_side::{self, Order, Turn};
use super::survey::{Part, Survey, survey};
use super::{Context, FORMAT_TAG, detach_and_wait, host, no_attach};
use crate::cloud::{InstanceQuery, Node, Volume};
use crate::config::VolumeSpec;
use crate::disk::{self, Device, Facts, FormatPolicy, Plan};
use crate::error::{Error, Exit, Result};
use crate::files;
use crate::metrics;

const CLEAN_UP_TIME: Duration = Duration::from_secs(60);

/// Bad settings fail the whole run before anything is touched. Later failures are in the reports.
pub fn up(context: &Context, specs: &[VolumeSpec]) -> Result<Vec<Report>> {
    preflight(context, specs)?;
    let rivals = specs
        .iter()
        .flat_map(VolumeSpec::targets)
        .filter_map(|target| disk::fstab::rival(target, context.root.as_deref()));
    rivals.for_each(|rival| log::warn!("{rival}"));
    let claimed = Mutex::default();
    let reports = side_by_side::run(specs, Order::OuterFirst, &|spec, turn| {
        let report = Report::new(spec);
        Job {
            context,
            spec,
            turn,
            claimed: &claimed,
        }
        .run(&report)
        .unwrap_or_else(|error| vec![report.failed(error)])
    });
    for report in &reports {
        metrics::count_steps(report.name.as_deref().unwrap_or_default(), &report.timings);
    }
    Ok(reports)
}

pub fn preflight(context: &Context, specs: &[VolumeSpec]) -> Result<()> {
    super::require_root()?;
    specs.iter().try_for_each(|spec| {
        let check = || {
            spec.require_mount()?;
            context.provider.tag_limits().check(&spec.selector.tags)?;
            if spec.create {
                context.provider.check_options(&spec.options)?;
            }
            if spec.disk.mount.is_some() {
                context.plan(spec).preflight()
            } else {
                Ok(())
            }
        };
        check().map_err(|error| spec.name.iter().fold(error, Error::at))
    })
}

struct Job<'a> {
    context: &'a Context,
    spec: &'a VolumeSpec,
    turn: Turn<'a>,
    /// The volumes that this run's selectors have led to.
    claimed: &'a Mutex<Vec<String>>,
}

impl Job<'_> {
    fn run(&self, report: &Report) -> Result<Vec<Report>> {
        let _lock = self.context.lock(&self.spec.selector.key())?;
        // Sealed first, the mount point is safe even if the volume never comes.
        if self.spec.disk.seal && self.spec.disk.mount.is_some() {
            (self.turn)()?;
            disk::seal(&self.context.plan(self.spec))?;
        }
        if self.spec.selector.no_attach {
            return Ok(vec![
                report
                    .clone()
                    .completed_by(|report| self.wait_and_mount(report)),
            ]);
        }
        Ok(
            match survey(self.context, self.context.cloud(), self.spec, true)? {
                Survey::Answered(parts) => {
                    let all_parts: Vec<_> =
                        parts.iter().filter_map(|part| part.name.clone()).collect();
                    side_by_side::each(parts, &|part| {
                        let report = report.for_part(part.name.as_deref());
                        vec![
                            report.completed_by(|report| {
                                self.claim_and_mount(part, &all_parts, report)
                            }),
                        ]
                    })
                }
                Survey::Remembered(volumes) => {
                    side_by_side::each(volumes, &|(record, device)| {
                        vec![report.for_record(&record).completed_by(|report| {
                            self.mount_from_record(&record, &device, report)
                        })]
                    })
                }
            },
        )
    }

    fn claim_and_mount(
        &self,
        Part { name, search, look }: Part<'_>,
        all_parts: &[String],
        report: &mut Report,
    ) -> Result<()> {
        let plan = self.context.plan(self.spec);
        if plan.mount.is_some() && !look.matches.iter().any(|volume| search.is_here(volume)) {
            self.refuse_other_mount(&search.node, &look.matches, &plan)?;
        }
        let node = search.node.clone();
        report.kops_cluster = search.kops.as_ref().map(|scope| scope.cluster.clone());
        report.private_ip = self.private_ip(&node);
        let mut key = Record::new(&node.id, &self.spec.selector.key(), name.as_deref());
        key.all_parts = all_parts.to_vec();
        let mut machine = ThisMachine::new(&key);
        let mut claim = Claim::new(self.context.cloud(), self.spec, search, &mut machine);
        let result = claim
            .run(look, &mut report.timings)
            .and_then(|claimed| self.mount(key, claimed, report));
        if let (Err(_), true, Some(volume)) =
            (&result, self.spec.detach_on_failure, &claim.attached)
        {
            self.undo_attachment(&node, volume, report)
                .unwrap_or_else(|error| log::warn!("{volume} stays attached: {error}"));
        }
        // From now on the record keeps a rerun from creating another.
        if result.is_ok() && !self.spec.selector.takes_any() {
            machine.set_intent(None);
        }
        result
    }

    fn wait_and_mount(&self, report: &mut Report) -> Result<()> {
        let (instance, claimed) = no_attach::wait(self.context, self.spec)?;
        self.mount(
            Record::new(&instance, &self.spec.selector.key(), None),
            claimed,
            report,
        )
    }

    fn mount_from_record(
        &self,
        record: &Record,
        device: &Device,
        report: &mut Report,
    ) -> Result<()> {
        let _lock = self.reserve(&record.volume)?;
        log::info!(
            "found {} as {} ({})",
            record.volume,
            device.path().display(),
            report.timings.finish("find")
        );
        report.device = Some(device.path().to_owned());
        let plan = report.place(self.context.plan(self.spec));
        (self.turn)()?;
        let facts = Facts {
            offline: true,
            ..Facts::default()
        };
        let file_system = disk::prepare(device, &plan, &facts, &mut report.timings)?;
        disk::mount(device, &plan, &file_system, &mut report.timings)?;
        (report.fs, report.mount) = (Some(file_system.kind.to_string()), plan.mount);
        Ok(())
    }

    fn mount(
        &self,
        key: Record,
        Claimed {
            mut volume,
            device,
            contested,
        }: Claimed<Device>,
        report: &mut Report,
    ) -> Result<()> {
        log::info!(
            "{} is attached as {} ({})",
            volume.id,
            device.path().display(),
            report.timings.finish("attach")
        );
        (report.volume, report.device) = (Some(volume.clone()), Some(device.path().to_owned()));
        let _lock = self.reserve(&volume.id)?;
        let plan = report.place(self.context.plan(self.spec));
        (self.turn)()?;
        let mut facts = facts(self.context, &key, &volume);
        facts.used_before = facts.used_before.or(contested);
        let file_system = disk::prepare(&device, &plan, &facts, &mut report.timings)?;
        (report.fs, report.formatted) = (Some(file_system.kind.to_string()), file_system.formatted);
        // Left on, the tag would permit a format of this volume after it is damaged.
        if plan.format == FormatPolicy::Tagged && volume.tags.remove(FORMAT_TAG.0).is_some() {
            self.context
                .cloud()
                .with_new_deadline(CLEAN_UP_TIME)
                .call(|cloud, deadline| {
                    cloud.remove_tags(&volume.id, &[FORMAT_TAG.0.into()], deadline)
                })?;
            report.volume = Some(volume.clone());
        }
        if let Some((recorded, _)) = self
            .context
            .records
            .volume_of(&key)
            .filter(|(recorded, _)| *recorded != volume.id)
        {
            log::warn!(
                "mounting {}, although this node last mounted {recorded}",
                volume.id
            );
        }
        disk::mount(&device, &plan, &file_system, &mut report.timings)?;
        report.mount = plan.mount;
        let mut record = key.of(&volume, &file_system);
        (record.private_ip, record.kops_cluster) =
            (report.private_ip.clone(), report.kops_cluster.clone());
        self.context.records.save(&record);
        Ok(())
    }

    /// Attaching is pointless if the mount point is taken. A stale list may hide that it is taken by us.
    fn refuse_other_mount(&self, node: &Node, matches: &[Volume], plan: &Plan) -> Result<()> {
        let Err(refusal) = disk::check_mount_point(plan, None) else {
            return Ok(());
        };
        let device = |volume| {
            host::find_device(
                &*self.context.provider,
                volume,
                &node.id,
                &self.spec.selector,
            )
            .ok()?
        };
        let is_ours = matches
            .iter()
            .filter_map(device)
            .any(|device| disk::check_mount_point(plan, Some(&device)).is_ok());
        if is_ours { Ok(()) } else { Err(refusal) }
    }

    /// Keeps other selectors, of this run and of others, off the volume.
    fn reserve(&self, volume: &str) -> Result<Option<files::Lock>> {
        {
            let mut claimed = self.claimed.lock().unwrap_or_else(PoisonError::into_inner);
            if claimed.iter().any(|id| id == volume) {
                return Err(Error::new(
                    Exit::Ambiguous,
                    format!("{volume} matches two of the configured volumes"),
                )
                .fix("Give each a tag of its own"));
            }
            claimed.push(volume.to_owned());
        }
        self.context.lock(volume)
    }

    fn private_ip(&self, node: &Node) -> Option<String> {
        let ask = || {
            let named = InstanceQuery::Named(std::slice::from_ref(&node.id));
            self.context
                .cloud()
                .try_once(|provider, deadline| provider.instances(named, deadline))?
                .pop()?
                .private_ip
        };
        self.spec
            .selector
            .kops
            .then(|| node.private_ip.clone().or_else(ask))
            .flatten()
    }

    fn undo_attachment(&self, node: &Node, id: &str, report: &mut Report) -> Result<()> {
        let volume = report.volume.clone().unwrap_or_else(|| Volume {
            id: id.into(),
            ..Volume::default()
        });
        if let Some(device) = host::find_device(
            &*self.context.provider,
            &volume,
            &node.id,
            &self.spec.selector,
        )? {
            disk::unmount_all(&device, self.context.deadline)?;
        }
        report.volume = detach_and_wait(
            self.context
                .cloud()
                .with_new_deadline(CLEAN_UP_TIME)
                .without_denial_retry(),
            id,
            &node.id,
            false,
        )?;
        (report.device, report.mount) = (None, None);
        Ok(())
    }
}

/// What the cloud and this node's records say about whether `volume` can be blank.
pub fn facts(context: &Context, key: &Record, volume: &Volume) -> Facts {
    let of_this_volume = || {
        let is_ours = |record: &Record| {
            record.instance == key.instance || key.instance == no_attach::UNKNOWN_INSTANCE
        };
        let record = context
            .records
            .all()
            .into_iter()
            .find(|record| record.volume == volume.id && is_ours(record))?;
        context.records.volume_of(&record)
    };
    let recorded = context.records.volume_of(key).or_else(of_this_volume);
    Facts {
        encrypted: volume.encrypted,
        source: volume.source.clone(),
        used_before: recorded
            .map(|(id, file)| format!("this node has mounted {id} before (the record is {file})")),
        format_tagged: volume
            .tags
            .get(FORMAT_TAG.0)
            .is_some_and(|value| value == FORMAT_TAG.1),
        offline: false,
    }
}
