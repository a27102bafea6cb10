//! Runs mkfs and fsck, the only outside programs.

use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use rustix::io::{Errno, FdFlags};
use rustix::process::{Pid, Signal, getpid, getppid, set_parent_process_death_signal};

use crate::disk::lock::{self, DiskLock};
use crate::disk::plan::options::FsKind;
use crate::error::{Error, Exit, OrExit, Result};

const SYSTEM_DIRECTORIES: [&str; 5] = ["/usr/local/sbin", "/usr/sbin", "/sbin", "/usr/bin", "/bin"];
/// How much of the end of a tool's output is kept for the error message.
const KEPT_OUTPUT: usize = 1024;

/// An installed mkfs or e2fsck.
pub(crate) struct Tool {
    name: String,
    path: PathBuf,
}

/// How a tool ended, and the end of what it printed.
pub(crate) struct ToolRun {
    pub status: ExitStatus,
    pub output: String,
}

impl Tool {
    pub(crate) fn mkfs(kind: FsKind) -> Result<Self> {
        Self::find(format!("mkfs.{kind}"), kind)
    }

    pub(crate) fn e2fsck() -> Result<Self> {
        Self::find("e2fsck".into(), FsKind::Ext4)
    }

    pub(crate) fn into_path(self) -> PathBuf {
        self.path
    }

    fn find(name: String, kind: FsKind) -> Result<Self> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        for directory in
            std::env::split_paths(&search_path).chain(SYSTEM_DIRECTORIES.map(PathBuf::from))
        {
            let path = directory.join(&name);
            if directory.is_absolute() && is_executable(&path) {
                return Ok(Self { name, path });
            }
        }
        let package = match kind {
            FsKind::Ext4 => "e2fsprogs",
            FsKind::Xfs => "xfsprogs",
            FsKind::Btrfs => "btrfs-progs",
        };
        let what = format!("{name} is not in PATH or the sbin directories");
        Err(Error::new(Exit::Disk, what).fix(format!("Install {package}")))
    }

    /// Runs the tool on the locked device, for as long as it takes.
    pub(crate) fn run(
        &self,
        lock: &DiskLock,
        args: &[String],
        env: &[(&str, &str)],
    ) -> Result<ToolRun> {
        lock::wait_until_free(lock.device())?;
        lock.device().verify()?;
        log::debug!(
            "running {} {} {}",
            self.path.display(),
            args.join(" "),
            lock.device().path().display()
        );
        let mut command = Command::new(&self.path);
        command
            .args(args)
            .arg(lock.device().path())
            .envs(env.iter().copied())
            .stdin(Stdio::null());
        tie_to_this_thread(&mut command, lock);
        let outcome = collect(command)
            .or_exit(Exit::Disk, || format!("cannot run {}", self.path.display()))?;
        log::debug!("{}: {}: {}", self.name, outcome.status, outcome.output);
        Ok(outcome)
    }

    pub(crate) fn failure(&self, lock: &DiskLock, ToolRun { status, output }: &ToolRun) -> Error {
        let ending = match status.signal() {
            Some(signal) => format!("was killed by signal {signal}"),
            None => format!("exited with {}", status.code().unwrap_or(-1)),
        };
        let said = if output.is_empty() {
            String::new()
        } else {
            format!(": {output}")
        };
        Error::new(
            Exit::Disk,
            format!("{} on {} {ending}{said}", self.name, lock.device()),
        )
    }
}

/// Makes the child die with its parent. The child also shares the disk's lock, so that the next
/// run waits for its last write.
#[expect(unsafe_code, reason = "only pre_exec can set this up in the child")]
fn tie_to_this_thread(command: &mut Command, lock: &DiskLock) {
    let parent = getpid();
    // SAFETY: the lock, and so this descriptor, outlives the command.
    let lock = unsafe { BorrowedFd::borrow_raw(lock.file().as_raw_fd()) };
    // SAFETY: the closure only makes system calls; it does not allocate or lock.
    unsafe { command.pre_exec(move || tie_in_child(parent, lock)) };
}

fn tie_in_child(parent: Pid, lock: BorrowedFd<'_>) -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // The parent may have died before the signal was asked for.
    if getppid() != Some(parent) {
        return Err(Errno::SRCH.into());
    }
    Ok(rustix::io::fcntl_setfd(lock, FdFlags::empty())?)
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn collect(mut command: Command) -> io::Result<ToolRun> {
    let (mut reader, writer) = io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    let mut child = {
        let _no_other_forks = lock::hold_forks();
        command.spawn()?
    };
    drop(command);
    let mut tail = Vec::new();
    while let Ok(1..) = reader.by_ref().take(4096).read_to_end(&mut tail) {
        tail.drain(..tail.len().saturating_sub(KEPT_OUTPUT));
    }
    drop(reader);
    let output = String::from_utf8_lossy(&tail)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    Ok(ToolRun {
        status: child.wait()?,
        output,
    })
}
