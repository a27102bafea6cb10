//! Where a cloud's volume meets this kernel's device.

use std::time::{Duration, Instant, SystemTime};

use super::attach::Witness;
use super::claim::Host;
use super::standby;
use crate::clock::as_millis;
use crate::cloud::{Cloud, DevicePath, InstanceQuery, Volume};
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
    disk::find(&locator(cloud, volume, instance, device_path))
}

/// Guards the detach of a volume that has no known device here. A run that trusted the cloud's name
/// for its device may have mounted it.
pub(crate) fn refuse_if_mounted_by_name(
    cloud: Cloud<'_>,
    volume: &Volume,
    instance: &str,
) -> Result<()> {
    let Some(device) = find_device(cloud, volume, instance, DevicePath::Trusted)? else {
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
    Err(Error::new(Exit::Unavailable, what).fix(format!(
        "If that is this volume, run volinit down --id {id} --trust-device-path"
    )))
}

/// The kernel that volinit runs on, as the witness of attachments.
pub(crate) struct ThisMachine<'a> {
    cloud: Cloud<'a>,
    instance: &'a str,
    device_path: DevicePath,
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
    pub(crate) fn new(cloud: Cloud<'a>, instance: &'a str, device_path: DevicePath) -> Self {
        Self {
            cloud,
            instance,
            device_path,
            watcher: None,
            introduced: None,
        }
    }

    fn locator(&self, volume: &Volume) -> Locator {
        locator(self.cloud, volume, self.instance, self.device_path)
    }
}

impl Witness for ThisMachine<'_> {
    type Proof = Device;

    fn wait_for(&mut self, volume: &Volume, limit: Duration) -> Result<Option<Device>> {
        let locator = self.locator(volume);
        if limit.is_zero() {
            return disk::find(&locator);
        }
        self.watcher
            .get_or_insert_with(Watcher::start)
            .wait_for(&locator, limit)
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
        self.introduced
            .take_if(|last| last.instance != instance || last.asked.elapsed() > INTRODUCTION_LIFE);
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
