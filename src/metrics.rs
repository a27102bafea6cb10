//! `--metrics-file`: what one run took, in Prometheus' text format.

use std::collections::BTreeMap;
use std::path::PathBuf;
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

/// The requests of one kind that this process has sent.
#[derive(Clone, Copy, Default)]
struct CallTotals {
    calls: u32,
    errors: u32,
    time: Duration,
    slowest: Duration,
}

/// By action. Requests are sent from deep inside each provider, so this is the one global.
static CALLS_SENT: Mutex<BTreeMap<String, CallTotals>> = Mutex::new(BTreeMap::new());

pub(crate) fn count_call(action: &str, took: Duration, failed: bool) {
    let mut all = CALLS_SENT.lock().unwrap_or_else(PoisonError::into_inner);
    let totals = all.entry(action.to_owned()).or_default();
    totals.calls += 1;
    totals.errors += u32::from(failed);
    totals.time += took;
    totals.slowest = totals.slowest.max(took);
}

/// One run's figures, and the file that they go to.
pub(crate) struct Metrics {
    file: Option<PathBuf>,
    began: Instant,
    samples: Samples,
}

impl Metrics {
    /// Without a `file`, nothing is written.
    pub(crate) fn start(file: Option<PathBuf>) -> Self {
        Self {
            file,
            began: Instant::now(),
            samples: Samples::default(),
        }
    }

    pub(crate) fn add_steps(&mut self, volume: &str, timings: &Timings) {
        for (step, took) in &timings.steps {
            self.samples.add(
                STEP,
                &[("volume", volume), ("step", step)],
                took.as_secs_f64(),
            );
        }
    }

    /// A failure is a warning: metrics must not stop a boot.
    pub(crate) fn write(&self, failure: Option<Exit>) {
        let Some(file) = &self.file else { return };
        let mut samples = self.samples.clone();
        for (action, totals) in CALLS_SENT
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
        {
            let labels = [("action", action.as_str())];
            samples.add(CALLS, &labels, totals.calls.into());
            samples.add(ERRORS, &labels, totals.errors.into());
            samples.add(LATENCY, &labels, totals.time.as_secs_f64());
            samples.add(SLOWEST, &labels, totals.slowest.as_secs_f64());
        }
        let exit_code = match failure {
            Some(exit) => exit as u8,
            None => 0,
        };
        samples.add(EXIT, &[], exit_code.into());
        samples.add(RUN, &[], self.began.elapsed().as_secs_f64());
        samples.add(
            ENDED,
            &[],
            UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_secs_f64()
                .floor(),
        );
        if let Err(cause) = files::write_atomically(file, samples.to_text().as_bytes()) {
            log::warn!("cannot write the metrics to {}: {cause}", file.display());
        }
    }
}

/// Each gauge's values, by their labels as they are written.
#[derive(Clone, Default)]
struct Samples(BTreeMap<Gauge, BTreeMap<String, f64>>);

impl Samples {
    fn add(&mut self, gauge: Gauge, labels: &[(&str, &str)], value: f64) {
        let pairs: Vec<_> = labels
            .iter()
            .map(|(name, value)| format!("{name}=\"{}\"", escape(value)))
            .collect();
        let labels = if pairs.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", pairs.join(","))
        };
        *self.0.entry(gauge).or_default().entry(labels).or_default() += value;
    }

    fn to_text(&self) -> String {
        let mut text = String::new();
        for (Gauge { name, help }, samples) in &self.0 {
            text += &format!("# HELP volinit_{name} {help}\n# TYPE volinit_{name} gauge\n");
            for (labels, value) in samples {
                text += &format!("volinit_{name}{labels} {}\n", (value * 1e6).round() / 1e6);
            }
        }
        text
    }
}

fn escape(label: &str) -> String {
    label
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}
