//! Gathers what the cloud and this node's records say about whether a volume can be blank.

use crate::cloud::Volume;
use crate::context::Context;
use crate::disk::{Origin, VolumeHistory};
use crate::state::record::{LastMount, RecordKey};
use crate::state::tags;

/// `contested` is a reason to keep the volume blank that the claim found.
pub(crate) fn of(
    context: &Context,
    key: &RecordKey,
    volume: &Volume,
    origin: Origin,
    contested: Option<String>,
) -> VolumeHistory {
    let used_before = match earlier_mount(context, key, volume).describe() {
        Some((name, file)) if origin != Origin::FromRecord => Some(format!(
            "this node has mounted {name} before (the record is {file})"
        )),
        _ => contested,
    };
    VolumeHistory {
        origin,
        is_encrypted: volume.encrypted,
        source: volume.source.clone(),
        has_format_tag: tags::allows_format(&volume.tags),
        used_before,
    }
}

/// A mount of this very volume, or one whose record cannot be read. Other volumes are for `guards` to judge.
fn earlier_mount(context: &Context, key: &RecordKey, volume: &Volume) -> LastMount {
    let ledger = &context.ledger;
    if let Some(record) = ledger
        .records(Some(&key.instance))
        .of_volume(&volume.id)
        .next()
    {
        return ledger.last_mount(&record.key());
    }
    match ledger.last_mount(key) {
        unreadable @ LastMount::Unreadable { .. } => unreadable,
        _ => LastMount::None,
    }
}
