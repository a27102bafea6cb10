//! The log: one line per event.

mod outlet;

use std::cell::RefCell;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use env_logger::Target;
use env_logger::fmt::Formatter;
use log::{Level, LevelFilter, Record};

use self::outlet::Outlet;
pub(crate) use self::outlet::{HeldLog, log_to_kernel};
use crate::clock::Took;
use crate::text::printable;

const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
/// A line may quote a reply, which may be megabytes long.
const MAX_LINE_BYTES: usize = 8 << 10;

thread_local! {
    static SUBJECT: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Starts the log at `level`, or as `RUST_LOG` says when no flag chose one.
pub fn init(level: Option<LevelFilter>) {
    let mut logger = env_logger::Builder::new();
    logger.filter_level(level.unwrap_or(LevelFilter::Info));
    if level.is_none()
        && let Ok(filters) = std::env::var("RUST_LOG")
    {
        logger.parse_filters(&keeping_errors(&filters));
    }
    logger.format(format).target(Target::Pipe(Box::new(Outlet)));
    // A second start keeps the first logger, which is what a caller wants.
    let _ = logger.try_init();
}

/// `RUST_LOG` may be meant for the service, and must not hide why a boot failed. So `off` means
/// `error`, and a pattern for the messages is dropped.
fn keeping_errors(filters: &str) -> String {
    let directives = filters.split('/').next().unwrap_or_default().split(',');
    let mut kept = Vec::new();
    for directive in directives {
        let mut parts: Vec<_> = directive.split('=').map(str::trim).collect();
        if parts
            .pop_if(|level| level.eq_ignore_ascii_case("off"))
            .is_some()
        {
            parts.push("error");
        }
        kept.push(parts.join("="));
    }
    kept.join(",")
}

/// Puts `name` before every line that this thread logs.
pub(crate) fn set_subject(name: &str) {
    SUBJECT.set(format!("{name}: "));
}

/// Writes `<PRIORITY>TEXT`, as syslog does. The [`Outlet`] decides where that goes.
fn format(line: &mut Formatter, record: &Record<'_>) -> io::Result<()> {
    // The HTTP and TLS crates trace raw requests, which hold secrets.
    if !record.target().starts_with("volinit") {
        return Ok(());
    }
    let (priority, severity) = match record.level() {
        Level::Error => (3, "error: "),
        Level::Warn => (4, "warning: "),
        Level::Info => (6, ""),
        Level::Debug | Level::Trace => (7, ""),
    };
    let mut text = SUBJECT.with_borrow(|subject| format!("{subject}{severity}{}", record.args()));
    // The end of a message says what to do, so a long one loses its middle.
    if text.len() > MAX_LINE_BYTES {
        let head_end = text.floor_char_boundary(MAX_LINE_BYTES / 2);
        let tail_start = text.ceil_char_boundary(text.len() - MAX_LINE_BYTES / 2);
        text.replace_range(head_end..tail_start, " [...] ");
    }
    write!(line, "<{priority}>{}", printable(&text))
}

/// Says what a wait is for when it starts or its reason changes, and again now and then.
#[derive(Default)]
pub(crate) struct WaitLog {
    began: Option<Instant>,
    said: Option<(String, Instant)>,
}

impl WaitLog {
    pub(crate) fn say(&mut self, now: Instant, reason: &str) {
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
    use super::keeping_errors;

    #[test]
    fn no_filter_turns_errors_off() {
        assert_eq!(keeping_errors("OFF"), "error");
        assert_eq!(
            keeping_errors("debug,volinit = off,a::handoff/text"),
            "debug,volinit=error,a::handoff"
        );
    }
}
