//! `--seal`: makes a bare mount point immutable, so that nothing can be written there while the volume is away.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

use super::place::{Place, Places};
use super::temp::TempMount;
use crate::disk::plan::{Plan, Site};
use crate::disk::usage::table;
use crate::error::{Error, Exit, OrExit, Result};

/// Seals the mount points that have nothing on them. Done before attaching, it also covers a volume that never comes.
pub(crate) fn seal(plan: &Plan, site: Site<'_>) -> Result<()> {
    for place in Places::of(plan, site.root)?.all() {
        if table::visible_at(&place.target)?.is_none() {
            seal_bare(place)?;
        }
    }
    Ok(())
}

pub(in crate::disk) fn seal_bare(place: &Place) -> Result<()> {
    place.create()?;
    make_immutable(&place.target, place)
}

/// A bind of the parent, without the mounts below it, shows the directory that the volume covers.
pub(in crate::disk) fn seal_covered(place: &Place, hidden: &TempMount) -> Result<()> {
    let (Some(parent), Some(name)) = (place.target.parent(), place.target.file_name()) else {
        return Ok(());
    };
    rustix::mount::mount_bind(parent, hidden.path()).or_exit(Exit::Disk, || {
        format!("cannot reach under {} to seal it", place.target.display())
    })?;
    make_immutable(&hidden.path().join(name), place)
}

fn make_immutable(directory: &Path, place: &Place) -> Result<()> {
    match set_immutable_flag(directory) {
        Ok(()) => Ok(()),
        // Nothing can be written to a read-only file system either.
        Err(cause) if cause.kind() == io::ErrorKind::ReadOnlyFilesystem => Ok(()),
        Err(cause) => {
            let what = format!("cannot make {} immutable: {cause}", place.target.display());
            Err(Error::new(Exit::Disk, what)
                .fix("--seal needs CAP_LINUX_IMMUTABLE, and a file system below that supports `chattr +i`"))
        }
    }
}

fn set_immutable_flag(directory: &Path) -> io::Result<()> {
    let directory = File::open(directory)?;
    let flags = ioctl_getflags(&directory)?;
    if !flags.contains(IFlags::IMMUTABLE) {
        ioctl_setflags(&directory, flags | IFlags::IMMUTABLE)?;
    }
    Ok(())
}
