//! Where a cloud's volume meets this kernel's device.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::claim::Host;
use super::record::Record;
use crate::cloud::{DeviceHint, Provider, Volume};
use crate::config::Selector;
use crate::disk::{self, Device, Identity, Locator, Watcher};
use crate::error::{Error, Exit, Result};
use crate::files;

const INTENT_SUFFIX: &str = ".attaching";

pub fn identity(volume: &str, hint: &DeviceHint) -> Identity {
    let locator = match hint.clone() {
        DeviceHint::None => Locator::Serial,
        DeviceHint::BackingFile(image) => Locator::BackingFile(image),
        DeviceHint::Name { path, may_format } => Locator::Name { path, may_format },
    };
    Identity {
        volume_id: volume.to_owned(),
        locator,
    }
}

/// The device of `volume`, if it is here now. `instance` is this machine.
pub fn find_device(
    provider: &dyn Provider,
    volume: &Volume,
    instance: &str,
    selector: &Selector,
) -> Result<Option<Device>> {
    disk::find(&identity(
        &volume.id,
        &provider.device_hint(volume, instance, selector.trust_device_path),
    ))
}

/// Before detaching a volume that has no known device here: a run that trusted the cloud's name may have mounted it.
pub fn refuse_if_mounted_by_name(
    provider: &dyn Provider,
    volume: &Volume,
    instance: &str,
) -> Result<()> {
    let Some(device) = disk::find(&identity(
        &volume.id,
        &provider.device_hint(volume, instance, true),
    ))?
    else {
        return Ok(());
    };
    let Some(mount) = disk::mounts_of(&device)?.into_iter().next() else {
        return Ok(());
    };
    let (id, path, directory) = (&volume.id, device.path().display(), mount.target.display());
    Err(Error::new(
        Exit::Unavailable,
        format!("the cloud calls {id} {path}, which is mounted here, on {directory}"),
    )
    .fix(format!(
        "If that is this volume, run volinit down --id {id} --trust-device-path"
    )))
}

/// Once `volume` is detached, no selector's rerun has to reckon with it.
pub fn forget_intents(volume: &str) {
    let directory = Path::new(files::RUN_DIR);
    let names = files::names_in(directory).unwrap_or_default();
    for file in names
        .iter()
        .filter(|name| name.ends_with(INTENT_SUFFIX))
        .map(|name| directory.join(name))
    {
        if files::read_utf8(&file).is_ok_and(|named| named == volume) {
            let _ = std::fs::remove_file(file);
        }
    }
}

pub struct ThisMachine {
    watcher: Option<Watcher>,
    intent_file: PathBuf,
}

impl ThisMachine {
    /// For claiming the volume of `key`'s selector and part.
    pub fn new(key: &Record) -> Self {
        let claim =
            crate::text::fingerprint(&[&key.selector, key.part.as_deref().unwrap_or_default()]);
        Self {
            watcher: None,
            intent_file: Path::new(files::RUN_DIR).join(claim + INTENT_SUFFIX),
        }
    }
}

impl Host for ThisMachine {
    type Device = Device;

    fn device(
        &mut self,
        volume: &str,
        hint: &DeviceHint,
        limit: Duration,
    ) -> Result<Option<Device>> {
        match limit {
            Duration::ZERO => disk::find(&identity(volume, hint)),
            limit => self
                .watcher
                .get_or_insert_with(Watcher::start)
                .wait_for(&identity(volume, hint), limit),
        }
    }

    fn first_present<'v>(&self, volumes: &[&'v str]) -> Option<&'v str> {
        disk::first_present(volumes)
    }

    fn intent(&self) -> Option<String> {
        files::read_utf8(&self.intent_file).ok()
    }

    fn intent_age(&self) -> Duration {
        let written = self.intent_file.metadata().and_then(|file| file.modified());
        written
            .ok()
            .and_then(|written| written.elapsed().ok())
            .unwrap_or(Duration::MAX)
    }

    /// It has only to outlive a kill: after a reboot, the device itself tells.
    fn set_intent(&mut self, volume: Option<&str>) {
        let noted = match volume {
            Some(volume) => files::write_atomically(&self.intent_file, volume.as_bytes()),
            None => std::fs::remove_file(&self.intent_file),
        };
        noted.unwrap_or_else(|cause| log::debug!("{}: {cause}", self.intent_file.display()));
    }
}
