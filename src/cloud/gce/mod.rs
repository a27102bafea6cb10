//! Google Compute Engine. A name there can pass to another disk, so a volume's ID is the disk's number.

mod api;
mod attachments;
mod device_names;
mod disks;
pub mod faults;
mod instances;
mod links;
mod lists;
mod metadata;
mod names;
mod operations;
mod permissions;
mod provisioning;
pub mod replies;
mod role;
mod snapshots;
mod volumes;

use std::sync::{Mutex, OnceLock};

use self::api::Api;
use self::device_names::DeviceNames;
use super::{
    Account, CloudResult, CloudSettings, CreateSafety, Disks, Metadata, Node, Permissions, Profile,
    Provider, ProviderKind, Provisioning, Snapshots, TagLimits, Tags, Volumes, env, platforms,
};
use crate::clock::Deadline;
use crate::identity::VolumeId;

pub(crate) static KIND: ProviderKind = ProviderKind {
    open: |flags, _| Ok(Box::new(Gce::new(flags))),
    is_set_up: |_| env(api::TOKEN_VARIABLE).is_some(),
    is_own_region: names::is_region,
    has_api: true,
    id_forms: &["a disk's name or number"],
    write_policy: Some(role::write),
    ..platforms::GCE
};

static PROFILE: Profile = Profile {
    hosts_this_machine: KIND.hosts_this_machine,
    tag_limits: TagLimits {
        // Google takes 64 labels, but a set's roster and its seal can each take four.
        count: 58,
        key_chars: 63,
        labels: Some(names::LABELS),
    },
    create_safety: CreateSafety::UniqueName,
    lists_can_miss_zones: true,
    is_name: |id| !names::is_number(id),
    is_often_read_only: true,
    hides_changes: true,
    renames_instances: true,
    encrypts_all: true,
    untried_right: Some(faults::ACT_AS),
    unused_volume_id: "1",
    ..Profile::PLAIN
};

/// The provider. Bad settings fail only the calls that need them, so a reboot does not depend on them.
struct Gce {
    api: Api,
    device_names: DeviceNames,
    /// The zone or region of each disk that was seen, by its ID.
    scopes: Mutex<Tags>,
    /// This machine's, once a description has shown it.
    boot_disk: OnceLock<VolumeId>,
    warned_of_silence: OnceLock<()>,
    warned_of_namesake: OnceLock<()>,
}

impl Gce {
    fn new(flags: &CloudSettings) -> Self {
        Self {
            api: Api::new(flags.region.clone()),
            device_names: DeviceNames::new(),
            scopes: Mutex::default(),
            boot_disk: OnceLock::new(),
            warned_of_silence: OnceLock::new(),
            warned_of_namesake: OnceLock::new(),
        }
    }
}

impl Provider for Gce {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn metadata(&self) -> CloudResult<&dyn Metadata> {
        Ok(self)
    }

    fn disks(&self) -> &dyn Disks {
        &self.device_names
    }

    fn without_api(&self) -> Option<&dyn Provider> {
        Some(&platforms::GOOGLE)
    }

    fn volumes(&self) -> CloudResult<&dyn Volumes> {
        Ok(self)
    }

    fn provisioning(&self) -> CloudResult<&dyn Provisioning> {
        Ok(self)
    }

    fn snapshots(&self) -> CloudResult<&dyn Snapshots> {
        Ok(self)
    }

    fn account(&self) -> CloudResult<&dyn Account> {
        Ok(self)
    }

    fn permissions(&self) -> CloudResult<&dyn Permissions> {
        Ok(self)
    }
}

impl Metadata for Gce {
    fn node(&self, deadline: Deadline) -> CloudResult<Node> {
        self.api.node(deadline)
    }

    /// The metadata has no labels, so this asks the API.
    fn node_tags(&self, _: &[String], deadline: Deadline) -> CloudResult<Tags> {
        let node = self.node(deadline)?;
        replies::tags(&self.instance(&node.zone, &node.id, deadline)?)
    }

    /// A standby pool's machine boots as any other does, and nothing tells it that it will be stopped.
    fn standby_reason(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }
}
