//! Opens a volume's LUKS layer, and first makes it if the volume is blank.
//!
//! A mapping reads as noise, so only the raw volume can prove blank. That proof is handed inward, and
//! any node can go on after a kill or a power cut: mark the raw volume, make the header, open it, mark
//! the inside, clear the outer marker. Each is flushed. `prepare` then finds a format to finish.

use super::cryptsetup::Cryptsetup;
use super::key::Key;
use super::opened::Opened;
use crate::clock::Timings;
use crate::disk::block::mapping::Mapping;
use crate::disk::fs::grow::grow_mapping;
use crate::disk::fs::marking::{self, Marked, Target};
use crate::disk::fs::tool::Tool;
use crate::disk::lock::{DiskLock, Exclusive};
use crate::disk::plan::history::VolumeHistory;
use crate::disk::plan::{Plan, Site};
use crate::disk::probe::layout::luks::State;
use crate::disk::probe::outer::{Layer, Outer};
use crate::disk::probe::permit::Permit;
use crate::disk::probe::{self, OuterDecision};
use crate::disk::readiness;
use crate::disk::stack::Stack;
use crate::disk::usage::{table, users};
use crate::error::Result;

/// The unlocking of one volume.
pub(crate) struct Unlock<'a> {
    pub plan: &'a Plan,
    pub site: Site<'a>,
    pub key: &'a Key<'a>,
    pub timings: &'a mut Timings,
    /// Set as soon as this run has opened a mapping, which a failure should close again.
    pub opened: &'a mut Option<Opened>,
}

impl Unlock<'_> {
    /// Returns the stack with its mapping on top. `allow_format` is as for `prepare`.
    pub(crate) fn run(
        &mut self,
        stack: &Stack,
        history: &VolumeHistory,
        allow_format: &mut dyn FnMut(bool) -> Result<()>,
    ) -> Result<Stack> {
        // A volume that no key could help is refused before a key is waited for.
        stack.check_header()?;
        probe::examine_outer(&stack.base, self.plan, history)?;
        if !stack.is_open() {
            self.key.fetch()?;
            self.timings.finish("key");
        } else if table::is_mounted(&stack.top)? {
            self.grow(stack);
            return Ok(stack.clone());
        }
        let mut lock = DiskLock::take(&stack.disk, &stack.base, self.site.deadline)?;
        close_leftovers(&lock)?;
        lock.drop_cache();
        let stack = stack.as_it_is_now()?;
        let layer = if stack.is_open() {
            match probe::examine_outer(&stack.base, self.plan, history)? {
                Outer::Open(layer) => layer,
                Outer::Encrypt(_) => return Err(users::in_use(&stack.base)),
            }
        } else {
            match probe::decide_outer(Exclusive::take(&lock)?, self.plan, history)? {
                OuterDecision::Open(layer) => layer,
                OuterDecision::Encrypt(permit) => {
                    allow_format(permit.terms().grounds.is_erase())?;
                    let state = permit.terms().grounds.describe();
                    log::info!("{} {state} ({})", stack.base, self.timings.finish("probe"));
                    self.encrypt(permit)?
                }
            }
        };
        let stack = self.enter(stack, &mut lock, &layer)?;
        self.grow(&stack);
        Ok(stack)
    }

    /// The growth of the file system does this too, but has no key. A volume that is open waits for no key service.
    fn grow(&self, stack: &Stack) {
        if !self.plan.no_grow
            && !self.plan.is_read_only()
            && let Err(error) = grow_mapping(&stack.top, Some(&self.key.clone().without_waiting()))
        {
            log::warn!("{}", error.what());
        }
    }

    /// Writes the outer marker, and then a header with one key slot.
    pub(in crate::disk) fn encrypt(&mut self, permit: Permit<'_>) -> Result<Layer> {
        let lock = permit.lock();
        let cryptsetup = Cryptsetup::new(lock, self.key, self.site.deadline)?;
        self.key.check_fit_for_new_volume()?;
        Tool::mkfs(self.plan.new_fs())?;
        readiness::check_dm_crypt()?;
        let device = lock.device();

        let marked = Marked::new(permit, Target::Luks)?;
        let marker = marked.marker.clone();
        let made = cryptsetup.format(marker.uuid);
        made.map_err(|error| marked.after_failure(error))?;
        let took = self.timings.finish("encrypt");
        log::info!(
            "encrypted {device} with LUKS2, UUID {} ({took})",
            marker.uuid
        );
        if let Some(stray) = self.key.stray_bytes() {
            log::info!("the key {stray}, which is part of it");
        }
        Ok(Layer {
            state: State::Whole,
            unfinished: Some(marker),
            has_marker: true,
        })
    }

    /// Opens the layer unless it is open, and finishes what its making has left to do.
    pub(in crate::disk) fn enter(
        &mut self,
        mut stack: Stack,
        lock: &mut DiskLock,
        layer: &Layer,
    ) -> Result<Stack> {
        let cryptsetup = || Cryptsetup::new(lock, self.key, self.site.deadline);
        if !stack.is_open() {
            let opened = Opened::for_mount(&cryptsetup()?, &stack.base, self.plan)?;
            stack = stack.with_mapping(&self.opened.insert(opened).mapping)?;
            let (base, top) = (&stack.base, stack.top.lasting_path().display());
            log::info!("opened {base} as {top} ({})", self.timings.finish("unlock"));
        }
        let is_tidy = layer.state == State::Whole && !layer.has_marker;
        // A layer that is neither new nor holds a file system is about to be refused.
        if is_tidy
            || self.plan.is_read_only()
            || layer.unfinished.is_none() && probe::primaries(&stack.top)?.is_empty()
        {
            return Ok(stack);
        }
        if layer.state == State::Lopsided {
            log::warn!("renewing a bad copy of the LUKS header of {}", stack.base);
            if let Err(error) = cryptsetup()?.renew_header_copy() {
                log::warn!("{error}");
            }
        }
        if let Some(outer) = &layer.unfinished {
            lock.turn_to(&stack.top)?;
            marking::hand_inward(outer, lock)?;
            lock.turn_to(&stack.base)?;
        }
        marking::clear_markers(lock)?;
        Ok(stack)
    }
}

/// With the disk's lock held, a mapping that is half made or for a look is that of a killed run.
pub(super) fn close_leftovers(lock: &DiskLock) -> Result<()> {
    let mappings = Mapping::on(lock.device().block());
    if mappings.iter().any(Mapping::is_usable) {
        return Ok(());
    }
    mappings.iter().try_for_each(Mapping::close)
}
