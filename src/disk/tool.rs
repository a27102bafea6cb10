//! Runs mkfs and fsck, the only outside programs.

use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use rustix::io::{Errno, FdFlags};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

use super::FsKind;
use super::claim::{self, DiskLock};
use crate::error::{Error, Exit, OrExit, Result};

const SYSTEM_DIRECTORIES: [&str; 5] = ["/usr/local/sbin", "/usr/sbin", "/sbin", "/usr/bin", "/bin"];
/// How much of the end of a tool's output is kept for the error message.
const KEPT_OUTPUT: usize = 1024;

pub struct Tool {
    name: String,
    path: PathBuf,
}

pub struct ToolRun {
    pub status: ExitStatus,
    pub output: String,
}

impl Tool {
    pub fn mkfs(kind: FsKind) -> Result<Self> {
        Self::find(format!("mkfs.{kind}"), kind)
    }

    pub fn e2fsck() -> Result<Self> {
        Self::find("e2fsck".into(), FsKind::Ext4)
    }

    pub fn into_path(self) -> PathBuf {
        self.path
    }

    fn find(name: String, kind: FsKind) -> Result<Self> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let directories =
            std::env::split_paths(&search_path).chain(SYSTEM_DIRECTORIES.map(PathBuf::from));
        let runs = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let path = directories
            .filter(|directory| directory.is_absolute())
            .map(|directory| directory.join(&name))
            .find(runs);
        let package = match kind {
            FsKind::Ext4 => "e2fsprogs",
            FsKind::Xfs => "xfsprogs",
            FsKind::Btrfs => "btrfs-progs",
        };
        let missing = || {
            Error::new(
                Exit::Disk,
                format!("{name} is not in PATH or the sbin directories"),
            )
        };
        Ok(Self {
            path: path.ok_or_else(|| missing().fix(format!("Install {package}")))?,
            name,
        })
    }

    /// Runs the tool on the claimed device, for as long as it takes.
    pub fn run(
        &self,
        claim: &DiskLock<'_>,
        args: &[String],
        env: &[(&str, &str)],
    ) -> Result<ToolRun> {
        claim::wait_until_free(claim.part)?;
        claim.part.verify()?;
        log::debug!(
            "running {} {} {}",
            self.path.display(),
            args.join(" "),
            claim.part.path().display()
        );
        let mut command = Command::new(&self.path);
        command
            .args(args)
            .arg(claim.part.path())
            .envs(env.iter().copied())
            .stdin(Stdio::null());
        tie_to_this_thread(&mut command, claim);
        let outcome = collect(command)
            .or_exit(Exit::Disk, || format!("cannot run {}", self.path.display()))?;
        log::debug!("{}: {}: {}", self.name, outcome.status, outcome.output);
        Ok(outcome)
    }

    pub fn failure(&self, claim: &DiskLock<'_>, ToolRun { status, output }: &ToolRun) -> Error {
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
            format!("{} on {} {ending}{said}", self.name, claim.part),
        )
    }
}

/// The child dies with its parent. It also shares the disk's lock, so that the next run waits for its last write.
#[allow(unsafe_code)]
fn tie_to_this_thread(command: &mut Command, claim: &DiskLock<'_>) {
    let (parent, lock) = (getpid(), claim.lock().as_raw_fd());
    let tie = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(parent) {
            return Err(Errno::SRCH.into());
        }
        // SAFETY: the claim, and so this descriptor, outlives the command.
        Ok(rustix::io::fcntl_setfd(
            unsafe { BorrowedFd::borrow_raw(lock) },
            FdFlags::empty(),
        )?)
    };
    // SAFETY: the closure only makes system calls; it does not allocate or lock.
    unsafe { command.pre_exec(tie) };
}

fn collect(mut command: Command) -> io::Result<ToolRun> {
    let (mut reader, writer) = io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    let mut child = {
        let _no_other_forks = claim::hold_forks();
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
