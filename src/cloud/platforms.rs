//! Clouds that attach a disk themselves. volinit only recognises it, with no token and no API.

use super::{
    Account, Addresses, Attachment, CloudError, CloudResult, DevicePath, Disks, Groups, Metadata,
    Node, Permissions, Profile, Provider, ProviderKind, Provisioning, Snapshots, TagLimits, Tags,
    Volumes, dmi,
};
use crate::clock::Deadline;
use crate::identity::{Clue, DiskLabels, Locator, NamedDisk, ScsiName, VolumeId};
use crate::text::is_alphanumeric_or;

const MAX_NAME_BYTES: usize = 64;

/// How one such cloud shows its disks.
#[derive(Clone, Copy)]
struct Platform {
    title: &'static str,
    vendor: &'static str,
    model: &'static str,
    /// What the cloud's own udev rules put before a disk's name.
    own_link: Option<&'static str>,
    nvme_serial: Option<&'static str>,
}

const GOOGLE: Platform = Platform {
    title: "Google Compute Engine",
    vendor: "Google",
    model: "PersistentDisk",
    own_link: Some("google-"),
    nvme_serial: Some("nvme_card-pd"),
};
const HC: Platform = Platform {
    title: "Hetzner",
    vendor: "HC",
    model: "Volume",
    own_link: None,
    nvme_serial: None,
};
const DO: Platform = Platform {
    title: "DigitalOcean",
    vendor: "DO",
    ..HC
};

pub(super) static GCE: ProviderKind = ProviderKind {
    name: "gce",
    title: GOOGLE.title,
    open: |_, _| Ok(Box::new(GOOGLE)),
    hosts_this_machine: || {
        says("product_name", GOOGLE.title)
            || dmi::field("product_serial").is_some_and(|serial| serial.starts_with("GoogleCloud-"))
    },
    id_forms: &["the attachment's device name"],
    ..BY_NAME
};
pub(super) static HETZNER: ProviderKind = ProviderKind {
    name: "hetzner",
    title: HC.title,
    open: |_, _| Ok(Box::new(HC)),
    hosts_this_machine: || says("sys_vendor", HC.title),
    parse_id: |text| parse_name(text).filter(|_| text.bytes().all(|byte| byte.is_ascii_digit())),
    id_forms: &["the volume's number"],
    ..BY_NAME
};
pub(super) static DIGITAL_OCEAN: ProviderKind = ProviderKind {
    name: "digitalocean",
    title: DO.title,
    open: |_, _| Ok(Box::new(DO)),
    hosts_this_machine: || says("sys_vendor", DO.title),
    id_forms: &["the volume's name"],
    ..BY_NAME
};

/// What the three have in common.
const BY_NAME: ProviderKind = ProviderKind {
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
    tag_limits: TagLimits {
        count: usize::MAX,
        key_chars: usize::MAX,
    },
    has_create_tokens: false,
    has_account_key: false,
    has_addresses: false,
    ignores_zones: true,
    default_zone: None,
    cluster_name: None,
    kubernetes_scheme: None,
    unused_volume_id: "0",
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
    fn no_api<T>(&self) -> CloudResult<T> {
        Err(CloudError::unsupported(
            self.title,
            "this needs the cloud's API, which volinit does not use",
        )
        .with_fix("Attach the disk with the cloud's own tools, and give --id NAME --no-attach"))
    }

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

impl Provider for Platform {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn metadata(&self) -> &dyn Metadata {
        self
    }

    fn disks(&self) -> &dyn Disks {
        self
    }

    fn volumes(&self) -> CloudResult<&dyn Volumes> {
        self.no_api()
    }

    fn provisioning(&self) -> CloudResult<&dyn Provisioning> {
        self.no_api()
    }

    fn snapshots(&self) -> CloudResult<&dyn Snapshots> {
        self.no_api()
    }

    fn addresses(&self) -> CloudResult<&dyn Addresses> {
        self.no_api()
    }

    fn account(&self) -> CloudResult<&dyn Account> {
        self.no_api()
    }

    fn groups(&self) -> CloudResult<&dyn Groups> {
        self.no_api()
    }

    fn permissions(&self) -> CloudResult<&dyn Permissions> {
        self.no_api()
    }
}

impl Metadata for Platform {
    fn node(&self, _: Deadline) -> CloudResult<Node> {
        self.no_api()
    }

    fn node_tags(&self, _: &[String], _: Deadline) -> CloudResult<Tags> {
        self.no_api()
    }

    fn standby_reason(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }
}
