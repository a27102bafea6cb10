//! Looking at the mounts that services rely on, and telling the metrics. It asks no cloud.

use crate::config::{Config, VolumeSpec};
use crate::disk::{self, Ailment, Space, Trouble, Watched};
use crate::error::Result;
use crate::files::{Lock, LockError};
use crate::metrics::{self, Subject};

/// What ails the mounts that `up` made for this selector or on this mount point, even by an earlier config.
pub(crate) fn troubles_of(spec: &VolumeSpec) -> Result<Vec<Trouble>> {
    let (selector, mut troubles) = (spec.selector.key(), Vec::new());
    for watched in Watched::all() {
        if watched.selector == selector
            || watched.mount.is_some() && watched.mount == spec.disk.mount
        {
            troubles.extend(watched.trouble()?);
        }
    }
    Ok(troubles)
}

/// All that is watched. A name belongs to the mount that the config gives it, if that is among them.
pub(crate) fn all_watched(config: &Config) -> Vec<(Watched, Vec<String>)> {
    let (all, tables) = (Watched::all(), config.as_written());
    let is_watched = |mount| all.iter().any(|one| one.mount == mount);
    let mut named = Vec::new();
    for watched in &all {
        let mut names = Vec::from_iter(watched.name.clone());
        for table in tables {
            if table.mount.is_some() && table.mount == watched.mount {
                names.retain(|name| *name != table.name);
                names.push(table.name.clone());
            } else if table.mount != watched.mount && is_watched(table.mount.clone()) {
                names.retain(|name| *name != table.name);
            }
        }
        named.push((watched.clone(), names));
    }
    named
}

/// How one volume's mounts were found.
pub(crate) struct Sighting {
    pub watched: Watched,
    /// The tables that it serves: the one that mounted it, and the one that has its mount point now.
    pub names: Vec<String>,
    pub trouble: Option<Trouble>,
    space: Option<Space>,
    /// Keeps `up` and `down` from changing an ailing volume's mounts while a caller acts on this.
    _lock: Option<Lock>,
}

impl Sighting {
    /// `None` if `up` or `down` is changing its mounts.
    pub(crate) fn of(watched: Watched, names: Vec<String>) -> Result<Option<Self>> {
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
            names,
            trouble,
            _lock: lock,
        }))
    }

    fn ailment(&self) -> Option<Ailment> {
        self.trouble.as_ref().map(|trouble| trouble.ailment)
    }

    fn subject(&self) -> Subject {
        let name = self.names.last().map(String::as_str);
        Subject::new(name, self.watched.mount.as_deref())
    }
}

pub(crate) fn note_in_metrics(sightings: &[Sighting]) {
    for sighting in sightings {
        // The gauges of its name are another mount's.
        if sighting.watched.name.is_some() && sighting.names.is_empty() {
            continue;
        }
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
