//! Clouds that attach a disk themselves. volinit only recognises it, with no token and no API.

use super::{
    Attachment, CloudError, CloudResult, DevicePath, Disks, Metadata, Node, Profile, Provider,
    ProviderKind, Tags, dmi,
};
use crate::clock::Deadline;
use crate::identity::{Clue, DiskLabels, Locator, NamedDisk, Naming, ScsiName, VolumeId};
use crate::text::is_alphanumeric_or;

const MAX_NAME_BYTES: usize = 64;

/// How one such cloud shows its disks.
#[derive(Clone, Copy)]
pub(super) struct Platform {
    vendor: &'static str,
    model: &'static str,
    /// What the cloud's own udev rules put before a disk's name.
    own_link: Option<&'static str>,
    has_nvme: bool,
    /// A disk shows the name of its attachment, and nothing of the volume.
    names_attachments: bool,
}

pub(super) const GOOGLE: Platform = Platform {
    vendor: "Google",
    model: "PersistentDisk",
    own_link: Some("google-"),
    has_nvme: true,
    names_attachments: true,
};
pub(super) const HC: Platform = Platform {
    vendor: "HC",
    model: "Volume",
    own_link: None,
    has_nvme: false,
    names_attachments: false,
};
const DO: Platform = Platform { vendor: "DO", ..HC };

pub(super) const GCE: ProviderKind = ProviderKind {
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
pub(super) const HETZNER: ProviderKind = ProviderKind {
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
    hide_secrets: || {},
    has_own_flag: |_| false,
    is_set_up: |_| false,
    is_own_region: |_| false,
    has_api: false,
    has_distinct_ids: false,
    parse_id: parse_name,
    id_forms: &[],
    serials: |_| Vec::new(),
    reserved_tag_prefix: None,
    nvme_disks: None,
    write_policy: None,
    policies_see_tags: false,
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
    /// How to recognise `volume`, which is attached under `name`.
    pub(super) fn named(&self, volume: &VolumeId, name: &str) -> Locator {
        let stem = format!("volinit-{volume}-");
        let naming = if !self.names_attachments {
            Naming::Volume
        } else if name.starts_with(&stem) {
            Naming::OwnAttachment { stem }
        } else {
            Naming::OtherAttachment
        };
        self.locator_of(volume, name, naming)
    }

    fn locator_of(&self, volume: &VolumeId, name: &str, naming: Naming) -> Locator {
        let disk = NamedDisk {
            scsi: ScsiName {
                vendor: self.vendor.into(),
                model: self.model.into(),
                name: name.into(),
            },
            link_prefixes: self.link_prefixes(),
            may_be_nvme: self.has_nvme,
            naming,
        };
        Locator {
            volume: volume.clone(),
            clue: Clue::Named(Box::new(disk)),
        }
    }

    fn link_prefixes(&self) -> Vec<String> {
        let mut prefixes = vec![format!("scsi-0{}_{}_", self.vendor, self.model)];
        prefixes.extend(self.own_link.map(str::to_owned));
        prefixes
    }
}

/// Without the API, a disk's name is all the ID that it has.
impl Disks for Platform {
    fn locator(&self, volume: &VolumeId, _: Option<&Attachment>, _: DevicePath) -> Locator {
        self.locator_of(volume, volume.as_str(), Naming::Volume)
    }

    fn identify(&self, labels: &DiskLabels) -> Option<VolumeId> {
        let name = match (&labels.scsi, &labels.nvme_name) {
            (Some(scsi), _) if scsi.vendor == self.vendor && scsi.model == self.model => &scsi.name,
            (None, Some(name)) if self.has_nvme => name,
            (None, None) => self.link_prefixes().iter().find_map(|prefix| {
                let mut links = labels.serials.iter();
                links.find_map(|link| link.strip_prefix(prefix))
            })?,
            _ => return None,
        };
        parse_name(name)
    }
}

/// A platform that has no disks.
pub(super) fn nowhere() -> Box<dyn Provider> {
    Box::new(Platform {
        vendor: "",
        model: "",
        ..HC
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

    fn without_api(&self) -> Option<&dyn Provider> {
        Some(self as &dyn Provider).filter(|_| !self.vendor.is_empty())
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
