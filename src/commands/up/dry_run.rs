//! `volinit up --dry-run`: the same decisions as `up`, as far as they can be made without acting.

use super::preflight::preflight;
use crate::acquire::{self, Next, new_volume};
use crate::cloud::{Cloud, LATEST, TagFilter};
use crate::commands::shared::machine::QUESTION_TIME;
use crate::commands::shared::predict::predict;
use crate::commands::shared::report::Report;
use crate::commands::shared::side_by_side;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::error::Result;

pub(crate) fn dry_run(context: &Context, specs: &[VolumeSpec]) -> Result<Vec<Report>> {
    preflight(context, specs)?;
    let cloud = context.cloud().within(QUESTION_TIME);
    Ok(side_by_side::for_each_spec(specs, &|spec, _| {
        let mut reports = Vec::new();
        for located in acquire::locate(context, cloud, spec)? {
            reports.push(Report::of(spec, &located).completed_by(|report| {
                if let Next::Create(tags) = &located.next {
                    check_creation(cloud, spec, tags)?;
                }
                predict(context, spec, &located, report)
            }));
        }
        Ok(reports)
    }))
}

fn check_creation(cloud: Cloud<'_>, spec: &VolumeSpec, tags: &[TagFilter]) -> Result<()> {
    if !spec.selector.pool
        && let Some(wait) = new_volume::hidden_by_a_move(cloud, tags)?
    {
        return Err(wait.into_error());
    }
    if spec.options.from_snapshot.as_deref() == Some(LATEST) {
        new_volume::latest_snapshot(cloud, tags)?;
    }
    Ok(())
}
