//! A root that was mounted read-only, made writable for a while.

use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::mount::{MountFlags, mount_remount};

/// Most systems boot with `ro`, and `up` has mount points to make and its record to write.
/// Dropping this makes the root read-only again.
pub(crate) struct Writable {
    root: PathBuf,
    /// A remount resets any flag that it is not given again, except those for access times.
    flags: MountFlags,
}

impl Writable {
    /// `None` if it is writable already, or cannot be made so.
    pub(crate) fn make(root: &Path) -> Option<Self> {
        let state = statvfs(root).ok()?.f_flag;
        if !state.contains(StatVfsMountFlags::RDONLY) {
            return None;
        }
        let kept = [
            (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
            (StatVfsMountFlags::NODEV, MountFlags::NODEV),
            (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
            (StatVfsMountFlags::SYNCHRONOUS, MountFlags::SYNCHRONOUS),
        ];
        let flags = kept
            .into_iter()
            .filter(|(shown, _)| state.contains(*shown))
            .map(|(_, flag)| flag)
            .collect();
        mount_remount(root, flags, "")
            .inspect_err(|cause| log::info!("{} stays read-only: {cause}", root.display()))
            .ok()?;
        Some(Self {
            root: root.to_owned(),
            flags,
        })
    }
}

impl Drop for Writable {
    fn drop(&mut self) {
        if let Err(cause) = mount_remount(&self.root, self.flags | MountFlags::RDONLY, "") {
            log::warn!(
                "cannot make {} read-only again: {cause}",
                self.root.display()
            );
        }
    }
}
