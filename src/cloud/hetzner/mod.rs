//! Hetzner Cloud: one token for the whole project, few calls, and a detach that names no holder.

mod api;
mod metadata;
mod provisioning;
pub mod replies;
mod servers;
mod token;
mod volumes;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::api::Api;
use super::labels::LabelRules;
use super::platforms::{self, HC};
use super::{
    Account, Cached, CloudError, CloudResult, CreateSafety, Disks, Metadata, Node, Operation,
    Permissions, Profile, Provider, ProviderKind, Provisioning, Snapshots, TagLimits, Volumes,
};
use crate::budget::Budget;
use crate::identity::VolumeId;
use crate::text::is_alphanumeric_or;

pub(crate) static KIND: ProviderKind = ProviderKind {
    open: |_, _| Ok(Box::new(Hetzner::new())),
    is_set_up: |_| token::is_in_environment(),
    hide_secrets: || {
        if token::is_in_environment() && (KIND.hosts_this_machine)() {
            token::take_from_environment();
        }
    },
    has_api: true,
    reserved_tag_prefix: Some("hetzner.cloud/"),
    ..platforms::HETZNER
};

/// A project has 3,600 calls an hour. At 144 a node, and the quick ones, ten waiting nodes use under half.
const BUDGET: Budget = Budget {
    quick_for: Duration::from_secs(25),
    per_call: Duration::from_secs(25),
};

const LABELS: LabelRules = LabelRules {
    is_key: |key| match key.split_once('/') {
        Some((prefix, name)) => is_word(prefix, 253) && !prefix.contains('_') && is_word(name, 63),
        None => is_word(key, 63),
    },
    is_value: |value| value.is_empty() || is_word(value, 63),
    advice: "On Hetzner, a key or a value has up to 63 letters and digits, with - _ . between them",
};

static PROFILE: Profile = Profile {
    hosts_this_machine: KIND.hosts_this_machine,
    tag_limits: TagLimits {
        labels: Some(LABELS),
        key_chars: 253 + 1 + 63,
        ..Profile::PLAIN.tag_limits
    },
    create_safety: CreateSafety::UniqueName,
    detach_names_holder: false,
    budget: Some(BUDGET),
    is_often_read_only: true,
    hides_changes: true,
    lacks_snapshots: true,
    // The greatest number that the API takes.
    unused_volume_id: "9007199254740991",
    ..Profile::PLAIN
};

fn is_word(text: &str, most: usize) -> bool {
    let is_plain = |end: char| end.is_ascii_alphanumeric();
    text.len() <= most
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && is_alphanumeric_or(text, "-_.")
}

/// The provider. A missing token fails only the calls that need it, so a reboot does not depend on it.
struct Hetzner {
    api: Cached<Arc<Api>>,
    node: Cached<Node>,
    /// The latest attach that this run has asked for. A server does one thing at a time.
    latest_attach: Mutex<Option<(VolumeId, Operation)>>,
    /// Whether the token is of this server's project, once that has been asked.
    sees_this_server: Cached<()>,
    /// Whether the token may write, once that has been tried.
    may_write: Cached<()>,
}

impl Hetzner {
    fn new() -> Self {
        token::take_from_environment();
        Self {
            api: Cached::default(),
            node: Cached::default(),
            latest_attach: Mutex::default(),
            sees_this_server: Cached::default(),
            may_write: Cached::default(),
        }
    }

    fn api(&self) -> CloudResult<Arc<Api>> {
        self.api.get(|| {
            let api =
                Api::new().map_err(|error| CloudError::from_settings("Hetzner's API", error))?;
            Ok(Arc::new(api))
        })
    }
}

impl Provider for Hetzner {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn metadata(&self) -> CloudResult<&dyn Metadata> {
        Ok(self)
    }

    fn disks(&self) -> &dyn Disks {
        &HC
    }

    fn without_api(&self) -> Option<&dyn Provider> {
        Some(&HC)
    }

    fn volumes(&self) -> CloudResult<&dyn Volumes> {
        Ok(self)
    }

    fn provisioning(&self) -> CloudResult<&dyn Provisioning> {
        Ok(self)
    }

    fn snapshots(&self) -> CloudResult<&dyn Snapshots> {
        Err(CloudError::no_snapshots())
    }

    fn account(&self) -> CloudResult<&dyn Account> {
        Ok(self)
    }

    fn permissions(&self) -> CloudResult<&dyn Permissions> {
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_add_to_a_selector() {
        assert_eq!(
            LABELS.check("kops.k8s.io/volume-role", Some("Main_1.a")),
            Ok(())
        );
        for text in [
            "a,b",
            "a=b",
            "!a",
            "a b",
            "a:b",
            "-a",
            "a.",
            "é",
            "a/b/c",
            "/a",
            &"a".repeat(64),
        ] {
            assert!(LABELS.check(text, None).is_err(), "{text}");
            assert!(LABELS.check("a", Some(text)).is_err(), "{text}");
        }
    }
}
