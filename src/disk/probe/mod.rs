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
use self::layout::signature::Signature;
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

/// What a failed mkfs has left on a volume that had the marker.
pub(crate) enum Aftermath {
    /// The marker, and nothing else that the sample shows.
    OnlyMarker,
    MarkerAndMore,
    NoMarker,
}

pub(crate) fn aftermath(device: &Device) -> Result<Aftermath> {
    let evidence = evidence::gather(device, sample::full_ranges)?;
    let content = evidence.content;
    let is_uniform = content.data.is_none() && (content.zeros.is_none() || content.noise.is_none());
    Ok(match evidence.marker {
        None => Aftermath::NoMarker,
        Some(_) if is_uniform && evidence.signatures.is_empty() => Aftermath::OnlyMarker,
        Some(_) => Aftermath::MarkerAndMore,
    })
}

/// Whether the device's file system may ever have been mounted.
pub(crate) fn shows_use(device: &Device) -> Result<bool> {
    evidence::shows_use(device, &evidence::gather(device, sample::quick_ranges)?)
}

/// Names what lies behind a file system that ends at `end`, and would be lost if that grew.
///
/// A growth that was cut short leaves data right behind the end, so there only a header counts.
pub(crate) fn obstacle_behind(device: &Device, end: u64) -> Result<Option<String>> {
    let near = evidence::gather(device, |size| sample::ranges_behind(end, size))?;
    let tail = evidence::gather(device, |size| sample::tail_behind(end, size))?;
    let mut signatures = near.signatures.iter().chain(&tail.signatures);
    if let Some(foreign) = signatures.find(|signature| is_in_the_way(signature)) {
        return Ok(Some(foreign.to_string()));
    }
    let data = tail.content.data;
    Ok(data.map(|offset| format!("data of no known format at byte {offset}")))
}

fn is_in_the_way(signature: &Signature) -> bool {
    signature.superblock().is_none()
}
