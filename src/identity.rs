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
    /// It is the SCSI disk that has exactly this name.
    Named(Box<NamedDisk>),
    /// It is the loop device on this image.
    BackingFile(PathBuf),
}

/// A disk whose name a user chose. One name can be the start of another, so nothing is matched in part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedDisk {
    pub scsi: ScsiName,
    /// Its links in /dev/disk/by-id, which count only for a disk with no serial of its own.
    pub links: Vec<String>,
    /// A serial that all of the cloud's disks share, and that therefore says nothing.
    pub shared_serial: Option<&'static str>,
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

    /// Whether the disk may be recognisable only once the cloud has described its attachment.
    pub fn relies_on_descriptions(&self) -> bool {
        matches!(self.clue, Clue::SerialOrName { .. })
    }
}

/// What the kernel shows of a disk, from which a provider may read a volume's ID.
#[derive(Clone, Debug)]
pub struct DiskLabels {
    /// Its serial, or the names of its links in /dev/disk/by-id if it has none.
    pub serials: Vec<String>,
    pub scsi: Option<ScsiName>,
    pub backing_file: Option<PathBuf>,
}
