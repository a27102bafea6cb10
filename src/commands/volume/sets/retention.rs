//! `--keep`: deleting the older sets of the same volumes.

use std::num::NonZeroUsize;

use crate::cloud::{Cloud, Fault, TagFilter};
use crate::error::{Error, Result};
use crate::state::sets::{SET_TAG, SnapshotSet};

/// `newest` is complete. Returns the names of the sets that went.
///
/// A set that is not whole takes up no place, and goes once it is older than all that are kept.
pub(super) fn prune(
    cloud: Cloud<'_>,
    scope: &str,
    newest: &SnapshotSet,
    keep: NonZeroUsize,
) -> Result<Vec<String>> {
    let mut older = SnapshotSet::among(cloud.snapshots(&[TagFilter::any_value(SET_TAG)])?);
    older.retain(|set| {
        set.scope == scope && set.name != newest.name && set.created() <= newest.created()
    });
    let mut kept = 1;
    let mut deleted = Vec::new();
    for set in older {
        if kept < keep.get() {
            kept += usize::from(set.flaw().is_none());
        } else if delete(cloud, &set)? {
            deleted.push(set.name);
        }
    }
    Ok(deleted)
}

/// Whether all of it went. A snapshot that an image or a volume depends on does not fail the backup.
fn delete(cloud: Cloud<'_>, set: &SnapshotSet) -> Result<bool> {
    for member in &set.members {
        match cloud.delete_snapshot(&member.id) {
            Ok(()) => {}
            Err(error) if matches!(error.fault(), Fault::Conflict | Fault::Rejected) => {
                log::warn!("could not delete {} of {}: {error}", member.id, set.name);
                return Ok(false);
            }
            Err(error) => {
                return Err(Error::from(error)
                    .at(format!("the new set is complete, but {} stays", set.name)));
            }
        }
    }
    log::info!("deleted {}", set.name);
    Ok(true)
}
