//! What is known of a cloud before its provider is opened.

use std::fmt;
use std::path::Path;

use super::needs::Needs;
use super::{CloudSettings, Provider};
use crate::error::Result;
use crate::identity::VolumeId;

/// Makes a provider from the settings and the state directory, and contacts nothing.
type Open = fn(&CloudSettings, &Path) -> Result<Box<dyn Provider>>;
type WritePolicy = fn(&CloudSettings, &Needs) -> Result<String>;

/// One cloud's entry in the registry.
pub struct ProviderKind {
    /// The value of `--provider`.
    pub name: &'static str,
    /// The cloud's name in messages.
    pub title: &'static str,
    pub open: Open,
    /// Whether the firmware says that this machine is in the cloud.
    pub hosts_this_machine: fn() -> bool,
    /// Takes out of the environment, on one of its machines, what no other program may inherit.
    pub hide_secrets: fn(),
    /// Whether a flag was given that only this cloud has.
    pub has_own_flag: fn(&CloudSettings) -> bool,
    /// Whether a machine outside every cloud is set up for this one, and for no other.
    pub is_set_up: fn(&CloudSettings) -> bool,
    /// Whether `--region` has a form that is typical of this cloud. That never selects a cloud by itself.
    pub is_own_region: fn(&str) -> bool,
    /// False where volinit only recognises disks.
    pub has_api: bool,
    /// Whether no other word looks like one of its IDs, so that they can be read before the cloud is known.
    pub has_distinct_ids: bool,
    /// Reads a volume's ID as people write it.
    pub parse_id: fn(&str) -> Option<VolumeId>,
    /// The forms that `parse_id` takes, for messages.
    pub id_forms: &'static [&'static str],
    /// The words by which a disk's serial can name a volume.
    pub serials: fn(&VolumeId) -> Vec<String>,
    /// The start of the tag keys that only the cloud itself may set.
    pub reserved_tag_prefix: Option<&'static str>,
    /// Set if its volumes come as NVMe disks, whose I/O timeout matters.
    pub nvme_disks: Option<NvmeDisks>,
    /// Writes the least-privilege policy, where the cloud has policies.
    pub write_policy: Option<WritePolicy>,
    /// Whether a policy can be limited to the volumes that have some tags.
    pub policies_see_tags: bool,
}

/// How a cloud's volumes show on NVMe.
pub struct NvmeDisks {
    /// The storage service's name in messages.
    pub service: &'static str,
    pub serial_prefix: &'static str,
}

impl PartialEq for ProviderKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for ProviderKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
