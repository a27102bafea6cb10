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
    /// Whether a flag was given that only this cloud has.
    pub has_own_flag: fn(&CloudSettings) -> bool,
    /// Whether a machine outside every cloud is set up for this one, and for no other.
    pub is_set_up: fn(&CloudSettings) -> bool,
    /// False where volinit only recognises disks. Their IDs are names, which could be anything.
    pub has_api: bool,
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
