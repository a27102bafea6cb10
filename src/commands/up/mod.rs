//! `volinit up`: acquire each volume, prepare it, mount it and record it. Then verify them all, and hand off.

mod dry_run;
mod hand_off;
mod job;
mod preflight;
mod publishing;
mod variables;

use std::sync::{Mutex, PoisonError};

pub(crate) use self::dry_run::dry_run;
pub(crate) use self::hand_off::{HandOff, Successor};
pub(crate) use self::job::Persistence;
use self::job::{Run, UpJob};
pub(crate) use self::preflight::preflight;
pub use self::variables::env_file;
use super::shared::guards::Reservations;
use super::shared::report::{self, Outcome, Report};
use super::shared::side_by_side;
use crate::config::{Nesting, VolumeSpec};
use crate::context::Context;
use crate::error::Result;
use crate::{disk, metrics};

/// Bad settings fail the whole run before anything is touched. After that, each volume succeeds or fails by itself.
pub(crate) fn up(
    context: &Context,
    specs: &[VolumeSpec],
    persistence: Persistence,
    hand_off: HandOff<'_>,
) -> Outcome {
    let nesting = check_settings(context, specs)?;
    let run = Run {
        context,
        nesting,
        persistence,
        successor: hand_off.successor,
        reservations: Reservations::default(),
        mounted: Mutex::default(),
    };
    let mut reports = side_by_side::for_each_spec(specs, &|spec, order| {
        let job = UpJob {
            run: &run,
            spec,
            order,
        };
        let reports = job
            .run()
            .unwrap_or_else(|error| vec![Report::new(spec).failed(error)]);
        // Another volume may keep the run waiting.
        if specs.len() > 1 {
            report::note_in_metrics(&reports);
            metrics::publish_meanwhile();
        }
        Ok(reports)
    });
    verify_all(run, &mut reports);
    report::note_in_metrics(&reports);
    hand_off.run(&reports)
}

fn check_settings(context: &Context, specs: &[VolumeSpec]) -> Result<Nesting> {
    let checked = preflight(context, specs).and_then(|()| Nesting::of(specs, context.site().root));
    if let Err(error) = &checked {
        let failed = specs.iter().map(|spec| Report {
            error: Some(error.clone()),
            ..Report::new(spec)
        });
        report::note_in_metrics(&Vec::from_iter(failed));
    }
    checked
}

/// A later mount can cover an earlier one, or change where a symlink leads. So each path is resolved again.
fn verify_all(run: Run<'_>, reports: &mut [Report]) {
    let site = run.context.site();
    for (device, plan) in run
        .mounted
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner)
    {
        let mut mounted = reports.iter_mut().filter(|report| report.error.is_none());
        if let Some(report) = mounted.find(|report| report.mount == plan.mount)
            && let Err(error) = disk::verify(&device, &plan, site)
        {
            report.mount = None;
            *report = report.clone().completed_by(|_| Err(error));
        }
    }
}
