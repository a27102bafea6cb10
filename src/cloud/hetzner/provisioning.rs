//! Making, enlarging and deleting volumes.

use std::ops::RangeInclusive;

use serde_json::json;

use super::volumes::{path_of, started};
use super::{Hetzner, LABELS, replies};
use crate::clock::Deadline;
use crate::cloud::transport::rest::{Call, encode, required};
use crate::cloud::{
    CloudError, CloudResult, Fault, NewVolume, Provisioning, Volume, VolumeOptions, VolumeState,
    Volumes,
};
use crate::identity::VolumeId;

const CREATE: &str = "create volume";
const SIZES_GIB: RangeInclusive<u64> = 10..=10_240;

impl Provisioning for Hetzner {
    fn check_options(&self, options: &VolumeOptions) -> CloudResult<()> {
        if options.from_snapshot.is_some() {
            return Err(CloudError::no_snapshots());
        }
        let lacking = [
            ("--volume-type", options.volume_type.is_some()),
            ("--iops", options.iops.is_some()),
            ("--iops-per-gib", options.iops_per_gib.is_some()),
            ("--throughput", options.throughput.is_some()),
            ("--encrypted", options.encrypted),
            ("--kms-key", options.kms_key.is_some()),
            ("--from-volume", options.from_volume.is_some()),
        ];
        if let Some((flag, _)) = lacking.iter().find(|(_, is_given)| *is_given) {
            return Err(
                CloudError::unsupported(flag, "a Hetzner volume has only a size")
                    .with_fix("Drop it. To encrypt a volume, give a LUKS key"),
            );
        }
        check_size(options.size_gib.unwrap_or_default())
    }

    /// The token is the name, so that the project has at most one volume for it.
    fn create(&self, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
        self.confirm_project(deadline)?;
        let api = self.api()?;
        let body = json!({
            "name": new.token,
            "size": new.options.size_gib,
            "location": new.zone,
            "labels": LABELS.spell(&new.tags)?,
        });
        let reply = match api
            .rest()
            .value(Call::new(CREATE, "POST", "/volumes").body(&body), deadline)
        {
            Err(taken) if taken.fault() == Fault::TokenMismatch => {
                let query = format!("name={}&", encode(&new.token));
                let mut named = api.list("volumes", &query, deadline, replies::volume)?;
                return named.pop().ok_or(taken);
            }
            reply => reply?,
        };
        let volume = required(CREATE, "volume", replies::volume(&reply["volume"]))?;
        self.finish(CREATE, started(CREATE, &reply)?, deadline)?;
        Ok(Volume {
            state: VolumeState::Creating,
            ..volume
        })
    }

    fn delete(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<()> {
        self.api()?.rest().act(
            Call::new("delete volume", "DELETE", &path_of(id)?),
            deadline,
        )
    }

    fn resize(&self, id: &VolumeId, size_gib: u64, deadline: Deadline) -> CloudResult<()> {
        check_size(size_gib)?;
        let operation = match self.start("resize", id, Some(&json!({ "size": size_gib })), deadline)
        {
            // An earlier try may have worked, and its reply been lost.
            Err(error)
                if error.code() == "invalid_input" && self.has_size(id, size_gib, deadline)? =>
            {
                None
            }
            operation => operation?,
        };
        self.finish("resize volume", operation, deadline)
    }
}

impl Hetzner {
    fn has_size(&self, id: &VolumeId, size_gib: u64, deadline: Deadline) -> CloudResult<bool> {
        Ok(self
            .describe(id, deadline)?
            .is_some_and(|volume| volume.size_gib >= size_gib))
    }
}

fn check_size(size_gib: u64) -> CloudResult<()> {
    if SIZES_GIB.contains(&size_gib) {
        return Ok(());
    }
    Err(
        CloudError::usage("--size", "a Hetzner volume has 10 to 10,240 GiB")
            .with_fix("Give such a size"),
    )
}
