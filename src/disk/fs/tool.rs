//! Runs mkfs, e2fsck and cryptsetup, the only programs that work on a disk.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use rustix::io::FdFlags;
use rustix::process::{Pid, getpid};

use crate::disk::block::device::Device;
use crate::disk::child::die_with;
use crate::disk::lock::{self, DiskLock};
use crate::disk::plan::options::FsKind;
use crate::error::{Error, Exit, OrExit, Result};

const SYSTEM_DIRECTORIES: [&str; 5] = ["/usr/local/sbin", "/usr/sbin", "/sbin", "/usr/bin", "/bin"];
/// How much of the end of a tool's output is kept for the error message.
const KEPT_OUTPUT: usize = 1024;

/// One of them, as it is installed.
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
        let package = match kind {
            FsKind::Ext4 => "e2fsprogs",
            FsKind::Xfs => "xfsprogs",
            FsKind::Btrfs => "btrfs-progs",
        };
        Self::find(format!("mkfs.{kind}"), package)
    }

    pub(crate) fn e2fsck() -> Result<Self> {
        Self::find("e2fsck".into(), "e2fsprogs")
    }

    pub(crate) fn cryptsetup() -> Result<Self> {
        Self::find("cryptsetup".into(), "cryptsetup 2.0 or later")
    }

    pub(crate) fn into_path(self) -> PathBuf {
        self.path
    }

    fn find(name: String, package: &str) -> Result<Self> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        for directory in
            std::env::split_paths(&search_path).chain(SYSTEM_DIRECTORIES.map(PathBuf::from))
        {
            let path = directory.join(&name);
            if directory.is_absolute() && is_executable(&path) {
                return Ok(Self { name, path });
            }
        }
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
        let mut command = Command::new(&self.path);
        command.args(args).arg(lock.device().path());
        command.envs(env.iter().copied());
        self.finish(command, Some(lock), b"")
    }

    /// `args` name the device, which may be in use. `input` reaches the tool on a pipe, and is not logged.
    pub(crate) fn run_with_input(
        &self,
        lock: Option<&DiskLock>,
        args: &[&str],
        input: &[u8],
    ) -> Result<ToolRun> {
        let mut command = Command::new(&self.path);
        command.args(args);
        self.finish(command, lock, input)
    }

    fn finish(
        &self,
        mut command: Command,
        lock: Option<&DiskLock>,
        input: &[u8],
    ) -> Result<ToolRun> {
        let args = Vec::from_iter(command.get_args().map(|arg| arg.to_string_lossy()));
        log::debug!("running {} {}", self.path.display(), args.join(" "));
        if let Some(lock) = lock {
            tie_to_this_thread(&mut command, lock);
        }
        let outcome = collect(command, input)
            .or_exit(Exit::Disk, || format!("cannot run {}", self.path.display()))?;
        log::debug!("{}: {}: {}", self.name, outcome.status, outcome.output);
        Ok(outcome)
    }

    pub(crate) fn failure(&self, device: &Device, ToolRun { status, output }: &ToolRun) -> Error {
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
            format!("{} on {device} {ending}{said}", self.name),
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
    die_with(parent)?;
    Ok(rustix::io::fcntl_setfd(lock, FdFlags::empty())?)
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn collect(mut command: Command, input: &[u8]) -> io::Result<ToolRun> {
    let (mut reader, writer) = io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    command.stdin(if input.is_empty() {
        Stdio::null()
    } else {
        Stdio::piped()
    });
    let mut child = {
        let _no_other_forks = lock::hold_forks();
        command.spawn()?
    };
    drop(command);
    if let Some(mut pipe) = child.stdin.take() {
        // A tool that fails before it has read all says why.
        let _ = pipe.write_all(input);
    }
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
