//! The step of `up` that opens a volume's LUKS layer. A volume with no key setting passes straight through.

use super::job::judge_blank;
use crate::commands::shared::report::Report;
use crate::commands::shared::variables::key_of;
use crate::disk::{Opened, Stack, Unlock, VolumeHistory, readiness};
use crate::error::Result;
use crate::guards::Inquiry;

/// Finds a missing key file or program before anything is attached. A volume that is mounted needs neither.
pub(super) fn check_means(inquiry: &Inquiry<'_>) -> Result<()> {
    let spec = inquiry.scene.spec;
    if let Some(key) = key_of(spec, inquiry.site(), &Report::new(spec))
        && spec.disk.mount.is_some()
        && !inquiry.scene.is_mounted()
    {
        key.check_source()?;
        readiness::cryptsetup()?;
    }
    Ok(())
}

/// Returns the stack that has the file system on top. `opened` is set if this run has opened a mapping.
pub(super) fn unlock(
    inquiry: &mut Inquiry<'_>,
    stack: Stack,
    history: &VolumeHistory,
    report: &mut Report,
    opened: &mut Option<Opened>,
) -> Result<Stack> {
    let (spec, site) = (inquiry.scene.spec, inquiry.site());
    let Some(key) = key_of(spec, site, report) else {
        return Ok(stack);
    };
    // The volume that has the key may be waiting to hear this one's stamp.
    if key.is_on_other_volume {
        inquiry.company.release_companions(spec);
    }
    let mut unlock = Unlock {
        plan: &inquiry.scene.plan.clone(),
        site,
        key: &key,
        timings: &mut report.timings,
        opened,
    };
    let stack = unlock.run(&stack, history, &mut |is_erased| {
        judge_blank(inquiry, is_erased)
    })?;
    inquiry.see_stack(&stack);
    Ok(stack)
}
