//! Whether this machine could format and mount a volume, found out without one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;

use super::block::sysfs::Block;
use super::fs::tool::Tool;
use super::plan::options::FsKind;
use super::plan::{Plan, Site};
use crate::disk::content::ownership::Ownership;
use crate::disk::mount::place::Places;
use crate::disk::mount::selinux;
use crate::error::{Error, Exit, OrExit, Result};

const MAX_LIST_BYTES: u64 = 16 << 20;

/// Finds what is wrong with the plan on this machine, before anything is attached.
pub(crate) fn check_plan(plan: &Plan, site: Site<'_>) -> Result<()> {
    selinux::check_options(&plan.mount_options, site.root)?;
    check_owner(plan, site)?;
    Places::of(plan, site.root)?;
    Ok(())
}

pub(crate) fn mkfs(kind: FsKind) -> Result<PathBuf> {
    Tool::mkfs(kind).map(Tool::into_path)
}

pub(crate) fn e2fsck() -> Result<PathBuf> {
    Tool::e2fsck().map(Tool::into_path)
}

pub(crate) fn cryptsetup() -> Result<PathBuf> {
    Tool::cryptsetup().map(Tool::into_path)
}

pub(crate) fn check_owner(plan: &Plan, site: Site<'_>) -> Result<()> {
    Ownership::look_up(plan, site.root).map(drop)
}

/// Whether the kernel has a driver.
pub(crate) enum Driver {
    /// It is loaded, or there is a module for it.
    Available,
    Missing,
    /// The kernel's modules are out of sight, as in a container.
    Unknown,
}

impl From<io::Result<bool>> for Driver {
    fn from(is_there: io::Result<bool>) -> Self {
        match is_there {
            Ok(true) => Self::Available,
            Ok(false) => Self::Missing,
            Err(_) => Self::Unknown,
        }
    }
}

pub(crate) fn driver(kind: FsKind) -> Driver {
    has_driver(kind).into()
}

fn has_driver(kind: FsKind) -> io::Result<bool> {
    let is_loaded = lines_of("/proc/filesystems")?.any(|line| line.trim() == kind.name());
    if is_loaded || !has_modules() {
        return Ok(is_loaded);
    }
    lists_module("modules.dep", kind.name())
}

pub(crate) fn dm_crypt() -> Driver {
    has_dm_crypt().into()
}

/// Fails only if it is known to be missing.
pub(crate) fn check_dm_crypt() -> Result<()> {
    match dm_crypt() {
        Driver::Missing => Err(Error::new(
            Exit::Disk,
            "this kernel has no dm-crypt, which LUKS needs",
        )
        .fix("Install its module, or boot a kernel that has it")),
        Driver::Available | Driver::Unknown => Ok(()),
    }
}

fn has_dm_crypt() -> io::Result<bool> {
    if Path::new("/sys/module/dm_crypt").exists() {
        return Ok(true);
    }
    // Where it is built in, only the device mapper itself may show.
    if !has_modules() {
        return Ok(lines_of("/proc/misc")?.any(|line| line.ends_with("device-mapper")));
    }
    Ok(lists_module("modules.dep", "dm-crypt")? || lists_module("modules.builtin", "dm-crypt")?)
}

fn has_modules() -> bool {
    Path::new("/proc/modules").exists()
}

fn lists_module(list: &str, name: &str) -> io::Result<bool> {
    let list = format!(
        "/lib/modules/{}/{list}",
        rustix::system::uname().release().to_string_lossy()
    );
    let module = format!("/{name}.ko");
    Ok(lines_of(&list)?.any(|line| {
        line.split(':')
            .next()
            .is_some_and(|file| format!("/{file}").contains(&module))
    }))
}

fn lines_of(path: &str) -> io::Result<impl Iterator<Item = String>> {
    Ok(BufReader::new(File::open(path)?.take(MAX_LIST_BYTES))
        .lines()
        .map_while(Result::ok))
}

/// Whether files can be made in `directory`, which need not exist yet.
pub(crate) fn check_writable(directory: &Path) -> Result<()> {
    let nearest = directory
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(Path::new("."));
    let writable = if nearest.is_dir() {
        rustix::fs::access(nearest, Access::WRITE_OK).map_err(io::Error::from)
    } else {
        Err(io::ErrorKind::NotADirectory.into())
    };
    writable.or_exit(Exit::Disk, || {
        format!("cannot write in {}", nearest.display())
    })
}

/// Of the NVMe disks whose serial starts like this, the one that gives up on I/O soonest. The root
/// disk shows what a volume that is yet to come will get.
pub(crate) fn shortest_nvme_timeout(serial_prefix: &str) -> Option<(String, Duration)> {
    let mut timeouts = Vec::new();
    for disk in Block::disks().filter(|disk| disk.name().starts_with("nvme")) {
        if disk
            .serial()
            .is_some_and(|serial| serial.starts_with(serial_prefix))
            && let Some(timeout) = queue_timeout(&disk).or_else(nvme_driver_timeout)
        {
            timeouts.push((disk.name(), timeout));
        }
    }
    timeouts.into_iter().min_by_key(|(_, timeout)| *timeout)
}

fn queue_timeout(disk: &Block) -> Option<Duration> {
    disk.text("queue/io_timeout")?
        .parse()
        .ok()
        .map(Duration::from_millis)
}

fn nvme_driver_timeout() -> Option<Duration> {
    let seconds = std::fs::read_to_string("/sys/module/nvme_core/parameters/io_timeout").ok()?;
    seconds.trim().parse().ok().map(Duration::from_secs)
}
