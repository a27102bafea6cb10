//! What a config asks of a cloud, from which a provider can write a policy.

use super::{TagFilter, VolumeOptions};
use crate::identity::VolumeId;

/// All that a node must be allowed to do.
pub struct Needs {
    pub volumes: Vec<VolumeNeeds>,
    /// The encryption keys that it must be able to use.
    pub keys: Vec<String>,
    pub completes_hooks: bool,
    /// Before a termination, it asks whether its group has load balancers to drain.
    pub awaits_drain: bool,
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
    pub snapshot: Option<SnapshotNeeds>,
    pub restore: Option<RestoreNeeds>,
    /// With an `id`: a tag of its sets, and a text within the value that stands for the volume.
    pub member_mark: Option<(&'static str, String)>,
    pub addresses: AddressNeeds,
}

impl VolumeNeeds {
    /// Each of the volumes has all the tags of one of these lists.
    pub fn tag_choices(&self) -> Vec<Vec<TagFilter>> {
        if self.alternative_keys.is_empty() {
            return vec![self.tags.clone()];
        }
        let keys = self.alternative_keys.iter();
        keys.map(|key| [self.tags.as_slice(), &[TagFilter::any_value(*key)]].concat())
            .collect()
    }
}

/// The addresses that may be pointed at the node, and released if it detaches.
pub struct AddressNeeds {
    /// The zone, and the name with `*` for each value that is not known yet.
    pub name: Option<(String, String)>,
    /// Empty for no interface.
    pub interface_tags: Vec<TagFilter>,
    /// Empty for no Elastic IP.
    pub elastic_ip_tags: Vec<TagFilter>,
    /// An interface or an Elastic IP that has another value for one of these belongs to someone else.
    pub selector_tags: Vec<TagFilter>,
    pub target_groups: Vec<String>,
}

/// How sets of snapshots are made and looked after.
pub struct SnapshotNeeds {
    /// Every snapshot of a set has this tag.
    pub set_key: &'static str,
    /// The one tag that is added to a snapshot later.
    pub seal_key: &'static str,
    pub deletes: bool,
    pub lock_days: Option<u32>,
    pub copy_to: Option<String>,
    pub copy_key: Option<String>,
}

/// How a restored volume takes the place of an old one.
pub struct RestoreNeeds {
    /// Both have this tag for as long as the selector may not match them.
    pub mark_key: &'static str,
    /// Its value, with `*` for the role and the source.
    pub mark_pattern: String,
    /// The keys that are written to a volume before it has the mark, or that it is created with.
    pub first_keys: Vec<String>,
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
    /// An unused volume may lose a race after it is attached, and is then detached.
    pub gives_way: bool,
}
