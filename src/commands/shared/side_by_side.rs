//! Several volumes at once, on plain threads, with nested mount points in order.

use std::panic::resume_unwind;
use std::sync::OnceLock;
use std::thread;

use super::report::Report;
use crate::config::{Nesting, VolumeSpec};
use crate::error::{Error, Exit, Result};
use crate::logging;

/// Lets one volume wait for those that it is mounted inside. There are no circles, so that cannot deadlock.
#[derive(Clone, Copy)]
pub(crate) struct MountOrder<'a> {
    specs: &'a [VolumeSpec],
    /// Set for each volume when its work ends.
    has_succeeded: &'a [OnceLock<bool>],
    /// This volume's place in `specs`.
    pub index: usize,
}

impl MountOrder<'_> {
    pub(crate) fn has_outer(self, nesting: &Nesting) -> bool {
        !nesting.outer(self.index).is_empty()
    }

    /// Fails if one of the outer volumes did.
    pub(crate) fn wait_for_outer(self, nesting: &Nesting) -> Result<()> {
        for outer in nesting.outer(self.index) {
            if !self.has_succeeded[*outer].wait() {
                let name = self.specs[*outer].name.as_deref().unwrap_or_default();
                return Err(Error::new(
                    Exit::Other,
                    format!("its mount point is nested with that of {name}, which failed"),
                ));
            }
        }
        Ok(())
    }
}

/// What a command does for one spec. An error becomes the spec's one report.
type Work<'a> = dyn Fn(&VolumeSpec, MountOrder<'_>) -> Result<Vec<Report>> + Sync + 'a;

/// The reports come in the order of `specs`. Each failure is logged as it happens.
pub(crate) fn for_each_spec(specs: &[VolumeSpec], work: &Work<'_>) -> Vec<Report> {
    let has_succeeded = &vec![OnceLock::new(); specs.len()];
    let reports = map(specs.iter().enumerate().collect(), &|(index, spec)| {
        if let Some(name) = &spec.name {
            logging::set_subject(name);
        }
        let reports = match work(
            spec,
            MountOrder {
                specs,
                has_succeeded,
                index,
            },
        ) {
            Ok(reports) => reports,
            Err(error) => vec![Report::new(spec).failed(error)],
        };
        has_succeeded[index].get_or_init(|| reports.iter().all(|report| report.error.is_none()));
        reports
    });
    reports.into_iter().flatten().collect()
}

/// Runs `work` on each item, each on a thread of its own if there are several.
pub(crate) fn map<T: Send, R: Send>(items: Vec<T>, work: &(dyn Fn(T) -> R + Sync)) -> Vec<R> {
    if items.len() == 1 {
        return items.into_iter().map(work).collect();
    }
    thread::scope(|scope| {
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(move || work(item)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}
