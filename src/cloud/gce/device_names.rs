//! The names under which disks are attached, which are all that the guest sees of them.

use std::sync::{Mutex, PoisonError};

use super::names::is_number;
use crate::cloud::platforms::GOOGLE;
use crate::cloud::{Attachment, DevicePath, Disks};
use crate::identity::{DiskLabels, Locator, VolumeId};

const PREFIX: &str = "volinit-";

/// Each process has names of its own, so a device that has one is the disk that this process asked for.
pub(super) struct DeviceNames {
    nonce: u32,
    /// The disks that were asked for by name, so that another may have come. Only a description leads to them.
    in_doubt: Mutex<Vec<VolumeId>>,
}

impl DeviceNames {
    pub(super) fn new() -> Self {
        Self {
            nonce: fastrand::u32(..),
            in_doubt: Mutex::default(),
        }
    }

    pub(super) fn of(&self, volume: &VolumeId) -> String {
        format!("{PREFIX}{volume}-{:08x}", self.nonce)
    }

    pub(super) fn set_doubt(&self, volume: &VolumeId, is_in_doubt: bool) {
        let mut all = self.in_doubt.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|other| other != volume);
        if is_in_doubt {
            all.push(volume.clone());
        }
    }

    pub(super) fn is_in_doubt(&self, volume: &VolumeId) -> bool {
        self.in_doubt
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .contains(volume)
    }
}

impl Disks for DeviceNames {
    fn locator(
        &self,
        volume: &VolumeId,
        attachment: Option<&Attachment>,
        _: DevicePath,
    ) -> Locator {
        match attachment.and_then(|attachment| attachment.device.as_ref()) {
            Some(described) => GOOGLE.named(volume, described),
            None if self.is_in_doubt(volume) => {
                GOOGLE.named(volume, &(self.of(volume) + "-unconfirmed"))
            }
            None => GOOGLE.named(volume, &self.of(volume)),
        }
    }

    fn identify(&self, labels: &DiskLabels) -> Option<VolumeId> {
        let name = GOOGLE.identify(labels)?;
        let (id, _nonce) = name.as_str().strip_prefix(PREFIX)?.split_once('-')?;
        is_number(id).then(|| VolumeId::new(id))
    }
}
