//! A value that one thread fetches for all.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::{CloudError, CloudResult};

/// A value that is fetched on first use. Other threads wait for that fetch.
pub(crate) struct Cached<T>(Mutex<Slot<T>>);

/// The value once it is had, and until then the last failure.
struct Slot<T> {
    value: Option<T>,
    failure: Option<(Instant, CloudError)>,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::new(Slot {
            value: None,
            failure: None,
        }))
    }
}

impl<T: Clone> Cached<T> {
    pub(crate) fn get(&self, fetch: impl FnOnce() -> CloudResult<T>) -> CloudResult<T> {
        self.get_fresh(|_| true, |_| fetch())
    }

    /// Fetches unless the kept value is `fresh`. `fetch` is given the old value.
    pub(crate) fn get_fresh(
        &self,
        fresh: impl FnOnce(&T) -> bool,
        fetch: impl FnOnce(Option<&T>) -> CloudResult<T>,
    ) -> CloudResult<T> {
        let asked = Instant::now();
        let mut slot = self.lock();
        if let Some(value) = slot.value.as_ref().filter(|value| fresh(value)) {
            return Ok(value.clone());
        }
        // Threads that queued behind a failing fetch share its result, not its delay.
        if let Some((_, error)) = slot.failure.as_ref().filter(|(failed, _)| *failed > asked) {
            return Err(error.clone());
        }
        let fetched = fetch(slot.value.as_ref());
        match &fetched {
            Ok(value) => slot.value = Some(value.clone()),
            Err(error) => slot.failure = Some((Instant::now(), error.clone())),
        }
        fetched
    }

    pub(crate) fn is_known(&self) -> bool {
        self.lock().value.is_some()
    }

    pub(crate) fn forget(&self) {
        self.lock().value = None;
    }

    fn lock(&self) -> MutexGuard<'_, Slot<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
