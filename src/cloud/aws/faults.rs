//! AWS's error replies, sorted by code: their wording drifts.

use serde_json::Value;

use super::endpoint::Service;
use super::xml::Element;
use crate::cloud::http::Reply;
use crate::cloud::{CloudError, Fault};

/// Codes that a wrong clock or expired credentials can cause.
pub fn is_about_signing(code: &str) -> bool {
    matches!(
        code,
        "AuthFailure"
            | "RequestExpired"
            | "RequestInTheFuture"
            | "RequestTimeTooSkewed"
            | "SignatureDoesNotMatch"
            | "InvalidSignatureException"
            | "InvalidClientTokenId"
            | "UnrecognizedClientException"
            | "ExpiredToken"
            | "ExpiredTokenException"
    )
}

pub fn from_reply(service: Service, action: &str, reply: &Reply) -> CloudError {
    let root = Element::parse(&reply.body).unwrap_or_default();
    let detail = root.at("Errors/Error").or_else(|| root.at("Error"));
    // KMS answers in JSON.
    let json: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    let text = |name| match name {
        _ if json.is_null() => detail?.string(name),
        "Code" => Some(json["__type"].as_str()?.rsplit('#').next()?.to_owned()),
        _ => Some(json["message"].as_str()?.to_owned()),
    };
    let code = text("Code").unwrap_or_else(|| format!("HTTP {}", reply.status));
    let message = text("Message").unwrap_or_else(|| "the reply gives no reason".into());
    let request_id = root
        .string("RequestID")
        .or_else(|| root.string("RequestId"))
        .or_else(|| reply.request_id());
    let fault = classify(reply.status, &code, &message);
    let fix = match (fault, code.as_str()) {
        (Fault::Denied, _) => Some(format!("Allow {}:{action} in the IAM policy", service.name)),
        (_, "CustomerKeyHasBeenRevoked") => {
            Some("Check that the KMS key is enabled and that this role may use it".into())
        }
        (_, "AttachmentLimitExceeded") => {
            Some("Detach another volume, or use a larger instance type".into())
        }
        (Fault::Rejected, code) if code.ends_with("LimitExceeded") => {
            Some("Free some quota, or ask AWS for more".into())
        }
        _ => None,
    };
    let error = CloudError::new(fault, action, message).with_code(code, request_id);
    fix.into_iter().fold(error, CloudError::with_fix)
}

fn classify(status: u16, code: &str, message: &str) -> Fault {
    match code {
        "RequestLimitExceeded"
        | "Throttling"
        | "ThrottlingException"
        | "RequestThrottled"
        | "EC2ThrottledException"
        | "ScalingActivityInProgress"
        | "SnapshotCreationPerVolumeRateExceeded" => Fault::Throttled,
        "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException" => Fault::Denied,
        // User data can start while the instance still counts as pending.
        "IncorrectInstanceState" => Fault::Transient,
        "IncorrectState" if message.contains("'running'") => Fault::Transient,
        "VolumeInUse"
        | "IncorrectState"
        | "InvalidAttachment.NotFound"
        | "IncorrectModificationState" => Fault::Conflict,
        "OperationNotPermitted" if message.contains("modification") => Fault::Conflict,
        // One code covers a deleted volume and changed parameters; only the wording tells them apart.
        "IdempotentParameterMismatch" if message.contains("deleted") => Fault::TokenSpent,
        "IdempotentParameterMismatch" => Fault::TokenMismatch,
        _ if code.ends_with(".NotFound") => Fault::NotFound,
        _ if status == 429 => Fault::Throttled,
        _ if status >= 500 || status == 408 => Fault::Transient,
        _ => Fault::Rejected,
    }
}
