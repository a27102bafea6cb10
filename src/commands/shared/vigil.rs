//! Looking at the mounts that services rely on, and telling the metrics. It asks no cloud.

use crate::disk::{self, Ailment, Space, Trouble, Watched};
use crate::error::Result;
use crate::files::{Lock, LockError};
use crate::metrics::{self, Subject};

/// How one volume's mounts were found.
pub(crate) struct Sighting {
    pub watched: Watched,
    pub trouble: Option<Trouble>,
    space: Option<Space>,
    /// Keeps `up` and `down` from changing an ailing volume's mounts while a caller acts on this.
    _lock: Option<Lock>,
}

impl Sighting {
    /// `None` if `up` or `down` is changing its mounts.
    pub(crate) fn of(watched: Watched) -> Result<Option<Self>> {
        let mut trouble = watched.trouble()?;
        let mut lock = None;
        if let Some(first) = trouble.as_ref().filter(|first| first.ailment.is_fatal()) {
            match Lock::try_take(&watched.selector) {
                Err(LockError::Held) if first.ailment == Ailment::Unmounted => return Ok(None),
                // A run that waits for the cloud must not keep a service on a dead mount.
                taken => lock = taken.ok(),
            }
            disk::forget_mount_table();
            trouble = watched.trouble()?;
        }
        if !watched.is_current() {
            return Ok(None);
        }
        Ok(Some(Self {
            space: watched.space().filter(|_| trouble.is_none()),
            watched,
            trouble,
            _lock: lock,
        }))
    }

    fn ailment(&self) -> Option<Ailment> {
        self.trouble.as_ref().map(|trouble| trouble.ailment)
    }

    fn subject(&self) -> Subject {
        Subject::new(self.watched.name.as_deref(), self.watched.mount.as_deref())
    }
}

pub(crate) fn note_in_metrics(sightings: &[Sighting]) {
    for sighting in sightings {
        let subject = sighting.subject();
        // With `--kops` one subject has several volumes, and the worst off speaks for them.
        let mut fellows = Vec::from_iter(sightings);
        fellows.retain(|other| other.watched.selector == sighting.watched.selector);
        fellows.retain(|other| other.subject() == subject);
        let ailment = fellows.iter().filter_map(|one| one.ailment()).max();
        let spaces = fellows.iter().filter_map(|one| one.space);
        let space = spaces.min_by_key(|space| space.free);
        metrics::amend_standing(&subject, &|standing| {
            // `down` may have had the last word since.
            if sighting.watched.is_current() {
                standing.is_mounted = !ailment.is_some_and(Ailment::is_fatal);
                standing.fault = ailment.map(|ailment| ailment.reason().to_owned());
                standing.used_and_free = space.map(|space| (space.used, space.free));
            }
        });
    }
}
