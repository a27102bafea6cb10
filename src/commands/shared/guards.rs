//! The guards that `up`, `up --dry-run` and `check` share, apart from those of the disk.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use crate::cloud::registry;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Device};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::record::{LastMount, RecordKey};
use crate::state::tenancy::Tenant;
use crate::{files, suspicion};

/// The volumes that the selectors of one run have led to, each with its configured name.
#[derive(Default)]
pub(crate) struct Reservations(Mutex<BTreeMap<VolumeId, Option<String>>>);

impl Reservations {
    pub(crate) fn reserve(&self, id: &VolumeId, spec: &VolumeSpec) -> Result<()> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if *all.entry(id.clone()).or_insert_with(|| spec.name.clone()) != spec.name {
            return Err(matches_two(format!(
                "{id} matches two of the configured volumes"
            )));
        }
        Ok(())
    }
}

/// Refuses a volume that another run has mounted for another name.
pub(crate) fn refuse_other_tenant(
    context: &Context,
    spec: &VolumeSpec,
    id: &VolumeId,
    device: &Device,
) -> Result<()> {
    let (Some(name), Some(tenant)) = (&spec.name, Tenant::of(id)) else {
        return Ok(());
    };
    // The same mount point under another name is a table that was renamed.
    if tenant.name == *name
        || spec.selector.kops
        || spec.disk.mount.as_ref() == Some(&tenant.mount_point)
    {
        return Ok(());
    }
    let Ok(target) = disk::resolve(context.site().root, &tenant.mount_point) else {
        return Ok(());
    };
    if disk::mounts_of(device)?
        .iter()
        .all(|mount| mount.target != target)
    {
        return Ok(());
    }
    Err(matches_two(format!(
        "{id} matches two of the configured volumes, and is mounted on {} for {}",
        tenant.mount_point.display(),
        tenant.name
    )))
}

fn matches_two(what: String) -> Error {
    Error::new(Exit::Ambiguous, what).fix("Give each a tag of its own")
}

/// Another volume may be a restore, which is why this is no refusal.
pub(crate) fn warn_if_not_the_last_mounted(
    context: &Context,
    spec: &VolumeSpec,
    key: &RecordKey,
    id: &VolumeId,
) {
    let mut earlier = context.records.last_mount_at(&key.instance, spec);
    earlier.push(context.records.last_mount(key));
    let other = earlier
        .iter()
        .filter(|last| !last.is(id))
        .find_map(LastMount::describe);
    if let Some((recorded, _)) = other {
        suspicion::warn(
            format!("mounting {id}, although this node last mounted {recorded}"),
            "If that is no restore, stop the service and check the selector and the tags",
        );
    }
}

/// Warns of settings that cannot do what they seem to. It makes no call.
pub(crate) fn warn_of_settings(context: &Context, spec: &VolumeSpec) {
    let root = context.site().root;
    let state_dir = disk::resolve(root, &context.state_dir)
        .unwrap_or_else(|_| files::under(root, &context.state_dir));
    for mount_point in spec.mount_points() {
        if disk::resolve(root, mount_point).is_ok_and(|target| state_dir.starts_with(target)) {
            suspicion::warn(
                format!(
                    "the state directory {} lies under {}, so the record is missing at boot: a reboot needs the \
                     cloud, and a blank volume could be formatted in this one's place",
                    context.state_dir.display(),
                    mount_point.display()
                ),
                "Give a --state-dir on the root disk",
            );
        }
    }
    for key in &spec.selector.node_tags {
        if let Some(cloud) = registry::reserver_of(key) {
            suspicion::warn(
                format!(
                    "only {} can put the tag {key} on a volume, so --node-tag may match none",
                    cloud.title
                ),
                "Give the instance and the volume a tag of your own",
            );
        }
    }
}
