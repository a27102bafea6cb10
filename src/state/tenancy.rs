//! Which configured name a mounted volume serves, so that runs for other names keep off it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files;
use crate::identity::VolumeId;

/// A note in /run. It counts only while the volume is still mounted there.
#[derive(Serialize, Deserialize)]
pub(crate) struct Tenant {
    pub name: String,
    /// As the booted system has it.
    pub mount_point: PathBuf,
}

impl Tenant {
    pub(crate) fn of(volume: &VolumeId) -> Option<Self> {
        serde_json::from_str(&files::read_utf8(&file(volume)).ok()?).ok()
    }

    pub(crate) fn note(&self, volume: &VolumeId) {
        let file = file(volume);
        if let Err(cause) =
            files::write_atomically(&file, &serde_json::to_vec(self).unwrap_or_default())
        {
            log::debug!("{}: {cause}", file.display());
        }
    }
}

fn file(volume: &VolumeId) -> PathBuf {
    Path::new(files::RUN_DIR).join(format!("{volume}.tenant"))
}
