//! The record of what this node last mounted: one small file for each instance and selector.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::publication::Publication;
use super::showing::Showing;
use crate::cloud::{Attachment, AttachmentState, Tags, Volume, VolumeState, dmi, registry};
use crate::config::{Selector, VolumeSpec};
use crate::disk::{self, Device, Outermost, Plan};
use crate::files;
use crate::identity::VolumeId;

const VERSION: u32 = 1;

/// The firmware's name for this machine.
static MACHINE: LazyLock<Option<String>> = LazyLock::new(dmi::machine_id);

/// Stands for this instance where neither its metadata nor its firmware names it.
pub(crate) const UNKNOWN_INSTANCE: &str = "unknown";

/// Which record is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordKey {
    pub instance: String,
    /// The selector's key.
    pub selector: String,
    /// Set with `--kops`, where one selector stands for a volume for each etcd cluster.
    pub etcd_cluster: Option<String>,
}

impl RecordKey {
    pub fn new(instance: &str, selector: &Selector, etcd_cluster: Option<String>) -> Self {
        Self {
            instance: instance.to_owned(),
            selector: selector.key(),
            etcd_cluster,
        }
    }
}

/// One mount, as its file holds it. Later releases may add fields, but keep these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub instance: String,
    /// From the firmware, to tell whose record this is while the metadata service is down.
    machine: Option<String>,
    pub selector: String,
    #[serde(rename = "part")]
    pub etcd_cluster: Option<String>,
    /// Every etcd cluster that the selector stood for.
    #[serde(rename = "all_parts", default)]
    pub all_etcd_clusters: Vec<String>,
    pub volume: VolumeId,
    volume_name: Option<String>,
    zone: String,
    size_gib: u64,
    tags: Tags,
    /// The cloud's name for the attachment, for hypervisors that show no serial.
    pub(crate) attached_as: Option<String>,
    pub fs_uuid: String,
    /// Stands for the file system while its LUKS layer is closed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub luks_uuid: Option<String>,
    pub private_ip: Option<String>,
    pub kops_cluster: Option<String>,
    /// Where it showed. A path belongs to the latest record that has it. The first release wrote none.
    #[serde(default)]
    pub mount_points: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<Publication>,
    /// What this selector's volumes showed, at this mount point and at earlier ones.
    pub ledger: Option<Vec<Showing>>,
    /// The mount points of its companions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub companions: Vec<PathBuf>,
    /// Set until the volume has been up on this node together with all of them.
    #[serde(
        rename = "tentative",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_tentative: bool,
    /// Set once the cloud has said that another volume has taken its place.
    #[serde(
        rename = "replaced",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_replaced: bool,
}

impl Record {
    pub fn new(key: &RecordKey, volume: &Volume, fs_uuid: &str) -> Self {
        Self {
            version: VERSION,
            instance: key.instance.clone(),
            machine: this_machine(),
            selector: key.selector.clone(),
            etcd_cluster: key.etcd_cluster.clone(),
            all_etcd_clusters: Vec::new(),
            volume: volume.id.clone(),
            volume_name: volume.name.clone(),
            zone: volume.zone.clone(),
            size_gib: volume.size_gib,
            tags: volume.tags.clone(),
            attached_as: volume
                .attachment_to(&key.instance)
                .and_then(|attachment| attachment.device.clone()),
            fs_uuid: fs_uuid.to_owned(),
            luks_uuid: None,
            private_ip: None,
            kops_cluster: None,
            mount_points: Vec::new(),
            published: None,
            ledger: None,
            companions: Vec::new(),
            is_tentative: false,
            is_replaced: false,
        }
    }

    pub(crate) fn recognises(&self, found: &Outermost) -> bool {
        match found {
            Outermost::Nothing => false,
            Outermost::FileSystem(file_system) => file_system.uuid == self.fs_uuid,
            Outermost::Luks(uuid) => Some(uuid) == self.luks_uuid.as_ref(),
        }
    }

    /// Whether the disk has the recorded file system, or its LUKS layer.
    pub(crate) fn is_on(&self, device: &Device, plan: &Plan) -> bool {
        let contents = disk::contents_of(device, plan);
        contents.iter().any(|found| self.recognises(found))
    }

    /// Whether the cloud had described the volume. Otherwise its ID is only what the settings said.
    pub(crate) fn is_described(&self) -> bool {
        !self.zone.is_empty()
    }

    pub(crate) fn has_volume_name(&self, name: &VolumeId) -> bool {
        self.volume_name.as_deref() == Some(name.as_str())
    }

    pub fn key(&self) -> RecordKey {
        RecordKey {
            instance: self.instance.clone(),
            selector: self.selector.clone(),
            etcd_cluster: self.etcd_cluster.clone(),
        }
    }

    /// Whether nothing is left to publish. `private_ip` is the instance's, if it is known.
    pub fn is_published(&self, spec: &VolumeSpec, private_ip: Option<&str>) -> bool {
        spec.addresses.is_empty()
            || self
                .published
                .as_ref()
                .is_some_and(|published| published.still_holds(&spec.addresses, private_ip))
    }

    /// The volume as it was when it was mounted.
    pub fn to_volume(&self) -> Volume {
        let attachment = Attachment {
            device: self.attached_as.clone(),
            ..Attachment::new(&self.instance, AttachmentState::Attached)
        };
        Volume {
            name: self.volume_name.clone(),
            zone: self.zone.clone(),
            size_gib: self.size_gib,
            state: VolumeState::InUse,
            status: "in-use".into(),
            tags: self.tags.clone(),
            attachments: vec![attachment],
            ..Volume::undescribed(self.volume.clone())
        }
    }

    /// False for a record that came with an image or a cloned root disk, as far as anything can tell.
    /// `instance` is this machine's ID, if the metadata has given it.
    pub fn is_of(&self, instance: Option<&str>) -> bool {
        is_this_machine(&self.instance, self.machine.as_deref(), instance)
    }

    /// Whether the firmware shows that this machine, which is now `instance`, wrote it under another name.
    pub(super) fn has_former_name(&self, instance: &str) -> bool {
        self.instance != instance
            && !is_nameless(&self.instance)
            && is_this_firmware(self.machine.as_deref())
    }

    /// What each path showed. An earlier release's record has the lineage alone, and the first had no
    /// paths: its own selector finds it at `mount_point`.
    pub fn showings(&self, mount_point: Option<&Path>) -> Vec<Showing> {
        if let Some(ledger) = &self.ledger {
            return ledger.clone();
        }
        let mut paths = self.mount_points.clone();
        if paths.is_empty() {
            paths.extend(mount_point.map(Path::to_owned));
        }
        if paths.is_empty() {
            return Vec::new();
        }
        vec![Showing {
            lineage: self.fs_uuid.clone(),
            volume: Some(self.volume.clone()),
            paths: Vec::from_iter(paths.into_iter().map(|at| (at, PathBuf::new()))),
            ..Showing::default()
        }]
    }

    /// `None` if it names none of these paths.
    pub(super) fn without(&self, paths: &[PathBuf]) -> Option<Self> {
        let remembered = self.ledger.iter().flatten().flat_map(Showing::ats);
        let mut named = remembered.chain(self.mount_points.iter().map(PathBuf::as_path));
        named.find(|at| paths.iter().any(|path| path == at))?;
        let mut rest = self.clone();
        rest.mount_points.retain(|at| !paths.contains(at));
        if rest.mount_points.is_empty() {
            rest.ledger.get_or_insert_default();
        }
        if let Some(ledger) = &mut rest.ledger {
            for showing in ledger.iter_mut() {
                showing.paths.retain(|(at, _)| !paths.contains(at));
            }
            ledger.retain(|showing| !showing.paths.is_empty());
        }
        Some(rest)
    }

    pub(super) fn read(path: &Path) -> Option<Self> {
        let record: Self = serde_json::from_str(&files::read_edited(path).ok()?).ok()?;
        // The ID goes into paths and requests.
        let has_real_id = registry::parse_volume_id(record.volume.as_str()).is_ok();
        Some(record).filter(|record| record.version == VERSION && has_real_id)
    }
}

pub(crate) fn this_machine() -> Option<String> {
    MACHINE.clone()
}

pub(crate) fn is_this_firmware(machine: Option<&str>) -> bool {
    machine.is_some() && machine == MACHINE.as_deref()
}

/// With `--no-attach` and no metadata, the firmware's name or none stands in for the instance's.
fn is_nameless(instance: &str) -> bool {
    instance == UNKNOWN_INSTANCE || is_this_firmware(Some(instance))
}

/// Whether what `instance` noted on `machine` may be of this one, whose ID is `own` if that is known.
pub(crate) fn is_this_machine(instance: &str, machine: Option<&str>, own: Option<&str>) -> bool {
    match own {
        Some(own) if !is_nameless(own) && !is_nameless(instance) => own == instance,
        _ => machine.is_none() || MACHINE.is_none() || machine == MACHINE.as_deref(),
    }
}

/// What a record says was last mounted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LastMount {
    None,
    Volume {
        id: VolumeId,
        file: PathBuf,
    },
    /// The record is another selector's, for the same mount point. So the selector was edited.
    AtMountPoint {
        id: VolumeId,
        file: PathBuf,
        mount_point: PathBuf,
    },
    /// A damaged file still shows that there was a volume, so it forbids a create and a format.
    Unreadable {
        file: PathBuf,
    },
}

impl LastMount {
    pub fn is(&self, volume: &VolumeId) -> bool {
        self.volume() == Some(volume)
    }

    pub fn volume(&self) -> Option<&VolumeId> {
        match self {
            Self::Volume { id, .. } | Self::AtMountPoint { id, .. } => Some(id),
            Self::None | Self::Unreadable { .. } => None,
        }
    }

    /// For messages: what to call the volume, and the record's file.
    pub fn describe(&self) -> Option<(&str, std::path::Display<'_>)> {
        match self {
            Self::None => None,
            Self::Volume { id, file } | Self::AtMountPoint { id, file, .. } => {
                Some((id.as_str(), file.display()))
            }
            Self::Unreadable { file } => {
                Some(("a volume whose record is unreadable", file.display()))
            }
        }
    }
}
