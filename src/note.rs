//! Notes in /run, by which the runs of one boot tell each other what looking cannot.

use std::io;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::files::{self, RUN_DIR};

/// One note, as JSON. No run fails over a note: one that cannot be read counts as absent.
pub(crate) struct Note<T> {
    path: PathBuf,
    content: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Note<T> {
    /// A relative `name` is below /run/volinit.
    pub(crate) fn named(name: impl AsRef<Path>) -> Self {
        Self {
            path: Path::new(RUN_DIR).join(name),
            content: PhantomData,
        }
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.exists()
    }

    pub(crate) fn age(&self) -> Option<Duration> {
        files::age_of(&self.path)
    }

    pub(crate) fn read(&self) -> Option<T> {
        let text = files::read_utf8(&self.path).ok()?;
        // Until a reboot, a note may be from a release that wrote text without quotes.
        serde_json::from_str(&text)
            .or_else(|_| serde_json::from_str(&json!(text).to_string()))
            .ok()
    }

    pub(crate) fn write(&self, content: &T) {
        self.write_by(files::write_for_this_boot, content);
    }

    /// For a note outside /run that must outlast a power cut.
    pub(crate) fn write_durably(&self, content: &T) {
        self.write_by(files::write_atomically, content);
    }

    fn write_by(&self, write: fn(&Path, &[u8]) -> io::Result<()>, content: &T) {
        let text = serde_json::to_vec(content).unwrap_or_default();
        if let Err(cause) = write(&self.path, &text) {
            log::debug!("{}: {cause}", self.path.display());
        }
    }

    pub(crate) fn clear(&self) {
        if let Err(cause) = files::if_present(std::fs::remove_file(&self.path)) {
            log::debug!("{}: {cause}", self.path.display());
        }
    }
}
