//! AWS's error replies, sorted by code: their wording drifts.

use serde::Deserialize;

use super::service::Service;
use super::xml::Element;
use crate::cloud::transport::http::Reply;
use crate::cloud::transport::json;
use crate::cloud::{CloudError, CloudResult, Fault};

const ENCODED_REASON: &str = "Encoded authorization failure message:";
/// What a denial may name as its cause, most telling first.
const OTHER_POLICIES: [&str; 6] = [
    "service control policy",
    "resource control policy",
    "permissions boundary",
    "VPC endpoint policy",
    "session policy",
    "explicit deny",
];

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

/// What an error reply's body says, as far as it can be read.
#[derive(Default, Deserialize)]
struct ErrorBody {
    #[serde(rename = "__type")]
    code: Option<String>,
    message: Option<String>,
    #[serde(skip)]
    request_id: Option<String>,
}

pub fn from_reply(service: Service, action: &str, reply: &Reply) -> CloudError {
    // A gateway in front of a service need not answer in the service's own protocol.
    let body = if reply.body.trim_start().starts_with('{') {
        json_body(&reply.body)
    } else {
        xml_body(&reply.body)
    };
    let code = body
        .code
        .unwrap_or_else(|| format!("HTTP {}", reply.status));
    let message = body
        .message
        .unwrap_or_else(|| "the reply gives no reason".into());
    let request_id = body.request_id.or_else(|| reply.request_id.clone());
    let fault = classify(reply.status, &code, &message);
    let error = match message.split_once(ENCODED_REASON) {
        Some((words, encoded)) => {
            CloudError::new(fault, action, words.trim_end()).with_appendix(format!(
                "`aws sts decode-authorization-message` explains {}",
                encoded.trim()
            ))
        }
        None => CloudError::new(fault, action, message),
    };
    let error = error.with_code(&code, request_id);
    match (fault, code.as_str()) {
        (Fault::Denied, _) => advise_on_denial(
            error,
            format!("Allow {}:{action} in the IAM policy", service.name),
        ),
        (_, "ConcurrentSnapshotLimitExceeded") => {
            error.with_fix("Wait for the other snapshots to complete")
        }
        (_, "SnapshotLocked") => {
            error.with_fix("Wait for the lock to end, or remove it with aws ec2 unlock-snapshot")
        }
        (_, "CustomerKeyHasBeenRevoked") => {
            error.with_fix("Check that the KMS key is enabled and that this role may use it")
        }
        (_, "NoSuchHostedZone") => {
            error.with_fix("Check dns-zone, and the account that the credentials are for")
        }
        (_, "InvalidChangeBatch") => {
            error.with_fix("Check that dns-name lies in the zone that dns-zone names")
        }
        (_, "Gateway.NotAttached") => {
            error.with_fix("An Elastic IP needs a VPC with an internet gateway")
        }
        (_, "AttachmentLimitExceeded") if action == "AttachNetworkInterface" => {
            error.with_fix("Detach another interface, or use a larger instance type")
        }
        (_, "AttachmentLimitExceeded") => {
            error.with_fix("Detach another volume, or use a larger instance type")
        }
        (Fault::Rejected, code) if code.ends_with("LimitExceeded") => {
            error.with_fix("Free some quota, or ask AWS for more")
        }
        _ => error,
    }
}

/// `allow` is the advice where the role's own policy is at fault. Otherwise no change to that would help.
pub(super) fn advise_on_denial(error: CloudError, allow: String) -> CloudError {
    let message = error.message().to_lowercase();
    let Some(obstacle) = OTHER_POLICIES
        .iter()
        .find(|words| message.contains(&words.to_lowercase()))
    else {
        return error.with_fix(allow);
    };
    let mut fix =
        format!("The cause is the {obstacle}, which no Allow in the role's policy overrides");
    if error.summary().starts_with("CreateVolume") {
        fix += ". Such rules often ask for --encrypted, or for tags, which --create-tag adds";
    }
    error.with_fix(fix)
}

/// What is gone has no tags, so a policy with a tag condition denies deleting it again.
pub(super) fn unless_gone(
    error: CloudError,
    is_gone: &dyn Fn() -> CloudResult<bool>,
) -> CloudError {
    if error.fault() == Fault::Denied && is_gone().unwrap_or(false) {
        return error.with_fault(Fault::NotFound);
    }
    error
}

fn xml_body(text: &str) -> ErrorBody {
    let root = Element::parse(text).unwrap_or_default();
    // Route 53 can give this error as the root element, with no code.
    if root.name() == "InvalidChangeBatch" {
        return ErrorBody {
            code: Some(root.name().into()),
            message: root.string("Messages/Message"),
            request_id: root.string("RequestId"),
        };
    }
    let detail = root.at("Errors/Error").or_else(|| root.at("Error"));
    ErrorBody {
        code: detail.and_then(|detail| detail.string("Code")),
        message: detail.and_then(|detail| detail.string("Message")),
        request_id: root
            .string("RequestID")
            .or_else(|| root.string("RequestId")),
    }
}

fn json_body(text: &str) -> ErrorBody {
    let mut body: ErrorBody = json::parse(text).unwrap_or_default();
    // The code may follow a namespace and a #.
    body.code = body
        .code
        .and_then(|code| code.rsplit('#').next().map(str::to_owned));
    body
}

fn classify(status: u16, code: &str, message: &str) -> Fault {
    match code {
        "RequestLimitExceeded"
        | "Throttling"
        | "ThrottlingException"
        | "RequestThrottled"
        | "EC2ThrottledException"
        | "ScalingActivityInProgress"
        | "PriorRequestNotComplete"
        | "ConcurrentTagAccess"
        | "ConcurrentSnapshotLimitExceeded"
        | "SnapshotCreationPerVolumeRateExceeded" => Fault::Throttled,
        "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException" => Fault::Denied,
        // User data can start while the instance still counts as pending.
        "IncorrectInstanceState" => Fault::Transient,
        "IncorrectState" if message.contains("'running'") => Fault::Transient,
        "VolumeInUse"
        | "IncorrectState"
        | "InvalidAttachment.NotFound"
        | "IncorrectModificationState" => Fault::Conflict,
        "SnapshotLocked" | "InvalidSnapshot.InUse" => Fault::Conflict,
        "InvalidNetworkInterface.InUse" | "Resource.AlreadyAssociated" => Fault::Conflict,
        "InvalidParameterValue" if message.contains("device index") => Fault::Conflict,
        "ValidationError" if message.contains("No active Lifecycle Action") => Fault::Conflict,
        "TargetGroupNotFound" | "NoSuchHostedZone" => Fault::NotFound,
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
