//! What `group leave` tells `up`, and its own reruns.

use crate::note::Note;

/// Exists while the volumes are being freed, and after a run that was killed at that.
pub(crate) fn unfinished() -> Note<()> {
    Note::named("leaving")
}

/// Exists until the node is in service again, and names the units to start then.
pub(crate) fn out_of_service() -> Note<Vec<String>> {
    Note::named("out-of-service")
}
