//! Whether a mount that this process makes would be seen by anyone else.

use std::path::Path;

use super::process::Process;
use crate::disk::usage::mountinfo::MountEntry;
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
    let Some(parent) = own.mounts().into_iter().find(|mount| Some(mount.id) == id) else {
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

    let elsewhere: Vec<MountEntry> = Process::one_of_each_other_namespace()
        .flat_map(Process::mounts)
        .collect();
    if parent.shared.is_some() {
        // A container cannot see the processes that it shares mounts with.
        let is_blind = first == own || first.namespace().is_none();
        if elsewhere.iter().any(|mount| mount.shared == parent.shared) || (is_blind && !is_slave) {
            return Audience::TheMachine;
        }
        if is_blind || elsewhere.iter().any(|mount| mount.master == parent.shared) {
            return Audience::Doubtful;
        }
    }
    // `unshare --mount=FILE` keeps a namespace alive without a process.
    let is_pinned = elsewhere
        .iter()
        .any(|mount| Some(&mount.root) == namespace.as_ref());
    if has_company || is_pinned {
        return Audience::Doubtful;
    }
    Audience::Nobody
}
