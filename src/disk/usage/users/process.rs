//! Other processes, as /proc shows them. One that ends meanwhile, or may not be read, shows nothing.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dev, StatxFlags, makedev};
use rustix::process::{Pid, getpid};

use crate::disk::block::sysfs::entries;
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::table;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Process(Pid);

impl Process {
    pub(super) fn own() -> Self {
        // /proc may belong to an outer PID namespace, where this process has another number.
        let link = fs::read_link("/proc/self").unwrap_or_default();
        Self::named(&link).unwrap_or(Self(getpid()))
    }

    pub(super) fn first() -> Self {
        Self(Pid::INIT)
    }

    pub(super) fn others() -> impl Iterator<Item = Self> {
        let own = Self::own();
        entries(Path::new("/proc"))
            .filter_map(|path| Self::named(&path))
            .filter(move |process| *process != own)
    }

    pub(super) fn one_of_each_other_namespace() -> impl Iterator<Item = Self> {
        let mut seen = BTreeSet::from([Self::own().namespace(), None]);
        Self::others().filter(move |process| seen.insert(process.namespace()))
    }

    fn named(path: &Path) -> Option<Self> {
        Self::numbered(path.file_name()?.to_str()?)
    }

    fn numbered(number: &str) -> Option<Self> {
        Pid::from_raw(number.trim().parse().ok()?).map(Self)
    }

    fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0.as_raw_nonzero()).into()
    }

    pub(super) fn namespace(self) -> Option<PathBuf> {
        fs::read_link(self.path("ns/mnt")).ok()
    }

    pub(super) fn mounts(self) -> Vec<MountEntry> {
        table::read_of(&self.path("")).unwrap_or_default()
    }

    pub(super) fn working_directory(self) -> PathBuf {
        self.path("cwd")
    }

    /// The links to its root, its program and its open files.
    pub(super) fn files(self) -> impl Iterator<Item = PathBuf> {
        [self.path("root"), self.path("exe")]
            .into_iter()
            .chain(entries(&self.path("fd")))
    }

    /// Whether it has mapped a file of the file system that has this device number.
    pub(super) fn maps_from(self, device: Dev) -> bool {
        let Ok(maps) = File::open(self.path("maps")) else {
            return false;
        };
        let mut lines = BufReader::new(maps).split(b'\n').map_while(Result::ok);
        lines.any(|line| mapped_device(&String::from_utf8_lossy(&line)) == Some(device))
    }

    /// Whether it started this run, was started by it, or is a later stage of its pipeline.
    pub(super) fn belongs_to_this_run(self) -> bool {
        let own = Self::own();
        let mut callers = std::iter::successors(own.parent(), |caller| caller.parent());
        callers.any(|caller| caller == self) || self.parent() == Some(own) || self.is_in_pipeline()
    }

    fn parent(self) -> Option<Self> {
        self.relative("PPid:")
    }

    /// The process that a line of the status file names first.
    fn relative(self, field: &str) -> Option<Self> {
        let status = fs::read(self.path("status")).ok()?;
        String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| Self::numbered(line.strip_prefix(field)?.split_whitespace().next()?))
    }

    fn is_in_pipeline(self) -> bool {
        let input = fs::read_link(self.path("fd/0")).unwrap_or_default();
        let group = self.relative("NSpgid:");
        input.to_string_lossy().starts_with("pipe:")
            && group.is_some()
            && group == Self::own().relative("NSpgid:")
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let command = fs::read(self.path("comm")).unwrap_or_default();
        let command = String::from_utf8_lossy(&command);
        write!(
            f,
            "{} (pid {})",
            command.trim_end(),
            self.0.as_raw_nonzero()
        )
    }
}

fn mapped_device(line: &str) -> Option<Dev> {
    let (major, minor) = line.split(' ').nth(3)?.split_once(':')?;
    Some(makedev(
        u32::from_str_radix(major, 16).ok()?,
        u32::from_str_radix(minor, 16).ok()?,
    ))
}

/// What tells a file from every other. It comes from the cache, so a hung network mount cannot block it.
pub(super) fn identity(path: &Path) -> Option<(Dev, u64)> {
    let found = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok()?;
    Some((
        makedev(found.stx_dev_major, found.stx_dev_minor),
        found.stx_ino,
    ))
}
