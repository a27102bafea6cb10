//! Where a selector's volumes are right now, without waiting or changing anything.

use super::choose::{Choice, Preferences};
use super::discover::{Candidates, Purpose, Target, discover};
use super::external::ExternalVolume;
use super::kops::KopsNode;
use super::new_volume::explain_absence;
use super::remembered::Remembered;
use super::{Origin, history};
use super::{claim, host, in_flight};
use crate::cloud::{Cloud, Volume, VolumeState};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Device, VolumeHistory};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::record::{LastMount, RecordKey, UNKNOWN_INSTANCE};

/// One target as it stands: its volume and its device, as far as there are any.
pub struct Located {
    pub key: RecordKey,
    pub kops: Option<KopsNode>,
    pub volume: Option<Volume>,
    pub origin: Origin,
    pub device: Option<Device>,
    pub next: Next,
}

/// What `up` would do first.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// It is attached here, or is attaching or detaching.
    Use,
    Attach,
    Create,
    /// It would wait, and end like this if nothing changed.
    Wait(Error),
}

impl Located {
    pub fn from_record(Remembered { record, device }: Remembered) -> Self {
        Self {
            key: record.key(),
            kops: KopsNode::from_record(&record),
            volume: Some(record.to_volume()),
            origin: Origin::FromRecord,
            device: Some(device),
            next: Next::Use,
        }
    }

    /// What `up` would know of the volume's past.
    pub fn history(&self, context: &Context) -> Option<VolumeHistory> {
        Some(history::of(
            context,
            &self.key,
            self.volume.as_ref()?,
            self.origin,
            None,
        ))
    }
}

pub(crate) fn locate(
    context: &Context,
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
) -> Result<Vec<Located>> {
    let mut targets = match discover(context, cloud, spec, Purpose::Inspect) {
        Err(error) if error.exit == Exit::NoMatch => return Ok(vec![nothing_yet(spec, error)]),
        targets => targets?,
    };
    // A volume that must not start again can still be shown and released.
    for target in &mut targets {
        if let Target::FromCloud(candidates) = target {
            candidates.search.may_have_unseen_heir = false;
        }
    }
    targets
        .iter()
        .map(|target| locate_target(cloud, spec, target))
        .collect()
}

pub(crate) fn locate_target(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    target: &Target<'_>,
) -> Result<Located> {
    match target {
        Target::FromCloud(candidates) => locate_among(cloud, spec, candidates),
        Target::FromRecord(remembered) => Ok(Located::from_record((**remembered).clone())),
        Target::External => locate_external(cloud, spec),
    }
}

/// What the claim would do first for a target, without a look at the disks.
pub(crate) enum Start<'t> {
    CreateEmpty(&'t RecordKey),
    Wait,
    Other,
}

impl<'t> Start<'t> {
    pub(crate) fn of(spec: &VolumeSpec, target: &'t Target<'_>) -> Self {
        let Target::FromCloud(candidates) = target else {
            return Self::Other;
        };
        let (node, search) = (&candidates.node.id, &candidates.search);
        match claim::choose_among(spec, node, search, &candidates.matches, Preferences::NONE) {
            Ok(Choice::Create { .. }) if !spec.options.has_source() => {
                Self::CreateEmpty(&candidates.key)
            }
            Ok(Choice::Wait(_)) => Self::Wait,
            _ => Self::Other,
        }
    }
}

/// Makes the claim's first decision.
fn locate_among(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    candidates: &Candidates<'_>,
) -> Result<Located> {
    let Candidates {
        node,
        key,
        kops,
        search,
        matches,
    } = candidates;
    let is_free = |id: &&VolumeId| matches.find(id).is_some_and(Volume::is_free);
    let preferences = Preferences {
        pinned: in_flight::arriving(cloud, &matches.volumes).filter(is_free),
        ..Preferences::NONE
    };
    let mut device = None;
    let (volume, next) = match claim::choose_among(spec, &node.id, search, matches, preferences)? {
        Choice::Take(volume) => {
            device = host::find_device(cloud, volume, &node.id, spec.selector.device_path())?;
            // The device is newer evidence than the description.
            let is_here = device.is_some() || search.is_here(volume);
            (Some(volume), if is_here { Next::Use } else { Next::Attach })
        }
        Choice::Create { .. } => (None, Next::Create),
        // In a pool, no member is this node's more than another.
        Choice::Wait(wait) if spec.selector.takes_any() => (None, Next::Wait(wait.into_error())),
        Choice::Wait(wait) => {
            let why = explain_absence(cloud, search, wait.into_error());
            (matches.volumes.first(), Next::Wait(why))
        }
    };
    Ok(Located {
        key: key.clone(),
        kops: kops.clone(),
        volume: volume.cloned(),
        origin: Origin::Described,
        device,
        next,
    })
}

/// The volume that a node with no record would take, once this one has let go of its own. `None` if
/// it would create one.
pub(crate) fn locate_as_replacement(
    spec: &VolumeSpec,
    candidates: &Candidates<'_>,
) -> Result<Option<Volume>> {
    let mut search = candidates.search.clone();
    search.last_mount = LastMount::None;
    let mut matches = candidates.matches.clone();
    matches
        .volumes
        .extend(matches.losers.drain(..).map(|loser| loser.volume));
    for volume in matches
        .volumes
        .iter_mut()
        .filter(|volume| search.is_here(volume))
    {
        volume.attachments.clear();
        volume.state = VolumeState::Available;
    }
    search.take_out_losers(&mut matches, None);
    match claim::choose_among(
        spec,
        &candidates.node.id,
        &search,
        &matches,
        Preferences::NONE,
    )? {
        Choice::Take(volume) => Ok(Some(volume.clone())),
        Choice::Create { .. } => Ok(None),
        Choice::Wait(wait) => Err(wait.into_error()),
    }
}

fn locate_external(cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<Located> {
    let external = ExternalVolume::ask(cloud, spec)?;
    let key = RecordKey::new(&external.instance, &spec.selector, None);
    let origin = external.origin;
    let device = disk::find(&external.locator(cloud, spec))?;
    let (volume, next) = match &device {
        Some(device) => (external.into_volume_on(device)?, Next::Use),
        None => {
            let absent = Error::new(
                Exit::Unavailable,
                format!("{} has no device here", external.volume.id),
            );
            (
                external.volume,
                Next::Wait(absent.fix(super::external::how_to_attach(cloud))),
            )
        }
    };
    Ok(Located {
        key,
        kops: None,
        volume: Some(volume),
        origin,
        device,
        next,
    })
}

/// Stands for a kops selector that has no volumes, and so no targets.
fn nothing_yet(spec: &VolumeSpec, why: Error) -> Located {
    Located {
        key: RecordKey::new(UNKNOWN_INSTANCE, &spec.selector, None),
        kops: None,
        volume: None,
        origin: Origin::Described,
        device: None,
        next: Next::Wait(why),
    }
}
