//! Creating a volume, and finding out beforehand what EC2 would get wrong in silence.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::client::{Client, Signer, UnsignedCall};
use super::endpoint::KMS;
use super::query::Query;
use super::{Aws, ec2, replies, volume_types};
use crate::clock::Deadline;
use crate::cloud::{CloudError, CloudResult, Fault, NewVolume, Provider, Volume};

/// A private subnet may have a way to EC2 and none to KMS.
const KEY_CHECK_TIME: Duration = Duration::from_secs(3);

pub fn prepare(aws: &Aws, new: &mut NewVolume, deadline: Deadline) -> CloudResult<()> {
    let missing = |id: &str| {
        CloudError::new(
            Fault::NotFound,
            "the new volume",
            format!("its source {id} does not exist"),
        )
        .with_fix("Check the ID and the region")
    };
    let needs_size = new.options.iops_per_gib.is_some() && new.options.size_gib.is_none();
    let source_gib = match (&new.options.from_volume, &new.options.from_snapshot) {
        (Some(id), _) => {
            let source = aws.volume(id, deadline)?.ok_or_else(|| missing(id))?;
            check_copy(&source, new)?;
            Some(source.size_gib)
        }
        (None, Some(id)) if needs_size => Some(
            aws.snapshot(id, deadline)?
                .ok_or_else(|| missing(id))?
                .size_gib,
        ),
        _ => None,
    };
    if needs_size {
        new.options.size_gib = source_gib;
        aws.check_options(&new.options)?;
    }
    new.options
        .kms_key
        .as_ref()
        .map_or(Ok(()), |key| check_key(&aws.client, key, deadline))
}

/// CopyVolumes has no way to ask for another zone.
fn check_copy(source: &Volume, new: &NewVolume) -> CloudResult<()> {
    let Some(zone) = new.zone.as_ref().filter(|zone| **zone != source.zone) else {
        return Ok(());
    };
    let what = format!(
        "a copy of {} is made in {}, not in {zone}",
        source.id, source.zone
    );
    Err(CloudError::new(Fault::Usage, "--from-volume", what)
        .with_fix("Take a snapshot with volinit volume snapshot, and use --from-snapshot"))
}

/// With a bad key, EC2 accepts the volume and then drops it. Only KMS's clear "no" is an error here.
fn check_key(client: &Client, key: &str, deadline: Deadline) -> CloudResult<()> {
    const ACTION: &str = "DescribeKey";
    let headers = [
        ("content-type", "application/x-amz-json-1.1"),
        ("x-amz-target", "TrentService.DescribeKey"),
    ];
    let call = UnsignedCall {
        service: KMS,
        action: ACTION,
        headers: &headers,
        body: &json!({"KeyId": key}).to_string(),
    };
    let refusal =
        |what: String, fix| Err(CloudError::new(Fault::Rejected, ACTION, what).with_fix(fix));
    match client.call(
        Signer::Own,
        &call,
        deadline.within(Instant::now(), KEY_CHECK_TIME),
    ) {
        Ok(reply) => {
            let facts =
                &serde_json::from_str::<Value>(&reply.body).unwrap_or_default()["KeyMetadata"];
            match (facts["KeyState"].as_str(), facts["KeySpec"].as_str()) {
                (Some(state), _) if state != "Enabled" && state != "Updating" => refusal(
                    format!("the KMS key {key} is {state}"),
                    "Enable it, or give another",
                ),
                (_, Some(kind)) if kind != "SYMMETRIC_DEFAULT" => refusal(
                    format!("the KMS key {key} is of the kind {kind}"),
                    "EBS takes only symmetric keys",
                ),
                _ => Ok(()),
            }
        }
        Err(error) if matches!(error.code(), "NotFoundException" | "InvalidArnException") => {
            refusal(
                format!("the KMS key {key} does not exist"),
                "Check it and the region; another account's key needs its ARN",
            )
        }
        Err(error) => {
            log::debug!("the KMS key goes unchecked: {error}");
            Ok(())
        }
    }
}

pub fn create(aws: &Aws, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
    let reply = aws.client.query(&query(aws, new, deadline)?, deadline)?;
    // CopyVolumes answers with a list.
    replies::volume(reply.items("volumeSet").first().unwrap_or(&reply))
}

pub fn query(aws: &Aws, new: &NewVolume, deadline: Deadline) -> CloudResult<Query> {
    let options = &new.options;
    if let Some(source) = &options.from_volume {
        return Ok(with_settings(
            ec2("CopyVolumes").with("SourceVolumeId", source),
            new,
        ));
    }
    let zone = new
        .zone
        .clone()
        .map_or_else(|| aws.node(deadline).map(|node| node.zone), Ok)?;
    let create = ec2("CreateVolume")
        .with("AvailabilityZone", zone)
        .with_optional("SnapshotId", options.from_snapshot.as_ref());
    Ok(with_settings(create, new))
}

fn with_settings(query: Query, new: &NewVolume) -> Query {
    let options = &new.options;
    let volume_type = options
        .volume_type
        .as_deref()
        .unwrap_or(volume_types::DEFAULT);
    query
        .with("ClientToken", &new.token)
        .with_optional(
            "Encrypted",
            (options.encrypted || options.kms_key.is_some()).then_some(true),
        )
        .with_optional("KmsKeyId", options.kms_key.as_ref())
        .with("VolumeType", volume_type)
        .with_optional("Size", options.size_gib)
        .with_optional(
            "Iops",
            volume_types::iops(options).filter(|_| volume_types::takes_iops(volume_type)),
        )
        .with_optional(
            "Throughput",
            options
                .throughput
                .filter(|_| volume_types::takes_throughput(volume_type)),
        )
        .tagging("volume", &new.tags)
}
