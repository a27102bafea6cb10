//! A reply from Compute Engine.

use serde_json::Value;
use volinit::testing::cloud::gce::{faults, replies};
use volinit::testing::cloud::{Fault, Node, Reply, is_plain_id};

/// Returns how many things it could read. Any item is tried as each kind.
pub(crate) fn check(body: &str, reply: &Value) -> usize {
    let node = Node {
        id: "db".into(),
        zone: "us-east1-b".into(),
        private_ip: None,
    };
    let mut read = usize::from(refusal(body));
    for item in reply["items"].as_array().into_iter().flatten() {
        let outcomes = [
            ("compute#disk", disk(item, &node)),
            ("compute#snapshot", snapshot(item)),
            ("compute#instance", instance(item, &node)),
            ("compute#operation", operation(item)),
        ];
        let is_read = |(kind, is_read): &(&str, bool)| *is_read && item["kind"] == *kind;
        read += usize::from(outcomes.iter().any(is_read));
    }
    read
}

fn disk(raw: &Value, node: &Node) -> bool {
    let Ok(volume) = replies::volume(raw, Some(node)) else {
        return false;
    };
    assert!(is_plain_id(volume.id.as_str()) && is_plain_id(&volume.zone));
    assert!(is_plain_id(volume.name.as_ref().unwrap()));
    let users = raw["users"].as_array().map_or(&[][..], Vec::as_slice);
    assert_eq!(
        volume.is_free(),
        users.is_empty() && raw["status"] == "READY"
    );
    let own_link = format!("zones/{}/", node.zone);
    assert!(
        volume.attachment_to(&node.id).is_none() || raw["users"].to_string().contains(&own_link),
        "a namesake in another zone would pass for this node"
    );
    assert!(!volume.encrypted, "noise would pass for a blank disk");
    let has_source = ["sourceSnapshot", "sourceImage", "sourceDisk"]
        .iter()
        .any(|key| raw[key].as_str() > Some(""));
    assert!(
        volume.source.is_some() || !has_source,
        "a restored disk would pass for a new one"
    );
    assert!(volume.multi_attach || raw["accessMode"] != "READ_WRITE_MANY");
    true
}

fn snapshot(raw: &Value) -> bool {
    let Ok(snapshot) = replies::snapshot(raw) else {
        return false;
    };
    assert!(is_plain_id(&snapshot.id));
    assert_eq!(snapshot.is_usable(), raw["status"] == "READY");
    true
}

fn instance(raw: &Value, node: &Node) -> bool {
    let Ok(instance) = replies::instance(raw, Some(node)) else {
        return false;
    };
    assert!(is_plain_id(&instance.name));
    assert!(instance.id != node.id || instance.zone == node.zone);
    true
}

fn operation(raw: &Value) -> bool {
    let failure = faults::of_operation("instances.attachDisk", raw);
    assert!(failure.is_some() || raw["error"].is_null());
    failure.is_some()
}

fn refusal(body: &str) -> bool {
    let fault_of = |status| {
        let reply = Reply {
            status,
            body: body.into(),
            headers: Default::default(),
            request_id: None,
        };
        faults::of_reply("disks.get", &reply, false).fault()
    };
    // A proxy's 404 must not say that a disk is gone. JSON can write any letter with a backslash.
    let says_so = body.to_lowercase().replace('_', "").contains("notfound") || body.contains('\\');
    assert!(fault_of(404) != Fault::NotFound || says_so);
    fault_of(403) == Fault::Throttled
}
