//! Results, on stdout.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use crate::commands::shared::report::{Report, Shape};
use crate::error::{Error, Exit, Result};

/// How the flags ask for results to be printed.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub json: bool,
    pub quiet: bool,
}

impl Output {
    /// For a command that is run for its result, which `-q` therefore does not hide.
    #[must_use]
    pub(crate) fn never_quiet(self) -> Self {
        Self {
            quiet: false,
            ..self
        }
    }

    /// Prints `json` or `text`, as the flags ask.
    pub(crate) fn print(self, json: &Value, text: &str) {
        if self.json {
            print_line(&format!("{json:#}"));
        } else if !self.quiet && !text.is_empty() {
            print_line(text);
        }
    }

    pub(crate) fn reports(self, reports: &[Report], shape: Shape) {
        let mut lines = Vec::new();
        for report in reports {
            // A failure is in the log already, but it helps to see how the volume stands.
            if report.error.is_none() || (shape == Shape::Other && report.volume.is_some()) {
                lines.push(report.to_line(shape));
            }
        }
        self.print(
            &reports.iter().map(|report| report.to_json(shape)).collect(),
            &lines.join("\n"),
        );
    }
}

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// A reader that has gone, such as `head`, is no failure.
pub(crate) fn print_line(text: &str) {
    let mut stdout = io::stdout().lock();
    let printed = writeln!(stdout, "{text}").and_then(|()| stdout.flush());
    if let Err(cause) = printed
        && cause.kind() != io::ErrorKind::BrokenPipe
    {
        log::error!("cannot print the result: {cause}");
        HAS_FAILED.store(true, Ordering::Relaxed);
    }
}

/// Set if a result was lost, as on a full disk.
pub(crate) fn failure() -> Option<Exit> {
    if HAS_FAILED.load(Ordering::Relaxed) {
        Some(Exit::Other)
    } else {
        None
    }
}

/// A script that captures the output is not asked, even if a person started it.
pub(crate) fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

pub(crate) fn confirm(plan: &str) -> Result<()> {
    let _ = write!(io::stderr(), "volinit: {plan}\nGo on? [y/N] ");
    let mut answer = String::new();
    let _ = io::stdin().read_line(&mut answer);
    if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        return Ok(());
    }
    Err(Error::new(Exit::Other, "nothing was changed"))
}
