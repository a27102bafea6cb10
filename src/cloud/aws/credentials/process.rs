//! `credential_process`: a program that prints credentials.

use std::io::{self, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::sources::{ACTION, from_json, unusable};
use crate::clock::Deadline;
use crate::cloud::aws::sender::Credentials;
use crate::cloud::transport::json;
use crate::cloud::{CloudError, CloudResult, Fault};

const MAX_OUTPUT_BYTES: usize = 64 << 10;
const SHORTEST_RUN: Duration = Duration::from_secs(2);
/// The program may be asking a person for a code.
const LONGEST_RUN: Duration = Duration::from_secs(60);
const EXIT_POLL: Duration = Duration::from_millis(2);

/// Neither the arguments nor the output reach a message, since both may hold secrets.
pub(crate) fn run(command: &str, profile: &str, deadline: Deadline) -> CloudResult<Credentials> {
    let origin = format!("the credential_process of the profile {profile}");

    let words = shlex::split(command).unwrap_or_default();
    let (program, arguments) = words
        .split_first()
        .ok_or_else(|| unusable(format!("{origin} has an unclosed quote")))?;
    let child = Command::new(program)
        .args(arguments)
        .stdout(Stdio::piped())
        .spawn();
    let mut child =
        child.map_err(|cause| unusable(format!("cannot run {program}, {origin}: {cause}")))?;
    let now = Instant::now();
    let outcome = finish(
        &mut child,
        Deadline::after(now, deadline.left(now).clamp(SHORTEST_RUN, LONGEST_RUN)),
    );
    let _ = child.kill();
    let _ = child.wait();
    let (status, output) = outcome.map_err(|cause| failed(&origin, &format!("failed: {cause}")))?;
    if !status.success() {
        return Err(
            failed(&origin, &format!("failed ({status})")).with_fix("Run it by hand to see why")
        );
    }
    if json::field::<u32>(&output, "Version") != Ok(1) {
        return Err(failed(&origin, "did not print JSON with \"Version\": 1"));
    }
    from_json(&output, &origin).map_err(|error| error.with_fault(Fault::Rejected))
}

fn finish(child: &mut Child, deadline: Deadline) -> io::Result<(ExitStatus, String)> {
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || sender.send(io::read_to_string(stdout.take(MAX_OUTPUT_BYTES as u64))))?;
    let output = receiver
        .recv_timeout(deadline.left(Instant::now()))
        .map_err(|_| too_slow())??;
    if output.len() == MAX_OUTPUT_BYTES {
        return Err(io::Error::other("it printed more than the limit of 64 KiB"));
    }
    while !deadline.passed(Instant::now()) {
        match child.try_wait()? {
            Some(status) => return Ok((status, output)),
            None => std::thread::sleep(EXIT_POLL),
        }
    }
    Err(too_slow())
}

fn too_slow() -> io::Error {
    io::Error::other("it did not finish in time")
}

fn failed(origin: &str, what: &str) -> CloudError {
    CloudError::rejected(ACTION, format!("{origin} {what}"))
}
