//! Cinder's volume IDs, and how a guest's disks show them.

use uuid::fmt::Hyphenated;

use crate::cloud::{Attachment, DevicePath, Disks};
use crate::identity::{Clue, DeviceName, DiskLabels, Locator, VolumeId};

/// virtio cuts a serial to this length.
const VIRTIO_SERIAL_LENGTH: usize = 20;

/// How this server shows its Cinder volumes.
pub(crate) struct CinderDisks {
    /// `cloud.conf` has `trust-device-path`.
    pub always_trusts_device_path: bool,
}

pub(crate) fn is_uuid(text: &str) -> bool {
    text.parse::<Hyphenated>().is_ok()
}

pub(crate) fn parse_id(text: &str) -> Option<VolumeId> {
    Some(VolumeId::new(text.parse::<Hyphenated>().ok()?.to_string()))
}

/// SCSI shows the whole UUID, a world-wide name has it without dashes, and virtio shows its start.
pub(crate) fn serials(volume: &VolumeId) -> Vec<String> {
    let id = volume.as_str();
    let mut serials = vec![id.to_owned(), id.replace('-', "")];
    if is_uuid(id) {
        serials.push(id[..VIRTIO_SERIAL_LENGTH].to_owned());
    }
    serials
}

impl Disks for CinderDisks {
    fn locator(
        &self,
        volume: &VolumeId,
        attachment: Option<&Attachment>,
        device_path: DevicePath,
    ) -> Locator {
        let serials = serials(volume);
        let clue = if self.always_trusts_device_path || device_path == DevicePath::Trusted {
            // Nova's name is only a guess at what the guest's kernel will choose.
            let path = attachment.and_then(|attachment| attachment.device.as_ref());
            let name = path.map(|path| DeviceName {
                path: path.into(),
                is_certain: false,
            });
            Clue::SerialOrName { serials, name }
        } else {
            Clue::Serial(serials)
        };
        Locator {
            volume: volume.clone(),
            clue,
        }
    }

    fn identify(&self, labels: &DiskLabels) -> Option<VolumeId> {
        labels.serials.iter().find_map(|serial| id_in(serial))
    }
}

fn id_in(serial: &str) -> Option<VolumeId> {
    (0..serial.len()).find_map(|at| parse_id(serial.get(at..at + Hyphenated::LENGTH)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "6a1b2c3d-1111-4222-8333-444455556666";

    #[test]
    fn every_form_that_a_hypervisor_shows_is_a_serial() {
        assert_eq!(
            serials(&VolumeId::new(ID)),
            [
                ID,
                "6a1b2c3d111142228333444455556666",
                "6a1b2c3d-1111-4222-8"
            ]
        );
    }

    #[test]
    fn only_a_whole_hyphenated_uuid_is_an_id() {
        assert_eq!(parse_id(&ID.to_uppercase()), Some(VolumeId::new(ID)));
        assert_eq!(
            id_in(&format!("scsi-0QEMU_QEMU_HARDDISK_{ID}")),
            Some(VolumeId::new(ID))
        );
        assert_eq!(id_in("virtio-6a1b2c3d-1111-4222-8"), None);
        for text in [
            ID.replace('-', ""),
            format!("{{{ID}}}"),
            format!("urn:uuid:{ID}"),
        ] {
            assert_eq!(parse_id(&text), None, "{text}");
        }
    }
}
