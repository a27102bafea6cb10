//! A directory of one file system, whatever path each mount namespace has for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::fs::Dev;

use super::process::{Held, Process};
use super::whereabouts::Whereabouts;
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::table;

/// A directory and all that is below it.
#[derive(PartialEq, Eq)]
pub(super) struct Tree {
    device: Dev,
    /// From the top of the file system.
    top: PathBuf,
}

/// Where one mount shows a tree, or a part of it.
struct View {
    mount: u64,
    path: PathBuf,
}

/// How a process keeps a tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    File,
    WorkingDirectory,
}

impl Tree {
    pub(super) fn whole(device: Dev) -> Self {
        Self {
            device,
            top: "/".into(),
        }
    }

    /// The tree that `mount` has at `path`, even if another mount covers it.
    pub(super) fn at(mount: &MountEntry, path: &Path) -> Option<Self> {
        Some(Self {
            device: mount.device,
            top: mount.root.join(path.strip_prefix(&mount.target).ok()?),
        })
    }

    /// Every other process that keeps something in the tree, in any mount namespace. It spares a
    /// look at those that are `known` to be elsewhere.
    pub(super) fn holders(&self, known: Option<&Whereabouts>) -> Vec<(Process, Hold)> {
        let own = Process::own();
        let mut views = BTreeMap::from([(own.namespace(), self.views_of(own))]);
        let mut holders = Vec::new();
        for process in Process::others() {
            let views = views
                .entry(process.namespace())
                .or_insert_with(|| self.views_of(process));
            let mut paths = views.iter().map(|view| &view.path);
            if !paths.any(|path| known.is_none_or(|known| known.may_keep(process, path))) {
                continue;
            }
            if process.files().any(|file| lies_in(&file, views)) {
                holders.push((process, Hold::File));
            } else if Held::behind(process.working_directory())
                .is_some_and(|held| lies_in(&held, views))
            {
                holders.push((process, Hold::WorkingDirectory));
            }
        }
        holders
    }

    fn views_of(&self, process: Process) -> Vec<View> {
        let mounts = process.mounts();
        let of_device = mounts.select(|mount| mount.device == self.device);
        of_device
            .filter_map(|mount| self.view_through(&mount))
            .collect()
    }

    fn view_through(&self, mount: &MountEntry) -> Option<View> {
        let path = if mount.root.starts_with(&self.top) {
            mount.target.clone()
        } else {
            mount.target.join(self.top.strip_prefix(&mount.root).ok()?)
        };
        Some(View {
            mount: mount.id,
            path,
        })
    }
}

fn lies_in(held: &Held, views: &[View]) -> bool {
    // The path is compared first, so that a hung network mount elsewhere is never touched.
    views.iter().any(|view| {
        held.path.starts_with(&view.path) && table::mount_id_at(&held.link) == Some(view.mount)
    })
}
