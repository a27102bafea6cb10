//! Clouds that attach a disk themselves. volinit only recognises it, with no token and no API.

use super::{
    Attachment, CloudError, CloudResult, DevicePath, Disks, Metadata, Node, Profile, Provider,
    ProviderKind, Tags, dmi,
};
use crate::clock::Deadline;
use crate::identity::{Clue, DiskLabels, Locator, NamedDisk, ScsiName, VolumeId};
use crate::text::is_alphanumeric_or;

const MAX_NAME_BYTES: usize = 64;

/// How one such cloud shows its disks.
#[derive(Clone, Copy)]
struct Platform {
    vendor: &'static str,
    model: &'static str,
    /// What the cloud's own udev rules put before a disk's name.
    own_link: Option<&'static str>,
    nvme_serial: Option<&'static str>,
}

const GOOGLE: Platform = Platform {
    vendor: "Google",
    model: "PersistentDisk",
    own_link: Some("google-"),
    nvme_serial: Some("nvme_card-pd"),
};
const HC: Platform = Platform {
    vendor: "HC",
    model: "Volume",
    own_link: None,
    nvme_serial: None,
};
const DO: Platform = Platform { vendor: "DO", ..HC };

pub(super) static GCE: ProviderKind = ProviderKind {
    name: "gce",
    title: "Google Compute Engine",
    open: |_, _| Ok(Box::new(GOOGLE)),
    hosts_this_machine: || {
        says("product_name", "Google Compute Engine")
            || dmi::field("product_serial").is_some_and(|serial| serial.starts_with("GoogleCloud-"))
    },
    id_forms: &["the attachment's device name"],
    ..BY_NAME
};
pub(super) static HETZNER: ProviderKind = ProviderKind {
    name: "hetzner",
    title: "Hetzner",
    open: |_, _| Ok(Box::new(HC)),
    hosts_this_machine: || says("sys_vendor", "Hetzner"),
    parse_id: |text| parse_name(text).filter(|_| text.bytes().all(|byte| byte.is_ascii_digit())),
    id_forms: &["the volume's number"],
    ..BY_NAME
};
pub(super) static DIGITAL_OCEAN: ProviderKind = ProviderKind {
    name: "digitalocean",
    title: "DigitalOcean",
    open: |_, _| Ok(Box::new(DO)),
    hosts_this_machine: || says("sys_vendor", "DigitalOcean"),
    id_forms: &["the volume's name"],
    ..BY_NAME
};

/// A cloud without an API, whose disks go by name. Every other entry says how it differs from this.
pub(super) const BY_NAME: ProviderKind = ProviderKind {
    name: "",
    title: "",
    open: |_, _| Ok(Box::new(HC)),
    hosts_this_machine: || false,
    has_own_flag: |_| false,
    is_set_up: |_| false,
    has_api: false,
    parse_id: parse_name,
    id_forms: &[],
    serials: |_| Vec::new(),
    reserved_tag_prefix: None,
    nvme_disks: None,
    write_policy: None,
};

static PROFILE: Profile = Profile {
    ignores_zones: true,
    ..Profile::PLAIN
};

fn says(field: &str, value: &str) -> bool {
    dmi::field(field).is_some_and(|found| found == value)
}

pub(super) fn parse_name(text: &str) -> Option<VolumeId> {
    let starts_plainly = text.starts_with(|first: char| first.is_ascii_alphanumeric());
    if starts_plainly && text.len() <= MAX_NAME_BYTES && is_alphanumeric_or(text, "-_.") {
        return Some(VolumeId::new(text));
    }
    None
}

impl Platform {
    fn link_prefixes(&self) -> impl Iterator<Item = String> {
        let by_udev = format!("scsi-0{}_{}_", self.vendor, self.model);
        self.own_link
            .map(str::to_owned)
            .into_iter()
            .chain([by_udev])
    }
}

impl Disks for Platform {
    fn locator(&self, volume: &VolumeId, _: Option<&Attachment>, _: DevicePath) -> Locator {
        let disk = NamedDisk {
            scsi: ScsiName {
                vendor: self.vendor.into(),
                model: self.model.into(),
                name: volume.to_string(),
            },
            links: self
                .link_prefixes()
                .map(|prefix| prefix + volume.as_str())
                .collect(),
            shared_serial: self.nvme_serial,
        };
        Locator {
            volume: volume.clone(),
            clue: Clue::Named(Box::new(disk)),
        }
    }

    fn identify(&self, labels: &DiskLabels) -> Option<VolumeId> {
        let scsi = labels
            .scsi
            .as_ref()
            .filter(|scsi| scsi.vendor == self.vendor && scsi.model == self.model)?;
        parse_name(&scsi.name)
    }
}

/// A platform that has no disks.
pub(super) fn nowhere() -> Box<dyn Provider> {
    Box::new(Platform {
        vendor: "",
        model: "",
        own_link: None,
        nvme_serial: None,
    })
}

impl Provider for Platform {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn metadata(&self) -> CloudResult<&dyn Metadata> {
        Ok(self)
    }

    fn disks(&self) -> &dyn Disks {
        self
    }
}

impl Metadata for Platform {
    fn node(&self, _: Deadline) -> CloudResult<Node> {
        Err(CloudError::no_api())
    }

    fn node_tags(&self, _: &[String], _: Deadline) -> CloudResult<Tags> {
        Err(CloudError::no_api())
    }

    fn standby_reason(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }
}
