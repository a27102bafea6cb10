//! `--owner`, `--mode` and `--fs-group`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Stat, Uid};
use rustix::io::Errno;

use super::alter::Alterer;
use crate::disk::mount::temp;
use crate::disk::plan::Plan;
use crate::disk::plan::options::UnixGroup;
use crate::error::{Error, Result};

/// Image-based systems keep their own accounts outside /etc.
const ACCOUNT_DIRECTORIES: [&str; 3] = ["etc", "usr/lib", "usr/share/baselayout"];
const MAX_ACCOUNT_FILE_BYTES: u64 = 64 << 20;
const GROUP_FILE_BITS: u32 = 0o660;
const GROUP_DIRECTORY_BITS: u32 = 0o2770;

/// The owner, mode and shared group that a plan asks for, as numbers.
#[derive(Default)]
pub(crate) struct Ownership {
    user: Option<Uid>,
    group: Option<Gid>,
    mode: Option<u32>,
    fs_group: Option<Gid>,
}

impl Ownership {
    /// Looks the names up in the account files under `root`.
    pub(crate) fn look_up(plan: &Plan, root: Option<&Path>) -> Result<Self> {
        let root = root.unwrap_or(Path::new("/"));
        let mut ownership = Self {
            user: None,
            group: None,
            mode: plan.mode.map(|mode| mode.0),
            fs_group: None,
        };
        if let Some(owner) = &plan.owner {
            ownership.user = Some(Uid::from_raw(account_id(
                root,
                "passwd",
                "user",
                &owner.user,
            )?));
            if let Some(group) = &owner.group {
                ownership.group = Some(group_id(root, group)?);
            }
        }
        if let Some(group) = &plan.fs_group {
            ownership.fs_group = Some(group_id(root, group)?);
        }
        Ok(ownership)
    }

    pub(crate) fn user(&self) -> Option<u32> {
        self.user.map(Uid::as_raw)
    }

    pub(crate) fn group(&self) -> Option<u32> {
        self.group.map(Gid::as_raw)
    }

    /// Whether these are the owner's IDs. Any group will do where it names none.
    pub(crate) fn is(&self, (user, group): (u32, u32)) -> bool {
        self.user() == Some(user) && self.group().is_none_or(|own| own == group)
    }

    pub(crate) fn shares_with_group(&self) -> bool {
        self.fs_group.is_some()
    }

    /// For a directory that keeps its own owner and mode.
    pub(crate) fn only_fs_group(&self) -> Self {
        Self {
            user: None,
            group: None,
            mode: None,
            fs_group: self.fs_group,
        }
    }

    /// Sets what was asked for on `directory`, where it differs.
    ///
    /// `--fs-group` leaves out the `spared` directories, with all that is in them.
    pub(crate) fn apply(&self, directory: &OwnedFd, spared: &[OwnedFd]) -> io::Result<()> {
        let alterer = Alterer::on_volume_of(directory)?;
        // The top changes last, so it says whether a walk has finished, and a large volume is walked only once.
        if let Some(gid) = self.fs_group
            && !is_shared(&fs::fstat(directory)?, gid, GROUP_DIRECTORY_BITS)
        {
            log::info!(
                "giving every file to group {}, as --fs-group asks",
                gid.as_raw()
            );
            alterer.alter_below(directory, spared, &|file| share(file, gid))?;
        }
        alterer.alter(directory, &|directory| self.apply_to_top(directory))
    }

    fn apply_to_top(&self, directory: &OwnedFd) -> Result<(), Errno> {
        let before = fs::fstat(directory)?;
        let user = self.user.filter(|user| user.as_raw() != before.st_uid);
        let group = self
            .fs_group
            .or(self.group)
            .filter(|group| group.as_raw() != before.st_gid);
        if user.is_some() || group.is_some() {
            fs::fchown(directory, user, group)?;
        }
        let old_mode = before.st_mode & 0o7777;
        let mut new_mode = self.mode.unwrap_or(old_mode);
        if self.fs_group.is_some() {
            new_mode |= GROUP_DIRECTORY_BITS;
        }
        if new_mode != old_mode {
            fs::fchmod(directory, Mode::from_raw_mode(new_mode))?;
        }
        Ok(())
    }
}

fn is_shared(stat: &Stat, gid: Gid, bits: u32) -> bool {
    stat.st_gid == gid.as_raw() && stat.st_mode & bits == bits
}

fn share(file: &OwnedFd, gid: Gid) -> Result<(), Errno> {
    let stat = fs::fstat(file)?;
    // As with chown(1), a program that changes hands loses its set-ID bits.
    let (kept, bits) = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => (0o7777, GROUP_DIRECTORY_BITS),
        FileType::RegularFile | FileType::Fifo | FileType::Socket => (0o1777, GROUP_FILE_BITS),
        // A device node would hand the group whatever it leads to.
        _ => return Ok(()),
    };
    if is_shared(&stat, gid, bits) {
        return Ok(());
    }
    fs::chownat(file, c"", None, Some(gid), AtFlags::EMPTY_PATH)?;
    fs::chmod(
        temp::path_of(file),
        Mode::from_raw_mode(stat.st_mode & kept | bits),
    )
}

/// A static binary has no name service, so only the files are read.
fn account_id(root: &Path, file: &str, kind: &str, name: &str) -> Result<u32> {
    let listed = ACCOUNT_DIRECTORIES
        .iter()
        .find_map(|directory| id_in_file(&root.join(directory).join(file), name));
    // To chown(2), the highest ID means "no change".
    listed
        .or_else(|| name.parse().ok())
        .filter(|id| *id != u32::MAX)
        .ok_or_else(|| {
            Error::usage(format!(
                "there is no {kind} {name:?} in {}",
                root.join("etc").join(file).display()
            ))
            .fix(format!("Create the {kind} first, or give its number"))
        })
}

fn group_id(root: &Path, group: &UnixGroup) -> Result<Gid> {
    account_id(root, "group", "group", &group.0).map(Gid::from_raw)
}

fn id_in_file(path: &Path, name: &str) -> Option<u32> {
    let accounts = File::open(path).ok()?.take(MAX_ACCOUNT_FILE_BYTES);
    let mut lines = BufReader::new(accounts).split(b'\n').map_while(Result::ok);
    lines.find_map(|line| id_in_line(&line, name))
}

/// A line starts with `NAME:PASSWORD:ID:`.
fn id_in_line(line: &[u8], name: &str) -> Option<u32> {
    let rest = line.strip_prefix(name.as_bytes())?.strip_prefix(b":")?;
    let id = rest.split(|byte| *byte == b':').nth(1)?;
    str::from_utf8(id).ok()?.parse().ok()
}
