//! Releasing the addresses of volumes that go down. The volume is the lock on them, so they go first.

use std::net::IpAddr;

use super::survey::Departure;
use crate::acquire::host;
use crate::address::{self, Seen, Wanted};
use crate::cloud::{Cloud, DevicePath, Sighting, Volume};
use crate::config::{AddressSettings, VolumeSpec};
use crate::context::Context;
use crate::error::Result;
use crate::identity::VolumeId;
use crate::state::publication;
use crate::state::record::Record;

/// What the cloud knows an address by, since different settings can name the same one. A target
/// group can have a target for each of the node's interfaces.
type Identity = (String, Option<IpAddr>);

fn identity(seen: &Sighting) -> Identity {
    (seen.id.clone(), seen.ip)
}

/// Keeps what a volume that stays here has published too.
pub(super) fn release(
    context: &Context,
    specs: &[VolumeSpec],
    departures: &[Departure],
) -> Result<()> {
    let mut all = Vec::new();
    for departure in departures {
        if let Some(id) = departure.volume_id()
            && !departure.addresses.is_empty()
        {
            unpublish(context, id);
        }
        all.push(departure.addresses.clone());
    }
    if all.iter().all(Vec::is_empty) {
        return Ok(());
    }
    // The others' records are read only now, so that of two runs at once, at least one releases.
    let _turn = publication::turn(context.cloud().deadline);
    context.ledger.refresh();
    let mut settled = still_needed(context, specs, departures)?;
    for mut addresses in all {
        addresses.retain(|(_, seen)| !settled.contains(&identity(seen)));
        address::release(context.cloud(), &addresses).inspect_err(|_| {
            log::warn!("some addresses may be released already; `volinit up` publishes them again")
        })?;
        settled.extend(addresses.iter().map(|(_, seen)| identity(seen)));
    }
    Ok(())
}

pub(crate) fn unpublish(context: &Context, id: &VolumeId) {
    publication::announcement(id).clear();
    for record in context.ledger.records(None).of_volume(id) {
        context.ledger.unpublish(record);
    }
}

/// The record of the volume whose addresses this node has published, though it may be gone.
pub(crate) fn published_record(context: &Context, spec: &VolumeSpec) -> Option<Record> {
    let records = context.ledger.records(None);
    let mut own = records.for_selector(spec.selector.key());
    own.find(|record| record.published.is_some()).cloned()
}

/// How those of the volume's addresses stand that can be released.
pub(crate) fn releasable(
    cloud: Cloud<'_>,
    settings: &AddressSettings,
    volume: &Volume,
) -> Result<Vec<Seen>> {
    match Wanted::to_release(settings, volume) {
        Ok(Some(wanted)) => address::survey(cloud, &wanted),
        // What does not fit the volume was never published for it.
        Ok(None) | Err(_) => Ok(Vec::new()),
    }
}

/// The addresses of the volumes that stay.
fn still_needed(
    context: &Context,
    specs: &[VolumeSpec],
    departures: &[Departure],
) -> Result<Vec<Identity>> {
    let cloud = context.cloud();
    let mut needed = Vec::new();
    for record in context.ledger.records(Some(&cloud.node()?.id)).iter() {
        let Some(settings) = published_by(record, specs) else {
            continue;
        };
        let volume = record.to_volume();
        let is_leaving = departures
            .iter()
            .any(|departure| departure.volume_id() == Some(&volume.id));
        if is_leaving
            || host::find_device(cloud, &volume, &record.instance, DevicePath::Trusted)?.is_none()
        {
            continue;
        }
        for (address, seen) in releasable(cloud, settings, &volume)? {
            log::info!("{} still needs {address}", volume.id);
            needed.push(identity(&seen));
        }
    }
    Ok(needed)
}

/// The settings for the record's addresses, if it has begun to publish any and this run knows them.
fn published_by<'s>(record: &Record, specs: &'s [VolumeSpec]) -> Option<&'s AddressSettings> {
    let key = match &record.published {
        Some(published) => published.settings.clone(),
        None => publication::announcement(&record.volume).read()?,
    };
    let mut tables = specs.iter().flat_map(|spec| &spec.neighbours);
    if let Some(table) = tables.find(|table| table.selector.key() == record.selector) {
        return Some(&table.addresses);
    }
    let mut own = specs.iter().map(|spec| &spec.addresses);
    own.find(|settings| settings.key() == key)
}
