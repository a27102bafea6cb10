//! The first question to the cloud, and what the node remembers if no answer comes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::claim::{Look, Search, kops};
use super::record::Record;
use super::{Context, host};
use crate::cloud::{Cloud, DeviceHint};
use crate::config::VolumeSpec;
use crate::disk::{self, Device};
use crate::error::{Exit, Result};

/// How long a node that could do without the cloud waits for it.
pub const CLOUD_GRACE: Duration = Duration::from_secs(3);

/// One volume to be had. `name` is its etcd cluster, where a selector stands for several.
pub struct Part<'a> {
    pub name: Option<String>,
    pub search: Search<'a>,
    pub look: Look,
}

pub enum Survey<'a> {
    Answered(Vec<Part<'a>>),
    /// The cloud is out of reach, but what was last mounted is still attached.
    Remembered(Vec<(Record, Device)>),
}

pub fn survey<'a>(
    context: &Context,
    cloud: Cloud<'_>,
    spec: &'a VolumeSpec,
    wait: bool,
) -> Result<Survey<'a>> {
    let hurried = cloud.within(CLOUD_GRACE).without_denial_retry();
    // Half of a kops node's volumes are not enough to boot by.
    let if_whole = |found: Vec<(Record, Device)>| {
        let is_found = |part: &String| {
            found
                .iter()
                .any(|(record, _)| record.part.as_ref() == Some(part))
        };
        if !wait
            || found
                .iter()
                .flat_map(|(record, _)| &record.all_parts)
                .all(is_found)
        {
            found
        } else {
            Vec::new()
        }
    };
    let mut fallback = if_whole(remembered(context, spec, None));
    let mut ask = || -> Result<_> {
        let node = if fallback.is_empty() { cloud } else { hurried }
            .call(|provider, deadline| provider.node(deadline))?;
        if fallback
            .first()
            .is_none_or(|(record, _)| record.instance != node.id)
        {
            fallback = if_whole(remembered(context, spec, Some(&node.id)));
        }
        let mut search = Search::new(cloud, node, &spec.selector);
        search.recorded =
            context
                .records
                .volume_of(&Record::new(&search.node.id, &spec.selector.key(), None));
        let look = search.look(if fallback.is_empty() { cloud } else { hurried })?;
        Ok((search, look))
    };
    let (search, look) = match ask() {
        Err(error) if matches!(error.exit, Exit::Cloud | Exit::Usage) && !fallback.is_empty() => {
            let volumes: Vec<_> = fallback
                .iter()
                .map(|(record, _)| record.volume.as_str())
                .collect();
            log::warn!(
                "no usable answer from the cloud, so going by this node's record of {}: {error}",
                volumes.join(", ")
            );
            return Ok(Survey::Remembered(fallback));
        }
        answer => answer?,
    };
    if !spec.selector.kops {
        return Ok(Survey::Answered(vec![Part {
            name: None,
            search,
            look,
        }]));
    }
    let is_ours = |record: &Record| {
        record.instance == search.node.id && record.selector == spec.selector.key()
    };
    let recorded: Vec<_> = context
        .records
        .all()
        .into_iter()
        .filter(is_ours)
        .filter_map(|record| record.part)
        .collect();
    let cloud = if wait {
        cloud
    } else {
        cloud.within(Duration::ZERO)
    };
    let parts = kops::split(cloud, search, look, &recorded)?.into_iter();
    let part = |(name, mut search, look): (String, Search<'a>, Look)| {
        search.recorded = context.records.volume_of(&Record::new(
            &search.node.id,
            &spec.selector.key(),
            Some(&name),
        ));
        Part {
            name: Some(name),
            search,
            look,
        }
    };
    Ok(Survey::Answered(parts.map(part).collect()))
}

/// What this machine last mounted for the selector, if all of it is still here.
pub fn remembered(
    context: &Context,
    spec: &VolumeSpec,
    instance: Option<&str>,
) -> Vec<(Record, Device)> {
    let key = spec.selector.key();
    let mut by_instance = BTreeMap::<_, Vec<_>>::new();
    for record in context.records.all() {
        if record.selector == key
            && instance.map_or_else(|| record.may_be_this_machines(), |id| id == record.instance)
        {
            by_instance
                .entry(record.instance.clone())
                .or_default()
                .push(record);
        }
    }
    let with_device =
        |record: Record| device_of(context, spec, &record).map(|device| (record, device));
    let mut whole = by_instance
        .into_values()
        .filter_map(|records| records.into_iter().map(with_device).collect());
    let mut only: Vec<(Record, Device)> = whole
        .next()
        .filter(|_| whole.next().is_none())
        .unwrap_or_default();
    only.sort_by_key(|(record, _)| kops::rank(record.part.as_deref().unwrap_or_default()));
    only
}

fn device_of(context: &Context, spec: &VolumeSpec, record: &Record) -> Option<Device> {
    let hint = context.provider.device_hint(
        &record.to_volume(),
        &record.instance,
        spec.selector.trust_device_path,
    );
    let device = disk::find(&host::identity(&record.volume, &hint)).ok()??;
    // A name may have passed to another volume since.
    let is_the_same = || matches!(disk::peek(&device, &spec.disk), Ok(Some(found)) if found.uuid == record.fs_uuid);
    (!matches!(hint, DeviceHint::Name { .. }) || is_the_same()).then_some(device)
}
