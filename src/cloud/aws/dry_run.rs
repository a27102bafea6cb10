//! EC2's `DryRun`: it checks a call's signature and rights, and does nothing.

use super::query::Query;
use super::{Aws, device_names, ec2, new_volume};
use crate::clock::Deadline;
use crate::cloud::{Change, CloudError, CloudResult, Fault, SignIn};

const WOULD_SUCCEED: &str = "DryRunOperation";

/// A denial, too, shows that the signature was good.
pub fn sign_in(aws: &Aws, deadline: Deadline) -> CloudResult<SignIn> {
    let origin = Some(aws.client.credentials(deadline)?.origin);
    // An endpoint that merely resembles EC2 may ignore the flag. A read finds that out without harm.
    match aws.act(
        ec2("DescribeVolumes")
            .with("MaxResults", 5)
            .with("DryRun", true),
        deadline,
    ) {
        Ok(()) => Ok(SignIn {
            origin,
            rehearses: false,
        }),
        Err(error) if matches!(error.code(), WOULD_SUCCEED | "UnauthorizedOperation") => {
            Ok(SignIn {
                origin,
                rehearses: true,
            })
        }
        Err(error) => Err(error),
    }
}

pub fn rehearse(aws: &Aws, change: Change<'_>, deadline: Deadline) -> CloudResult<()> {
    let query = query(aws, change, deadline)?.with("DryRun", true);
    let action = query.action;
    match aws.act(query, deadline) {
        Err(error) if error.code() == WOULD_SUCCEED => Ok(()),
        Err(error) if error.code() == "UnauthorizedOperation" => {
            let tagging = if matches!(change, Change::Create(_)) {
                " and ec2:CreateTags"
            } else {
                ""
            };
            Err(error.with_fix(format!(
                "Allow ec2:{action}{tagging}; volinit iam-policy prints the whole policy"
            )))
        }
        Err(error) => Err(error),
        Ok(()) => Err(CloudError::new(
            Fault::Transient,
            action,
            "the endpoint ignored DryRun, and may have acted",
        )
        .with_fix("Check that the endpoint is AWS's")),
    }
}

fn query(aws: &Aws, change: Change<'_>, deadline: Deadline) -> CloudResult<Query> {
    Ok(match change {
        Change::Attach { volume, instance } => {
            let device = device_names::candidates(volume)
                .first()
                .map(|name| format!("/dev/{name}"));
            ec2("AttachVolume")
                .with("VolumeId", volume)
                .with("InstanceId", instance)
                .with_optional("Device", device)
        }
        Change::Detach { volume, instance } => ec2("DetachVolume")
            .with("VolumeId", volume)
            .with("InstanceId", instance),
        Change::RemoveTag { volume, key } => ec2("DeleteTags")
            .with("ResourceId.1", volume)
            .with("Tag.1.Key", key),
        Change::Create(new) => new_volume::query(aws, new, deadline)?,
    })
}
