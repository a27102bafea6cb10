//! The simple sources of credentials, and what all sources share.

use std::fmt::Display;

use serde::Deserialize;

use crate::clock::Deadline;
use crate::cloud::aws::imds::Imds;
use crate::cloud::aws::sender::Credentials;
use crate::cloud::transport::json;
use crate::cloud::{CloudError, CloudResult, Fault, env, parse_time};

pub(crate) const ACTION: &str = "credentials";

/// The error for a source that is set up wrongly.
pub(crate) fn unusable(what: impl Display) -> CloudError {
    CloudError::usage(ACTION, what)
}

pub(crate) fn keys_in_environment() -> CloudResult<Option<Credentials>> {
    fixed_keys("the environment", &|key| env(&key.to_uppercase()))
}

/// Keys that never expire. `get` looks a setting up by its name in the credentials file.
pub(crate) fn fixed_keys(
    origin: &str,
    get: &dyn Fn(&str) -> Option<String>,
) -> CloudResult<Option<Credentials>> {
    match (get("aws_access_key_id"), get("aws_secret_access_key")) {
        (None, None) => Ok(None),
        (Some(key_id), Some(secret)) => Ok(Some(Credentials {
            key_id,
            secret,
            token: get("aws_session_token"),
            expires: None,
            origin: origin.into(),
        })),
        _ => Err(unusable(format!("{origin} has only half of a key pair"))
            .with_fix("Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither")),
    }
}

pub(crate) fn instance_role(imds: &Imds, deadline: Deadline) -> CloudResult<Credentials> {
    const ROLES: &str = "meta-data/iam/security-credentials/";
    let roles = imds.get(ROLES, deadline)?.unwrap_or_default();
    let role = roles.split_whitespace().next().ok_or_else(no_role)?;
    let document = imds
        .get(&format!("{ROLES}{role}"), deadline)?
        .ok_or_else(no_role)?;
    let origin = format!("the instance role {role}");
    if let Ok(code) = json::field::<String>(&document, "Code")
        && code != "Success"
    {
        let message = json::field::<String>(&document, "Message").unwrap_or_default();
        return Err(CloudError::new(
            Fault::Denied,
            ACTION,
            format!("{origin} gave {code}: {message}"),
        )
        .with_fix(
            "Check that the role exists, and that its trust policy allows ec2.amazonaws.com",
        ));
    }
    from_json(&document, &origin)
}

/// A fast instance can boot before its role has arrived, so this may pass.
fn no_role() -> CloudError {
    CloudError::transient(ACTION, "no IAM role is attached to this instance")
        .with_fix("Attach an instance profile, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
}

/// Keys as the metadata service, a container's endpoint or a credential process writes them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct IssuedKeys {
    access_key_id: String,
    secret_access_key: String,
    #[serde(alias = "SessionToken")]
    token: Option<String>,
    expiration: Option<String>,
}

pub(crate) fn from_json(document: &str, origin: &str) -> CloudResult<Credentials> {
    let Ok(issued) = json::parse::<IssuedKeys>(document) else {
        return Err(CloudError::transient(
            ACTION,
            format!("{origin} gave no usable credentials"),
        ));
    };
    Ok(Credentials {
        key_id: issued.access_key_id,
        secret: issued.secret_access_key,
        token: issued.token,
        expires: issued.expiration.as_deref().and_then(parse_time),
        origin: origin.into(),
    })
}
