//! Changes the owners and modes of a volume's files, also of those that are immutable or append-only.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, FileType, IFlags, Mode, OFlags, Statx, XattrFlags};
use rustix::io::Errno;

use super::listing::DIRECTORY;
use super::walk::{self, Visit, identity, nanoseconds, walk};
use crate::disk::mount::temp;
use crate::disk::usage::table;

pub(super) const PROTECTIONS: IFlags = IFlags::IMMUTABLE.union(IFlags::APPEND);
/// A protected file takes no attribute, so the note of a lifted flag is on the volume's top.
const LIFTED: &str = "trusted.volinit.flags";

/// What is done to one file. It may be repeated.
pub(super) type Change<'a> = dyn Fn(&OwnedFd) -> Result<(), Errno> + 'a;

pub(super) struct Alterer {
    volume_top: OwnedFd,
}

impl Alterer {
    pub(super) fn on_volume_of(directory: &OwnedFd) -> io::Result<Self> {
        let mount = table::try_mount_id(directory)?;
        let mut volume_top = directory.try_clone()?;
        loop {
            let outer = fs::openat(&volume_top, c"..", DIRECTORY, Mode::empty())?;
            let is_root = identity(&walk::status(&outer)?) == identity(&walk::status(&volume_top)?);
            if is_root || table::try_mount_id(&outer)? != mount {
                return Ok(Self { volume_top });
            }
            volume_top = outer;
        }
    }

    /// Changes all that is below `top`, and each directory after its contents. It leaves out the
    /// `spared` directories that it meets, with all that is in them.
    pub(super) fn alter_below(
        &self,
        top: &OwnedFd,
        spared: &[OwnedFd],
        change: &Change<'_>,
    ) -> io::Result<()> {
        let mut identities = Vec::new();
        for directory in spared {
            identities.push(identity(&walk::status(directory)?));
        }
        let mut spared_around = 0;
        walk(top, &mut |entry| {
            let is_spared = identities.contains(&identity(entry.stat));
            match entry.visit {
                Visit::Enter if is_spared => spared_around += 1,
                Visit::Leave if is_spared => spared_around -= 1,
                Visit::File | Visit::Leave if spared_around == 0 => {
                    if let Some(file) = entry.pin()? {
                        self.alter(&file, change)?;
                    }
                }
                _ => {}
            }
            Ok(())
        })
    }

    /// It also puts back a flag that a killed run had lifted.
    pub(super) fn alter(&self, file: &OwnedFd, change: &Change<'_>) -> io::Result<()> {
        let stat = walk::status(file)?;
        if ![FileType::RegularFile, FileType::Directory].contains(&walk::kind(&stat)) {
            return Ok(change(file)?);
        }
        let note = note_for(&stat);
        let outcome = match change(file) {
            Err(Errno::PERM) => self.lift(file, &note).and_then(|()| change(file)),
            outcome => outcome,
        };
        self.put_back(file, &note)?;
        Ok(outcome?)
    }

    fn lift(&self, file: &OwnedFd, note: &str) -> Result<(), Errno> {
        let file = reopen(file)?;
        let flags = fs::ioctl_getflags(&file)?;
        let lifted = (flags & PROTECTIONS).bits().to_le_bytes();
        fs::fsetxattr(&self.volume_top, note, &lifted, XattrFlags::empty())?;
        fs::ioctl_setflags(&file, flags.difference(PROTECTIONS))
    }

    fn put_back(&self, file: &OwnedFd, note: &str) -> Result<(), Errno> {
        let mut lifted = [0; 4];
        match fs::fgetxattr(&self.volume_top, note, &mut lifted) {
            Err(Errno::NODATA | Errno::NOTSUP) => return Ok(()),
            length => length?,
        };
        let lifted = IFlags::from_bits_retain(u32::from_le_bytes(lifted)) & PROTECTIONS;
        let file = reopen(file)?;
        fs::ioctl_setflags(&file, fs::ioctl_getflags(&file)? | lifted)?;
        fs::fremovexattr(&self.volume_top, note)
    }
}

/// The time of birth tells files with one number apart, as those in two btrfs subvolumes.
fn note_for(stat: &Statx) -> String {
    format!("{LIFTED}.{}.{}", stat.stx_ino, nanoseconds(stat.stx_btime))
}

/// A pinned file takes no ioctl.
pub(super) fn reopen(file: &OwnedFd) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    fs::open(temp::path_of(file), flags, Mode::empty())
}
