//! Results, on stdout.

use std::io::Write;

use serde_json::Value;

use crate::commands::shared::report::{Report, Shape};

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

/// A reader that has gone, such as `head`, is no reason to fail or to skip the hand-off.
pub(crate) fn print_line(text: &str) {
    let mut stdout = std::io::stdout().lock();
    let _ = writeln!(stdout, "{text}");
    let _ = stdout.flush();
}
