//! What a node can mount without the cloud: the volumes of its records whose disks are still here.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{host, kops};
use crate::cloud::Cloud;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Device};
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
    let selector = spec.selector.key();
    let mut by_instance = BTreeMap::<String, Vec<Record>>::new();
    for record in context
        .records
        .all()
        .into_iter()
        .filter(|record| record.selector == selector)
    {
        let is_ours = match instance {
            Some(id) => id == record.instance,
            None => record.may_be_this_machines(),
        };
        if is_ours {
            by_instance
                .entry(record.instance.clone())
                .or_default()
                .push(record);
        }
    }
    let mut candidates: Vec<Vec<Remembered>> = by_instance
        .into_values()
        .filter_map(|records| with_devices(context, spec, records))
        .collect();
    // If the records of two instances both fit this machine, trust neither.
    if candidates.len() != 1 {
        return Vec::new();
    }
    let mut found = candidates.remove(0);
    found.sort_by_key(|one| kops::rank(one.record.etcd_cluster.as_deref().unwrap_or_default()));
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

/// `None` unless every record's disk is here.
fn with_devices(
    context: &Context,
    spec: &VolumeSpec,
    records: Vec<Record>,
) -> Option<Vec<Remembered>> {
    let mut found = Vec::new();
    for record in records {
        let device = device_of(context, spec, &record)?;
        found.push(Remembered { record, device });
    }
    Some(found)
}

pub(crate) fn device_of(context: &Context, spec: &VolumeSpec, record: &Record) -> Option<Device> {
    let locator = host::locator(
        context.cloud(),
        &record.to_volume(),
        &record.instance,
        spec.selector.device_path(),
    );
    let device = disk::find(&locator).ok()??;
    // A device's name may have passed to another volume since, so the file system must be the same.
    if locator.name().is_some() && disk::peek(&device, &spec.disk).ok()??.uuid != record.fs_uuid {
        return None;
    }
    Some(device)
}
