//! What the volumes of one run tell each other, and what their companions outside it have to say.
//!
//! Each volume speaks before it listens, so of two that contradict each other, at least one hears it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::testimony::Testimony;
use super::volume::matches_two;
use crate::config::{Neighbour, VolumeSpec};
use crate::context::Context;
use crate::disk::{self, Inside};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::showing::Showing;
use crate::state::stamp::Stamp;

pub(crate) struct Company<'a> {
    pub context: &'a Context,
    state: Mutex<State>,
    has_changed: Condvar,
    /// Each path is resolved once, so that all volumes agree on it.
    resolved: Mutex<BTreeMap<OsString, PathBuf>>,
}

#[derive(Default)]
struct State {
    seats: Vec<Seat>,
    /// The volumes that the selectors have led to, each with its table's name.
    reserved: Vec<(VolumeId, Option<String>)>,
    /// The stamps of the companions that other runs have mounted.
    mounted: Vec<(String, Option<Arc<Testimony>>)>,
}

/// One table of this run.
struct Seat {
    name: String,
    progress: Progress,
    testimony: Option<Arc<Testimony>>,
}

/// It only ever rises.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Silent,
    Spoken,
    /// No companion need wait for it any longer.
    Ready,
    Failed,
    Up,
}

impl<'a> Company<'a> {
    pub(crate) fn new(context: &'a Context, specs: &[VolumeSpec]) -> Self {
        let names = specs.iter().filter_map(|spec| spec.name.clone());
        let seats = names.map(|name| Seat {
            name,
            progress: Progress::Silent,
            testimony: None,
        });
        Self {
            context,
            state: Mutex::new(State {
                seats: seats.collect(),
                ..State::default()
            }),
            has_changed: Condvar::new(),
            resolved: Mutex::default(),
        }
    }

    /// Refuses a volume that another of this run's selectors has led to.
    pub(crate) fn reserve(&self, id: &VolumeId, spec: &VolumeSpec) -> Result<()> {
        let reserved = &mut self.state().reserved;
        if reserved
            .iter()
            .any(|(other, name)| other == id && *name != spec.name)
        {
            return Err(matches_two(format!(
                "{id} matches two of the configured volumes"
            )));
        }
        reserved.push((id.clone(), spec.name.clone()));
        Ok(())
    }

    pub(super) fn speak(&self, spec: &VolumeSpec, testimony: Arc<Testimony>) {
        self.advance(spec, Progress::Spoken, Some(testimony));
    }

    /// For a volume that has nothing to say yet, and should not be waited for.
    pub(crate) fn pass(&self, spec: &VolumeSpec) {
        self.advance(spec, Progress::Spoken, None);
    }

    /// For a volume whose copy is flushed, or that has none, or that must itself wait for others.
    pub(crate) fn release_companions(&self, spec: &VolumeSpec) {
        self.advance(spec, Progress::Ready, None);
    }

    pub(crate) fn finish(&self, spec: &VolumeSpec, is_up: bool) {
        self.advance(
            spec,
            if is_up {
                Progress::Up
            } else {
                Progress::Failed
            },
            None,
        );
    }

    fn advance(&self, spec: &VolumeSpec, progress: Progress, testimony: Option<Arc<Testimony>>) {
        let mut state = self.state();
        if let Some(seat) = state
            .seats
            .iter_mut()
            .find(|seat| Some(&seat.name) == spec.name.as_ref())
        {
            seat.progress = seat.progress.max(progress);
            seat.testimony = testimony.or(seat.testimony.take());
            self.has_changed.notify_all();
        }
    }

    pub(crate) fn await_testimonies(&self, tables: &[Arc<Neighbour>], limit: Duration) {
        let end = Instant::now().checked_add(limit);
        for table in tables {
            self.wait_for(table, Progress::Spoken, end);
        }
    }

    /// Waits until each companion of this run with an `awaited` path has flushed its copy, and fails if one has failed.
    pub(crate) fn await_copies(&self, spec: &VolumeSpec, awaited: &[PathBuf]) -> Result<()> {
        self.release_companions(spec);
        let is_awaited = |table: &&Arc<Neighbour>| {
            table
                .paths
                .iter()
                .any(|path| awaited.contains(&self.resolve(path)))
        };
        for companion in spec.companions.iter().filter(is_awaited) {
            if self.wait_for(companion, Progress::Ready, None) == Some(Progress::Failed) {
                let what = format!(
                    "its copy is not put in place, because {} failed",
                    companion.name
                );
                return Err(Error::new(Exit::Other, what));
            }
        }
        Ok(())
    }

    /// `None` if it is no part of this run.
    fn wait_for(
        &self,
        table: &Neighbour,
        progress: Progress,
        end: Option<Instant>,
    ) -> Option<Progress> {
        let limit = end.map_or(Duration::MAX, |end| {
            end.saturating_duration_since(Instant::now())
        });
        let is_behind = |state: &mut State| {
            state
                .seat_of(table)
                .is_some_and(|seat| seat.progress < progress)
        };
        let waited = self
            .has_changed
            .wait_timeout_while(self.state(), limit, is_behind);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        Some(state.seat_of(table)?.progress)
    }

    /// What the volume of `table` has said in this run, or else the stamp of what is mounted for it.
    pub(super) fn testimony_of(&self, table: &Neighbour) -> Option<Arc<Testimony>> {
        match self.state().seat_of(table) {
            Some(Seat {
                testimony: Some(testimony),
                ..
            }) => return Some(testimony.clone()),
            Some(Seat {
                progress: Progress::Silent,
                ..
            }) => return None,
            _ => {}
        }
        self.testimony_at(table)
    }

    /// As [`Self::testimony_of`], for a volume that is up.
    pub(super) fn testimony_if_up(&self, table: &Neighbour) -> Option<Arc<Testimony>> {
        match self.state().seat_of(table) {
            Some(seat) if seat.progress == Progress::Up => return seat.testimony.clone(),
            Some(_) => return None,
            None => {}
        }
        self.testimony_at(table)
    }

    fn testimony_at(&self, table: &Neighbour) -> Option<Arc<Testimony>> {
        if let Some((_, known)) = self
            .state()
            .mounted
            .iter()
            .find(|(name, _)| *name == table.name)
        {
            return known.clone();
        }
        let testimony = self.read_mounted(table).map(Arc::new);
        self.state()
            .mounted
            .push((table.name.clone(), testimony.clone()));
        testimony
    }

    fn read_mounted(&self, table: &Neighbour) -> Option<Testimony> {
        let mount_point = self.resolve(table.mount.as_ref()?);
        let inside = self.inside_at(&mount_point)?;
        let stamp = Stamp::read(&inside).ok()?;
        let mut own = self.resolve_all(&stamp.own).into_iter();
        let now = own.find(|own| own.mount_point() == mount_point)?;
        Some(Testimony::new(now, stamp, &inside, self))
    }

    /// Other runs may have mounted more since.
    pub(crate) fn look_again(&self) {
        self.state().mounted.clear();
    }

    pub(super) fn inside_at(&self, mount_point: &Path) -> Option<Inside> {
        Inside::at(&disk::resolve(self.context.site().root, mount_point).ok()?)
    }

    /// `path` with no symlinks in it, as the booted system has it.
    pub(super) fn resolve(&self, path: &Path) -> PathBuf {
        let mut resolved = self.resolved.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = resolved.get(path.as_os_str()) {
            return known.clone();
        }
        let real = disk::resolve_as_booted(self.context.site().root, path);
        resolved.insert(path.into(), real.clone());
        real
    }

    pub(super) fn paths_of(&self, tables: &[Arc<Neighbour>]) -> Vec<PathBuf> {
        let paths = tables.iter().flat_map(|table| &table.paths);
        paths.map(|path| self.resolve(path)).collect()
    }

    pub(super) fn resolve_all(&self, showings: &[Showing]) -> Vec<Showing> {
        let mut all = showings.to_vec();
        for (at, _) in all.iter_mut().flat_map(|showing| &mut showing.paths) {
            *at = self.resolve(at);
        }
        all
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn seat_of(&self, table: &Neighbour) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.name == table.name)
    }
}
