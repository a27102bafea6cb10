//! Reads a volume and says what may be done with it. Nothing else can make the [`Permit`] that a format needs.
//!
//! [`Permit`]: permit::Permit

mod evidence;
pub mod layout;
pub(crate) mod permit;
mod refusal;
mod sample;
mod verdict;

pub(crate) use self::evidence::primaries;
use self::layout::superblock::Superblock;
use self::permit::{EraseConsent, Permit};
use self::verdict::Circumstances;
pub(crate) use self::verdict::{Grounds, Verdict};
use super::block::device::Device;
use super::lock::Exclusive;
use super::plan::Plan;
use super::plan::history::VolumeHistory;
use crate::error::Result;

/// What to do with a device that is held exclusively. Either way, the hold is passed on.
pub(crate) enum Decision<'l> {
    Keep {
        superblock: Superblock,
        has_stale_marker: bool,
        exclusive: Exclusive<'l>,
    },
    Format(Permit<'l>),
}

/// Says what would be done with the device. Others may be writing to it, so this permits nothing.
pub(crate) fn examine(device: &Device, plan: &Plan, history: &VolumeHistory) -> Result<Verdict> {
    let evidence = evidence::for_verdict(device)?;
    let circumstances = Circumstances {
        volume_id: device.volume_id(),
        may_format: device.may_format(),
        plan,
        history,
    };
    verdict::decide(&evidence, &circumstances)
        .map_err(|why| refusal::explain(why, device, &evidence))
}

/// Examines a device that nothing else can change, and so can permit its format.
pub(crate) fn decide<'l>(
    exclusive: Exclusive<'l>,
    plan: &Plan,
    history: &VolumeHistory,
) -> Result<Decision<'l>> {
    match examine(exclusive.lock().device(), plan, history)? {
        Verdict::Keep {
            superblock,
            has_stale_marker,
        } => Ok(Decision::Keep {
            superblock,
            has_stale_marker,
            exclusive,
        }),
        Verdict::Format(terms) => Ok(Decision::Format(Permit::new(exclusive, terms))),
    }
}

/// Permits a format whatever the device holds.
pub(crate) fn permit_erase(exclusive: Exclusive<'_>, _consent: EraseConsent) -> Result<Permit<'_>> {
    let device = exclusive.lock().device();
    let evidence = evidence::gather(device, sample::full_ranges)?;
    let terms = verdict::format_terms(&evidence, Grounds::Erase, device.may_format())
        .map_err(|why| refusal::explain(why, device, &evidence))?;
    Ok(Permit::new(exclusive, terms))
}
