//! `volinit down`: `up` in reverse. It finds the volume, unmounts all of it, detaches it, and drops the record.

use std::path::Path;

use super::shared::machine::require_root;
use super::shared::report::Report;
use super::shared::side_by_side;
use crate::acquire::{self, CLOUD_GRACE, Located, Next, host, kops};
use crate::cloud::{DetachMode, DevicePath, Volume};
use crate::config::{Selector, VolumeSpec};
use crate::context::Context;
use crate::disk::{self, Mounted};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;

/// How far down a volume is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// It stays attached, so the cloud is seldom needed.
    Unmount,
    Detach,
}

pub(crate) fn down(context: &Context, specs: &[VolumeSpec], extent: Extent) -> Result<Vec<Report>> {
    require_root()?;
    Ok(side_by_side::for_each_spec(specs, &|spec, order| {
        // What volinit did not attach, it does not detach.
        let extent = if spec.selector.no_attach {
            Extent::Unmount
        } else {
            extent
        };
        let job = DownJob {
            context,
            spec,
            extent,
        };
        let _lock = context.lock(&spec.selector.key())?;
        order.wait_for_inner()?;
        Ok(side_by_side::map(job.find()?, &|located| {
            let report = Report {
                offline: false,
                ..Report::of(spec, &located)
            };
            report.completed_by(|report| job.take_down(located, report))
        }))
    }))
}

/// The work for one configured volume.
struct DownJob<'a> {
    context: &'a Context,
    spec: &'a VolumeSpec,
    extent: Extent,
}

impl DownJob<'_> {
    fn take_down(&self, mut located: Located, report: &mut Report) -> Result<()> {
        let (Some(volume), Next::Use) = (&located.volume, &located.next) else {
            self.note_nothing_attached(&located);
            return Ok(());
        };
        let _lock = self.context.lock(volume.id.as_str())?;

        // The device is closed before the detach, since a loop or Xen device stays while it is open.
        match located.device.take() {
            Some(device) => disk::unmount_all(&device, self.context.site().deadline)?,
            None => self.refuse_unrecognised_mount(volume, &located.key.instance)?,
        }
        if self.extent == Extent::Unmount {
            return Ok(());
        }

        let cloud = self.context.cloud();
        let instance = cloud.node()?.id;
        if let Some(detached) =
            acquire::detach_and_wait(cloud, &volume.id, &instance, DetachMode::Orderly)?
        {
            report.volume = Some(detached);
        }
        report.device = None;

        self.context.records.forget(&instance, &volume.id);
        Ok(())
    }

    fn note_nothing_attached(&self, located: &Located) {
        log::info!(
            "no volume that matches {} is attached here",
            self.spec.selector
        );
        // An earlier run may have been killed between the detach and dropping the record.
        if self.extent == Extent::Detach
            && let Some(volume) = &located.volume
        {
            self.context
                .records
                .forget(&located.key.instance, &volume.id);
        }
    }

    /// With no device known, whatever is on the mount point may be this volume under another name.
    fn refuse_unrecognised_mount(&self, volume: &Volume, instance: &str) -> Result<()> {
        let site = self.context.site();
        disk::check_mount_point(None, &kops::plan_for(self.spec, Some(volume), site), site)?;
        host::refuse_if_mounted_by_name(self.context.cloud(), volume, instance)
    }

    /// What `up` mounted is known from the record, so that unmounting seldom needs the cloud.
    fn find(&self) -> Result<Vec<Located>> {
        let remembered = acquire::remembered(self.context, self.spec, None);
        let are_all_mounted = remembered
            .iter()
            .all(|one| disk::is_mounted(&one.device).unwrap_or(false));
        let recorded: Vec<_> = remembered.into_iter().map(Located::from_record).collect();
        if self.extent == Extent::Unmount && !recorded.is_empty() && are_all_mounted {
            return Ok(recorded);
        }

        let cloud = match self.extent {
            Extent::Unmount => self
                .context
                .cloud()
                .within(CLOUD_GRACE)
                .without_denial_retry(),
            Extent::Detach => self.context.cloud(),
        };
        match acquire::locate(self.context, cloud, self.spec) {
            // The volume may have lost its tags since it was mounted.
            Ok(found) if !recorded.is_empty() && found.iter().all(|one| one.next != Next::Use) => {
                Ok(recorded)
            }
            Err(error) if self.extent == Extent::Unmount && error.exit == Exit::Cloud => {
                self.find_without_cloud(error)
            }
            found => found,
        }
    }

    /// With neither a record nor the cloud, the ID or the mount point may still tell what to unmount.
    fn find_without_cloud(&self, cloud_error: Error) -> Result<Vec<Located>> {
        let id = match (&self.spec.selector.id, &self.spec.disk.mount) {
            (Some(id), _) => id.clone(),
            (None, Some(directory)) => match disk::mounted_at(directory) {
                Ok(Some(mounted)) => identify(self.context, &mounted).ok_or(cloud_error)?,
                Ok(None) => return Ok(Vec::new()),
                Err(_) => return Err(cloud_error),
            },
            (None, None) => return Err(cloud_error),
        };
        let spec = VolumeSpec {
            selector: by_device_alone(id),
            ..self.spec.clone()
        };
        acquire::locate(self.context, self.context.cloud(), &spec)
    }
}

/// `down --mount DIR`, with nothing else to say which volume is meant.
pub(crate) fn down_directory(
    context: &Context,
    directory: &Path,
    extent: Extent,
) -> Result<Vec<Report>> {
    require_root()?;
    let Some(mounted) = disk::mounted_at(directory)? else {
        log::info!("nothing is mounted at {}", directory.display());
        if extent == Extent::Detach {
            warn_of_idle_volumes(context);
        }
        return Ok(Vec::new());
    };
    let Some(id) = identify(context, &mounted) else {
        let what = format!(
            "{} is mounted from {}, which names no volume",
            directory.display(),
            mounted.device.path().display()
        );
        return Err(
            Error::new(Exit::Refused, what).fix("Give --tag or --id as well, or use umount")
        );
    };
    if mounted.is_bind && disk::mounts_of(&mounted.device)?.len() > 1 {
        disk::unmount(directory)?;
        return report_remaining_mount(context, id, &mounted);
    }
    // A loop or Xen device cannot be detached while it is open.
    drop(mounted);
    let selector = Selector {
        id: Some(id),
        ..Selector::default()
    };
    down(
        context,
        &[VolumeSpec {
            selector,
            ..VolumeSpec::default()
        }],
        extent,
    )
}

fn report_remaining_mount(
    context: &Context,
    id: VolumeId,
    mounted: &Mounted,
) -> Result<Vec<Report>> {
    let spec = VolumeSpec {
        selector: by_device_alone(id),
        ..VolumeSpec::default()
    };
    let mut reports = Vec::new();
    for located in acquire::locate(context, context.cloud(), &spec)? {
        reports.push(
            Report::of(&spec, &located)
                .completed_by(|report| report.note_first_mount(&mounted.device)),
        );
    }
    Ok(reports)
}

/// A selector that finds the volume with no cloud.
fn by_device_alone(id: VolumeId) -> Selector {
    Selector {
        id: Some(id),
        no_attach: true,
        ..Selector::default()
    }
}

/// An earlier run may have ended between the unmount and the detach, and the directory no longer names the volume.
fn warn_of_idle_volumes(context: &Context) {
    for record in context.records.all() {
        if let Ok(Some(device)) = host::find_device(
            context.cloud(),
            &record.to_volume(),
            &record.instance,
            DevicePath::Untrusted,
        ) && disk::is_mounted(&device) == Ok(false)
        {
            log::warn!(
                "{0} is attached but not mounted; volinit down --id {0} detaches it",
                record.volume
            );
        }
    }
}

/// A disk may show only the start of its ID. The records, or else the cloud's list, then give the rest.
fn identify(context: &Context, mounted: &Mounted) -> Option<VolumeId> {
    let cloud = context.cloud().within(CLOUD_GRACE).without_denial_retry();
    if let Some(id) = cloud.disks().identify(&mounted.labels) {
        return Some(id);
    }
    let recorded = context
        .records
        .all()
        .into_iter()
        .map(|record| record.volume);
    let listed = std::iter::once_with(|| cloud.list(&[]).unwrap_or_default()).flatten();
    recorded.chain(listed.map(|volume| volume.id)).find(|id| {
        disk::is_located_by(
            &mounted.device,
            &cloud.disks().locator(id, None, DevicePath::Untrusted),
        )
    })
}
