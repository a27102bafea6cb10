//! Paces a wait: a line that keeps moving on a terminal, and plain log lines anywhere else.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use crate::cloud::{Cloud, env};
use crate::error::Result;
use crate::logging::WaitLog;
use crate::steps::claim::Wait;

const FIRST_POLL: Duration = Duration::from_millis(200);
const LONGEST_POLL: Duration = Duration::from_secs(2);
/// With wrapping off, a long line stays one line, which can be erased.
const NO_WRAP: &str = "\x1b[?7l";
const WRAP: &str = "\x1b[?7h";
const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress<'a> {
    cloud: Cloud<'a>,
    began: Instant,
    poll: Duration,
    waiting: WaitLog,
}

impl<'a> Progress<'a> {
    pub fn new(cloud: Cloud<'a>) -> Self {
        Self {
            cloud,
            began: cloud.now(),
            poll: FIRST_POLL,
            waiting: WaitLog::default(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.cloud.now() - self.began
    }

    /// Pauses before the next look, or gives up at the deadline.
    pub fn wait(&mut self, wait: Wait) -> Result<()> {
        let is_watched = stderr().is_terminal() && env("TERM").is_none_or(|kind| kind != "dumb");
        if is_watched && log::log_enabled!(log::Level::Info) {
            let (reason, seconds) = (
                crate::text::printable(&wait.reason),
                self.elapsed().as_secs(),
            );
            let _ = write!(
                stderr(),
                "{NO_WRAP}[{}:{:02}] {reason}{WRAP}",
                seconds / 60,
                seconds % 60
            );
            self.cloud.pause(self.poll);
            let _ = write!(stderr(), "{ERASE_LINE}");
        } else {
            self.waiting.say(self.cloud.now(), &wait.reason);
            self.cloud.pause(self.poll);
        }
        self.poll = (self.poll * 2).min(LONGEST_POLL);
        if self.cloud.expired() {
            Err(wait.give_up())
        } else {
            Ok(())
        }
    }
}
