//! What Google's refusals mean. They are sorted by code, since a 403 may be a rate, a quota, a scope or a right.

use serde_json::Value;

use super::replies::text;
use crate::cloud::transport::http::Reply;
use crate::cloud::transport::json;
use crate::cloud::{CloudError, Fault};

/// The right that only an attach or a detach can try.
pub(super) const ACT_AS: &str = "act as the instance's service account (iam.serviceAccounts.actAs)";
pub(super) const SCOPE_FIX: &str = "Give the instance the scope cloud-platform, in its template or with `gcloud compute instances set-service-account` while it is stopped";
pub(super) const TAKEN: &str = "alreadyexists";
pub(super) const OUTDATED: &str = "conditionnotmet";
pub(super) const TOO_OFTEN: &str = "operationrateexceeded";
pub(super) const NOT_READY: &str = "notready";
const NO_SCOPE: &str = "insufficientpermissions";
const IN_USE: &str = "inusebyanotherresource";

/// A refusal that came at once.
pub fn of_reply(action: &str, reply: &Reply, is_token_given: bool) -> CloudError {
    let body: Value = json::parse(&reply.body).unwrap_or_default();
    let error = &body["error"];
    let code = match text(&error["errors"][0], "reason") {
        _ if reply.body.contains("ACCESS_TOKEN_SCOPE_INSUFFICIENT") => "insufficientPermissions",
        "" => text(error, "status"),
        reason => reason,
    };
    let refusal = sorted(action, reply.status.into(), code, text(error, "message"));
    if reply.status == 401 && is_token_given {
        return refusal
            .lasting()
            .with_fix("Set CLOUDSDK_AUTH_ACCESS_TOKEN again, since a token lasts an hour");
    }
    refusal
}

/// The refusal with which an operation has ended, if any.
pub fn of_operation(action: &str, operation: &Value) -> Option<CloudError> {
    let status = operation["httpErrorStatusCode"].as_u64();
    if operation["error"].is_null() && status.is_none_or(|status| status < 400) {
        return None;
    }
    let error = &operation["error"]["errors"][0];
    Some(sorted(
        action,
        status.unwrap_or(400),
        text(error, "code"),
        text(error, "message"),
    ))
}

pub(super) fn has_code(error: &CloudError, kind: &str) -> bool {
    kind_of(error.code()) == kind
}

/// A reply says `resourceNotReady` or `notFound` where an operation says `RESOURCE_NOT_READY` or `RESOURCE_NOT_FOUND`.
fn kind_of(code: &str) -> String {
    let code = code.to_ascii_lowercase().replace('_', "");
    code.strip_prefix("resource").unwrap_or(&code).to_owned()
}

fn sorted(action: &str, status: u64, code: &str, message: &str) -> CloudError {
    let kind = kind_of(code);
    let (fault, fix) = match (kind.as_str(), status) {
        ("ratelimitexceeded" | "userratelimitexceeded" | TOO_OFTEN | NOT_READY, _) | (_, 429) => {
            (Fault::Throttled, "")
        }
        (IN_USE | TAKEN | OUTDATED, _) => (Fault::Conflict, ""),
        // An earlier request has taken the device's name, or has given it up.
        ("invalid" | "invalidusage", _)
            if message.contains("device name") || message.contains("deviceName") =>
        {
            (Fault::Conflict, "")
        }
        ("notfound", _) => (Fault::NotFound, ""),
        (NO_SCOPE, _) => (Fault::Denied, SCOPE_FIX),
        ("serviceaccountaccessdenied", _) => (
            Fault::Denied,
            "Grant the caller roles/iam.serviceAccountUser on the instance's service account, even if it is that account",
        ),
        ("quotaexceeded", _) => (
            Fault::Rejected,
            "Raise that quota, or delete what is not needed",
        ),
        ("accessnotconfigured", _) => (
            Fault::Rejected,
            "Enable the Compute Engine API in the project",
        ),
        (_, 401) => (
            Fault::Denied,
            "Check that the instance's service account exists and is enabled",
        ),
        ("forbidden" | "permissiondenied" | "permissionserror", _) => (
            Fault::Denied,
            "Compare the account's role with `volinit iam-policy`",
        ),
        // Without a code, it is not Google's own word.
        (_, 408 | 500..) | ("", 404) => (Fault::Transient, ""),
        _ => (Fault::Rejected, ""),
    };
    let message = if message.is_empty() {
        "no reason is given"
    } else {
        message
    };
    let code = if code.is_empty() {
        format!("HTTP {status}")
    } else {
        code.to_owned()
    };
    let mut error = CloudError::new(fault, action, message).with_code(code, None);
    match kind.as_str() {
        IN_USE => error = error.proving_attachment(),
        NO_SCOPE => error = error.lasting(),
        _ => {}
    }
    if fix.is_empty() {
        error
    } else {
        error.with_fix(fix)
    }
}
