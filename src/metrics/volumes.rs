//! How each volume stands. Each has a unit of its own, so the runs of one boot share this through /run.

use std::cell::RefCell;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Exit;
use crate::files;
use crate::note::Note;
use crate::order::Order;
use crate::text::fingerprint;

/// Which volume a figure is of. One that flags describe has only its mount point.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    /// What has befallen its mount since.
    pub fault: Option<String>,
    /// In bytes.
    pub used_and_free: Option<(u64, u64)>,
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
    let known = note(&file, &subject).read();
    if known.is_some_and(|(_, standing)| standing.waits_for.as_deref() == Some(reason)) {
        return;
    }
    amend_standing(&subject, &|standing| {
        standing.waits_for = Some(reason.into())
    });
    publish_meanwhile();
}

/// Writes the file for a run that goes on.
pub(crate) fn publish_meanwhile() {
    // A stream gets the figures once, at the end.
    if let Some(file) = super::file().filter(|file| !super::is_stream(file))
        && let Err(cause) = super::publish(&file, Some(super::Samples::default()))
    {
        log::debug!("{}: {cause}", file.display());
    }
}

pub(crate) fn amend_standing(subject: &Subject, amend: &dyn Fn(&mut Standing)) {
    let Some(file) = super::file() else { return };
    let _lock = lock();
    let note = note(&file, subject);
    let (_, mut standing) = note.read().unwrap_or_default();
    amend(&mut standing);
    note.write(&(subject.clone(), standing));
}

/// A mount point belongs to the table that had it last, so that a renamed one leaves no gauges behind.
pub(super) fn all(metrics_file: &Path) -> Vec<(Subject, Standing)> {
    let directory = directory(metrics_file);
    let mut dated: Vec<(_, (Subject, Standing))> = Vec::new();
    for name in files::names_in(&directory).unwrap_or_default() {
        let path = directory.join(&name);
        let changed = path.metadata().and_then(|file| file.modified()).ok();
        if !name.starts_with('.') {
            dated.extend(Note::named(path).read().map(|note| (changed, note)));
        }
    }
    dated.order_by_key(|(changed, _)| *changed);
    let mut all: Vec<(Subject, Standing)> = Vec::new();
    for (_, (subject, standing)) in dated {
        all.retain(|(other, _)| other.mount.is_empty() || other.mount != subject.mount);
        all.push((subject, standing));
    }
    all
}

pub(super) fn lock() -> Option<File> {
    let directory = File::open(Path::new(files::RUN_DIR).join("metrics")).ok()?;
    directory.lock().ok()?;
    Some(directory)
}

/// The figures of the latest run, as they were written.
pub(super) fn latest_run(metrics_file: &Path) -> Note<String> {
    Note::named(directory(metrics_file).join(".latest-run"))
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
