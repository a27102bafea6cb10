//! Short-lived mounts under /run, from which the real ones are bound.

use std::fs::{self, DirBuilder};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::error::{Exit, OrExit, Result};

const DIRECTORY: &str = "/run/volinit/stage";

/// An empty directory. What is mounted on it goes when this is dropped, or after a kill when it is next used.
pub struct TempMount(PathBuf);

impl TempMount {
    /// The caller holds a lock that makes `name` its own.
    pub fn new(name: &str) -> Result<Self> {
        Self::clear(name);
        let path = Path::new(DIRECTORY).join(name);
        let parent = fs::create_dir_all(Path::new(DIRECTORY).parent().unwrap_or(&path));
        let made =
            parent.and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&path));
        made.or_exit(Exit::Disk, || format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }

    pub fn clear(name: &str) {
        drop(Self(Path::new(DIRECTORY).join(name)));
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TempMount {
    fn drop(&mut self) {
        if self.0.exists() {
            // A stage shares mounts with the directory that it shows, and would take their originals along.
            let unshare = || {
                mount_change(
                    &self.0,
                    MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
                )
            };
            while unshare()
                .and_then(|()| unmount(&self.0, UnmountFlags::DETACH))
                .is_ok()
            {}
            let _ = fs::remove_dir(&self.0);
        }
    }
}

pub fn is_staging(target: &Path) -> bool {
    target.starts_with(DIRECTORY)
}

/// A path to an open file that no rename or symlink can redirect.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}
