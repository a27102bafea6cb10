//! Gathers what the cloud and this node's records say about whether a volume can be blank.

use crate::cloud::Volume;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::VolumeHistory;
use crate::state::record::{LastMount, RecordKey};
use crate::state::tags;

/// Where a volume's description came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The cloud described it.
    Described,
    /// Only its ID is known, from `--no-attach`.
    Undescribed,
    /// The cloud did not answer, and the record described it.
    FromRecord,
}

/// `contested` is a reason to keep the volume blank that the claim found.
pub(crate) fn of(
    context: &Context,
    spec: &VolumeSpec,
    key: &RecordKey,
    volume: &Volume,
    origin: Origin,
    contested: Option<String>,
) -> VolumeHistory {
    let used_before = match earlier_mount(context, spec, key, volume).describe() {
        Some((name, file)) => Some(format!(
            "this node has mounted {name} before (the record is {file})"
        )),
        None => contested,
    };
    match origin {
        Origin::Described => VolumeHistory::Described {
            is_encrypted: volume.encrypted,
            source: volume.source.clone(),
            has_format_tag: tags::allows_format(&volume.tags),
            used_before,
        },
        Origin::Undescribed => VolumeHistory::Undescribed { used_before },
        Origin::FromRecord => VolumeHistory::FromRecord,
    }
}

/// What this selector or mount point last had, or else this volume's mount by any other selector.
fn earlier_mount(
    context: &Context,
    spec: &VolumeSpec,
    key: &RecordKey,
    volume: &Volume,
) -> LastMount {
    let own = context.records.last_mount_for(key, spec);
    if own != LastMount::None {
        return own;
    }
    for record in context.records.all() {
        if record.volume == volume.id && record.is_of(&key.instance) {
            return context.records.last_mount(&record.key());
        }
    }
    LastMount::None
}
