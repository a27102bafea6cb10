//! `--owner`, `--mode` and `--fs-group`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use super::{Plan, UnixGroup, mounts, stage};
use crate::error::{Error, Result};

/// Image-based systems keep their own accounts outside /etc.
const ACCOUNT_DIRECTORIES: [&str; 3] = ["etc", "usr/lib", "usr/share/baselayout"];
const MAX_ACCOUNT_FILE_BYTES: u64 = 64 << 20;
const GROUP_FILE_BITS: u32 = 0o660;
const GROUP_DIRECTORY_BITS: u32 = 0o2770;

pub struct Ownership {
    user: Option<Uid>,
    group: Option<Gid>,
    mode: Option<u32>,
    fs_group: Option<Gid>,
}

impl Ownership {
    pub fn look_up(plan: &Plan) -> Result<Self> {
        let root = plan.root.as_deref().unwrap_or(Path::new("/"));
        let gid =
            |group: &UnixGroup| account_id(root, "group", "group", &group.0).map(Gid::from_raw);
        let owner = plan.owner.as_ref();
        Ok(Self {
            user: owner
                .map(|owner| account_id(root, "passwd", "user", &owner.user).map(Uid::from_raw))
                .transpose()?,
            group: owner
                .and_then(|owner| owner.group.as_ref())
                .map(gid)
                .transpose()?,
            mode: plan.mode.map(|mode| mode.0),
            fs_group: plan.fs_group.as_ref().map(gid).transpose()?,
        })
    }

    /// Sets what was asked for on `directory`. With `is_owned` false, only `--fs-group` applies.
    pub fn apply(&self, directory: &OwnedFd, is_owned: bool) -> Result<(), Errno> {
        let (user, group, mode) = if is_owned {
            (self.user, self.group, self.mode)
        } else {
            (None, None, None)
        };
        let before = fs::fstat(directory)?;
        // The top changes last, so it says whether a walk has finished, and a large volume is walked only once.
        if let Some(gid) = self
            .fs_group
            .filter(|gid| !is_shared(&before, *gid, GROUP_DIRECTORY_BITS))
        {
            log::info!(
                "giving every file to group {}, as --fs-group asks",
                gid.as_raw()
            );
            share_contents(directory, gid)?;
        }
        let user = user.filter(|user| user.as_raw() != before.st_uid);
        let group = self
            .fs_group
            .or(group)
            .filter(|group| group.as_raw() != before.st_gid);
        if user.is_some() || group.is_some() {
            fs::fchown(directory, user, group)?;
        }
        let old_mode = before.st_mode & 0o7777;
        let new_mode = mode.unwrap_or(old_mode) | self.fs_group.map_or(0, |_| GROUP_DIRECTORY_BITS);
        if new_mode == old_mode {
            Ok(())
        } else {
            fs::fchmod(directory, Mode::from_raw_mode(new_mode))
        }
    }
}

fn is_shared(stat: &Stat, gid: Gid, bits: u32) -> bool {
    stat.st_gid == gid.as_raw() && stat.st_mode & bits == bits
}

/// Gives everything below `top` to the group. It follows no symlink and enters no other mount.
fn share_contents(top: &OwnedFd, gid: Gid) -> Result<(), Errno> {
    let mount = mounts::mount_id(top);
    let mut open = vec![(Dir::read_from(top)?, fs::fstat(top)?.st_dev)];
    while let Some((directory, device)) = open.last_mut() {
        let Some(entry) = directory.next().transpose()? else {
            let finished = open.pop().filter(|_| !open.is_empty());
            finished.map_or(Ok(()), |(directory, _)| share(directory.fd()?, gid))?;
            continue;
        };
        let name = entry.file_name();
        if [c".", c"..", c"lost+found"].contains(&name) {
            continue;
        }
        let file = match fs::openat(
            directory.fd()?,
            name,
            OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            Err(Errno::NOENT) => continue,
            file => file?,
        };
        let stat = fs::fstat(&file)?;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory if mounts::mount_id(&file) == mount => {
                let inner = fs::openat(
                    &file,
                    c".",
                    OFlags::DIRECTORY | OFlags::CLOEXEC,
                    Mode::empty(),
                )?;
                open.push((Dir::new(inner)?, stat.st_dev));
            }
            // A device node would hand the group whatever it leads to.
            FileType::RegularFile | FileType::Fifo | FileType::Socket if stat.st_dev == *device => {
                share(&file, gid)?
            }
            _ => {}
        }
    }
    Ok(())
}

fn share(file: impl AsFd, gid: Gid) -> Result<(), Errno> {
    let stat = fs::fstat(&file)?;
    let is_directory = FileType::from_raw_mode(stat.st_mode) == FileType::Directory;
    let bits = if is_directory {
        GROUP_DIRECTORY_BITS
    } else {
        GROUP_FILE_BITS
    };
    if is_shared(&stat, gid, bits) {
        return Ok(());
    }
    fs::chownat(&file, c"", None, Some(gid), AtFlags::EMPTY_PATH)?;
    // As with chown(1), a program that changes hands loses its set-ID bits.
    let kept = stat.st_mode & if is_directory { 0o7777 } else { 0o1777 };
    fs::chmod(stage::path_of(&file), Mode::from_raw_mode(kept | bits))
}

/// A static binary has no name service, so only the files are read.
fn account_id(root: &Path, file: &str, kind: &str, name: &str) -> Result<u32> {
    let listed = ACCOUNT_DIRECTORIES.iter().find_map(|directory| {
        let accounts = File::open(root.join(directory).join(file))
            .ok()?
            .take(MAX_ACCOUNT_FILE_BYTES);
        BufReader::new(accounts)
            .split(b'\n')
            .map_while(Result::ok)
            .find_map(|line| {
                let rest = line.strip_prefix(name.as_bytes())?.strip_prefix(b":")?;
                str::from_utf8(rest.split(|byte| *byte == b':').nth(1)?)
                    .ok()?
                    .parse()
                    .ok()
            })
    });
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
