//! Trying a key and looking into a closed volume, with no write.

use rustix::fs::{Mode, OFlags};

use super::cryptsetup::Cryptsetup;
use super::key::Key;
use super::unlock::close_leftovers;
use crate::disk::block::mapping::{self, Purpose};
use crate::disk::lock::DiskLock;
use crate::disk::plan::Site;
use crate::disk::probe;
use crate::disk::stack::Stack;
use crate::disk::usage::table;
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
    stack.check_header()?;
    if probe::luks_uuid(&stack.base)?.is_none() {
        return key.check_fit_for_new_volume().map(|()| false);
    }
    for path in key.files() {
        if let Ok(file) = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            && table::entry_of(file)?.is_some_and(|mount| mount.is_on(&stack.top))
        {
            let what = format!("{} is on the volume that it opens", path.display());
            return Err(Error::refused(what).fix("Move it elsewhere before the volume is closed"));
        }
    }
    let hold = Hold::lock(stack, site.briefly())?;
    Cryptsetup::new(&hold.lock, key, site.deadline)?.try_key()?;
    Ok(true)
}
