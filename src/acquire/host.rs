//! Where a cloud's volume meets this kernel's device.

use std::time::{Duration, Instant, SystemTime};

use super::attach::Witness;
use super::claim::Host;
use super::{standby, with_grace};
use crate::clock::as_millis;
use crate::cloud::{Cloud, DevicePath, InstanceQuery, Volume};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Device, Watcher};
use crate::error::{Error, Exit, Result};
use crate::identity::{Locator, VolumeId};
use crate::note::Note;
use crate::state::locks;

/// By then the cloud lists the volume that was made by an agreement, which speaks for itself.
const AGREEMENT_LIFE: Duration = Duration::from_secs(60);
/// A holder is described this seldom, and this briefly, since only the log gains from it.
const INTRODUCTION_LIFE: Duration = Duration::from_secs(120);
const INTRODUCTION_TIME: Duration = Duration::from_secs(2);

/// How to recognise the disk of `volume`. `instance` is this machine.
pub(crate) fn locator(
    cloud: Cloud<'_>,
    volume: &Volume,
    instance: &str,
    device_path: DevicePath,
) -> Locator {
    cloud
        .disks()
        .locator(&volume.id, volume.attachment_to(instance), device_path)
}

/// The device of `volume`, if it is here now. `instance` is this machine.
pub(crate) fn find_device(
    cloud: Cloud<'_>,
    volume: &Volume,
    instance: &str,
    device_path: DevicePath,
) -> Result<Option<Device>> {
    let locator = locator(cloud, volume, instance, device_path);
    match disk::find(&locator)? {
        Some(device)
            if locator.has_others_name() && !confirm(cloud, &locator, instance, &device)? =>
        {
            Ok(None)
        }
        found => Ok(found),
    }
}

/// Whether the name by which `device` was found is still the volume's. It may have passed to another
/// disk between the description and the opening, but an open disk keeps it for as long as it lives.
pub(crate) fn confirm(
    cloud: Cloud<'_>,
    found_by: &Locator,
    instance: &str,
    device: &Device,
) -> Result<bool> {
    let Some(volume) = cloud.describe(&found_by.volume)? else {
        return Ok(false);
    };
    let now = locator(cloud, &volume, instance, DevicePath::Untrusted);
    Ok(now == *found_by && disk::is_located_by(device, found_by))
}

/// The volume to which the cloud now gives this name on `instance`.
pub(crate) fn volume_attached_as(
    cloud: Cloud<'_>,
    instance: &str,
    name: &str,
) -> Result<Option<VolumeId>> {
    let is_here = |volume: &Volume| volume.attachment_to(instance).is_some();
    let all = cloud
        .call(|provider, deadline| provider.volumes()?.list_in_reach(&[], &is_here, deadline))?;
    let found = all
        .into_iter()
        .find(|volume| described_name(volume, instance) == Some(name));
    Ok(found.map(|volume| volume.id))
}

pub(crate) fn described_name<'v>(volume: &'v Volume, instance: &str) -> Option<&'v str> {
    volume.attachment_to(instance)?.device.as_deref()
}

/// Whether a disk shows nothing of its volume, so that only a description or a record leads to it.
pub(crate) fn goes_by_attachment(cloud: Cloud<'_>) -> bool {
    let any = (cloud.disks()).locator(&VolumeId::new("0"), None, DevicePath::Untrusted);
    any.attachment_name().is_some()
}

/// A disk can come before any description has its name, which a later run needs from the record.
pub(super) fn note_name(volume: &mut Volume, instance: &str, device: &Device) {
    for attachment in &mut volume.attachments {
        if attachment.instance == instance
            && let Some(name) = device.attached_as()
        {
            attachment.device = Some(name.to_owned());
        }
    }
}

/// Guards the detach of a volume that has no known device here. A run that trusted the cloud's name
/// for its device may have mounted it.
pub(crate) fn refuse_if_mounted_by_name(
    cloud: Cloud<'_>,
    volume: &Volume,
    instance: &str,
) -> Result<()> {
    let Some(device) = disk::find(&locator(cloud, volume, instance, DevicePath::Trusted))? else {
        return Ok(());
    };
    let Some(mount) = disk::mounts_of(&device)?.into_iter().next() else {
        return Ok(());
    };
    let id = &volume.id;
    let what = format!(
        "the cloud calls {id} {}, which is mounted here, on {}",
        device.path().display(),
        mount.target.display()
    );
    let trust = match device.attached_as() {
        Some(_) => "",
        None => " --trust-device-path",
    };
    Err(Error::new(Exit::Unavailable, what).fix(format!(
        "If that is this volume, run volinit down --id {id}{trust}"
    )))
}

/// The kernel that volinit runs on, as the witness of attachments.
pub(crate) struct ThisMachine<'a> {
    context: &'a Context,
    cloud: Cloud<'a>,
    spec: &'a VolumeSpec,
    instance: &'a str,
    /// Started on the first wait, since a reboot needs none.
    watcher: Option<Watcher>,
    introduced: Option<Introduction>,
}

/// What was last learnt of a holder.
struct Introduction {
    instance: String,
    text: Option<String>,
    asked: Instant,
}

impl<'a> ThisMachine<'a> {
    pub(crate) fn new(context: &'a Context, spec: &'a VolumeSpec, instance: &'a str) -> Self {
        Self {
            context,
            cloud: context.cloud(),
            spec,
            instance,
            watcher: None,
            introduced: None,
        }
    }

    fn locator(&self, volume: &Volume) -> Locator {
        locator(
            self.cloud,
            volume,
            self.instance,
            self.spec.selector.device_path(),
        )
    }

    /// Whether a device that was found by an attachment's name is the volume.
    fn is_certain(&self, volume: &Volume, locator: &Locator, device: &Device) -> Result<bool> {
        // A name that no description gave is this run's own, and no other disk has had it.
        if device.attached_as().is_none() || described_name(volume, self.instance).is_none() {
            return Ok(true);
        }
        let records = self.context.ledger.records(Some(self.instance));
        let mut own = records.of_volume(&volume.id);
        if !own.any(|record| record.is_on(device, &self.spec.disk)) {
            return confirm(self.cloud, locator, self.instance, device);
        }
        if !locator.has_others_name() {
            return Ok(true);
        }
        // With no answer, a reboot would go by the record too.
        Ok(confirm(with_grace(self.cloud), locator, self.instance, device).unwrap_or(true))
    }
}

impl Witness for ThisMachine<'_> {
    type Proof = Device;

    fn wait_for(&mut self, volume: &Volume, limit: Duration) -> Result<Option<Device>> {
        let locator = self.locator(volume);
        let found = if limit.is_zero() {
            disk::find(&locator)?
        } else {
            let watcher = self.watcher.get_or_insert_with(Watcher::start);
            watcher.wait_for(&locator, limit)?
        };
        match found {
            Some(device) if !self.is_certain(volume, &locator, &device)? => {
                log::debug!("{} is no longer {}", device.path().display(), volume.id);
                drop(device);
                self.cloud.clock.sleep(limit);
                Ok(None)
            }
            found => Ok(found),
        }
    }

    fn relies_on_descriptions(&self, volume: &Volume) -> bool {
        self.locator(volume).relies_on_descriptions()
    }
}

impl Host for ThisMachine<'_> {
    fn first_present(&self, volumes: &[Volume]) -> Option<VolumeId> {
        let locators: Vec<_> = volumes.iter().map(|volume| self.locator(volume)).collect();
        disk::first_present(&locators).map(|locator| locator.volume.clone())
    }

    fn has_mounted(&self, volume: &Volume) -> Result<bool> {
        match disk::find(&self.locator(volume))? {
            Some(device) => Ok(!disk::mounts_of(&device)?.is_empty()),
            None => Ok(false),
        }
    }

    fn agree_on(&self, topic: &str, proposal: &str) -> String {
        let _lock = locks::take_turn(topic, self.cloud.deadline);
        let note = Note::<(String, u64)>::named(format!("{topic}.agreed"));
        let now = as_millis(SystemTime::now());
        if let Some((answer, since)) = note.read()
            && u128::from(now.abs_diff(since)) < AGREEMENT_LIFE.as_millis()
        {
            return answer;
        }
        note.write(&(proposal.to_owned(), now));
        proposal.to_owned()
    }

    fn give_way(&self) -> Result<()> {
        standby::give_way(self.cloud)
    }

    fn introduce(&mut self, instance: &str) -> Option<String> {
        // Where calls are few, they are kept for the volume itself.
        let may_ask_again = self.cloud.profile().budget.is_none();
        self.introduced.take_if(|last| {
            last.instance != instance || (may_ask_again && last.asked.elapsed() > INTRODUCTION_LIFE)
        });
        let cloud = self.cloud.within(INTRODUCTION_TIME);
        let introduction = self.introduced.get_or_insert_with(|| {
            let query = InstanceQuery::Named(&[instance.to_owned()]);
            let found =
                cloud.try_once(|provider, deadline| provider.account()?.instances(query, deadline));
            let text = found
                .and_then(|mut found| found.pop())
                .map(|holder| holder.introduction());
            Introduction {
                instance: instance.to_owned(),
                text,
                asked: Instant::now(),
            }
        });
        introduction.text.clone()
    }
}
