//! Other processes, as /proc shows them. One that ends meanwhile, or may not be read, shows nothing.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::{AtFlags, CWD, Dev, StatxFlags, makedev};
use rustix::process::{RawPid, getpid};

use crate::disk::block::sysfs::entries;
use crate::disk::usage::snapshot::Snapshot;
use crate::order::gather;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Process(RawPid);

/// A file or directory that a process keeps.
pub(super) struct Held {
    /// In /proc. It leads there even if a mount covers the path.
    pub link: PathBuf,
    pub path: PathBuf,
}

impl Held {
    pub(super) fn behind(link: PathBuf) -> Option<Self> {
        let path = fs::read_link(&link).ok()?;
        Some(Self { link, path })
    }
}

impl Process {
    pub(super) fn own() -> Self {
        // /proc may belong to an outer PID namespace, where this process has another number.
        static OWN: OnceLock<Process> = OnceLock::new();
        *OWN.get_or_init(|| {
            let link = fs::read_link("/proc/self").unwrap_or_default();
            Self::named(&link).unwrap_or(Self(getpid().as_raw_pid()))
        })
    }

    pub(super) fn first() -> Self {
        Self(1)
    }

    pub(super) fn others() -> impl Iterator<Item = Self> {
        let own = Self::own();
        entries(Path::new("/proc"))
            .filter_map(|path| Self::named(&path))
            .filter(move |process| *process != own)
    }

    pub(super) fn one_of_each_other_namespace() -> impl Iterator<Item = Self> {
        let mut seen: BTreeSet<_> = gather([Self::own().namespace(), None]);
        Self::others().filter(move |process| seen.insert(process.namespace()))
    }

    fn named(path: &Path) -> Option<Self> {
        Self::numbered(path.file_name()?.to_str()?)
    }

    fn numbered(number: &str) -> Option<Self> {
        let number = number.trim().parse().ok()?;
        (number > 0).then_some(Self(number))
    }

    fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    pub(super) fn namespace(self) -> Option<PathBuf> {
        fs::read_link(self.path("ns/mnt")).ok()
    }

    pub(super) fn mounts(self) -> Arc<Snapshot> {
        if self == Self::own() {
            return Snapshot::own().unwrap_or_default();
        }
        Arc::new(Snapshot::of(&self.path("")).unwrap_or_default())
    }

    pub(super) fn working_directory(self) -> PathBuf {
        self.path("cwd")
    }

    pub(super) fn files(self) -> impl Iterator<Item = Held> {
        self.open_files().chain(self.mapped_files())
    }

    /// Its root, its program and its open files.
    pub(super) fn open_files(self) -> impl Iterator<Item = Held> {
        let own = [self.path("root"), self.path("exe")];
        let links = own.into_iter().chain(entries(&self.path("fd")));
        links.filter_map(Held::behind)
    }

    /// A program can close a file that it has mapped, and go on writing to it.
    fn mapped_files(self) -> impl Iterator<Item = Held> {
        self.lines("maps")
            .filter_map(move |line| self.mapped_file(&line))
    }

    /// A line starts with `START-END`, and ends with the path.
    fn mapped_file(self, line: &[u8]) -> Option<Held> {
        let (fields, path) = line.split_at(line.iter().position(|byte| *byte == b'/')?);
        let mut addresses = str::from_utf8(fields).ok()?.split(['-', ' ']);
        let start = u64::from_str_radix(addresses.next()?, 16).ok()?;
        let end = u64::from_str_radix(addresses.next()?, 16).ok()?;
        let link = self.path(&format!("map_files/{start:x}-{end:x}"));
        // The list writes a newline as an escape, and a backslash as it is.
        if path.contains(&b'\\') {
            return Held::behind(link);
        }
        let path = OsStr::from_bytes(path).into();
        Some(Held { link, path })
    }

    /// Whether it started this run, was started by it, or is a later stage of its pipeline.
    pub(super) fn belongs_to_this_run(self) -> bool {
        let own = Self::own();
        let mut callers = std::iter::successors(own.parent(), |caller| caller.parent());
        callers.any(|caller| caller == self) || self.parent() == Some(own) || self.is_in_pipeline()
    }

    pub(super) fn is_volinit(self) -> bool {
        let program = identity(&self.path("exe"));
        program.is_some() && program == identity(&Self::own().path("exe"))
    }

    pub(super) fn reads_terminal(self) -> bool {
        let input = fs::read_link(self.path("fd/0")).unwrap_or_default();
        input.starts_with("/dev/pts") || input.to_string_lossy().starts_with("/dev/tty")
    }

    fn parent(self) -> Option<Self> {
        self.relative("PPid:")
    }

    /// The process that a line of the status file names first.
    fn relative(self, field: &str) -> Option<Self> {
        let line = self
            .lines("status")
            .find(|line| line.starts_with(field.as_bytes()))?;
        Self::numbered(str::from_utf8(&line).ok()?.split_whitespace().nth(1)?)
    }

    fn lines(self, name: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
        let file = File::open(self.path(name)).into_iter();
        file.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok))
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
        write!(f, "{} (pid {})", command.trim_end(), self.0)
    }
}

/// What tells a file from every other. It comes from the cache, so a hung network mount cannot block it.
pub(super) fn identity(path: &Path) -> Option<(Dev, u64)> {
    let found = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok()?;
    Some((
        makedev(found.stx_dev_major, found.stx_dev_minor),
        found.stx_ino,
    ))
}
