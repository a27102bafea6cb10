//! The stamp: a note on the volume of which of its directories showed at which mount point.
//! It is a stored format, which docs/mounting.md describes.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{XattrFlags, fgetxattr, fsetxattr, fsync};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub(in crate::disk) const ATTRIBUTE: &str = "trusted.volinit";
const VERSION: u32 = 1;
/// ext4 keeps an attribute in one block, which it shares with the directory's others.
const MAX_BYTES: usize = 3500;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::disk) struct Stamp {
    version: u32,
    /// Oldest first.
    pub mounts: Vec<Showing>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<UnfinishedCopy>,
}

/// How far `--existing-files copy` has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub(in crate::disk) enum UnfinishedCopy {
    /// The files of these mount points are on their way.
    Started { from: Vec<PathBuf> },
    /// They are all on the volume, but not all in place.
    Flushed,
}

/// One directory of the volume at one mount point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::disk) struct Showing {
    /// As the config has it.
    pub at: PathBuf,
    /// From the top of the file system, for which it is empty.
    pub shows: PathBuf,
    /// For a bind, the volume's own mount point at that time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bind_of: Option<PathBuf>,
}

impl Stamp {
    pub(in crate::disk) fn new() -> Self {
        Self {
            version: VERSION,
            mounts: Vec::new(),
            copy: None,
        }
    }

    /// `None` if the volume has none.
    pub(in crate::disk) fn read(top: &OwnedFd) -> io::Result<Option<Self>> {
        let mut bytes = [0; MAX_BYTES];
        let length = match fgetxattr(top, ATTRIBUTE, &mut bytes) {
            Err(Errno::NODATA | Errno::NOTSUP) => return Ok(None),
            length => length?,
        };
        let stamp: Self = serde_json::from_slice(&bytes[..length])?;
        if stamp.version != VERSION {
            return Err(io::Error::other("a newer volinit wrote it"));
        }
        // Whoever wrote the volume chose these paths, so none may lead out of it.
        if !stamp.mounts.iter().all(|mount| stays_below(&mount.shows)) {
            return Err(io::Error::other("it names a directory outside the volume"));
        }
        Ok(Some(stamp))
    }

    pub(in crate::disk) fn at(&self, mount_point: &Path) -> Option<&Showing> {
        self.mounts.iter().find(|mount| mount.at == mount_point)
    }

    /// Replaces what was noted for the same mount point.
    pub(in crate::disk) fn note(&mut self, showing: Showing) {
        if !self.mounts.contains(&showing) {
            self.mounts.retain(|mount| mount.at != showing.at);
            self.mounts.push(showing);
        }
    }

    /// Forgets the oldest mount points if there is no room for all. The flush keeps a power cut from
    /// leaving the service's data without it.
    pub(in crate::disk) fn write(mut self, top: &OwnedFd) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(&self)?;
        while bytes.len() > MAX_BYTES {
            if self.mounts.is_empty() {
                return Err(Errno::TOOBIG.into());
            }
            self.mounts.remove(0);
            bytes = serde_json::to_vec(&self)?;
        }
        fsetxattr(top, ATTRIBUTE, &bytes, XattrFlags::empty())?;
        Ok(fsync(top)?)
    }
}

fn stays_below(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_)))
}
