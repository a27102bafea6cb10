//! `--metrics-file`: how each volume stands and what the last run took, in Prometheus' text format.

mod volumes;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};

pub(crate) use self::volumes::{
    Standing, Subject, amend_standing, note_waiting, publish_meanwhile, watch_this_thread,
};
use crate::clock::Timings;
use crate::error::Exit;
use crate::files;
use crate::order::Order;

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
const VOLUME_EXIT: Gauge = Gauge {
    name: "volume_exit_code",
    help: "The exit code of the volume's last up or down.",
};
const MOUNTED: Gauge = Gauge {
    name: "volume_mounted",
    help: "Whether the volume is mounted, on a file system that lives.",
};
const FAULT: Gauge = Gauge {
    name: "volume_fault",
    help: "1 if its mount has died or is frozen, with the reason.",
};
const USED: Gauge = Gauge {
    name: "volume_used_bytes",
    help: "The space in use on its file system.",
};
const FREE: Gauge = Gauge {
    name: "volume_free_bytes",
    help: "The space that a service may still use.",
};
const WAITING: Gauge = Gauge {
    name: "volume_waiting",
    help: "1 while up waits for the volume, with the reason.",
};
const SIZE: Gauge = Gauge {
    name: "volume_size_bytes",
    help: "The size of the volume.",
};
const BACKUP_SUCCESS: Gauge = Gauge {
    name: "backup_last_success_timestamp_seconds",
    help: "When the last backup that succeeded began.",
};
const BACKUP_DEADLINE: Gauge = Gauge {
    name: "backup_deadline_timestamp_seconds",
    help: "When the next scheduled backup is overdue.",
};
const BACKUP_EXIT: Gauge = Gauge {
    name: "backup_exit_code",
    help: "The exit code of the volume's last backup.",
};
const ENDED: Gauge = Gauge {
    name: "run_end_timestamp_seconds",
    help: "When the run ended.",
};

/// The requests that this process has sent. They go out from deep inside each provider, so this is global.
static CALLS_SENT: Mutex<Samples> = Mutex::new(Samples(Vec::new()));

/// Waits begin deep inside a run too, and each rewrites the file.
static FILE: Mutex<Option<PathBuf>> = Mutex::new(None);

/// How one volume's backups stand. Times are in seconds since 1970.
pub(crate) struct BackupFigures {
    pub subject: Subject,
    pub last_success: Option<u32>,
    pub deadline: Option<u32>,
    pub exit_code: Option<u8>,
}

type BackupReader = Box<dyn Fn() -> Vec<BackupFigures> + Send + Sync>;

/// It is called for each write, since another run may have taken a backup meanwhile.
static BACKUP_READER: OnceLock<BackupReader> = OnceLock::new();

pub(crate) fn read_backups_with(reader: BackupReader) {
    BACKUP_READER.get_or_init(|| reader);
}

fn file() -> Option<PathBuf> {
    FILE.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

pub(crate) fn count_call(action: &str, took: Duration, failed: bool) {
    let mut all = CALLS_SENT.lock().unwrap_or_else(PoisonError::into_inner);
    let labels = [("action", action)];
    all.add(CALLS, &labels, 1.0);
    all.add(ERRORS, &labels, u8::from(failed).into());
    all.add(LATENCY, &labels, took.as_secs_f64());
    let slowest = all.value(SLOWEST, &labels);
    *slowest = slowest.max(took.as_secs_f64());
}

/// One run's figures, and the file that they go to.
pub(crate) struct Metrics {
    began: Instant,
    samples: Samples,
}

impl Metrics {
    /// Without a `file`, nothing is written.
    pub(crate) fn start(file: Option<PathBuf>) -> Self {
        *FILE.lock().unwrap_or_else(PoisonError::into_inner) = file;
        Self {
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

    /// Writes the file for a run that has ended.
    pub(crate) fn write(&self, failure: Option<Exit>) {
        let Some(file) = file() else { return };
        let mut samples = self.samples.clone();
        samples.add(EXIT, &[], failure.map_or(0, |exit| exit as u8).into());
        samples.add(RUN, &[], self.began.elapsed().as_secs_f64());
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        samples.add(ENDED, &[], now.as_secs_f64().floor());
        publish_or_warn(&file, Some(samples));
    }
}

/// For `watch`, which runs so often that its own figures would hide those of the boot.
pub(crate) fn publish_beside_latest_run() {
    if let Some(file) = file().filter(|file| !is_stream(file)) {
        publish_or_warn(&file, None);
    }
}

fn is_stream(file: &Path) -> bool {
    file.metadata().is_ok_and(|found| !found.is_file())
}

/// Metrics must not stop a boot.
fn publish_or_warn(file: &Path, this_run: Option<Samples>) {
    if let Err(cause) = publish(file, this_run) {
        log::warn!("cannot write the metrics to {}: {cause}", file.display());
    }
}

/// Replaces the file with every volume's standing, and the figures of this run or else of the latest.
fn publish(file: &Path, this_run: Option<Samples>) -> std::io::Result<()> {
    // Without the lock, a run could write a standing that another has changed since it was read.
    let _lock = volumes::lock();
    let latest_run = volumes::latest_run(file);
    let mut text = match this_run {
        Some(mut samples) => {
            let calls = CALLS_SENT.lock().unwrap_or_else(PoisonError::into_inner);
            samples.0.extend_from_slice(&calls.0);
            let text = samples.into_text();
            latest_run.write(&text);
            text
        }
        None => latest_run.read().unwrap_or_default(),
    };
    let mut samples = Samples::default();
    for (subject, standing) in volumes::all(file) {
        samples.add_volume(&subject, &standing);
    }
    for figures in BACKUP_READER.get().map(|read| read()).unwrap_or_default() {
        samples.add_backups(&figures);
    }
    text += &samples.into_text();
    files::write_output(file, text.as_bytes())
}

/// One value of a gauge, with its labels as they are written.
#[derive(Clone)]
struct Sample {
    gauge: Gauge,
    labels: String,
    value: f64,
}

#[derive(Clone, Default)]
struct Samples(Vec<Sample>);

impl Samples {
    fn add(&mut self, gauge: Gauge, labels: &[(&str, &str)], value: f64) {
        *self.value(gauge, labels) += value;
    }

    /// A new sample starts at 0.
    fn value(&mut self, gauge: Gauge, labels: &[(&str, &str)]) -> &mut f64 {
        let pairs: Vec<_> = labels
            .iter()
            .map(|(name, value)| format!("{name}=\"{}\"", escape(value)))
            .collect();
        let labels = if pairs.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", pairs.join(","))
        };
        let is_it = |sample: &Sample| sample.gauge == gauge && sample.labels == labels;
        let place = self.0.iter().position(is_it).unwrap_or(self.0.len());
        if place == self.0.len() {
            self.0.push(Sample {
                gauge,
                labels,
                value: 0.0,
            });
        }
        &mut self.0[place].value
    }

    fn add_volume(&mut self, subject: &Subject, standing: &Standing) {
        let labels = subject.labels();
        self.add(VOLUME_EXIT, &labels, standing.exit_code.into());
        self.add(MOUNTED, &labels, u8::from(standing.is_mounted).into());
        if let Some(gib) = standing.size_gib {
            self.add(SIZE, &labels, gib as f64 * f64::from(1 << 30));
        }
        if let Some((used, free)) = standing.used_and_free {
            self.add(USED, &labels, used as f64);
            self.add(FREE, &labels, free as f64);
        }
        for (gauge, reason) in [(WAITING, &standing.waits_for), (FAULT, &standing.fault)] {
            if let Some(reason) = reason {
                self.add(gauge, &[labels[0], labels[1], ("reason", reason)], 1.0);
            }
        }
    }

    fn add_backups(&mut self, figures: &BackupFigures) {
        for (gauge, value) in [
            (BACKUP_SUCCESS, figures.last_success),
            (BACKUP_DEADLINE, figures.deadline),
            (BACKUP_EXIT, figures.exit_code.map(u32::from)),
        ] {
            if let Some(value) = value {
                self.add(gauge, &figures.subject.labels(), value.into());
            }
        }
    }

    fn into_text(mut self) -> String {
        self.0
            .order_by(|one, other| (one.gauge, &one.labels).cmp(&(other.gauge, &other.labels)));
        let mut text = String::new();
        for samples in self.0.chunk_by(|one, other| one.gauge == other.gauge) {
            let Gauge { name, help } = samples[0].gauge;
            text += &format!("# HELP volinit_{name} {help}\n# TYPE volinit_{name} gauge\n");
            for Sample { labels, value, .. } in samples {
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
