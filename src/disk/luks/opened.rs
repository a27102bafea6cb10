//! An open mapping that may have to be closed, or opened again. It keeps no device open.

use std::path::PathBuf;

use super::cryptsetup::Cryptsetup;
use super::key::Key;
use crate::disk::block::device::{Device, Formatting};
use crate::disk::block::mapping::{self, Mapping, Purpose};
use crate::disk::block::sysfs::Block;
use crate::disk::lock::{self, DiskLock};
use crate::disk::plan::{Plan, Site};
use crate::disk::probe;
use crate::error::{Error, Exit, OrExit, Result};

/// A mapping, and the disk or partition that it is on.
pub(crate) struct Opened {
    pub(in crate::disk) mapping: Mapping,
    base: Block,
}

impl Opened {
    pub(super) fn for_mount(
        cryptsetup: &Cryptsetup<'_>,
        base: &Device,
        plan: &Plan,
    ) -> Result<Self> {
        let name = mapping::free_name(base.volume_id(), Purpose::Mount);
        Ok(Self {
            mapping: cryptsetup.open(&name, options_for(plan))?,
            base: base.block().clone(),
        })
    }

    /// Whoever opened it.
    pub(in crate::disk) fn of(block: &Block) -> Option<Self> {
        Some(Self {
            mapping: Mapping::of(block)?,
            base: block.base()?,
        })
    }

    /// The device as which this volume is open now.
    pub(in crate::disk) fn node(&self) -> Option<PathBuf> {
        let mut mappings = Mapping::on(&self.base).into_iter();
        let now = mappings.find(|now| now.is_usable() && now.uuid == self.mapping.uuid)?;
        Some(now.block.node())
    }

    pub(crate) fn disk(&self) -> PathBuf {
        self.base.whole_disk().node()
    }

    /// Leaves the volume as a failed run found it, unless it is mounted. Advice may need the mapping.
    pub(crate) fn close_after(self, error: Error) -> Error {
        if open(&self.mapping.block).is_ok_and(|device| lock::is_in_use(&device)) {
            return error;
        }
        if let Err(cause) = close_all(&Mapping::on(&self.base)) {
            log::warn!("{cause}");
            return error;
        }
        match error.advice() {
            Some(advice) if advice.contains(&self.mapping.to_string()) => error.fix(format!(
                "Open it with `cryptsetup open {} {}` and the key. {advice}",
                self.base.node().display(),
                self.mapping.name
            )),
            _ => error,
        }
    }

    /// Opens it under its old name, if the same volume is still there.
    pub(crate) fn reopen(&self, plan: &Plan, key: &Key<'_>) -> Result<()> {
        let (disk, base) = (open(&self.base.whole_disk())?, open(&self.base)?);
        if probe::luks_uuid(&base)? != self.mapping.uuid {
            return Err(Error::refused(format!("{base} is another volume now")));
        }
        key.fetch()?;
        let deadline = Site::HERE.briefly().deadline;
        let lock = DiskLock::take(&disk, &base, deadline)?;
        let cryptsetup = Cryptsetup::new(&lock, key, deadline)?;
        cryptsetup
            .open(&self.mapping.name, options_for(plan))
            .map(drop)
    }
}

fn open(block: &Block) -> Result<Device> {
    Device::open(block.clone(), None, Formatting::Forbidden).or_exit(Exit::Unavailable, || {
        format!("cannot open {}", block.name())
    })
}

/// Discards show which blocks are in use, so they pass only for a mount that asks for them.
fn options_for(plan: &Plan) -> &'static [&'static str] {
    let mut options = plan.mount_options.data().into_iter();
    if options.any(|option| option.starts_with("discard")) {
        &["--allow-discards"]
    } else {
        &[]
    }
}

/// The devices that a file system would hold: the disk's mappings, or else the disk.
pub(in crate::disk) fn innermost(disk: &Device) -> Vec<Device> {
    let mappings = Mapping::on_disk(disk.block());
    if mappings.is_empty() {
        return vec![disk.clone()];
    }
    let usable = mappings.iter().filter(|mapping| mapping.is_usable());
    Vec::from_iter(usable.filter_map(|mapping| disk.open_layer(&mapping.block).ok()))
}

pub(in crate::disk) fn close_all(mappings: &[Mapping]) -> Result<()> {
    for mapping in mappings {
        mapping.close()?;
        log::info!("closed {mapping}");
    }
    Ok(())
}

/// Closes the mappings of a disk that has no mounts, and makes sure that nothing else holds it.
pub(crate) fn close_and_free(disk: &Device) -> Result<()> {
    close_all(&Mapping::on_disk(disk.block()))?;
    lock::wait_until_free(disk)
}
