//! Formats a whole volume, whatever it holds.

use super::block::device::Device;
use super::block::mapping::Mapping;
use super::fs::format;
use super::fs::found::FileSystem;
use super::lock::{DiskLock, Exclusive};
use super::luks::key::Key;
use super::luks::opened::{self, Opened};
use super::luks::unlock::Unlock;
use super::plan::history::{Origin, VolumeHistory};
use super::plan::{Plan, Site};
use super::prepare::{make, prepare};
use super::probe;
use super::probe::permit::EraseConsent;
use super::stack::Stack;
use super::usage::{table, users};
use crate::clock::Timings;
use crate::error::{Error, Result};

/// An erase has given up the volume's past.
const NO_PAST: VolumeHistory = VolumeHistory {
    origin: Origin::Undescribed,
    is_encrypted: false,
    source: None,
    has_format_tag: false,
    used_before: None,
};

/// With a key, the volume gets a new LUKS header, and is left closed.
pub(crate) fn erase_and_format(
    device: &Device,
    consent: EraseConsent,
    plan: &Plan,
    site: Site<'_>,
    key: Option<&Key<'_>>,
    timings: &mut Timings,
) -> Result<FileSystem> {
    if plan.partition.is_some() || plan.is_read_only() {
        return Err(Error::usage(
            "an erase takes the whole volume; leave out --partition and --read-only",
        ));
    }
    key.map(Key::fetch).transpose()?;
    let mut lock = DiskLock::take(device, device, site.deadline)?;
    if table::is_mounted(device)? {
        return Err(users::in_use(device));
    }
    opened::close_all(&Mapping::on_disk(device.block()))?;
    lock.drop_cache();
    let permit = probe::permit_erase(Exclusive::take(&lock)?, plan, consent)?;
    let took = timings.finish("probe");
    match permit.terms().signatures.first() {
        Some(signature) => log::info!("erasing {device}, which holds {signature} ({took})"),
        None => log::info!("{device} {} ({took})", permit.terms().grounds.describe()),
    }
    let Some(key) = key else {
        if probe::luks_uuid(device)?.is_some() {
            log::warn!("with no key given, {device} will no longer be encrypted");
        }
        let made = make(permit, plan, timings)?;
        format::forget_partitions(&lock);
        return Ok(made);
    };

    let mut opened: Option<Opened> = None;
    let mut unlock = Unlock {
        plan,
        site,
        key,
        timings,
        opened: &mut opened,
    };
    let layer = unlock.encrypt(permit)?;
    format::forget_partitions(&lock);
    let stack = unlock.enter(Stack::find(device, plan)?, &mut lock, &layer);
    drop(lock);
    let made =
        stack.and_then(|stack| prepare(&stack, &NO_PAST, plan, site, timings, &mut |_| Ok(())));
    match (made, opened) {
        (Err(error), Some(opened)) => Err(opened.close_after(error)),
        (made, _) => made.and_then(|made| opened::close_and_free(device).map(|()| made)),
    }
}
