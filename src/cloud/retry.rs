//! Retries, with one deadline and one pace for all of a process's calls.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{CloudResult, Fault, Provider};
use crate::clock::{Clock, Deadline, jitter};
use crate::logging::WaitLog;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const FIRST_THROTTLED_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_THROTTLED_PAUSE: Duration = Duration::from_secs(10);
/// How long a new role or policy is given to take effect.
const DENIAL_GRACE: Duration = Duration::from_secs(20);

/// Holds back every thread once one of them is throttled, and longer each time that it recurs.
#[derive(Default)]
pub struct Pace(Mutex<Option<Hold>>);

#[derive(Clone, Copy)]
struct Hold {
    until: Instant,
    streak: u32,
}

impl Pace {
    /// The streak outlives one call, so that a caller who starts over does not speed up again.
    fn throttled(&self, now: Instant) -> Duration {
        let mut hold = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let recent = hold.filter(|hold| now < hold.until + LONGEST_THROTTLED_PAUSE);
        let streak = recent.map_or(0, |hold| hold.streak + u32::from(now >= hold.until));
        let pause = backoff(FIRST_THROTTLED_PAUSE, LONGEST_THROTTLED_PAUSE, streak);
        *hold = Some(Hold {
            until: now + pause,
            streak,
        });
        pause
    }

    fn delay(&self, now: Instant) -> Duration {
        let hold = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        hold.map_or(Duration::ZERO, |hold| {
            hold.until.saturating_duration_since(now)
        })
    }
}

/// A provider, with the time that may be spent on it.
#[derive(Clone, Copy)]
pub struct Cloud<'a> {
    pub provider: &'a dyn Provider,
    pub clock: &'a dyn Clock,
    pub deadline: Deadline,
    pace: &'a Pace,
    denial_grace: Duration,
    retry_transient: bool,
}

impl<'a> Cloud<'a> {
    pub fn new(
        provider: &'a dyn Provider,
        clock: &'a dyn Clock,
        pace: &'a Pace,
        deadline: Deadline,
    ) -> Self {
        Self {
            provider,
            clock,
            deadline,
            pace,
            denial_grace: DENIAL_GRACE,
            retry_transient: true,
        }
    }

    /// Gives up after `limit`, or at the deadline if that comes first.
    #[must_use]
    pub fn within(self, limit: Duration) -> Self {
        Self {
            deadline: self.deadline.within(self.now(), limit),
            ..self
        }
    }

    /// Has `limit` of its own, for cleaning up after the deadline.
    #[must_use]
    pub fn with_new_deadline(self, limit: Duration) -> Self {
        Self {
            deadline: Deadline::after(self.now(), limit),
            ..self
        }
    }

    /// For a right that the user need not have granted: a denial is final at once.
    #[must_use]
    pub fn without_denial_retry(self) -> Self {
        Self {
            denial_grace: Duration::ZERO,
            ..self
        }
    }

    /// For a call that must not be repeated blindly: only one that surely had no effect is retried.
    #[must_use]
    pub fn at_most_once(self) -> Self {
        Self {
            retry_transient: false,
            ..self
        }
    }

    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    pub fn expired(&self) -> bool {
        self.deadline.passed(self.now())
    }

    /// Sleeps for about `pause`, but not past the deadline. False if that had passed already.
    pub fn pause(&self, pause: Duration) -> bool {
        let left = self.deadline.left(self.now());
        self.clock.sleep(jitter(pause).min(left));
        !left.is_zero()
    }

    /// Makes one attempt at a call whose answer can wait, unless calls are being held back.
    pub fn try_once<T>(
        &self,
        attempt: impl FnMut(&dyn Provider, Deadline) -> CloudResult<T>,
    ) -> Option<T> {
        let free_to_call = self.pace.delay(self.now()).is_zero();
        let answer = free_to_call.then(|| self.within(Duration::ZERO).call(attempt))?;
        answer.inspect_err(|error| log::debug!("{error}")).ok()
    }

    /// Makes a call, and repeats it while its fault may pass and time remains.
    pub fn call<T>(
        &self,
        mut attempt: impl FnMut(&dyn Provider, Deadline) -> CloudResult<T>,
    ) -> CloudResult<T> {
        let mut waiting = WaitLog::default();
        let mut first_denial = None;
        let mut failures = 0;
        loop {
            self.clock.sleep(
                self.pace
                    .delay(self.now())
                    .min(self.deadline.left(self.now())),
            );
            let error = match attempt(self.provider, self.deadline) {
                Err(error) => error,
                done => return done,
            };
            let now = self.now();
            let pause = match error.fault() {
                Fault::Transient if self.retry_transient => {
                    backoff(FIRST_PAUSE, LONGEST_PAUSE, failures)
                }
                Fault::Throttled => self.pace.throttled(now),
                Fault::Denied if now - *first_denial.get_or_insert(now) < self.denial_grace => {
                    backoff(FIRST_THROTTLED_PAUSE, LONGEST_PAUSE, failures)
                }
                _ => return Err(error),
            };
            // An attempt with no time left would only replace this cause with "timed out".
            let left = self.deadline.left(now);
            if left < FIRST_PAUSE * 2 {
                return Err(error);
            }
            waiting.say(now, &error.summary());
            self.clock.sleep(pause.min(left - FIRST_PAUSE));
            failures += 1;
        }
    }
}

fn backoff(first: Duration, longest: Duration, failures: u32) -> Duration {
    jitter(first.saturating_mul(1 << failures.min(16)).min(longest))
}
