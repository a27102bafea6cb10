//! A mount table as it was at one moment. Some hosts have thousands of mounts, so a line is parsed
//! only when it is asked for, and this process's table is read again only when it may have changed.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::mountinfo::{self, Heading, MountEntry};

const MAX_TABLE_BYTES: u64 = 64 << 20;
/// The kernel announces every mount, unmount and remount in this namespace. It does not announce a
/// renamed directory, or a file system that fails or is remounted from elsewhere.
const LONGEST_REUSE: Duration = Duration::from_millis(100);

static LATEST: Mutex<Option<Latest>> = Mutex::new(None);

#[derive(Default)]
pub(super) struct Snapshot {
    text: Vec<u8>,
    lines: Vec<(Heading, Range<usize>)>,
}

/// The last reading of this process's table.
struct Latest {
    /// It becomes ready with the first change after it was opened.
    file: File,
    read_at: Instant,
    snapshot: Arc<Snapshot>,
}

impl Snapshot {
    pub(super) fn own() -> io::Result<Arc<Self>> {
        let mut latest = lock_latest();
        if let Some(latest) = &*latest
            && latest.is_current()
        {
            return Ok(Arc::clone(&latest.snapshot));
        }
        // The kernel reports a change only once, so the old reading must not outlive a failed one.
        *latest = None;
        let file = File::open("/proc/self/mountinfo")?;
        let snapshot = Arc::new(Self::read(&file)?);
        *latest = Some(Latest {
            file,
            read_at: Instant::now(),
            snapshot: Arc::clone(&snapshot),
        });
        Ok(snapshot)
    }

    /// The table of the process whose directory in /proc is `process`. Its paths start at that process's root.
    pub(super) fn of(process: &Path) -> io::Result<Self> {
        Self::read(&File::open(process.join("mountinfo"))?)
    }

    fn read(file: &File) -> io::Result<Self> {
        let mut text = Vec::with_capacity(8192);
        file.take(MAX_TABLE_BYTES).read_to_end(&mut text)?;
        if text.len() as u64 == MAX_TABLE_BYTES {
            return Err(io::Error::other("it is larger than the limit of 64 MiB"));
        }
        let mut lines = Vec::new();
        let mut start = 0;
        for line in text.split(|byte| *byte == b'\n') {
            let end = start + line.len();
            lines.extend(Heading::of(line).map(|heading| (heading, start..end)));
            start = end + 1;
        }
        Ok(Self { text, lines })
    }

    /// Oldest first.
    pub(super) fn select(
        &self,
        is_wanted: impl Fn(&Heading) -> bool,
    ) -> impl Iterator<Item = MountEntry> {
        let wanted = self.lines.iter().filter(move |(line, _)| is_wanted(line));
        wanted.filter_map(|(_, range)| mountinfo::parse_line(&self.text[range.clone()]))
    }

    pub(super) fn numbered(&self, id: u64) -> Option<MountEntry> {
        self.select(|mount| mount.id == id).next()
    }
}

impl Latest {
    fn is_current(&self) -> bool {
        let mut changes = [PollFd::new(&self.file, PollFlags::PRI)];
        self.read_at.elapsed() < LONGEST_REUSE
            && poll(&mut changes, Some(&Timespec::default())) == Ok(0)
    }
}

/// Makes the next look read the table, which then shows whether a file system has just failed.
pub(crate) fn forget() {
    *lock_latest() = None;
}

fn lock_latest() -> MutexGuard<'static, Option<Latest>> {
    LATEST.lock().unwrap_or_else(PoisonError::into_inner)
}
