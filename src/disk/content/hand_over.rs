//! Gives the files that have an owner's earlier IDs to its present ones.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Uid, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::alter::Alterer;
use crate::disk::mount::temp;

const SET_ID_BITS: u32 = 0o6000;
/// A change of owner clears a program's set-ID bits. They wait here, in case the run is killed before it puts them back.
const SAVED_MODE: &str = "trusted.volinit.mode";
/// On the top while a change is under way, since the next node may give the owner yet another ID.
const UNFINISHED_CHANGE: &str = "trusted.volinit.owner";

/// Which directories a change covers, besides that of the mount point.
pub(crate) struct Reach<'a> {
    pub binds: &'a [OwnedFd],
    /// These stay as they are, even inside one of the others. So does all that is in them, but for
    /// those of the others that are.
    pub spared: &'a [OwnedFd],
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct IdChange {
    pub from_user: u32,
    pub from_group: u32,
    pub user: u32,
    pub group: u32,
}

impl IdChange {
    pub(crate) fn unfinished(top: &OwnedFd) -> Option<Self> {
        let mut bytes = [0; 128];
        let length = fs::fgetxattr(top, UNFINISHED_CHANGE, &mut bytes).ok()?;
        serde_json::from_slice(&bytes[..length]).ok()
    }

    /// Notes the change on `top`, so that any later run can finish it.
    pub(crate) fn begin(&self, top: &OwnedFd) -> io::Result<()> {
        let note = serde_json::to_vec(self)?;
        Alterer::on_volume_of(top)?.alter(top, &|top| {
            fs::fsetxattr(top, UNFINISHED_CHANGE, &note, XattrFlags::empty())
        })?;
        Ok(fs::fsync(top)?)
    }

    pub(crate) fn carry_out(&self, top: &OwnedFd, reach: &Reach<'_>) -> io::Result<()> {
        let alterer = Alterer::on_volume_of(top)?;
        for directory in reach.binds.iter().chain([top]) {
            alterer.alter_below(directory, reach.spared, &|file| self.apply(file))?;
            alterer.alter(directory, &|file| self.apply(file))?;
        }
        fs::syncfs(top)?;
        alterer.alter(top, &|top| fs::fremovexattr(top, UNFINISHED_CHANGE))
    }

    fn apply(&self, file: &OwnedFd) -> Result<(), Errno> {
        let stat = fs::fstat(file)?;
        let has_user = stat.st_uid == self.from_user;
        // Root's group on someone else's file was never the owner's doing.
        let has_group = stat.st_gid == self.from_group && (has_user || self.from_group != 0);
        let user = Some(Uid::from_raw(self.user)).filter(|_| has_user);
        let group = Some(Gid::from_raw(self.group)).filter(|_| has_group);
        let is_regular = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
        let path = temp::path_of(file);
        if has_user || has_group {
            if is_regular && stat.st_mode & SET_ID_BITS != 0 {
                fs::setxattr(
                    &path,
                    SAVED_MODE,
                    &stat.st_mode.to_le_bytes(),
                    XattrFlags::empty(),
                )?;
            }
            fs::chownat(file, c"", user, group, AtFlags::EMPTY_PATH)?;
        }
        let mut saved = [0; 4];
        if is_regular && fs::getxattr(&path, SAVED_MODE, &mut saved).is_ok() {
            fs::chmod(&path, Mode::from_raw_mode(u32::from_le_bytes(saved)))?;
            fs::removexattr(&path, SAVED_MODE)?;
        }
        Ok(())
    }
}
