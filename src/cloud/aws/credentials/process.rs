//! `credential_process`: a program that prints credentials.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::sources::{ACTION, from_json, unusable};
use crate::clock::Deadline;
use crate::cloud::aws::sender::Credentials;
use crate::cloud::transport::json;
use crate::cloud::{CloudError, CloudResult, Fault};
use crate::programs;

const MAX_OUTPUT_BYTES: usize = 64 << 10;
const SHORTEST_RUN: Duration = Duration::from_secs(2);
/// The program may be asking a person for a code.
const LONGEST_RUN: Duration = Duration::from_secs(60);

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
    let outcome = programs::bounded_output(
        &mut child,
        MAX_OUTPUT_BYTES,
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
    let output = String::from_utf8_lossy(&output);
    if json::field::<u32>(&output, "Version") != Ok(1) {
        return Err(failed(&origin, "did not print JSON with \"Version\": 1"));
    }
    from_json(&output, &origin).map_err(|error| error.with_fault(Fault::Rejected))
}

fn failed(origin: &str, what: &str) -> CloudError {
    CloudError::rejected(ACTION, format!("{origin} {what}"))
}
