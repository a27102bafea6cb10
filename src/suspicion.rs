//! Warnings about a setup that looks wrong but could be meant.
//!
//! The guards of `up` report through this, so that `check` can run the same guards and list what they say.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use crate::error::Error;

thread_local! {
    static COLLECTED: RefCell<Option<Vec<Error>>> = const { RefCell::new(None) };
}

/// Some guards run both before the attach and before the mount, and should speak once.
static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Logs a warning, unless this thread is inside [`collect`].
pub(crate) fn warn(what: impl Into<String>, fix: impl Into<String>) {
    warn_of(Error::usage(what).fix(fix));
}

pub(crate) fn warn_of(suspicion: Error) {
    COLLECTED.with_borrow_mut(|collected| match collected {
        Some(list) => list.push(suspicion),
        None => log_once(&suspicion),
    });
}

fn log_once(suspicion: &Error) {
    let mut logged = LOGGED.lock().unwrap_or_else(PoisonError::into_inner);
    if logged.insert(suspicion.to_string()) {
        log::warn!("{suspicion}");
    }
}

/// Runs `work`, and returns its warnings instead of logging them.
pub(crate) fn collect<T>(work: impl FnOnce() -> T) -> (T, Vec<Error>) {
    let outer = COLLECTED.replace(Some(Vec::new()));
    let result = work();
    (result, COLLECTED.replace(outer).unwrap_or_default())
}
