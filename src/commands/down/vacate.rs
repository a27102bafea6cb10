//! `down` for a node that is leaving, and so keeps no address for any volume.

use std::time::Duration;

use super::addresses::{releasable, unpublish};
use super::survey::Departure;
use super::{Extent, finish, survey_all, unmount_and_ask};
use crate::acquire::host;
use crate::address;
use crate::cloud::{Cloud, DevicePath, Notice, Volume};
use crate::commands::shared::report::{self, first_failed};
use crate::commands::shared::side_by_side;
use crate::config::{AddressSettings, VolumeSpec};
use crate::context::Context;
use crate::error::Result;
use crate::wait::Polling;

const UNPLUG_POLL: Duration = Duration::from_millis(100);
/// After this long the cloud is asked after all, since it may have dropped the request.
const LONGEST_UNPLUG: Duration = Duration::from_secs(10);
/// An instance that ends releases its addresses anyway, and the next one is waiting for the volume.
const LONGEST_LAST_RELEASE: Duration = Duration::from_secs(8);

/// Frees all of `specs`, or none.
pub(crate) fn vacate(context: &Context, specs: &[VolumeSpec], notice: Notice) -> Result<()> {
    // An address that cannot be looked at must not fail the survey.
    let mut bare = specs.to_vec();
    for spec in &mut bare {
        spec.addresses = AddressSettings::default();
    }
    let (mut departures, _locks) = survey_all(context, &bare, Extent::Detach)?;
    unmount_and_ask(context, &mut departures, &|departures| {
        release_all(context, specs, departures, notice)
    })?;
    let reports = side_by_side::map(departures, &|departure| {
        await_unplug(context.cloud(), &departure);
        finish(context, departure)
    });
    report::note_in_metrics(&reports);
    match first_failed(&reports).and_then(|report| report.error.clone()) {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

fn release_all(
    context: &Context,
    specs: &[VolumeSpec],
    departures: &[Departure],
    notice: Notice,
) -> Result<()> {
    // The rest of the time is the detach's.
    let cloud = context.cloud();
    let mut time = cloud.time_left() / 2;
    if notice != Notice::WarmPool {
        time = time.min(LONGEST_LAST_RELEASE);
    }
    let cloud = cloud.within(time).if_possible();
    for departure in departures {
        if let Some(spec) = specs.iter().find(|spec| spec.name == departure.report.name)
            && !spec.addresses.is_empty()
            && !spec.selector.no_attach
            && let Some(volume) = departure.addressed_volume(context, spec)
        {
            let is_held = departure.detachment().is_some();
            if is_held {
                unpublish(context, &volume.id);
            }
            release_each(cloud, &spec.addresses, &volume, is_held, notice)?;
            // Of a volume that is gone, the record may be all that leads another attempt to the addresses.
            if !is_held {
                unpublish(context, &volume.id);
            }
        }
    }
    Ok(())
}

fn release_each(
    cloud: Cloud<'_>,
    settings: &AddressSettings,
    volume: &Volume,
    is_held: bool,
    notice: Notice,
) -> Result<()> {
    let mut all = match releasable(cloud, settings, volume) {
        Ok(all) => all,
        Err(error) => return excuse(Err(error), notice),
    };
    // As in `down`: what is on the interface may be its new holder's.
    all.retain(|(address, _)| is_held || !address.is_on_interface());
    for one in all.chunks(1).rev() {
        excuse(address::release(cloud, one), notice)?;
    }
    Ok(())
}

/// The end of an instance releases its addresses. One in the warm pool would keep them for good.
fn excuse(release: Result<()>, notice: Notice) -> Result<()> {
    match release {
        Err(error) if notice != Notice::WarmPool => {
            log::warn!("an address may stay until this instance ends: {error}");
            Ok(())
        }
        release => release,
    }
}

/// The disk goes at the end of a detach, and watching it costs no call.
fn await_unplug(cloud: Cloud<'_>, departure: &Departure) {
    let Some((volume, instance)) = &departure.detachment() else {
        return;
    };
    let is_here = || {
        let device = host::find_device(cloud, volume, instance, DevicePath::Trusted);
        matches!(device, Ok(Some(_)))
    };
    let mut waiter = cloud
        .within(LONGEST_UNPLUG)
        .waiter(Polling::Every(UNPLUG_POLL));
    while departure.is_requested && waiter.pause() && is_here() {}
}
