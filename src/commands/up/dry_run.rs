//! `volinit up --dry-run`: the same decisions as `up`, as far as they can be made without acting.

use super::hand_off::Successor;
use super::preflight::{self, preflight};
use crate::acquire::{self, Next, Purpose, claim};
use crate::commands::shared::guards::Reservations;
use crate::commands::shared::predict::{Prediction, Sight};
use crate::commands::shared::report::Report;
use crate::commands::shared::side_by_side;
use crate::config::{Nesting, VolumeSpec};
use crate::context::Context;
use crate::error::Result;

pub(crate) fn dry_run(
    context: &Context,
    specs: &[VolumeSpec],
    successor: Successor<'_>,
) -> Result<Vec<Report>> {
    preflight(context, specs)?;
    Nesting::of(specs, context.site().root)?;
    let cloud = context.cloud().for_person();
    let reservations = &Reservations::default();
    Ok(side_by_side::for_each_spec(specs, &|spec, _| {
        preflight::check_mount_points(context, spec, successor)?;
        let prediction = Prediction {
            context,
            cloud,
            spec,
            reservations,
        };
        let mut reports = Vec::new();
        for target in acquire::discover(context, cloud, spec, Purpose::Inspect)? {
            let located = acquire::locate_target(cloud, spec, &target)?;
            reports.push(Report::of(spec, &located).completed_by(|report| {
                if matches!(located.next, Next::Attach | Next::Create)
                    && let Some(wait) = claim::standby(cloud)?
                {
                    return Err(wait.into_error());
                }
                if prediction.run(&target, &located, report)? == Sight::NotItsFiles {
                    log::info!("the volume's files cannot be looked at before it is mounted");
                }
                Ok(())
            }));
        }
        Ok(reports)
    }))
}
