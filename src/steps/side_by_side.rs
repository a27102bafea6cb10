//! Several volumes at once, on plain threads, with nested mount points in order.

use std::sync::OnceLock;
use std::thread;

use super::report::Report;
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::logging;

/// Blocks until the volumes that must go first are done, and fails if one of them did.
pub type Turn<'a> = &'a (dyn Fn() -> Result<()> + Sync);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    OuterFirst,
    InnerFirst,
    Any,
}

/// The reports come in the order of `specs`. Each failure is logged as it happens.
pub fn run(
    specs: &[VolumeSpec],
    order: Order,
    work: &(dyn Fn(&VolumeSpec, Turn<'_>) -> Vec<Report> + Sync),
) -> Vec<Report> {
    let succeeded: Vec<OnceLock<bool>> = specs.iter().map(|_| OnceLock::new()).collect();
    each(specs.iter().zip(&succeeded).collect(), &|(spec, done)| {
        spec.name.iter().for_each(|name| logging::set_subject(name));
        let turn = || {
            let goes_first = |other: &VolumeSpec| match order {
                Order::OuterFirst => is_inside(spec, other),
                Order::InnerFirst => is_inside(other, spec),
                Order::Any => false,
            };
            match specs
                .iter()
                .zip(&succeeded)
                .find(|(other, done)| goes_first(other) && !done.wait())
            {
                Some((other, _)) => {
                    let name = other.name.as_deref().unwrap_or_default();
                    Err(Error::new(
                        Exit::Other,
                        format!("its mount point is nested with that of {name}, which failed"),
                    ))
                }
                None => Ok(()),
            }
        };
        let reports = work(spec, &turn);
        done.get_or_init(|| reports.iter().all(|report| report.error.is_none()));
        reports
    })
}

/// One item needs no thread.
pub fn each<T: Send>(items: Vec<T>, work: &(dyn Fn(T) -> Vec<Report> + Sync)) -> Vec<Report> {
    if items.len() == 1 {
        return items.into_iter().flat_map(work).collect();
    }
    thread::scope(|scope| {
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(move || work(item)))
            .collect();
        threads
            .into_iter()
            .flat_map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    })
}

/// The config has refused circles, so waiting by this cannot deadlock.
fn is_inside(inner: &VolumeSpec, outer: &VolumeSpec) -> bool {
    !std::ptr::eq(inner, outer) && inner.is_inside(outer)
}
