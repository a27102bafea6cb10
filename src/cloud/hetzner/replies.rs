//! What Hetzner's replies say, in the terms that all clouds share. `None` is a reply that cannot be read.

use serde_json::Value;

use crate::cloud::transport::rest::texts;
use crate::cloud::{
    Activity, Attachment, AttachmentState, CloudError, Fault, Instance, Progress, Volume,
    VolumeState, labels, parse_time,
};
use crate::identity::VolumeId;

pub fn volume(raw: &Value) -> Option<Volume> {
    let mut attachments = Vec::new();
    // A reply that leaves the holder out must not pass for "free".
    let server = raw.get("server")?;
    if !server.is_null() {
        attachments.push(Attachment::new(
            &server.as_u64()?.to_string(),
            AttachmentState::Attached,
        ));
    }
    let (state, status) = match raw["status"].as_str()? {
        "creating" => (VolumeState::Creating, "creating"),
        "available" if attachments.is_empty() => (VolumeState::Available, "available"),
        "available" => (VolumeState::InUse, "in-use"),
        other => (VolumeState::Busy, other),
    };
    Some(Volume {
        name: text(&raw["name"]),
        zone: text(&raw["location"]["name"])?,
        size_gib: raw["size"].as_f64()? as u64,
        state,
        status: status.into(),
        tags: labels::read(&texts(&raw["labels"])?),
        attachments,
        // One that Hetzner has formatted is never blank.
        source: text(&raw["format"]).map(|format| format!("Hetzner's {format} format")),
        created: raw["created"].as_str().and_then(parse_time),
        ..Volume::undescribed(VolumeId::new(raw["id"].as_u64()?.to_string()))
    })
}

pub fn server(raw: &Value) -> Option<Instance> {
    Some(Instance {
        id: raw["id"].as_u64()?.to_string(),
        name: text(&raw["name"])?,
        zone: text(&raw["location"]["name"]).unwrap_or_default(),
        state: text(&raw["status"])?,
        private_ip: text(&raw["private_net"][0]["ip"]),
        public_ip: text(&raw["public_net"]["ipv4"]["ip"]),
        group: None,
        tags: texts(&raw["labels"])?,
    })
}

pub fn progress(raw: &Value) -> Option<Progress> {
    match raw["status"].as_str()? {
        "running" => Some(Progress::UnderWay),
        "success" => Some(Progress::Done),
        "error" => {
            let action = raw["command"]
                .as_str()
                .unwrap_or("action")
                .replace('_', " ");
            let id = Some(raw["id"].to_string());
            // Unless its code says otherwise, a failed action is Hetzner's own trouble.
            Some(Progress::Failed(failure(&action, &raw["error"], 500, id)))
        }
        _ => None,
    }
}

/// What a volume's running actions are doing. Beside another, an attach or a detach is what counts.
pub fn activity(running: &[Value]) -> Option<Activity> {
    let action_of = |command: &str| running.iter().find(|raw| raw["command"] == command);
    if action_of("detach_volume").is_some() {
        return Some(Activity::Detach);
    }
    let mut resources = action_of("attach_volume")
        .and_then(|attach| attach["resources"].as_array())
        .into_iter()
        .flatten();
    match resources.find(|resource| resource["type"] == "server") {
        Some(server) => Some(Activity::Attach {
            instance: server["id"].to_string(),
        }),
        None => running.first().map(|_| Activity::Other),
    }
}

/// Goes by the error's code. The status counts only where that is unknown.
pub fn failure(action: &str, error: &Value, status: u16, request_id: Option<String>) -> CloudError {
    let code = text(&error["code"]).unwrap_or_else(|| format!("HTTP {status}"));
    let mut message = text(&error["message"]).unwrap_or_else(|| "the reply gives no reason".into());
    if let Some(reason) = error["details"]["fields"][0]["messages"][0].as_str() {
        message += &format!(" ({reason})");
    }
    let (fault, fix) = match code.as_str() {
        "not_found" => (Fault::NotFound, None),
        "volume_already_attached" => (Fault::Conflict, None),
        "service_error" if message.contains("attached") => (Fault::Conflict, None),
        // The action was not begun.
        "locked" | "conflict" | "maintenance" | "resource_unavailable" => (Fault::Throttled, None),
        "rate_limit_exceeded" => (
            Fault::Throttled,
            Some("Find what else uses up the project's 3,600 calls an hour"),
        ),
        "uniqueness_error" => (Fault::TokenMismatch, None),
        "resource_limit_exceeded" => (
            Fault::Rejected,
            Some("A server takes 16 volumes, and a project has limits of its own; see the console"),
        ),
        "protected" => (
            Fault::Rejected,
            Some("Turn off its protection, if that is meant"),
        ),
        "unauthorized" | "token_readonly" | "forbidden" => (Fault::Denied, None),
        "invalid_input"
        | "no_space_left_in_location"
        | "user_action_required"
        | "resource_locked" => (Fault::Rejected, None),
        _ => match status {
            429 => (Fault::Throttled, None),
            408 | 500.. => (Fault::Transient, None),
            300..=399 | 404 | 405 => (
                Fault::Rejected,
                Some("Check HCLOUD_ENDPOINT, which ends in /v1"),
            ),
            _ => (Fault::Rejected, None),
        },
    };
    // A token has all its rights from the start.
    let error = CloudError::new(fault, action, message)
        .with_code(code, request_id)
        .lasting();
    match fix {
        Some(fix) => error.with_fix(fix),
        None => error,
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}
