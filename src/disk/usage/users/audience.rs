//! Whether a mount that this process makes would be seen by anyone else.

use std::path::Path;

use super::process::Process;
use crate::disk::usage::table;

/// Who would see a new mount.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    TheMachine,
    /// Perhaps only those who share this sandbox.
    Doubtful,
    /// The mount would end with this process.
    Nobody,
}

pub(crate) fn audience(mount_point: &Path) -> Audience {
    let own = Process::own();
    let namespace = own.namespace();
    let first = Process::first();
    if first != own && first.namespace() == namespace {
        return Audience::TheMachine;
    }
    let id = mount_point.ancestors().find_map(table::mount_id_at);
    let Some(parent) = id.and_then(|id| own.mounts().numbered(id)) else {
        return Audience::Doubtful;
    };
    // A slave gets mounts from outside and sends none back, as in systemd's sandboxes.
    let is_slave = parent.master.is_some();
    let mut has_company = false;
    for process in Process::others().filter(|process| process.namespace() == namespace) {
        if !is_slave && !process.belongs_to_this_run() {
            return Audience::TheMachine;
        }
        has_company = true;
    }

    let (mut has_peer, mut has_slave, mut is_pinned) = (false, false, false);
    for process in Process::one_of_each_other_namespace() {
        for mount in process.mounts().select(|_| true) {
            has_peer |= mount.shared == parent.shared;
            has_slave |= mount.master == parent.shared;
            // `unshare --mount=FILE` keeps a namespace alive without a process.
            is_pinned |= Some(&mount.root) == namespace.as_ref();
        }
    }
    if parent.shared.is_some() {
        // A container cannot see the processes that it shares mounts with.
        let is_blind = first == own || first.namespace().is_none();
        if has_peer || (is_blind && !is_slave) {
            return Audience::TheMachine;
        }
        if is_blind || has_slave {
            return Audience::Doubtful;
        }
    }
    if has_company || is_pinned {
        return Audience::Doubtful;
    }
    Audience::Nobody
}
