//! `volinit up`: acquire each volume, prepare it, mount it and record it. Then verify them all, and hand off.

mod dry_run;
mod hand_off;
mod job;
mod preflight;
mod publishing;
mod serving;
mod unlocking;
mod watching;

use std::sync::{Mutex, PoisonError};

pub(crate) use self::dry_run::dry_run;
pub(crate) use self::hand_off::{HandOff, Successor};
pub(crate) use self::job::Persistence;
use self::job::{Run, UpJob};
pub(crate) use self::preflight::preflight;
use super::shared::report::{self, Outcome, Report};
use super::shared::side_by_side;
use crate::config::{Nesting, VolumeSpec};
use crate::context::Context;
use crate::error::Result;
use crate::guards::{Company, Patience};
use crate::{disk, metrics};

/// Bad settings fail the whole run before anything is touched. After that, each volume succeeds or fails by itself.
pub(crate) fn up(
    context: &Context,
    specs: &[VolumeSpec],
    persistence: Persistence,
    hand_off: HandOff<'_>,
) -> Outcome {
    let nesting = check_settings(context, specs)?;
    let company = &Company::new(context, specs);
    let run = Run {
        context,
        nesting,
        persistence,
        successor: hand_off.successor,
        company,
        mounted: Mutex::default(),
    };
    let mut reports = side_by_side::for_each_spec(specs, &|_, order| {
        let spec = &specs[order.index];
        let job = UpJob {
            run: &run,
            spec,
            order,
        };
        let reports = job
            .run()
            .unwrap_or_else(|error| vec![Report::new(spec).failed(error)]);
        company.finish(spec, report::first_failed(&reports).is_none());
        // Another volume may keep the run waiting.
        if specs.len() > 1 {
            report::note_in_metrics(&reports);
            metrics::publish_meanwhile();
        }
        Ok(reports)
    });
    verify_all(run, &mut reports);
    company.share_ledger(specs);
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
/// And a companion may have come since a volume was judged, in this run or in another.
fn verify_all(run: Run<'_>, reports: &mut [Report]) {
    let site = run.context.site();
    disk::forget_mount_table();
    run.company.look_again();
    for (device, mut inquiry) in run
        .mounted
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner)
    {
        inquiry.hear_companions(None, Patience::None);
        let mut mounted = reports.iter_mut().filter(|report| report.error.is_none());
        if let Some(report) = mounted.find(|report| report.mount == inquiry.scene.plan.mount)
            && let Err(error) =
                disk::verify(&device, &inquiry.scene.plan, site).and_then(|()| inquiry.enforce())
        {
            report.mount = None;
            *report = report.clone().completed_by(|_| Err(error));
        }
    }
}
