//! Asking KMS whether EBS can use a key.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::Aws;
use super::client::Client;
use super::sender::UnsignedCall;
use super::service::KMS;
use crate::clock::Deadline;
use crate::cloud::transport::json;
use crate::cloud::{CloudError, CloudResult, SnapshotOrigin, Snapshots, VolumeOptions};

/// A private subnet may have a way to EC2 and none to KMS.
const KEY_CHECK_TIME: Duration = Duration::from_secs(3);
const DESCRIBE_KEY: &str = "DescribeKey";

/// What KMS says of a key.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct KeyMetadata {
    key_state: Option<String>,
    key_spec: Option<String>,
}

impl Aws {
    /// A config that comes along to another region still names the first one's key. A copy then keeps its own.
    pub(super) fn settle_key(
        &self,
        options: &mut VolumeOptions,
        deadline: Deadline,
    ) -> CloudResult<()> {
        let Some(key) = &options.kms_key else {
            return Ok(());
        };
        let checked = check(&self.client, key, deadline);
        let region = self.client.sender.region(deadline)?;
        let is_from_elsewhere = key.split(':').nth(3).is_some_and(|own| own != region);
        if (checked.is_err() || is_from_elsewhere)
            && let Some(id) = &options.from_snapshot
            && let Ok(Some(snapshot)) = self.client.describe(id, deadline)
            && snapshot.origin != SnapshotOrigin::Volume
        {
            log::warn!(
                "the key {key} cannot be used in {region}, so the volume gets that of {id}, or the default key"
            );
            (options.kms_key, options.encrypted) = (None, true);
            return Ok(());
        }
        checked
    }
}

/// With a bad key, EC2 accepts a request and fails it later. Only KMS's clear "no" is an error here.
pub(super) fn check(client: &Client, key: &str, deadline: Deadline) -> CloudResult<()> {
    let headers = [
        ("content-type", "application/x-amz-json-1.1"),
        ("x-amz-target", "TrentService.DescribeKey"),
    ];
    let body = json!({"KeyId": key}).to_string();
    let call = UnsignedCall {
        service: KMS,
        action: DESCRIBE_KEY,
        method: "POST",
        path: "/",
        headers: &headers,
        body: &body,
    };
    let reply = match client.sender.call(
        client,
        &call,
        deadline.within(Instant::now(), KEY_CHECK_TIME),
    ) {
        Ok(reply) => reply,
        Err(error) if matches!(error.code(), "NotFoundException" | "InvalidArnException") => {
            return Err(bad_key(key, "does not exist")
                .with_fix("Check it and the region; another account's key needs its ARN"));
        }
        Err(error) => {
            log::debug!("the KMS key goes unchecked: {error}");
            return Ok(());
        }
    };
    let Ok(metadata) = json::field::<KeyMetadata>(&reply.body, "KeyMetadata") else {
        return Ok(());
    };
    if let Some(state) = metadata.key_state
        && state != "Enabled"
        && state != "Updating"
    {
        return Err(bad_key(key, &format!("is {state}")).with_fix("Enable it, or give another"));
    }
    if let Some(kind) = metadata.key_spec
        && kind != "SYMMETRIC_DEFAULT"
    {
        return Err(bad_key(key, &format!("is of the kind {kind}"))
            .with_fix("EBS takes only symmetric keys"));
    }
    Ok(())
}

fn bad_key(key: &str, why: &str) -> CloudError {
    CloudError::rejected(DESCRIBE_KEY, format!("the KMS key {key} {why}"))
}
