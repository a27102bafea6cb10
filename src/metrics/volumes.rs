//! How each volume stands. Each has a unit of its own, so the runs of one boot share this through /run.

use std::cell::RefCell;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Exit;
use crate::files;
use crate::note::Note;
use crate::text::fingerprint;

/// Which volume a figure is of. One that flags describe has only its mount point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    name: String,
    mount: String,
}

impl Subject {
    pub(crate) fn new(name: Option<&str>, mount: Option<&Path>) -> Self {
        Self {
            name: name.unwrap_or_default().to_owned(),
            mount: mount.unwrap_or(Path::new("")).display().to_string(),
        }
    }

    pub(super) fn labels(&self) -> [(&str, &str); 2] {
        [("volume", &self.name), ("mount", &self.mount)]
    }
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub exit_code: u8,
    pub is_mounted: bool,
    pub size_gib: Option<u64>,
    pub waits_for: Option<String>,
}

thread_local! {
    static WATCHED: RefCell<Option<Subject>> = const { RefCell::new(None) };
}

/// From now on, a wait of this thread is a wait for that volume.
pub(crate) fn watch_this_thread(subject: &Subject) {
    WATCHED.set(Some(subject.clone()));
}

/// `exit` is the code that the wait would end with at the deadline.
pub(crate) fn note_waiting(exit: Exit) {
    let (Some(file), Some(subject)) = (super::file(), WATCHED.with_borrow(Clone::clone)) else {
        return;
    };
    let reason = match exit {
        Exit::NoMatch => "no-match",
        Exit::Unavailable => "unavailable",
        Exit::Cloud => "cloud",
        _ => "refused",
    };
    let mut standing = match note(&file, &subject).read() {
        Some((_, standing)) => standing,
        None => Standing::default(),
    };
    if standing.waits_for.as_deref() == Some(reason) {
        return;
    }
    standing.waits_for = Some(reason.into());
    note_standing(&subject, &standing);
    publish_meanwhile();
}

/// Writes the file for a run that goes on.
pub(crate) fn publish_meanwhile() {
    let Some(file) = super::file() else { return };
    // A stream gets the figures once, at the end.
    if file.metadata().is_ok_and(|found| !found.is_file()) {
        return;
    }
    if let Err(cause) = super::publish(&file, super::Samples::default()) {
        log::debug!("{}: {cause}", file.display());
    }
}

pub(crate) fn note_standing(subject: &Subject, standing: &Standing) {
    let Some(file) = super::file() else { return };
    note(&file, subject).write(&(subject.clone(), standing.clone()));
}

pub(super) fn all(metrics_file: &Path) -> Vec<(Subject, Standing)> {
    let directory = directory(metrics_file);
    let mut names = files::names_in(&directory).unwrap_or_default();
    names.retain(|name| !name.starts_with('.'));
    names
        .iter()
        .filter_map(|name| Note::named(directory.join(name)).read())
        .collect()
}

pub(super) fn lock() -> Option<File> {
    let directory = File::open(Path::new(files::RUN_DIR).join("metrics")).ok()?;
    directory.lock().ok()?;
    Some(directory)
}

/// An initramfs has another path for the same file, so only its name counts.
fn directory(metrics_file: &Path) -> PathBuf {
    Path::new(files::RUN_DIR)
        .join("metrics")
        .join(metrics_file.file_name().unwrap_or_default())
}

/// A named volume stays the same one when its mount point is edited.
fn note(metrics_file: &Path, subject: &Subject) -> Note<(Subject, Standing)> {
    let key = if subject.name.is_empty() {
        &subject.mount
    } else {
        &subject.name
    };
    Note::named(directory(metrics_file).join(fingerprint(&[key])))
}
