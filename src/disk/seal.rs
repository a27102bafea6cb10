//! `--seal`: makes a bare mount point immutable, so that nothing can be written there while the volume is away.

use std::fs::File;
use std::path::Path;

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

use super::mount_point::{Place, Places};
use super::stage::TempMount;
use super::{Plan, mounts};
use crate::error::{Exit, OrExit, Result};

/// Seals the mount points that have nothing on them. Done before attaching, it also covers a volume that never comes.
pub fn seal(plan: &Plan) -> Result<()> {
    for place in Places::of(plan)?.0.iter().filter(|_| plan.seal) {
        if mounts::visible_at(&place.target)?.is_none() {
            seal_bare(place)?;
        }
    }
    Ok(())
}

pub(super) fn seal_bare(place: &Place) -> Result<()> {
    place.create()?;
    make_immutable(&place.target, place)
}

/// A bind of the parent, without the mounts below it, shows the directory that the volume covers.
pub(super) fn seal_covered(place: &Place, stage: &TempMount) -> Result<()> {
    let (Some(parent), Some(name)) = (place.target.parent(), place.target.file_name()) else {
        return Ok(());
    };
    rustix::mount::mount_bind(parent, stage.path()).or_exit(Exit::Disk, || {
        format!("cannot reach under {} to seal it", place.target.display())
    })?;
    make_immutable(&stage.path().join(name), place)
}

fn make_immutable(directory: &Path, place: &Place) -> Result<()> {
    let set = File::open(directory).and_then(|directory| match ioctl_getflags(&directory)? {
        flags if flags.contains(IFlags::IMMUTABLE) => Ok(()),
        flags => Ok(ioctl_setflags(&directory, flags | IFlags::IMMUTABLE)?),
    });
    match set {
        // Nothing can be written to a read-only file system either.
        Err(cause) if cause.kind() == std::io::ErrorKind::ReadOnlyFilesystem => Ok(()),
        set => {
            set.or_exit(Exit::Disk, || format!("cannot make {} immutable", place.target.display())).map_err(|error| {
                error.fix("--seal needs CAP_LINUX_IMMUTABLE, and a file system below that supports `chattr +i`")
            })
        }
    }
}
