//! Running one of systemd's commands.

use std::process::{Command, Stdio};

use crate::error::{Error, Exit, OrExit, Result};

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
