//! A reply from Hetzner.

use serde_json::Value;
use volinit::testing::cloud::hetzner::replies;
use volinit::testing::cloud::{Fault, Progress, is_plain_id};

/// Returns how many things it could read.
pub(crate) fn check(reply: &Value) -> usize {
    let items = |key: &str| reply[key].as_array().into_iter().flatten();
    let volumes = items("volumes").filter(|raw| volume(raw));
    let actions = items("actions").filter(|raw| action(raw));
    let servers = items("servers").filter_map(replies::server);
    let servers = servers.inspect(|server| assert!(is_plain_id(&server.id)));
    volumes.count() + actions.count() + servers.count() + usize::from(refusal(&reply["error"]))
}

fn volume(raw: &Value) -> bool {
    let Some(volume) = replies::volume(raw) else {
        return false;
    };
    assert!(is_plain_id(volume.id.as_str()));
    let is_free = raw.get("server") == Some(&Value::Null) && raw["status"] == "available";
    assert_eq!(volume.is_free(), is_free);
    // A detach is sent on this word alone.
    assert_eq!(
        volume.holders().concat().parse().ok(),
        raw["server"].as_u64()
    );
    assert!(!volume.encrypted, "noise would pass for a blank disk");
    assert!(
        volume.source.is_some() || !raw["format"].is_string(),
        "a formatted volume would pass for a new one"
    );
    true
}

fn action(raw: &Value) -> bool {
    let progress = replies::progress(raw);
    assert_eq!(progress == Some(Progress::Done), raw["status"] == "success");
    assert_eq!(
        matches!(progress, Some(Progress::Failed(_))),
        raw["status"] == "error"
    );
    progress.is_some()
}

fn refusal(raw: &Value) -> bool {
    for status in [404, 409, 423, 503] {
        let error = replies::failure("attach volume", raw, status, None);
        assert!(error.fault() != Fault::NotFound || raw["code"] == "not_found");
        assert!(error.fault() == Fault::Throttled || raw["code"] != "locked");
        assert!(error.message().chars().count() <= 606);
    }
    raw["code"] == "locked"
}
