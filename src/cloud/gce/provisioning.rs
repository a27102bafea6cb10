//! Creating, enlarging and deleting disks.

use serde_json::json;

use super::faults::{TAKEN, has_code};
use super::links::Link;
use super::names::{LABELS, is_name, last_part};
use super::{Gce, disks, replies, snapshots};
use crate::clock::Deadline;
use crate::cloud::transport::rest::{Call, if_found};
use crate::cloud::{
    CloudError, CloudResult, Fault, NewVolume, Provisioning, Tags, Volume, VolumeOptions,
    VolumeState,
};
use crate::identity::VolumeId;

const INSERT: &str = "disks.insert";
const NEW_VOLUME: &str = "the new volume";
const BALANCED: &str = "pd-balanced";
const HYPERDISK: &str = "hyperdisk-balanced";
/// Their size settles their speed.
const PLAIN_TYPES: [&str; 3] = ["pd-standard", BALANCED, "pd-ssd"];

impl Provisioning for Gce {
    fn check_options(&self, options: &VolumeOptions) -> CloudResult<()> {
        let volume_type = options.volume_type.as_deref().unwrap_or(HYPERDISK);
        let key = options.kms_key.as_deref();
        let (what, fix) = if !is_name(volume_type) {
            (
                "--volume-type is not the name of a disk type",
                "Use one such as pd-balanced or hyperdisk-balanced",
            )
        } else if PLAIN_TYPES.contains(&volume_type) && sets_speed(options) {
            (
                "this type's size settles its IOPS and throughput",
                "Drop them, or use hyperdisk-balanced",
            )
        } else if key
            .is_some_and(|key| !key.starts_with("projects/") || !key.contains("/cryptoKeys/"))
        {
            (
                "--kms-key is not a key's full name",
                "Write projects/P/locations/L/keyRings/R/cryptoKeys/K",
            )
        } else {
            return LABELS.narrow(&options.extra_tags).map(drop);
        };
        Err(CloudError::usage(NEW_VOLUME, what).with_fix(fix))
    }

    /// A source's name gives way to its number. Google's own defaults are 500 GiB, and its slowest type.
    fn prepare(&self, new: &mut NewVolume, deadline: Deadline) -> CloudResult<()> {
        LABELS.spell(&new.tags)?;
        let options = &mut new.options;
        if let Some(id) = &options.from_snapshot {
            let source = self
                .find_snapshot(id, deadline)?
                .ok_or_else(|| missing_source(id))?;
            options.restore(&replies::snapshot(&source)?);
            // A disk does not inherit its snapshot's key.
            let key = replies::kms_key(&source["snapshotEncryptionKey"]);
            options.kms_key = options.kms_key.take().or(key);
        } else if let Some(id) = &options.from_volume {
            let source = self
                .find_disk(id, deadline)?
                .ok_or_else(|| missing_source(id.as_str()))?;
            if source.has_wrong_source {
                let what = format!("{id} is {}, so it has other data", source.status);
                return Err(CloudError::usage("--from-volume", what).with_fix("Copy another disk"));
            }
            if let Some(zone) = new.zone.as_ref().filter(|zone| **zone != source.zone) {
                let what = format!("a copy of {id} is made in {}, not in {zone}", source.zone);
                return Err(CloudError::usage("--from-volume", what).with_fix(
                    "Take a snapshot with volinit volume snapshot, and use --from-snapshot",
                ));
            }
            options.size_gib = options.size_gib.max(Some(source.size_gib));
            options.volume_type = options.volume_type.take().or(source.volume_type);
            options.kms_key = options.kms_key.take().or(source.kms_key);
            options.from_volume = Some(source.id);
        }
        if options.volume_type.is_none() {
            let needs_hyperdisk = sets_speed(options) || self.takes_only_hyperdisk(deadline)?;
            options.volume_type = Some(if needs_hyperdisk { HYPERDISK } else { BALANCED }.into());
        }
        Ok(())
    }

    /// The token is the disk's name, so a request that is repeated leads to the same disk.
    fn create(&self, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
        let node = self.api.node_if_any(deadline)?;
        let zone = new.zone.as_ref().or(node.as_ref().map(|node| &node.zone));
        // A disk outside the region would be in no list, and would be asked for again and again.
        let Some(zone) = zone.filter(|zone| is_name(zone) && self.api.covers(zone)) else {
            return Err(CloudError::usage(NEW_VOLUME, "it has no usable zone")
                .with_fix("Check --zone and --region"));
        };
        let is_new = match self.insert(new, zone, deadline) {
            Err(error) if has_code(&error, TAKEN) => false,
            answer => answer.map(|()| true)?,
        };
        let path = format!("zones/{zone}/disks/{}", new.token);
        // Any other fault would say that nothing was made.
        let disk = if_found(self.api.get(disks::GET, &path, deadline))
            .map_err(|error| error.with_fault(Fault::Transient))?;
        let disk = disk.ok_or_else(|| {
            CloudError::transient(INSERT, format!("{} does not show yet", new.token))
        })?;
        let mut volume = self.read_disk(&disk, node.as_ref())?;
        if volume.has_wrong_source {
            return Err(self.disown(&volume, &path, deadline));
        }
        if is_new && volume.is_free() {
            volume.state = VolumeState::Creating;
        }
        Ok(volume)
    }

    fn delete(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<()> {
        let path = self.disk_path(id, deadline)?;
        self.api
            .change(Call::new("disks.delete", "DELETE", &path), deadline)
    }

    fn resize(&self, id: &VolumeId, size_gib: u64, deadline: Deadline) -> CloudResult<()> {
        let path = self.disk_path(id, deadline)? + "/resize";
        let body = json!({"sizeGb": size_gib.to_string()});
        match self.api.change(
            Call::new("disks.resize", "POST", &path).body(&body),
            deadline,
        ) {
            // Google refuses the size that a disk has already, as it may after a reply was lost.
            Err(error) if error.fault() == Fault::Rejected => match self.find_disk(id, deadline)? {
                Some(volume) if volume.size_gib >= size_gib => Ok(()),
                _ => Err(error),
            },
            answer => answer,
        }
    }
}

impl Gce {
    fn insert(&self, new: &NewVolume, zone: &str, deadline: Deadline) -> CloudResult<()> {
        let options = &new.options;
        let size = options
            .size_gib
            .ok_or_else(|| CloudError::usage(NEW_VOLUME, "it needs --size"))?;
        let volume_type = options.volume_type.as_deref().unwrap_or(BALANCED);
        let project = self.api.project(deadline)?;
        let mut body = json!({ "labels": LABELS.spell(&new.tags)? });
        body["name"] = new.token.as_str().into();
        body["sizeGb"] = size.to_string().into();
        body["type"] = format!("projects/{project}/zones/{zone}/diskTypes/{volume_type}").into();
        // Some types report a figure that cannot be asked of them, and a move passes on what they report.
        let iops = options
            .iops
            .or(options.iops_per_gib.map(|each| each.saturating_mul(size)));
        if let Some(iops) =
            iops.filter(|_| !matches!(volume_type, "hyperdisk-throughput" | "hyperdisk-ml"))
        {
            body["provisionedIops"] = iops.to_string().into();
        }
        if let Some(throughput) = options
            .throughput
            .filter(|_| !volume_type.ends_with("-extreme"))
        {
            body["provisionedThroughput"] = throughput.to_string().into();
        }
        if let Some(key) = &options.kms_key {
            body["diskEncryptionKey"]["kmsKeyName"] = key.as_str().into();
        }
        if let Some(source) = options.source() {
            body["description"] = format!("{}{source}", replies::MADE_FROM).into();
        }
        let target = format!("zones/{zone}/disks");
        let reply = if let Some(id) = &options.from_snapshot {
            self.api.post_with_link(
                INSERT,
                &target,
                body,
                &Link::new("sourceSnapshot", &snapshots::path(id)?),
                deadline,
            )
        } else if let Some(id) = &options.from_volume {
            self.api.post_with_link(
                INSERT,
                &target,
                body,
                &Link::new("sourceDisk", &self.disk_path(id, deadline)?),
                deadline,
            )
        } else {
            self.api.post(INSERT, &target, &body, deadline)
        };
        self.api.finish(INSERT, &reply?, deadline)
    }

    /// For a new disk that was made from whatever had taken its source's name. No node may select it.
    fn disown(&self, volume: &Volume, path: &str, deadline: Deadline) -> CloudError {
        let keys = Vec::from_iter(volume.tags.keys().cloned());
        if let Err(error) = self.relabel("disks", path, &Tags::new(), &keys, deadline) {
            log::warn!("{} keeps its tags: {error}", volume.id);
        }
        let what = format!(
            "its source was replaced meanwhile, so {} has other data",
            volume.id
        );
        CloudError::rejected(INSERT, what).with_fix("Delete it, and check the source")
    }

    /// That is so of bare metal, and from the fourth generation on, as in `c4a-standard-8`.
    fn takes_only_hyperdisk(&self, deadline: Deadline) -> CloudResult<bool> {
        if self.api.node_if_any(deadline)?.is_none() {
            return Ok(false);
        }
        let link = self
            .api
            .metadata
            .get("instance/machine-type", deadline)?
            .unwrap_or_default();
        let machine_type = last_part(&link);
        let generation = machine_type.as_bytes().get(1);
        Ok(matches!(generation, Some(b'4'..=b'9')) || machine_type.ends_with("-metal"))
    }
}

fn sets_speed(options: &VolumeOptions) -> bool {
    options
        .iops
        .or(options.iops_per_gib)
        .or(options.throughput)
        .is_some()
}

fn missing_source(id: &str) -> CloudError {
    CloudError::new(
        Fault::NotFound,
        NEW_VOLUME,
        format!("its source {id} does not exist"),
    )
    .with_fix("Check the name or number, and the project")
}
