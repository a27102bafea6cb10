//! What `down` is to take away for one configured volume. It changes nothing.

use std::path::Path;

use super::identity::{by_device_alone, local_name_of, refuse_reused_name, volume_of};
use super::{Extent, published_record};
use crate::acquire::{self, Located, Next, Origin, Remembered, host, kops};
use crate::address::{self, Seen, Wanted};
use crate::cloud::{DevicePath, Volume};
use crate::commands::shared::report::Report;
use crate::commands::shared::vigil;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Ailment, Leaving, Occupant};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::logging;
use crate::state::leaving;
use crate::state::record::Record;

/// One volume on its way down.
pub(super) struct Departure {
    pub report: Report,
    pub leaving: Option<Leaving>,
    /// By which a LUKS volume is opened again, if `down` fails.
    pub spec: Option<VolumeSpec>,
    /// What is released before the detach.
    pub addresses: Vec<Seen>,
    /// This instance, if the volume is to be detached from it.
    detach_from: Option<String>,
    /// Whether the cloud has been asked for that.
    pub is_requested: bool,
    /// The volume and instance whose records go once it is down.
    pub forgets: Option<(VolumeId, String)>,
}

impl Departure {
    fn idle(report: Report) -> Self {
        Self {
            report,
            leaving: None,
            spec: None,
            addresses: Vec::new(),
            detach_from: None,
            is_requested: false,
            forgets: None,
        }
    }

    /// The volume, if anything is to be done to it.
    pub(super) fn volume_id(&self) -> Option<&VolumeId> {
        if self.leaving.is_none() && self.detach_from.is_none() {
            return None;
        }
        self.report.volume.as_ref().map(|volume| &volume.id)
    }

    /// The volume whose addresses may lead here, though the selector may no longer find it.
    pub(super) fn addressed_volume(&self, context: &Context, spec: &VolumeSpec) -> Option<Volume> {
        let found = self.report.volume.clone();
        found.or_else(|| Some(published_record(context, spec)?.to_volume()))
    }

    pub(super) fn detachment(&self) -> Option<(Volume, String)> {
        Some((self.report.volume.clone()?, self.detach_from.clone()?))
    }
}

pub(super) struct Survey<'a> {
    context: &'a Context,
    spec: &'a VolumeSpec,
    extent: Extent,
}

impl<'a> Survey<'a> {
    pub(super) fn new(context: &'a Context, spec: &'a VolumeSpec, extent: Extent) -> Self {
        // What volinit did not attach, it does not detach.
        let extent = if spec.selector.no_attach {
            Extent::Unmount
        } else {
            extent
        };
        Self {
            context,
            spec,
            extent,
        }
    }

    /// A failure is logged, and becomes a departure with nothing but its report.
    pub(super) fn run(&self) -> Vec<Departure> {
        if let Some(name) = &self.spec.name {
            logging::set_subject(name);
        }
        self.departures()
            .and_then(|departures| self.with_other_dead_mounts(departures))
            .and_then(|departures| self.with_addresses(departures))
            .unwrap_or_else(|error| vec![Departure::idle(Report::new(self.spec).failed(error))])
    }

    /// Those that are not on the configured mount point: of `--kops`, or from before an edit.
    fn with_other_dead_mounts(&self, mut departures: Vec<Departure>) -> Result<Vec<Departure>> {
        for trouble in vigil::troubles_of(self.spec)? {
            let (Ailment::DiskGone, Some(number)) = (trouble.ailment, trouble.device) else {
                continue;
            };
            let mut leaving = departures.iter().filter_map(|one| one.leaving.as_ref());
            if !leaving.any(|one| one.dead_mount() == Some(number)) {
                let mut departure = Departure::idle(Report::new(self.spec));
                departure.leaving = Some(Leaving::DeadMount(number));
                departures.push(departure);
            }
        }
        Ok(departures)
    }

    fn with_addresses(&self, mut departures: Vec<Departure>) -> Result<Vec<Departure>> {
        for departure in departures
            .iter_mut()
            .filter(|_| self.extent == Extent::Detach)
        {
            let Some(volume) = departure.addressed_volume(self.context, self.spec) else {
                continue;
            };
            match Wanted::to_release(&self.spec.addresses, &volume) {
                Ok(Some(wanted)) => {
                    departure.addresses = address::survey(self.context.cloud(), &wanted)?
                }
                Ok(None) => {}
                Err(error) => log::warn!("releasing no address: {error}"),
            }
            // Without the volume, a stale look at the interface could cost its new holder the Elastic IP.
            if departure.detach_from.is_none() {
                departure
                    .addresses
                    .retain(|(address, _)| !address.is_on_interface());
            }
        }
        Ok(departures)
    }

    fn departures(&self) -> Result<Vec<Departure>> {
        let Some(directory) = &self.spec.disk.mount else {
            return self.by_selector();
        };
        let Some(occupant) = disk::occupant(directory)? else {
            return self.by_selector();
        };
        // The selector or the tags may have changed since, so what is mounted comes first.
        for record in self.records_for(directory) {
            match acquire::device_of(self.context, self.spec, &record) {
                Some(_) if !self.can_go_by(&record) => {}
                Some(device) if occupant.is_on(&device) => {
                    return Ok(vec![
                        self.departure(Located::from_record(Remembered { record, device }))?,
                    ]);
                }
                Some(device) if occupant.disk.is_none() => {
                    let returned = Leaving::Returned(occupant.number, device.clone());
                    let located = Located::from_record(Remembered { record, device });
                    let mut departure = self.departure(located)?;
                    departure.leaving = Some(returned);
                    return Ok(vec![departure]);
                }
                None if self.is_dead_mount(&occupant, &record) => {
                    return Ok(vec![self.clear(&occupant, &record)?]);
                }
                _ => {}
            }
        }
        let departures = self.by_selector()?;
        let is_leaving = departures.iter().any(|departure| {
            matches!(&departure.leaving, Some(Leaving::Disk(device)) if occupant.is_on(device))
        });
        if !is_leaving {
            let directory = directory.display();
            let what = format!(
                "{directory} is mounted from {}, which is not a volume that {} selects",
                occupant.source.display(),
                self.spec.selector
            );
            return Err(Error::new(Exit::Refused, what)
                .fix(format!("Check the selector, or run `umount {directory}`")));
        }
        Ok(departures)
    }

    fn records_for(&self, directory: &Path) -> Vec<Record> {
        let selector = &self.spec.selector;
        let records = self.context.ledger.records(None);
        let own = records.for_selector(selector.key());
        let mut found = Vec::from_iter(own.chain(records.at_path(directory)).cloned());
        found.dedup();
        found.retain(|record| self.may_select(record));
        found
    }

    fn may_select(&self, record: &Record) -> bool {
        let (cloud, selector) = (self.context.cloud(), &self.spec.selector);
        let takes_names = !selector.no_attach && host::goes_by_attachment(cloud);
        let is_its =
            |id: &VolumeId| record.volume == *id || (takes_names && record.has_volume_name(id));
        selector.id.as_ref().is_none_or(is_its)
    }

    /// The name that `--no-attach` recorded is enough to unmount by. To the API it could mean another volume.
    fn can_go_by(&self, record: &Record) -> bool {
        self.extent == Extent::Unmount
            || record.is_described()
            || !host::goes_by_attachment(self.context.cloud())
    }

    /// Whether the recorded volume, whose disk is gone, left this mount behind.
    fn is_dead_mount(&self, occupant: &Occupant, record: &Record) -> bool {
        let Some(mounted) = &occupant.disk else {
            return true;
        };
        let cloud = self.context.cloud();
        // A live disk with no serial may be this volume, under a name that the run does not trust.
        let volume = record.to_volume();
        let locator = host::locator(cloud, &volume, &record.instance, DevicePath::Trusted);
        // An attachment's name says nothing here: its disk would show it, and another may have it by now.
        let is_named =
            locator.attachment_name().is_none() && matches!(disk::find(&locator), Ok(Some(_)));
        let disks = cloud.without_api().unwrap_or(cloud).disks();
        if is_named || disks.identify(&mounted.labels).is_some() {
            return false;
        }
        match disk::peek(&mounted.device, &self.spec.disk) {
            Ok(found) => record.recognises(&found),
            Err(_) => true,
        }
    }

    fn clear(&self, occupant: &Occupant, record: &Record) -> Result<Departure> {
        log::warn!(
            "{} was taken away while it was mounted, so its last writes may be lost",
            record.volume
        );
        let mut volume = Volume {
            tags: record.to_volume().tags,
            ..Volume::undescribed(record.volume.clone())
        };
        let mut departure = Departure::idle(Report::new(self.spec));
        departure.leaving = Some(Leaving::DeadMount(occupant.number));
        if self.extent == Extent::Detach && self.can_go_by(record) {
            let cloud = self.context.cloud();
            volume = cloud.describe(&record.volume)?.unwrap_or(volume);
            // It may have come back under another name.
            if host::goes_by_attachment(cloud) {
                host::refuse_if_mounted_by_name(cloud, &volume, &record.instance)?;
            }
            departure.detach_from = volume
                .attachment_to(&record.instance)
                .map(|_| record.instance.clone());
            departure.forgets = Some((record.volume.clone(), record.instance.clone()));
        }
        departure.report.volume = Some(volume);
        Ok(departure)
    }

    fn by_selector(&self) -> Result<Vec<Departure>> {
        let mut found = self.find()?;
        if self.extent == Extent::Detach && self.await_arrivals(&found)? {
            found = self.find()?;
        }
        found
            .into_iter()
            .map(|located| self.departure(located))
            .collect()
    }

    /// A killed `up` may have asked for a volume that still shows as free. Says whether it had.
    fn await_arrivals(&self, found: &[Located]) -> Result<bool> {
        let mut has_waited = false;
        for located in found {
            if let (Some(volume), Next::Attach) = (&located.volume, &located.next) {
                has_waited |= acquire::await_arrival(self.context.cloud(), &volume.id)?;
            }
        }
        Ok(has_waited)
    }

    fn departure(&self, located: Located) -> Result<Departure> {
        let mut departure = Departure::idle(Report {
            offline: false,
            ..Report::of(self.spec, &located)
        });
        let (Some(volume), Next::Use) = (&located.volume, &located.next) else {
            log::info!(
                "no volume that matches {} is attached here",
                self.spec.selector
            );
            // An earlier run may have been killed between the detach and dropping the record.
            if self.extent == Extent::Detach {
                departure.forgets = located
                    .volume
                    .map(|volume| (volume.id, located.key.instance));
            }
            return Ok(departure);
        };
        departure.spec = Some(self.spec.clone());
        match &located.device {
            Some(device) => departure.leaving = Some(Leaving::Disk(device.clone())),
            None => self.refuse_unrecognised_mount(volume, &located.key.instance)?,
        }
        if self.extent == Extent::Detach {
            let cloud = self.context.cloud();
            let instance = cloud.node()?.id;
            // A cloud that is out of reach should show before anything is unmounted, unless the node is leaving anyway.
            if located.origin != Origin::Described && !leaving::unfinished().exists() {
                let described = cloud.describe(&volume.id)?;
                if let Some(device) = &located.device {
                    refuse_reused_name(cloud, &instance, device, described.as_ref())?;
                }
            }
            departure.forgets = Some((volume.id.clone(), instance.clone()));
            departure.detach_from = Some(instance);
        }
        Ok(departure)
    }

    /// With no device known, whatever is on the mount point may be this volume under another name.
    fn refuse_unrecognised_mount(&self, volume: &Volume, instance: &str) -> Result<()> {
        let site = self.context.site();
        disk::check_mount_point(None, &kops::plan_for(self.spec, Some(volume), site), site)?;
        host::refuse_if_mounted_by_name(self.context.cloud(), volume, instance)
    }

    /// What `up` mounted is known from the record, so that unmounting seldom needs the cloud.
    fn find(&self) -> Result<Vec<Located>> {
        let mut remembered = acquire::remembered(self.context, self.spec, None);
        let count = remembered.len();
        remembered.retain(|one| self.can_go_by(&one.record));
        let needs_answer = remembered.len() < count;
        let are_all_mounted = remembered
            .iter()
            .all(|one| disk::is_mounted(&one.device).unwrap_or(false));
        let recorded: Vec<_> = remembered.into_iter().map(Located::from_record).collect();
        // The tags may have moved to another volume since.
        if !recorded.is_empty()
            && are_all_mounted
            && (self.extent == Extent::Unmount || !self.spec.selector.kops)
        {
            return Ok(recorded);
        }

        let cloud = match self.extent {
            Extent::Unmount => acquire::with_grace(self.context.cloud()),
            Extent::Detach => self.context.cloud(),
        };
        match acquire::locate(self.context, cloud, self.spec) {
            Ok(found)
                if needs_answer && found.iter().any(|one| one.origin != Origin::Described) =>
            {
                let what = format!(
                    "only the cloud can say which volume {} is",
                    self.spec.selector
                );
                Err(Error::new(Exit::Cloud, what).fix("Run it again, or add --keep-attached"))
            }
            // The volume may have lost its tags since it was mounted.
            Ok(found) if !recorded.is_empty() && found.iter().all(|one| one.next != Next::Use) => {
                Ok(recorded)
            }
            Err(error)
                if self.extent == Extent::Unmount
                    && matches!(error.exit, Exit::Cloud | Exit::Usage) =>
            {
                self.find_without_cloud(error)
            }
            found => found,
        }
    }

    /// With neither a record nor the cloud, the ID or the mount point may still tell what to unmount.
    fn find_without_cloud(&self, cloud_error: Error) -> Result<Vec<Located>> {
        if host::goes_by_attachment(self.context.cloud()) {
            return self.find_without_description(cloud_error);
        }
        let id = match (&self.spec.selector.id, &self.spec.disk.mount) {
            (Some(id), _) => id.clone(),
            (None, Some(directory)) => match disk::mounted_at(directory) {
                Ok(Some(mounted)) => volume_of(self.context, &mounted).ok_or(cloud_error)?,
                Ok(None) => return Ok(Vec::new()),
                Err(_) => return Err(cloud_error),
            },
            (None, None) => return Err(cloud_error),
        };
        self.find_by_device(id)
    }

    /// The same, where an ID leads to no disk but through a record.
    fn find_without_description(&self, cloud_error: Error) -> Result<Vec<Located>> {
        let selector = &self.spec.selector;
        let records = self.context.ledger.records(None);
        let mut own = records
            .iter()
            .filter(|record| selector.id.is_some() && self.may_select(record));
        let found = own.find_map(|record| {
            let device = acquire::device_of(self.context, self.spec, record)?;
            Some(Remembered {
                record: record.clone(),
                device,
            })
        });
        if let Some(remembered) = found {
            return Ok(vec![Located::from_record(remembered)]);
        }
        let Some(directory) = &self.spec.disk.mount else {
            return Err(cloud_error);
        };
        match disk::mounted_at(directory) {
            Ok(None) => Ok(Vec::new()),
            // A record would have led to the disk, if that were its volume.
            Ok(Some(mounted))
                if selector.id.is_none() && self.records_for(directory).is_empty() =>
            {
                self.find_by_device(local_name_of(self.context, &mounted).ok_or(cloud_error)?)
            }
            _ => Err(cloud_error),
        }
    }

    fn find_by_device(&self, id: VolumeId) -> Result<Vec<Located>> {
        let spec = VolumeSpec {
            selector: by_device_alone(id),
            ..self.spec.clone()
        };
        acquire::locate(self.context, self.context.cloud(), &spec)
    }
}
