//! What a config asks of a cloud, from which a provider can write a policy.

use super::{TagFilter, VolumeOptions};
use crate::identity::VolumeId;

/// All that a node must be allowed to do.
pub struct Needs {
    pub volumes: Vec<VolumeNeeds>,
    /// The encryption keys that it must be able to use.
    pub keys: Vec<String>,
}

/// What is done to the volumes that one selector can match.
pub struct VolumeNeeds {
    pub id: Option<VolumeId>,
    /// Each of the volumes has all of these.
    pub tags: Vec<TagFilter>,
    /// Unless this is empty, each also has at least one of these keys.
    pub alternative_keys: &'static [&'static str],
    /// The instance has all of these.
    pub instance_tags: Vec<TagFilter>,
    pub attach: bool,
    pub detach: bool,
    /// The key of a tag that is removed.
    pub remove_tag: Option<&'static str>,
    pub create: Option<CreateNeeds>,
}

/// How a missing volume is made.
pub struct CreateNeeds {
    pub options: VolumeOptions,
    /// The keys that a new volume has besides the selector's.
    pub own_keys: Vec<&'static str>,
    /// The tag that tells a new volume that was never used, and may be deleted, from a used one.
    pub mark_key: &'static str,
    pub unused_prefix: &'static str,
    pub used_prefix: &'static str,
}
