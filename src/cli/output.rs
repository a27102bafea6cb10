//! Results, on stdout.

use std::io::Write;

use serde_json::Value;

use crate::error::Exit;
use crate::steps::report::{Report, Shape};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
    pub quiet: bool,
}

impl Output {
    /// Prints `json` or `text`, as the flags ask.
    pub fn print(self, json: &Value, text: &str) {
        let mut stdout = std::io::stdout().lock();
        // A reader that has gone, such as `head`, is no reason to fail or to skip the hand-off.
        let _ = match (self.json, self.quiet || text.is_empty()) {
            (true, _) => writeln!(stdout, "{json:#}"),
            (false, false) => writeln!(stdout, "{text}"),
            (false, true) => Ok(()),
        };
        let _ = stdout.flush();
    }

    pub fn reports(self, reports: &[Report], shape: Shape) {
        let has_news = |report: &&Report| {
            report.error.is_none() || (shape == Shape::Other && report.volume.is_some())
        };
        let lines: Vec<_> = reports
            .iter()
            .filter(has_news)
            .map(|report| report.to_line(shape))
            .collect();
        self.print(
            &reports.iter().map(|report| report.to_json(shape)).collect(),
            &lines.join("\n"),
        );
    }
}

/// The exit code of the first failure, which is in the log already.
pub fn first_failure(reports: &[Report]) -> Option<Exit> {
    let exits = || {
        reports
            .iter()
            .filter_map(|report| Some(report.error.as_ref()?.exit))
    };
    // A volume that only waited for another fails with the general code.
    exits()
        .find(|exit| *exit != Exit::Other)
        .or_else(|| exits().next())
}
