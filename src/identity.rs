//! A volume's ID, and how its disk is recognised. The cloud says it and the disk code applies it,
//! so that neither needs to know the other.

use std::fmt::{self, Display};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A cloud's name for a volume. Only that cloud's provider knows its form.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct VolumeId(String);

impl VolumeId {
    pub fn new(id: impl Into<String>) -> Self {
        Self(id.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

/// How to recognise one volume among this machine's disks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Locator {
    pub volume: VolumeId,
    pub clue: Clue,
}

/// What sets a volume's disk apart from the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clue {
    /// Its serial holds one of these words, or its link in /dev/disk/by-id does if it has no serial.
    Serial(Vec<String>),
    /// As `Serial`, and failing that the disk that has this name and no serial. The name is `None`
    /// until the cloud's description gives it.
    SerialOrName {
        serials: Vec<String>,
        name: Option<DeviceName>,
    },
    /// It is the disk that has exactly this name.
    Named(Box<NamedDisk>),
    /// It is the loop device on this image.
    BackingFile(PathBuf),
}

/// A disk whose name a user chose. One name can be the start of another, so nothing is matched in part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedDisk {
    pub scsi: ScsiName,
    /// What udev puts before the name in /dev/disk/by-id. A link counts only for a disk that says nothing itself.
    pub link_prefixes: Vec<String>,
    /// It may also be an NVMe disk that says this name.
    pub may_be_nvme: bool,
    pub naming: Naming,
}

/// What a disk's name stands for. The name of an attachment can pass to another volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Naming {
    /// It is the volume's ID.
    Volume,
    /// An attachment that volinit made. All such names of one volume begin with `stem`.
    OwnAttachment { stem: String },
    /// An attachment that another tool made, under a name that says nothing of the volume.
    OtherAttachment,
}

impl NamedDisk {
    /// Whether a disk of this name is likely to be the volume, under this attachment or another.
    pub fn is_suggested_by(&self, name: &str) -> bool {
        match &self.naming {
            Naming::OwnAttachment { stem } => name.starts_with(stem),
            Naming::Volume | Naming::OtherAttachment => name == self.scsi.name,
        }
    }
}

/// What a SCSI disk says that it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScsiName {
    pub vendor: String,
    pub model: String,
    pub name: String,
}

/// What the cloud calls an attached disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceName {
    pub path: PathBuf,
    /// Whether the kernel is sure to use this name. A guess never permits a format.
    pub is_certain: bool,
}

impl Locator {
    pub fn serials(&self) -> &[String] {
        match &self.clue {
            Clue::Serial(serials) | Clue::SerialOrName { serials, .. } => serials,
            Clue::Named(_) | Clue::BackingFile(_) => &[],
        }
    }

    pub fn name(&self) -> Option<&DeviceName> {
        match &self.clue {
            Clue::SerialOrName { name, .. } => name.as_ref(),
            Clue::Serial(_) | Clue::Named(_) | Clue::BackingFile(_) => None,
        }
    }

    /// The name that the disk has for one attachment, in a cloud where it shows nothing else.
    pub fn attachment_name(&self) -> Option<&str> {
        match &self.clue {
            Clue::Named(disk) if disk.naming != Naming::Volume => Some(&disk.scsi.name),
            _ => None,
        }
    }

    /// Whether only the cloud's word ties that name to the volume.
    pub fn has_others_name(&self) -> bool {
        matches!(&self.clue, Clue::Named(disk) if disk.naming == Naming::OtherAttachment)
    }

    /// Whether the disk may be recognisable only once the cloud has described its attachment.
    pub fn relies_on_descriptions(&self) -> bool {
        matches!(self.clue, Clue::SerialOrName { .. }) || self.has_others_name()
    }
}

/// What the kernel shows of a disk, from which a provider may read a volume's ID.
#[derive(Clone, Debug)]
pub struct DiskLabels {
    /// Its serial, or the names of its links in /dev/disk/by-id if it has none.
    pub serials: Vec<String>,
    pub scsi: Option<ScsiName>,
    pub nvme_name: Option<String>,
    pub backing_file: Option<PathBuf>,
}
