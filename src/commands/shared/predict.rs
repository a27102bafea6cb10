//! What `up` would do with a volume, for `up --dry-run` and `check`.

use super::report::Report;
use crate::acquire::refusals::refuse_multi_attach;
use crate::acquire::{Located, Next, kops};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk;
use crate::error::Result;

/// Fills in the report's planned steps, or fails as `up` would.
pub(crate) fn predict(
    context: &Context,
    spec: &VolumeSpec,
    located: &Located,
    report: &mut Report,
) -> Result<()> {
    report.planned = match &located.next {
        Next::Wait(error) => return Err(error.clone()),
        Next::Create(_) => vec!["create", "attach"],
        Next::Attach => vec!["attach"],
        Next::Use => Vec::new(),
    };
    if let Some(volume) = &located.volume {
        refuse_multi_attach(volume)?;
    }
    let site = context.site();
    let plan = kops::plan_for(spec, located.volume.as_ref(), site);
    // Where a kops volume goes is known only once there is one.
    if plan.mount.is_none() {
        return Ok(());
    }

    if let Some(device) = &located.device
        && let Some(history) = located.history(context)
    {
        let preview = disk::preview(device, &history, &plan, site)?;
        report.fs = Some(preview.fs.to_string());
        if preview.would_format {
            report.planned.push("format");
        }
        if preview.would_mount {
            report.planned.push("mount");
        }
    } else {
        disk::check_mount_point(None, &plan, site)?;
        if plan.may_format() {
            report.planned.push("format-if-blank");
        }
        report.planned.push("mount");
    }
    report.mount = plan.mount;
    Ok(())
}
