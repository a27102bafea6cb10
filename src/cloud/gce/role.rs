//! The custom role that a config needs, as `gcloud iam roles create --file` takes it.

use super::names::LABELS;
use crate::cloud::needs::{AddressNeeds, Needs, VolumeNeeds};
use crate::cloud::{CloudError, CloudResult, CloudSettings};
use crate::error::{Error, Result};
use crate::order::Order;

/// Each list holds rights under `compute.`, with spaces between them. `instances.list` also lets `check` and `down` ask for rights.
const FIND: &str = "disks.get disks.list instances.get instances.list snapshots.get snapshots.list";
const FOLLOW: &str = "regionOperations.get zoneOperations.get";
const ATTACH: &str = "disks.use instances.attachDisk";
const DETACH: &str = "instances.detachDisk";
const LABEL: &str = "disks.setLabels";
/// The right to delete would reach every disk, so a new one that has lost a race is left behind.
const CREATE: &str = "disks.create disks.setLabels";
const RESTORE: &str = "zones.list";
const FROM_SNAPSHOT: &str = "snapshots.useReadOnly";
const FROM_DISK: &str = "disks.useReadOnly";
const SNAPSHOT: &str =
    "disks.createSnapshot globalOperations.get snapshots.create snapshots.setLabels";
const PRUNE: &str = "snapshots.delete";

pub(super) fn write(_: &CloudSettings, needs: &Needs) -> Result<String> {
    let mut rights = Vec::new();
    if needs.completes_hooks {
        return Err(CloudError::no_groups().into());
    }
    // The API is never asked about a disk that something else attaches.
    for volume in needs.volumes.iter().filter(|volume| volume.attach) {
        refuse_lacking(volume)?;
        for (list, is_needed) in lists_for(volume) {
            if is_needed {
                rights.extend(list.split(' ').map(|right| format!("compute.{right}")));
            }
        }
    }
    if rights.is_empty() {
        return Err(
            Error::usage("with --no-attach, volinit makes no call to this cloud")
                .fix("Give the instance no role"),
        );
    }
    rights.order();
    rights.dedup();

    log::info!(
        "a role cannot be limited by labels, so it reaches every disk and snapshot of the project that it is granted in"
    );
    log::info!(
        "the instance also needs the scope cloud-platform, and its service account needs iam.serviceAccounts.actAs on itself: grant it roles/iam.serviceAccountUser on that account alone"
    );
    for key in &needs.keys {
        log::info!(
            "the project's Compute Engine service agent needs roles/cloudkms.cryptoKeyEncrypterDecrypter on {key}"
        );
    }
    let role = serde_json::json!({
        "title": "volinit",
        "description": "Lets volinit give an instance its data disks. An account that attaches them also needs iam.serviceAccounts.actAs on the instance's service account.",
        "stage": "GA",
        "includedPermissions": rights,
    });
    Ok(format!("{role:#}"))
}

/// A role for a config that cannot work here would only put the error off until the boot.
fn refuse_lacking(needs: &VolumeNeeds) -> CloudResult<()> {
    let AddressNeeds {
        name,
        interface_tags,
        elastic_ip_tags,
        target_groups,
        ..
    } = &needs.addresses;
    if name.is_some() || interface_tags.len() + elastic_ip_tags.len() + target_groups.len() > 0 {
        return Err(CloudError::no_addresses());
    }
    if needs
        .snapshot
        .as_ref()
        .is_some_and(|sets| sets.lock_days.is_some() || sets.copy_to.is_some())
    {
        return Err(CloudError::no_safekeeping());
    }
    LABELS.narrow(&needs.tag_choices().concat()).map(drop)
}

fn lists_for(needs: &VolumeNeeds) -> [(&'static str, bool); 11] {
    let created = needs.create.as_ref().map(|create| &create.options);
    let restores = needs.restore.is_some();
    let gives_way = needs.create.as_ref().is_some_and(|create| create.gives_way);
    [
        (FIND, true),
        (FOLLOW, true),
        (ATTACH, true),
        (DETACH, needs.detach || gives_way || restores),
        (LABEL, needs.remove_tag.is_some()),
        (CREATE, created.is_some() || restores),
        (
            FROM_SNAPSHOT,
            restores || created.is_some_and(|options| options.from_snapshot.is_some()),
        ),
        (
            FROM_DISK,
            created.is_some_and(|options| options.from_volume.is_some()),
        ),
        (RESTORE, restores),
        (SNAPSHOT, needs.snapshot.is_some()),
        (
            PRUNE,
            needs
                .snapshot
                .as_ref()
                .is_some_and(|snapshot| snapshot.deletes),
        ),
    ]
}
