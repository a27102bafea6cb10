//! `volinit up --dry-run`: the same decisions as `up`, as far as they can be made without acting.

use std::time::Duration;

use super::hand_off::Successor;
use super::preflight::preflight;
use crate::acquire::{self, Next, Purpose, claim};
use crate::commands::shared::foresight::{Foresight, awaits_outer};
use crate::commands::shared::report::Report;
use crate::commands::shared::side_by_side;
use crate::config::{Nesting, VolumeSpec};
use crate::context::Context;
use crate::error::Result;
use crate::guards::{Company, Finding, Inquiry};

pub(crate) fn dry_run(
    context: &Context,
    specs: &[VolumeSpec],
    successor: Successor<'_>,
) -> Result<Vec<Report>> {
    preflight(context, specs)?;
    let nesting = &Nesting::of(specs, context.site().root)?;
    let cloud = context.cloud().for_person();
    let company = &Company::new(context, specs);
    let look = |spec, index| {
        let mut inquiry = Inquiry::new(
            company,
            cloud,
            spec,
            awaits_outer(context, specs, nesting.outer(index)),
        );
        if matches!(successor, Successor::Caller) {
            inquiry.see_audience();
        }
        inquiry.enforce()?;
        let mut all = Vec::new();
        for target in acquire::discover(context, cloud, spec, Purpose::Inspect)? {
            let located = acquire::locate_target(cloud, spec, &target)?;
            all.push(Foresight::take(inquiry.fork(), &target, located));
        }
        Ok(all)
    };
    Ok(side_by_side::for_each_spec(specs, &|_, order| {
        let spec = &specs[order.index];
        let all: Result<Vec<_>> = look(spec, order.index);
        company.release_companions(spec);
        company.await_testimonies(&spec.neighbours, Duration::MAX);
        let reports = all?.into_iter().map(|mut foresight| {
            Report::of(spec, &foresight.located)
                .completed_by(|report| judge(&mut foresight, report))
        });
        Ok(reports.collect())
    }))
}

fn judge(foresight: &mut Foresight<'_>, report: &mut Report) -> Result<()> {
    if matches!(foresight.located.next, Next::Attach | Next::Create)
        && let Some(wait) = claim::standby(foresight.inquiry.cloud)?
    {
        return Err(wait.into_error());
    }
    let findings = foresight.findings(report);
    for (_, finding) in &findings {
        if let Finding::Unknown(doubt) = finding {
            log::info!("not checked: {doubt}");
        }
    }
    foresight.inquiry.act_on(findings)
}
