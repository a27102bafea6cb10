//! The intent: a note that a run has asked for a volume to be attached.
//!
//! The request can take effect after that run is killed. Where a rerun could choose another volume,
//! as in a pool, the intent makes it settle the first one. It is kept in /run, since after a reboot
//! the device itself shows what came.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::record::RecordKey;
use crate::files;
use crate::identity::VolumeId;
use crate::text::fingerprint;

const SUFFIX: &str = ".attaching";

/// The volume that was last asked for, and how long ago.
pub struct Intent {
    pub volume: VolumeId,
    pub age: Duration,
}

/// Where one selector's intent is kept. The model of the cloud keeps it in memory.
pub trait IntentStore {
    fn current(&self) -> Option<Intent>;
    fn set(&self, volume: &VolumeId);
    fn clear(&self);
}

/// The file that holds the ID. Its modification time gives the age.
pub(crate) struct IntentFile(PathBuf);

impl IntentFile {
    pub(crate) fn new(key: &RecordKey) -> Self {
        let name = fingerprint(&[
            &key.selector,
            key.etcd_cluster.as_deref().unwrap_or_default(),
        ]);
        Self(Path::new(files::RUN_DIR).join(name + SUFFIX))
    }
}

impl IntentStore for IntentFile {
    fn current(&self) -> Option<Intent> {
        let volume = VolumeId::new(files::read_utf8(&self.0).ok()?);
        Some(Intent {
            volume,
            age: files::age_of(&self.0).unwrap_or(Duration::MAX),
        })
    }

    fn set(&self, volume: &VolumeId) {
        if let Err(cause) = files::write_atomically(&self.0, volume.as_str().as_bytes()) {
            log::debug!("{}: {cause}", self.0.display());
        }
    }

    fn clear(&self) {
        if let Err(cause) = files::if_present(std::fs::remove_file(&self.0)) {
            log::debug!("{}: {cause}", self.0.display());
        }
    }
}

/// Clears every selector's intent for a volume that has been detached.
pub(crate) fn forget(volume: &VolumeId) {
    let directory = Path::new(files::RUN_DIR);
    for name in files::names_in(directory).unwrap_or_default() {
        let file = IntentFile(directory.join(&name));
        if name.ends_with(SUFFIX)
            && file
                .current()
                .is_some_and(|intent| intent.volume == *volume)
        {
            file.clear();
        }
    }
}
