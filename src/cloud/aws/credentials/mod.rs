//! The chain of places that credentials come from.

mod container;
mod process;
mod profile;
mod sts;

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use serde::Deserialize;

use self::profile::SharedProfile;
use self::sts::Role;
use super::client::Client;
use super::imds::Imds;
use super::xml::parse_time;
use crate::clock::Deadline;
use crate::cloud::{CloudError, CloudResult, Fault, env};

const ACTION: &str = "credentials";
/// AWS offers new role credentials at least this long before the old ones expire.
const RENEWAL_MARGIN: Duration = Duration::from_secs(5 * 60);

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub key_id: String,
    pub secret: String,
    pub token: Option<String>,
    pub expires: Option<SystemTime>,
    /// Where they came from, for messages.
    pub origin: String,
}

impl Credentials {
    pub fn is_fresh(&self, now: SystemTime) -> bool {
        self.expires
            .is_none_or(|expires| now + RENEWAL_MARGIN < expires)
    }
}

pub fn find(client: &Client, deadline: Deadline) -> CloudResult<Credentials> {
    let own = first_in_chain(client, deadline)?;
    match client.settings.role_arn() {
        Some(arn) => Role {
            arn,
            session_name: env("AWS_ROLE_SESSION_NAME"),
            ..Role::default()
        }
        .assume(client, &own, deadline),
        None => Ok(own),
    }
}

/// The first source that is set up decides. If it fails, no other identity stands in.
fn first_in_chain(client: &Client, deadline: Deadline) -> CloudResult<Credentials> {
    // A profile named on the command line beats the environment.
    let heeds_environment = client.settings.flags.profile.is_none();
    if heeds_environment && let Some(keys) = keys_in_environment()? {
        return Ok(keys);
    }
    let profile = SharedProfile::load(client, &client.settings.profile_name)?;
    if let Some(file) = env("AWS_WEB_IDENTITY_TOKEN_FILE")
        && heeds_environment
        && profile.get("role_arn").is_none()
    {
        let arn = env("AWS_ROLE_ARN")
            .ok_or_else(|| unusable("AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN"))?;
        let role = Role {
            arn,
            session_name: env("AWS_ROLE_SESSION_NAME"),
            ..Role::default()
        };
        return role.assume_with_token(client, &file, deadline);
    }
    match profile.credentials(0, deadline)? {
        Some(found) => Ok(found),
        None => {
            container::fetch(deadline)?.map_or_else(|| instance_role(&client.imds, deadline), Ok)
        }
    }
}

fn unusable(what: impl Display) -> CloudError {
    CloudError::new(Fault::Usage, ACTION, what)
}

fn keys_in_environment() -> CloudResult<Option<Credentials>> {
    fixed_keys("the environment", &|key| env(&key.to_uppercase()))
}

fn fixed_keys(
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
        _ => Err(CloudError::new(
            Fault::Usage,
            ACTION,
            format!("{origin} has only half of a key pair"),
        )
        .with_fix("Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither")),
    }
}

fn instance_role(imds: &Imds, deadline: Deadline) -> CloudResult<Credentials> {
    const ROLES: &str = "meta-data/iam/security-credentials/";
    // A fast instance can boot before its role has arrived.
    let no_role = || {
        CloudError::new(
            Fault::Transient,
            ACTION,
            "no IAM role is attached to this instance",
        )
        .with_fix("Attach an instance profile, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    };
    let roles = imds.get(ROLES, deadline)?.unwrap_or_default();
    let role = roles.split_whitespace().next().ok_or_else(no_role)?;
    let document = imds
        .get(&format!("{ROLES}{role}"), deadline)?
        .ok_or_else(no_role)?;
    from_json(&document, &format!("the instance role {role}"))
}

fn from_json(document: &str, origin: &str) -> CloudResult<Credentials> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Document {
        access_key_id: String,
        secret_access_key: String,
        #[serde(alias = "SessionToken")]
        token: Option<String>,
        expiration: Option<String>,
    }
    // The parser's own message could quote a secret.
    let document: Document = serde_json::from_str(document).map_err(|_| {
        CloudError::new(
            Fault::Transient,
            ACTION,
            format!("{origin} gave no usable credentials"),
        )
    })?;
    Ok(Credentials {
        key_id: document.access_key_id,
        secret: document.secret_access_key,
        token: document.token,
        expires: document.expiration.as_deref().and_then(parse_time),
        origin: origin.into(),
    })
}
