//! Running one of systemd's commands, or a user's command that prints a secret.

use std::io::{self, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::clock::Deadline;
use crate::error::{Error, Exit, OrExit, Result};

const EXIT_POLL: Duration = Duration::from_millis(2);

pub(crate) fn run(command: &mut Command) -> Result<()> {
    output_of(command).map(drop)
}

/// A failure has the program's own words.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.or_exit(Exit::Other, || format!("cannot run {command:?}"))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(Error::new(
        Exit::Other,
        format!("{command:?} failed: {}", said.trim()),
    ))
}

/// What a child prints to its pipe, and how it ends. After an error the child may still be running.
pub(crate) fn bounded_output(
    child: &mut Child,
    max_bytes: usize,
    deadline: Deadline,
) -> io::Result<(ExitStatus, Vec<u8>)> {
    let too_slow = || io::Error::new(io::ErrorKind::TimedOut, "it did not finish in time");
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut output = Vec::new();
        let read = stdout.take(max_bytes as u64 + 1).read_to_end(&mut output);
        let _ = sender.send(read.map(|_| output));
    })?;
    let Ok(output) = receiver.recv_timeout(deadline.left(Instant::now())) else {
        return Err(match child.try_wait()? {
            Some(_) => io::Error::new(
                io::ErrorKind::TimedOut,
                "it left a child that holds its output open",
            ),
            None => too_slow(),
        });
    };
    let output = output?;
    if output.len() > max_bytes {
        let what = format!("it printed more than the limit of {} KiB", max_bytes >> 10);
        return Err(io::Error::other(what));
    }
    while !deadline.passed(Instant::now()) {
        match child.try_wait()? {
            Some(status) => return Ok((status, output)),
            None => std::thread::sleep(EXIT_POLL),
        }
    }
    Err(too_slow())
}
