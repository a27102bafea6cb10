//! Reads a volume and says what may be done with it. Nothing else can make the [`Permit`] that a format needs.
//!
//! [`Permit`]: permit::Permit

mod evidence;
pub mod layout;
pub(crate) mod outer;
pub(crate) mod permit;
mod refusal;
mod sample;
mod verdict;

pub(crate) use self::evidence::{inner_start, luks_uuid, primaries};
use self::layout::signature::Signature;
use self::layout::superblock::Superblock;
use self::outer::{Layer, Outer};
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
    verdict::decide(&evidence, &circumstances(device, plan, history))
        .map_err(|why| refusal::explain(why, device, &evidence, plan))
}

fn circumstances<'a>(
    device: &'a Device,
    plan: &'a Plan,
    history: &'a VolumeHistory,
) -> Circumstances<'a> {
    Circumstances {
        volume_id: device.volume_id(),
        may_format: device.may_format(),
        is_mapping: device.mapping().is_some(),
        plan,
        history,
    }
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

/// As [`examine`], for the disk or partition of a volume that is to have LUKS.
pub(crate) fn examine_outer(base: &Device, plan: &Plan, history: &VolumeHistory) -> Result<Outer> {
    let evidence = evidence::for_outer_verdict(base)?;
    outer::decide(&evidence, &circumstances(base, plan, history))
        .map_err(|why| refusal::explain(why, base, &evidence, plan))
}

/// What to do with a device that is to have LUKS.
pub(crate) enum OuterDecision<'l> {
    Open(Layer),
    Encrypt(Permit<'l>),
}

pub(crate) fn decide_outer<'l>(
    exclusive: Exclusive<'l>,
    plan: &Plan,
    history: &VolumeHistory,
) -> Result<OuterDecision<'l>> {
    Ok(
        match examine_outer(exclusive.lock().device(), plan, history)? {
            Outer::Open(layer) => OuterDecision::Open(layer),
            Outer::Encrypt(terms) => OuterDecision::Encrypt(Permit::new(exclusive, terms)),
        },
    )
}

/// Permits a format whatever the device holds.
pub(crate) fn permit_erase<'l>(
    exclusive: Exclusive<'l>,
    plan: &Plan,
    _consent: EraseConsent,
) -> Result<Permit<'l>> {
    let device = exclusive.lock().device();
    let evidence = evidence::gather(device, sample::full_ranges)?;
    let mut terms = verdict::format_terms(&evidence, Grounds::Erase, device.may_format());
    if plan.luks.is_some() {
        terms = terms.and_then(outer::with_room);
    }
    let terms = terms.map_err(|why| refusal::explain(why, device, &evidence, plan))?;
    Ok(Permit::new(exclusive, terms))
}

/// What a failed tool has left on a volume that had the marker.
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
