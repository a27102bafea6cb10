//! Time: deadlines, pauses and step timings.

use std::fmt::{self, Display};
use std::time::{Duration, Instant, SystemTime};

/// Waiting goes through this, so that tests can run hours of it in no time.
pub trait Clock: Sync {
    fn now(&self) -> Instant;
    fn sleep(&self, pause: Duration);
    fn time_of_day(&self) -> SystemTime;
}

/// The real clock.
pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, pause: Duration) {
        std::thread::sleep(pause);
    }

    fn time_of_day(&self) -> SystemTime {
        SystemTime::now()
    }
}

/// When waiting must end, which may be never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    end: Option<Instant>,
    paging: Option<Paging>,
}

/// The time that each page of a list gets, and when the whole list must end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Paging {
    each: Duration,
    end: Option<Instant>,
}

impl Deadline {
    pub const NEVER: Self = Self::at(None);

    const fn at(end: Option<Instant>) -> Self {
        Self { end, paging: None }
    }

    pub fn after(now: Instant, limit: Duration) -> Self {
        Self::at(now.checked_add(limit))
    }

    pub fn left(self, now: Instant) -> Duration {
        match self.end {
            Some(end) => end.saturating_duration_since(now),
            None => Duration::MAX,
        }
    }

    pub fn passed(self, now: Instant) -> bool {
        self.left(now).is_zero()
    }

    /// This deadline, or `limit` from now if that comes first.
    #[must_use]
    pub fn within(self, now: Instant, limit: Duration) -> Self {
        Self::after(now, self.left(now).min(limit))
    }

    /// As [`Self::within`], but each page of a list gets `limit` anew.
    #[must_use]
    pub fn within_each_page(self, now: Instant, limit: Duration) -> Self {
        Self {
            paging: Some(Paging {
                each: limit,
                end: self.end,
            }),
            ..self.within(now, limit)
        }
    }

    /// The deadline of a list's next page, once one has arrived.
    #[must_use]
    pub fn for_next_page(self, now: Instant) -> Self {
        match self.paging {
            Some(Paging { each, end }) => Self::at(end).within_each_page(now, each),
            None => self,
        }
    }
}

/// Within a quarter either side of `pause`, so that a fleet does not move in step.
pub(crate) fn jitter(pause: Duration) -> Duration {
    pause.mul_f32(0.75 + fastrand::f32() / 2.0)
}

/// Since 1970.
pub(crate) fn as_millis(time: SystemTime) -> u64 {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH);
    since_1970.unwrap_or_default().as_millis() as u64
}

/// How long ago, for a person.
pub(crate) fn age_of(moment: Option<SystemTime>) -> String {
    let Some(moment) = moment else {
        return "an unknown time".into();
    };
    let seconds = moment.elapsed().unwrap_or_default().as_secs();
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

/// A duration as the log shows it.
pub struct Took(pub Duration);

impl Display for Took {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_millis() {
            millis @ ..1000 => write!(f, "{millis} ms"),
            millis => write!(f, "{}.{} s", millis / 1000, millis % 1000 / 100),
        }
    }
}

/// How long each step of one volume's run took.
#[derive(Clone, Debug)]
pub struct Timings {
    last: Instant,
    pub steps: Vec<(&'static str, Duration)>,
}

impl Timings {
    pub fn start(now: Instant) -> Self {
        Self {
            last: now,
            steps: Vec::new(),
        }
    }

    /// Ends `step`, which began when the one before it ended.
    pub fn finish(&mut self, step: &'static str) -> Took {
        self.finish_at(step, Instant::now())
    }

    pub fn finish_at(&mut self, step: &'static str, now: Instant) -> Took {
        let took = now.saturating_duration_since(self.last);
        self.last = now;
        match self.steps.iter_mut().find(|(name, _)| *name == step) {
            Some((_, total)) => *total += took,
            None => self.steps.push((step, took)),
        }
        Took(took)
    }
}
