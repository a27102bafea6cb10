//! Whether this machine could format and mount a volume, found out without one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;

use super::mount_point::Places;
use super::ownership::Ownership;
use super::sysfs::Block;
use super::tool::Tool;
use super::{FsKind, Plan, mounts};
use crate::error::{Exit, OrExit, Result};

const MAX_LIST_BYTES: u64 = 16 << 20;

pub fn mkfs(kind: FsKind) -> Result<PathBuf> {
    Tool::mkfs(kind).map(Tool::into_path)
}

pub fn e2fsck() -> Result<PathBuf> {
    Tool::e2fsck().map(Tool::into_path)
}

pub fn check_owner(plan: &Plan) -> Result<()> {
    Ownership::look_up(plan).map(drop)
}

/// Whether the kernel has the driver or can load it. `None` where its modules are out of sight, as in a container.
pub fn has_driver(kind: FsKind) -> Option<bool> {
    let is_loaded = any_line("/proc/filesystems", |line| line.trim() == kind.name())?;
    if is_loaded || !Path::new("/proc/modules").exists() {
        return Some(is_loaded);
    }
    let modules = format!(
        "/lib/modules/{}/modules.dep",
        rustix::system::uname().release().to_string_lossy()
    );
    let module = format!("/{kind}.ko");
    any_line(&modules, |line| {
        line.split(':')
            .next()
            .is_some_and(|file| file.contains(&module))
    })
}

fn any_line(path: &str, is_it: impl Fn(&str) -> bool) -> Option<bool> {
    let lines = BufReader::new(File::open(path).ok()?.take(MAX_LIST_BYTES)).lines();
    Some(lines.map_while(Result::ok).any(|line| is_it(&line)))
}

/// Fails if a mount point is missing and cannot be made. Returns a file that a mount would hide, if there is one.
pub fn bare_mount_points(plan: &Plan) -> Result<Option<PathBuf>> {
    let mut hidden = None;
    for place in Places::of(plan)?.0 {
        if !place.target.exists() {
            check_writable(&place.target)
                .map_err(|error| error.fix("Create the directory, or choose another"))?;
        } else if mounts::visible_at(&place.target)?.is_none() {
            hidden = hidden.or(place.existing_file()?.map(|name| place.target.join(name)));
        }
    }
    Ok(hidden)
}

/// Whether files can be made in `directory`, which need not exist yet.
pub fn check_writable(directory: &Path) -> Result<()> {
    let nearest = directory
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(Path::new("."));
    let writable = match nearest.is_dir() {
        true => rustix::fs::access(nearest, Access::WRITE_OK).map_err(io::Error::from),
        false => Err(io::ErrorKind::NotADirectory.into()),
    };
    writable.or_exit(Exit::Disk, || {
        format!("cannot write in {}", nearest.display())
    })
}

/// The EBS disk on NVMe that gives up on I/O soonest. The root disk shows what a volume that is yet to come gets.
pub fn ebs_io_timeout() -> Option<(String, Duration)> {
    let of_the_driver = || {
        let seconds =
            std::fs::read_to_string("/sys/module/nvme_core/parameters/io_timeout").ok()?;
        seconds.trim().parse().ok().map(Duration::from_secs)
    };
    let is_ebs = |disk: &Block| {
        disk.name().starts_with("nvme") && disk.serial().is_some_and(|id| id.starts_with("vol"))
    };
    let timeout = |disk: Block| {
        let own = disk
            .text("queue/io_timeout")
            .and_then(|millis| millis.parse().ok())
            .map(Duration::from_millis);
        Some((disk.name(), own.or_else(of_the_driver)?))
    };
    Block::disks()
        .filter(is_ebs)
        .filter_map(timeout)
        .min_by_key(|(_, limit)| *limit)
}
