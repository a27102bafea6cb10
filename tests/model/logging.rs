//! The log of a history, in which each line has its virtual time and its actor.

use log::{Log, Metadata, Record};

use crate::scheduler::TURN;

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let (node, now) = TURN.get();
        println!("{:.1} i-{node}: {}", now.as_secs_f64(), record.args());
    }

    fn flush(&self) {}
}

/// Only if `RUST_LOG` names a level. `trace` shows every call.
pub(crate) fn start() {
    if let Ok(level) = std::env::var("RUST_LOG") {
        log::set_max_level(level.parse().expect("RUST_LOG must be a level"));
        _ = log::set_logger(&Logger);
    }
}
