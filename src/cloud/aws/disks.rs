//! EBS volume IDs, and how a guest's disks show them.

use super::{device_names, firmware};
use crate::cloud::{Attachment, AttachmentState, DevicePath, Disks};
use crate::identity::{Clue, DeviceName, DiskLabels, Locator, VolumeId};

/// How this instance shows its EBS volumes.
pub(crate) struct EbsDisks {
    pub is_on_xen: bool,
}

impl EbsDisks {
    pub(crate) fn of_this_machine() -> Self {
        Self {
            is_on_xen: firmware::is_ec2_on_xen(),
        }
    }
}

/// NVMe's serial has no room for the dash.
pub(crate) fn serials(volume: &VolumeId) -> Vec<String> {
    vec![volume.to_string(), volume.as_str().replace('-', "")]
}

impl Disks for EbsDisks {
    fn locator(
        &self,
        volume: &VolumeId,
        attachment: Option<&Attachment>,
        _: DevicePath,
    ) -> Locator {
        let serials = serials(volume);
        let clue = if self.is_on_xen {
            Clue::SerialOrName {
                serials,
                name: attachment.and_then(name_on_xen),
            }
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

fn name_on_xen(attachment: &Attachment) -> Option<DeviceName> {
    // Until EC2 says "attached", a device of that name may be a leftover of another volume.
    if attachment.state != AttachmentState::Attached {
        return None;
    }
    Some(DeviceName {
        path: device_names::on_xen(attachment.device.as_ref()?)?,
        is_certain: true,
    })
}

fn id_in(serial: &str) -> Option<VolumeId> {
    for after_prefix in serial.split("vol").skip(1) {
        let digits = after_prefix
            .trim_start_matches('-')
            .split(|c: char| !c.is_ascii_alphanumeric())
            .next()?;
        if matches!(digits.len(), 8 | 17) && is_hex(digits) {
            return Some(VolumeId::new(format!("vol-{digits}")));
        }
    }
    None
}

fn is_hex(digits: &str) -> bool {
    digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::parse_vol_id;

    #[test]
    fn an_id_is_read_in_either_case() {
        for text in ["vol-0A", "vol-0a"] {
            assert_eq!(parse_vol_id(text), Some(VolumeId::new("vol-0a")));
        }
        for text in ["vol-", "vol-../x", "i-0a", "aws://vol-0a"] {
            assert_eq!(parse_vol_id(text), None, "{text}");
        }
    }

    #[test]
    fn a_serial_or_a_link_gives_the_whole_id() {
        let id = VolumeId::new("vol-0123456789abcdef0");
        for text in [
            "vol0123456789abcdef0",
            "vol-0123456789abcdef0",
            "nvme-Amazon_Elastic_Block_Store_vol0123456789abcdef0-ns-1",
        ] {
            assert_eq!(id_in(text).as_ref(), Some(&id), "{text}");
            assert!(
                serials(&id).iter().any(|serial| text.contains(serial)),
                "{text}"
            );
        }
        assert_eq!(id_in("vol0123456789abcdef"), None);
    }
}
