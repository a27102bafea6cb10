//! The values without which nothing can be formatted.

use super::verdict::FormatTerms;
use crate::disk::lock::{DiskLock, Exclusive};

/// Permission to format one device, once. It owns the exclusive hold under which that device was
/// probed, so it cannot be used on another device, or after something else could have written.
pub(crate) struct Permit<'l> {
    exclusive: Exclusive<'l>,
    terms: FormatTerms,
}

impl<'l> Permit<'l> {
    pub(super) fn new(exclusive: Exclusive<'l>, terms: FormatTerms) -> Self {
        Self { exclusive, terms }
    }

    /// The lock on the device that was probed.
    pub(crate) fn lock(&self) -> &'l DiskLock {
        self.exclusive.lock()
    }

    pub(crate) fn terms(&self) -> &FormatTerms {
        &self.terms
    }
}

/// A person's word that whatever is on a volume may be lost.
pub(crate) struct EraseConsent(());

impl EraseConsent {
    /// Only `volinit format` calls this, with its `--erase`.
    pub(crate) fn from_flag(erase: bool) -> Option<Self> {
        if erase { Some(Self(())) } else { None }
    }
}
