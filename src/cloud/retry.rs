//! Retries, with one deadline and one pace for all of a process's calls.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::{
    CloudError, CloudResult, DESCRIPTION_LAG, Disks, Fault, Instance, InstanceQuery, Node, Profile,
    Provider, Snapshot, TagFilter, Tags, Volume, VolumeOptions,
};
use crate::budget::{Allowance, Spending};
use crate::clock::{Clock, Deadline, jitter};
use crate::error::Exit;
use crate::identity::VolumeId;
use crate::logging::WaitLog;
use crate::metrics;
use crate::wait::{Polling, Waiter};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const FIRST_THROTTLED_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_THROTTLED_PAUSE: Duration = Duration::from_secs(10);
/// How long a new role or policy is given to take effect.
const DENIAL_GRACE: Duration = Duration::from_secs(20);
/// How long a person is kept waiting for an answer, or for the next page of one.
const PERSON_TIME: Duration = Duration::from_secs(15);
/// How long an undo may take, even after the deadline.
const CLEAN_UP_TIME: Duration = Duration::from_secs(60);

/// Holds back every thread once one of them is throttled, and longer each time that it recurs.
#[derive(Default)]
pub struct Pace {
    hold: Mutex<Option<Hold>>,
    turn: Mutex<()>,
    /// What the node's waits have spent of the cloud's budget.
    spending: Spending,
}

/// The latest pause that throttling caused, and how many came in a row before it.
#[derive(Clone, Copy)]
struct Hold {
    until: Instant,
    streak: u32,
}

impl Pace {
    pub(crate) fn of_this_node() -> Self {
        Self {
            hold: Mutex::default(),
            turn: Mutex::default(),
            spending: Spending::of_this_node(),
        }
    }

    /// The streak outlives one call, so that a caller who starts over does not speed up again.
    fn throttled(&self, now: Instant) -> Duration {
        let mut hold = self.hold.lock().unwrap_or_else(PoisonError::into_inner);
        let streak = match *hold {
            // Another thread has met the same throttling.
            Some(last) if now < last.until => last.streak,
            Some(last) if now < last.until + LONGEST_THROTTLED_PAUSE => last.streak + 1,
            _ => 0,
        };
        let pause = backoff(FIRST_THROTTLED_PAUSE, LONGEST_THROTTLED_PAUSE, streak);
        *hold = Some(Hold {
            until: now + pause,
            streak,
        });
        pause
    }

    fn delay(&self, now: Instant) -> Duration {
        match *self.hold.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(hold) => hold.until.saturating_duration_since(now),
            None => Duration::ZERO,
        }
    }
}

/// Which failed attempts are made again. This has no bearing on how long one attempt may take.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Retries {
    /// Every one whose fault may pass.
    All,
    /// Only one that surely had no effect.
    Harmless,
    None,
}

/// A provider, with the time that may be spent on it. Every call goes through [`Cloud::call`].
#[derive(Clone, Copy)]
pub struct Cloud<'a> {
    provider: &'a dyn Provider,
    pub clock: &'a dyn Clock,
    pub deadline: Deadline,
    /// Where this machine keeps what must outlast a reboot. A model has no such place.
    pub(crate) state_dir: Option<&'a Path>,
    pace: &'a Pace,
    denial_grace: Duration,
    retries: Retries,
    /// No attempt begins after this, although one that is under way has until the deadline.
    last_retry: Deadline,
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
            state_dir: None,
            pace,
            denial_grace: DENIAL_GRACE,
            retries: Retries::All,
            last_retry: Deadline::NEVER,
        }
    }

    /// The same time and pace, spent on another provider.
    #[must_use]
    pub fn through(self, provider: &'a dyn Provider) -> Self {
        Self { provider, ..self }
    }

    /// Set where `--no-attach` names a disk as this machine sees it. It makes no call.
    pub fn without_api(self) -> Option<Self> {
        Some(self.through(self.provider.without_api()?))
    }

    /// Gives up after `limit`, or at the deadline if that comes first.
    #[must_use]
    pub fn within(self, limit: Duration) -> Self {
        Self {
            deadline: self.deadline.within(self.now(), limit),
            ..self
        }
    }

    /// Gives up on a cloud that fails after `limit`, but waits on for one that is slow.
    #[must_use]
    pub fn retrying_for(self, limit: Duration) -> Self {
        Self {
            last_retry: Deadline::after(self.now(), limit),
            ..self
        }
    }

    /// As [`Self::within`], but a list may take longer as long as its pages keep coming.
    #[must_use]
    pub fn within_each_page(self, limit: Duration) -> Self {
        Self {
            deadline: self.deadline.within_each_page(self.now(), limit),
            ..self
        }
    }

    /// Has `limit` of its own, whatever the deadline was.
    #[must_use]
    pub fn with_new_deadline(self, limit: Duration) -> Self {
        Self {
            deadline: Deadline::after(self.now(), limit),
            ..self
        }
    }

    /// For a permission that the user need not have granted: a denial is final at once.
    #[must_use]
    pub fn if_possible(self) -> Self {
        Self {
            denial_grace: Duration::ZERO,
            ..self
        }
    }

    /// For a question that a person has asked, who should not wait for the whole deadline.
    #[must_use]
    pub fn for_person(self) -> Self {
        self.within_each_page(PERSON_TIME).if_possible()
    }

    /// For undoing what a failed run has done, which must happen even after the deadline.
    #[must_use]
    pub fn for_clean_up(self) -> Self {
        self.with_new_deadline(CLEAN_UP_TIME).if_possible()
    }

    /// For removing a leftover that does no harm if it stays. It has time enough to be listed.
    #[must_use]
    pub fn for_tidying(self) -> Self {
        self.with_new_deadline(DESCRIPTION_LAG).if_possible()
    }

    /// For a call that must not be repeated blindly: only one that surely had no effect is retried.
    #[must_use]
    pub fn at_most_once(self) -> Self {
        Self {
            retries: Retries::Harmless,
            ..self
        }
    }

    /// For a caller with a loop of its own: any failure is final, but a slow answer is waited for.
    #[must_use]
    pub fn without_retries(self) -> Self {
        Self {
            retries: Retries::None,
            ..self
        }
    }

    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    pub fn expired(&self) -> bool {
        self.deadline.passed(self.now())
    }

    /// A wait that ends at this deadline.
    pub fn waiter(&self, polling: Polling) -> Waiter<'a> {
        Waiter::new(self.clock, self.deadline, polling)
            .within_budget(self.profile().budget, Some(&self.pace.spending))
    }

    /// Whether `error`, which first came this long ago, may be of a permission that is still spreading.
    pub fn excuses_denial(&self, error: &CloudError, age: Duration) -> bool {
        error.fault() == Fault::Denied && !error.is_lasting() && age < self.denial_grace
    }

    /// Keeps this run's other threads from a change that the cloud takes only one at a time.
    pub(crate) fn take_turn(&self) -> MutexGuard<'a, ()> {
        self.pace
            .turn
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.left(self.now())
    }

    /// Makes one attempt at a call whose answer can wait, unless calls are being held back.
    pub fn try_once<T>(
        &self,
        attempt: impl FnMut(&dyn Provider, Deadline) -> CloudResult<T>,
    ) -> Option<T> {
        if !self.pace.delay(self.now()).is_zero() {
            return None;
        }
        let answer = self.without_retries().call(attempt);
        answer.inspect_err(|error| log::debug!("{error}")).ok()
    }

    /// Makes a call, and repeats it while its fault may pass and time remains.
    pub fn call<T>(
        &self,
        mut attempt: impl FnMut(&dyn Provider, Deadline) -> CloudResult<T>,
    ) -> CloudResult<T> {
        let mut answer = None;
        self.repeat(&mut || {
            answer = Some(attempt(self.provider, self.deadline)?);
            Ok(())
        })?;
        Ok(answer.expect("an attempt has succeeded"))
    }

    /// The loop is not generic, so that the binary has it once and not for each call.
    fn repeat(&self, attempt: &mut dyn FnMut() -> CloudResult<()>) -> CloudResult<()> {
        let mut wait_log = WaitLog::default();
        let mut first_denial = None;
        let mut failures = 0;
        let budget = self.profile().budget;
        let mut allowance =
            budget.map(|budget| Allowance::new(budget, Some(&self.pace.spending), false));
        loop {
            self.clock.sleep(
                self.pace
                    .delay(self.now())
                    .min(self.deadline.left(self.now()))
                    .min(self.last_retry.left(self.now())),
            );
            let Err(error) = attempt() else {
                return Ok(());
            };
            let now = self.now();
            let mut pause = match error.fault() {
                Fault::Transient if self.retries == Retries::All => {
                    backoff(FIRST_PAUSE, LONGEST_PAUSE, failures)
                }
                Fault::Throttled => self.pace.throttled(now),
                Fault::Denied
                    if self.excuses_denial(&error, now - *first_denial.get_or_insert(now)) =>
                {
                    backoff(FIRST_THROTTLED_PAUSE, LONGEST_PAUSE, failures)
                }
                _ => return Err(error),
            };
            // An attempt with no time left would only replace this cause with "timed out".
            let left = self.deadline.left(now).min(self.last_retry.left(now));
            if self.retries == Retries::None || left < FIRST_PAUSE * 2 {
                return Err(error);
            }
            if let Some(allowance) = &mut allowance {
                pause = pause.max(allowance.pay(now));
            }
            metrics::note_waiting(Exit::Cloud);
            wait_log.say(now, &error.summary());
            self.clock.sleep(pause.min(left - FIRST_PAUSE));
            failures += 1;
        }
    }
}

/// What needs no call, and shorthands for the commonest calls.
impl<'a> Cloud<'a> {
    pub fn profile(&self) -> &'a Profile {
        self.provider.profile()
    }

    pub fn disks(&self) -> &'a dyn Disks {
        self.provider.disks()
    }

    pub fn can_create(&self) -> bool {
        self.provider.provisioning().is_ok()
    }

    pub fn require_snapshots(&self) -> CloudResult<()> {
        if self.profile().lacks_snapshots {
            return Err(CloudError::no_snapshots());
        }
        Ok(())
    }

    pub fn check_options(&self, options: &VolumeOptions) -> CloudResult<()> {
        self.provider.provisioning()?.check_options(options)
    }

    pub fn node(&self) -> CloudResult<Node> {
        self.call(|provider, deadline| provider.metadata()?.node(deadline))
    }

    pub fn standby_reason(&self) -> CloudResult<Option<String>> {
        self.call(|provider, deadline| provider.metadata()?.standby_reason(deadline))
    }

    pub fn list(&self, tags: &[TagFilter]) -> CloudResult<Vec<Volume>> {
        self.call(|provider, deadline| provider.volumes()?.list(tags, deadline))
    }

    pub fn describe(&self, id: &VolumeId) -> CloudResult<Option<Volume>> {
        self.call(|provider, deadline| provider.volumes()?.describe(id, deadline))
    }

    pub fn is_root_disk(&self, volume: &Volume) -> CloudResult<bool> {
        self.call(|provider, deadline| provider.volumes()?.is_root_disk(volume, deadline))
    }

    pub fn instances(&self, query: InstanceQuery<'_>) -> CloudResult<Vec<Instance>> {
        self.call(|provider, deadline| provider.account()?.instances(query, deadline))
    }

    pub fn set_tags(&self, id: &VolumeId, tags: &Tags) -> CloudResult<()> {
        self.call(|provider, deadline| provider.volumes()?.set_tags(id, tags, deadline))
    }

    pub fn remove_tags(&self, id: &VolumeId, keys: &[String]) -> CloudResult<()> {
        self.call(|provider, deadline| provider.volumes()?.remove_tags(id, keys, deadline))
    }

    pub fn delete(&self, id: &VolumeId) -> CloudResult<()> {
        self.call(|provider, deadline| provider.provisioning()?.delete(id, deadline))
    }

    pub fn snapshots(&self, tags: &[TagFilter]) -> CloudResult<Vec<Snapshot>> {
        self.call(|provider, deadline| provider.snapshots()?.list(tags, deadline))
    }

    pub fn snapshots_of(&self, volumes: &[VolumeId]) -> CloudResult<Vec<Snapshot>> {
        self.call(|provider, deadline| provider.snapshots()?.of_volumes(volumes, deadline))
    }

    pub fn describe_snapshot(&self, id: &str) -> CloudResult<Option<Snapshot>> {
        self.call(|provider, deadline| provider.snapshots()?.describe(id, deadline))
    }

    /// One that is gone already counts as deleted.
    pub fn delete_snapshot(&self, id: &str) -> CloudResult<()> {
        match self.call(|provider, deadline| provider.snapshots()?.delete(id, deadline)) {
            Err(error) if error.fault() == Fault::NotFound => Ok(()),
            deleted => deleted,
        }
    }

    /// The cloud's own account of why a volume failed, if one is to be had.
    pub fn failure_reason(&self, id: &VolumeId) -> Option<String> {
        let deadline = self.for_person().deadline;
        self.provider
            .volumes()
            .ok()?
            .failure_reason(id, deadline)
            .ok()?
    }
}

fn backoff(first: Duration, longest: Duration, failures: u32) -> Duration {
    jitter(first.saturating_mul(1 << failures.min(16)).min(longest))
}
