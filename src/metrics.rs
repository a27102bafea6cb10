//! `--metrics-file`: what one run took, in Prometheus' text format.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use crate::clock::Timings;
use crate::error::Exit;
use crate::files;

/// Every value is of one run, and the next run replaces it, so all are gauges.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Gauge {
    name: &'static str,
    help: &'static str,
}

const CALLS: Gauge = Gauge {
    name: "api_calls",
    help: "Requests sent, retries included.",
};
const ERRORS: Gauge = Gauge {
    name: "api_errors",
    help: "Requests that got an error status or no answer.",
};
const LATENCY: Gauge = Gauge {
    name: "api_seconds",
    help: "Time spent in requests.",
};
const SLOWEST: Gauge = Gauge {
    name: "api_slowest_seconds",
    help: "The longest request.",
};
const STEP: Gauge = Gauge {
    name: "step_seconds",
    help: "Time spent in one step of bringing a volume up.",
};
const RUN: Gauge = Gauge {
    name: "run_seconds",
    help: "Time from start to exit or hand-off.",
};
const EXIT: Gauge = Gauge {
    name: "exit_code",
    help: "The exit code; 0 is success.",
};
const ENDED: Gauge = Gauge {
    name: "run_end_timestamp_seconds",
    help: "When the run ended.",
};

struct Run {
    file: PathBuf,
    began: Instant,
    /// By their labels.
    samples: BTreeMap<Gauge, BTreeMap<String, f64>>,
}

static CURRENT: Mutex<Option<Run>> = Mutex::new(None);

impl Run {
    fn sample(&mut self, gauge: Gauge, labels: &[(&str, &str)]) -> &mut f64 {
        let escape = |text: &str| {
            text.replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n")
        };
        let pairs: Vec<_> = labels
            .iter()
            .map(|(name, value)| format!("{name}=\"{}\"", escape(value)))
            .collect();
        let labels = if pairs.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", pairs.join(","))
        };
        self.samples
            .entry(gauge)
            .or_default()
            .entry(labels)
            .or_default()
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for (Gauge { name, help }, samples) in &self.samples {
            let _ = writeln!(
                text,
                "# HELP volinit_{name} {help}\n# TYPE volinit_{name} gauge"
            );
            for (labels, value) in samples {
                let _ = writeln!(
                    text,
                    "volinit_{name}{labels} {}",
                    (value * 1e6).round() / 1e6
                );
            }
        }
        text
    }
}

fn update(change: &dyn Fn(&mut Run)) {
    CURRENT
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .iter_mut()
        .for_each(change);
}

/// Without a `file`, nothing is counted.
pub fn start(file: Option<&Path>) {
    let run = file.map(|file| Run {
        file: file.into(),
        began: Instant::now(),
        samples: BTreeMap::new(),
    });
    *CURRENT.lock().unwrap_or_else(PoisonError::into_inner) = run;
}

pub fn count_call(action: &str, took: Duration, failed: bool) {
    update(&|run| {
        let labels = [("action", action)];
        *run.sample(CALLS, &labels) += 1.0;
        *run.sample(ERRORS, &labels) += f64::from(failed);
        *run.sample(LATENCY, &labels) += took.as_secs_f64();
        let slowest = run.sample(SLOWEST, &labels);
        *slowest = slowest.max(took.as_secs_f64());
    });
}

pub fn count_steps(volume: &str, timings: &Timings) {
    for (step, took) in &timings.steps {
        update(&|run| {
            *run.sample(STEP, &[("volume", volume), ("step", step)]) += took.as_secs_f64()
        });
    }
}

/// Writes the file. A failure is a warning: metrics must not stop a boot.
pub fn finish(failure: Option<Exit>) {
    update(&|run| {
        *run.sample(RUN, &[]) = run.began.elapsed().as_secs_f64();
        *run.sample(EXIT, &[]) = failure.map_or(0.0, |exit| f64::from(exit as u8));
        *run.sample(ENDED, &[]) = UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs_f64()
            .floor();
        let written = files::write_atomically(&run.file, run.text().as_bytes());
        written.unwrap_or_else(|cause| {
            log::warn!(
                "cannot write the metrics to {}: {cause}",
                run.file.display()
            )
        });
    });
}
