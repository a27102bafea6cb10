//! The log: one line per event.

mod outlet;

use std::cell::RefCell;
use std::time::{Duration, Instant};

use log::{Level, LevelFilter, Log, Metadata, Record};

pub use self::outlet::log_to_kernel;
use crate::clock::Took;

const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
/// A line may quote a reply, which may be megabytes long.
const MAX_LINE_BYTES: usize = 8 << 10;

thread_local! {
    static SUBJECT: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Starts the log at `level`, or as `RUST_LOG` says when no flag chose one.
pub fn init(level: Option<LevelFilter>) {
    let mut filter = env_filter::Builder::new();
    filter.filter_level(level.unwrap_or(LevelFilter::Info));
    if let (None, Ok(spec)) = (level, std::env::var("RUST_LOG")) {
        // A value meant for another program must not stop a boot.
        let _ = filter.try_parse(&spec);
    }
    let filter = filter.build();
    log::set_max_level(filter.filter().max(LevelFilter::Error));
    // A second start keeps the first logger, which is what a caller wants.
    let _ = log::set_boxed_logger(Box::new(Logger(filter)));
}

/// Puts `name` before every line that this thread logs.
pub fn set_subject(name: &str) {
    SUBJECT.set(format!("{name}: "));
}

/// Escapes control characters, so that a tag cannot forge a line or drive a terminal.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

struct Logger(env_filter::Filter);

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // The HTTP and TLS crates trace raw requests, which hold secrets.
        metadata.target().starts_with("volinit")
            && (metadata.level() == Level::Error || self.0.enabled(metadata))
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let severity = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            _ => "",
        };
        let mut text =
            SUBJECT.with_borrow(|subject| format!("{subject}{severity}{}", record.args()));
        // The end of a message says what to do, so the middle goes.
        if text.len() > MAX_LINE_BYTES {
            let keep = MAX_LINE_BYTES / 2;
            text.replace_range(
                text.floor_char_boundary(keep)..text.ceil_char_boundary(text.len() - keep),
                " [...] ",
            );
        }
        outlet::write(record.level(), &printable(&text));
    }

    fn flush(&self) {}
}

/// Says what a wait is for when it starts or its reason changes, and again now and then.
#[derive(Default)]
pub struct Waiting {
    began: Option<Instant>,
    said: Option<(String, Instant)>,
}

impl Waiting {
    pub fn say(&mut self, now: Instant, reason: &str) {
        let began = *self.began.get_or_insert(now);
        match &self.said {
            Some((said, at)) if said == reason && now - *at < REMINDER_INTERVAL => return,
            Some((said, _)) if said == reason => {
                log::info!("still waiting after {}: {reason}", Took(now - began))
            }
            _ => log::info!("waiting: {reason}"),
        }
        self.said = Some((reason.to_owned(), now));
    }
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(
            printable("é\nvolinit: ok\x1b[2J"),
            "é\\nvolinit: ok\\u{1b}[2J"
        );
    }
}
