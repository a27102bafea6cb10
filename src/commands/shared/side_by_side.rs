//! Several volumes at once, on plain threads, with nested mount points in order.

use std::panic::resume_unwind;
use std::sync::OnceLock;
use std::thread;

use super::report::Report;
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::logging;

/// One volume's work, as the other threads see it.
struct Progress<'a> {
    spec: &'a VolumeSpec,
    /// Set when the work ends.
    has_succeeded: OnceLock<bool>,
}

/// Lets one volume wait for those whose mount points are nested with its own. The config has
/// refused circles, so that cannot deadlock.
#[derive(Clone, Copy)]
pub(crate) struct MountOrder<'a> {
    spec: &'a VolumeSpec,
    all: &'a [Progress<'a>],
}

impl MountOrder<'_> {
    /// Waits for the volumes that this one is mounted inside, and fails if one of them did.
    pub(crate) fn wait_for_outer(self) -> Result<()> {
        self.wait_for(|other| self.spec.is_inside(other))
    }

    /// Waits for the volumes that are mounted inside this one, and fails if one of them did.
    pub(crate) fn wait_for_inner(self) -> Result<()> {
        self.wait_for(|other| other.is_inside(self.spec))
    }

    fn wait_for(self, goes_first: impl Fn(&VolumeSpec) -> bool) -> Result<()> {
        for other in self.all {
            let is_itself = std::ptr::eq(other.spec, self.spec);
            if !is_itself && goes_first(other.spec) && !other.has_succeeded.wait() {
                let name = other.spec.name.as_deref().unwrap_or_default();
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
    let all: Vec<_> = specs
        .iter()
        .map(|spec| Progress {
            spec,
            has_succeeded: OnceLock::new(),
        })
        .collect();
    let reports = map(
        all.iter().collect(),
        &|Progress {
              spec,
              has_succeeded,
          }| {
            if let Some(name) = &spec.name {
                logging::set_subject(name);
            }
            let reports = match work(spec, MountOrder { spec, all: &all }) {
                Ok(reports) => reports,
                Err(error) => vec![Report::new(spec).failed(error)],
            };
            has_succeeded.get_or_init(|| reports.iter().all(|report| report.error.is_none()));
            reports
        },
    );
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
