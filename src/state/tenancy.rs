//! Which configured name a mounted volume serves, so that runs for other names keep off it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::identity::VolumeId;
use crate::note::Note;

/// A note in /run. It counts only while the volume is still mounted there.
#[derive(Serialize, Deserialize)]
pub(crate) struct Tenant {
    pub name: String,
    /// As the booted system has it.
    pub mount_point: PathBuf,
}

impl Tenant {
    pub(crate) fn of(volume: &VolumeId) -> Option<Self> {
        note_of(volume).read()
    }

    pub(crate) fn note(&self, volume: &VolumeId) {
        note_of(volume).write(self);
    }
}

fn note_of(volume: &VolumeId) -> Note<Tenant> {
    Note::named(format!("{volume}.tenant"))
}
