//! Which of a volume's tags can go to a snapshot or a copy.

use crate::cloud::{Tags, registry};
use crate::state::tags::OWN_PREFIX;

/// Whether only the cloud itself may set this key.
pub(crate) fn is_reserved(key: &str) -> bool {
    registry::reserver_of(key).is_some()
}

/// The tags that say what the data is. The cloud's cannot be copied, and volinit's speak of one volume only.
pub(crate) fn descriptive(tags: &Tags) -> Tags {
    let mut tags = tags.clone();
    tags.retain(|key, _| !is_reserved(key) && !key.starts_with(OWN_PREFIX));
    tags
}

/// A tag value that no other run will choose.
pub(crate) fn nonce() -> String {
    format!("{:016x}", fastrand::u64(..))
}
