//! Trying a key and looking into a closed volume, with no write.

use super::cryptsetup::Cryptsetup;
use super::key::Key;
use super::unlock::close_leftovers;
use crate::disk::block::mapping::{self, Purpose};
use crate::disk::lock::DiskLock;
use crate::disk::plan::Site;
use crate::disk::probe;
use crate::disk::stack::Stack;
use crate::error::{Error, Result};

/// The disk's lock for a look, and the read-only mapping if one was opened for it.
pub(in crate::disk) struct Hold {
    lock: DiskLock,
    has_mapping: bool,
}

impl Hold {
    pub(in crate::disk) fn lock(stack: &Stack, site: Site<'_>) -> Result<Self> {
        let lock = DiskLock::take(&stack.disk, &stack.base, site.deadline)?;
        Ok(Self {
            lock,
            has_mapping: false,
        })
    }

    /// The stack that it returns, and the mounts on that, must be dropped first.
    pub(in crate::disk) fn open(
        stack: &Stack,
        key: &Key<'_>,
        site: Site<'_>,
    ) -> Result<(Self, Stack)> {
        let mut hold = Self::lock(stack, site)?;
        let stack = stack.as_it_is_now()?;
        if stack.is_open() {
            return Ok((hold, stack));
        }
        close_leftovers(&hold.lock)?;
        let name = mapping::free_name(stack.base.volume_id(), Purpose::Look);
        let cryptsetup = Cryptsetup::new(&hold.lock, key, site.deadline)?;
        let mapping = cryptsetup.open(&name, &["--readonly"])?;
        hold.has_mapping = true;
        Ok((hold, stack.with_mapping(&mapping)?))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.has_mapping
            && let Err(error) = close_leftovers(&self.lock)
        {
            log::warn!("{error}");
        }
    }
}

/// Whether the key would open the volume at the next boot. False if it has no header yet.
pub(crate) fn try_key(stack: &Stack, key: &Key<'_>, site: Site<'_>) -> Result<bool> {
    key.fetch()?;
    if probe::luks_uuid(&stack.base)?.is_none() {
        if !stack.is_open() {
            return key.check_repeatable().map(|()| false);
        }
        let what = format!("{} is open, but its LUKS header is gone", stack.base);
        return Err(Error::refused(what).fix("Copy its files elsewhere before it is closed"));
    }
    let hold = Hold::lock(stack, site.briefly())?;
    Cryptsetup::new(&hold.lock, key, site.deadline)?.try_key()?;
    Ok(true)
}
