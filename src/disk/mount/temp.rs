//! Short-lived mounts under /run, from which the real ones are bound.

use std::fs::{self, DirBuilder};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::error::{Exit, OrExit, Result};

const DIRECTORY: &str = "/run/volinit/stage";

/// An empty directory to mount on. The mount goes when this is dropped, or after a kill when its
/// name is next used.
pub(crate) struct TempMount(PathBuf);

impl TempMount {
    /// The caller holds a lock that makes `name` its own.
    pub(crate) fn new(name: &str) -> Result<Self> {
        Self::clear(name);
        let path = Path::new(DIRECTORY).join(name);
        let parent = fs::create_dir_all(Path::new(DIRECTORY).parent().unwrap_or(&path));
        let made =
            parent.and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&path));
        made.or_exit(Exit::Disk, || format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }

    pub(crate) fn clear(name: &str) {
        drop(Self(Path::new(DIRECTORY).join(name)));
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TempMount {
    fn drop(&mut self) {
        if self.0.exists() {
            while unmount_privately(&self.0).is_ok() {}
            let _ = fs::remove_dir(&self.0);
        }
    }
}

/// A bind shares its submounts with the directory that it shows, and unmounting it would take the
/// originals along. So it is made private first.
fn unmount_privately(path: &Path) -> rustix::io::Result<()> {
    mount_change(
        path,
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?;
    unmount(path, UnmountFlags::DETACH)
}

pub(crate) fn is_temporary(target: &Path) -> bool {
    target.starts_with(DIRECTORY)
}

/// A path to an open file that no rename or symlink can redirect.
pub(crate) fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}
