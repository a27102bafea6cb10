//! What a node can mount without the cloud: the volumes of its records whose disks are still here.

use std::time::Duration;

use super::{host, kops, unasked};
use crate::cloud::Cloud;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Device};
use crate::order::Order;
use crate::state::record::Record;

/// How long a node that could do without the cloud keeps trying one that fails.
const DEAD_AFTER: Duration = Duration::from_secs(3);
/// How long it waits for answers that are on their way. They may say that the volume was replaced.
const SLOW_AFTER: Duration = Duration::from_secs(10);

/// The cloud, for a caller that can go on without it.
pub(crate) fn with_grace(cloud: Cloud<'_>) -> Cloud<'_> {
    cloud
        .within(SLOW_AFTER)
        .retrying_for(DEAD_AFTER)
        .if_possible()
}

/// A record, and its volume's disk.
#[derive(Clone)]
pub struct Remembered {
    pub record: Record,
    pub device: Device,
}

/// What this machine last mounted for the selector, if all of it is still here. `instance` is this
/// machine's ID, once the metadata has given it.
pub(crate) fn remembered(
    context: &Context,
    spec: &VolumeSpec,
    instance: Option<&str>,
) -> Vec<Remembered> {
    let records = context.ledger.records(instance);
    let mut found: Vec<Remembered> = Vec::new();
    let mut incomplete = Vec::new();
    let mut own = Vec::from_iter(records.for_selector(spec.selector.key()));
    // One selector has records of both kinds once `--no-attach` has been dropped or added.
    let wants_names = unasked(context.cloud(), &spec.selector).is_some();
    if wants_names || own.iter().any(|record| !is_by_name(context, record)) {
        own.retain(|record| is_by_name(context, record) == wants_names);
    }
    for record in own {
        match device_of(context, spec, record) {
            Some(device) => found.push(Remembered {
                record: record.clone(),
                device,
            }),
            None => incomplete.push(&record.instance),
        }
    }
    found.retain(|one| !incomplete.contains(&&one.record.instance));
    // If the records of two instances both fit this machine, trust neither.
    if found
        .iter()
        .any(|one| one.record.instance != found[0].record.instance)
    {
        return Vec::new();
    }
    found.order_by_key(|one| kops::rank(one.record.etcd_cluster.as_deref().unwrap_or_default()));
    found
}

/// Whether there is a volume for each etcd cluster that any of the records names.
pub(crate) fn is_complete(found: &[Remembered]) -> bool {
    let mut expected = found.iter().flat_map(|one| &one.record.all_etcd_clusters);
    expected.all(|name| {
        found
            .iter()
            .any(|one| one.record.etcd_cluster.as_ref() == Some(name))
    })
}

/// Whether `--no-attach` made the record, where that names a disk as this machine sees it.
pub(crate) fn is_by_name(context: &Context, record: &Record) -> bool {
    !record.is_described() && context.cloud().without_api().is_some()
}

/// The recorded volume's disk, if it is here. It makes no call.
pub(crate) fn device_of(context: &Context, spec: &VolumeSpec, record: &Record) -> Option<Device> {
    let (cloud, volume) = (context.cloud(), record.to_volume());
    let device_path = spec.selector.device_path();
    let mut locator = host::locator(cloud, &volume, &record.instance, device_path);
    let mut is_by_reusable_name = locator.name().is_some() || locator.attachment_name().is_some();
    if let Some(platform) = cloud.without_api().filter(|_| !record.is_described()) {
        locator = host::locator(platform, &volume, &record.instance, device_path);
        // With `--no-attach`, whichever disk has the name is the one that is meant.
        is_by_reusable_name &= !spec.selector.no_attach;
    }
    let device = disk::find(&locator).ok()??;
    // A device's name may have passed to another volume since, so the file system must be the same.
    if is_by_reusable_name && !record.is_on(&device, &spec.disk) {
        return None;
    }
    Some(device)
}
