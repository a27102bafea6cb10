//! `volinit up --dry-run`: the same decisions as `up`, as far as they can be made without acting.

use super::locate::{Located, Next, locate};
use super::report::Report;
use super::side_by_side::{self, Order};
use super::{Context, QUESTION_TIME, claim, up};
use crate::cloud::Cloud;
use crate::config::{LATEST, VolumeSpec};
use crate::disk::{self, Facts};
use crate::error::Result;

pub fn preview(context: &Context, specs: &[VolumeSpec]) -> Result<Vec<Report>> {
    up::preflight(context, specs)?;
    let cloud = context.cloud().within(QUESTION_TIME);
    Ok(side_by_side::run(specs, Order::Any, &|spec, _| {
        let preview_one = |one: Located| {
            let report = one.report.clone();
            report.completed_by(|report| {
                check_creation(cloud, spec, &one.next)
                    .and_then(|()| plan(context, spec, one, report))
            })
        };
        match locate(context, cloud, spec) {
            Ok(all) => all.into_iter().map(preview_one).collect(),
            Err(error) => vec![Report::new(spec).failed(error)],
        }
    }))
}

fn check_creation(cloud: Cloud<'_>, spec: &VolumeSpec, next: &Next) -> Result<()> {
    let Next::Create(tags) = next else {
        return Ok(());
    };
    if !spec.selector.pool
        && let Some(wait) = claim::set_aside(cloud, tags)?
    {
        return Err(wait.into_error());
    }
    if spec.options.from_snapshot.as_deref() == Some(LATEST) {
        claim::latest_snapshot(cloud, tags)?;
    }
    Ok(())
}

pub fn plan(
    context: &Context,
    spec: &VolumeSpec,
    located: Located,
    report: &mut Report,
) -> Result<()> {
    let plan = report.place(context.plan(spec));
    report.planned = match located.next {
        Next::Wait(error) => return Err(error),
        Next::Create(_) => vec!["create", "attach"],
        Next::Attach => vec!["attach"],
        Next::Use => Vec::new(),
    };
    report
        .volume
        .iter()
        .try_for_each(claim::refuse_multi_attach)?;
    // Where a kops volume goes is known only once there is one.
    if plan.mount.is_none() {
        return Ok(());
    }
    if let (Some(device), Some(volume)) = (&located.device, &report.volume) {
        let facts = Facts {
            offline: report.offline,
            ..up::facts(context, &located.key, volume)
        };
        let preview = disk::preview(device, &plan, &facts)?;
        report
            .planned
            .extend(preview.would_format.then_some("format"));
        report.planned.extend((!preview.mounted).then_some("mount"));
        report.fs = Some(preview.fs.to_string());
    } else {
        disk::check_mount_point(&plan, None)?;
        let may_format = plan.format != disk::FormatPolicy::Never && !plan.is_read_only();
        report
            .planned
            .extend(may_format.then_some("format-if-blank"));
        report.planned.push("mount");
    }
    report.mount = plan.mount;
    Ok(())
}
