//! A cloud's allowance of calls, which long waits must not use up.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::note::Note;

/// A wait that begins this soon after another was to look again goes on from it, as after a unit's restart.
const SAME_WAIT_WITHIN: Duration = Duration::from_secs(60);
/// Runs that time out before they have paid must not pile up hours for a later one.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A wait's quick start is charged as this many calls at most. Paid in full, one troubled attach
/// would keep the node from looking at all for ten minutes.
const MOST_PUT_OFF: u32 = 4;

thread_local! {
    static UNPAID_CALLS: Cell<u32> = const { Cell::new(0) };
}

/// Counts one request of this thread, so that a look of several pages pays for each.
pub fn count_call() {
    UNPAID_CALLS.set(UNPAID_CALLS.get().saturating_add(1));
}

/// How often a wait may call a cloud that allows few calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// So long, a wait keeps its usual pace.
    pub quick_for: Duration,
    /// After that, each call is paid for with this much time, or up to a fifth more.
    pub per_call: Duration,
}

/// One wait's part in a budget. Once it is long, it takes turns with the node's other long waits.
pub(crate) struct Allowance<'a> {
    budget: Budget,
    node: Option<&'a Spending>,
    /// A wait for a volume goes on from the node's last one. Any other always begins quickly.
    is_for_volume: bool,
    began: Option<Instant>,
    /// The calls of its quick start, which it leaves to a longer wait that it is a part of.
    put_off: u32,
}

impl<'a> Allowance<'a> {
    pub(crate) fn new(budget: Budget, node: Option<&'a Spending>, is_for_volume: bool) -> Self {
        Self {
            budget,
            node,
            is_for_volume,
            began: None,
            put_off: 0,
        }
    }

    /// Pays for this thread's calls since it last did, and returns how long it must then pause.
    pub(crate) fn pay(&mut self, now: Instant) -> Duration {
        let calls = UNPAID_CALLS.take();
        // A long wait does not become quick again because another has ended.
        let age = now - *self.began.get_or_insert(now);
        let mut budget = self.budget;
        budget.quick_for = budget.quick_for.saturating_sub(age);
        if calls == 0 || !(self.is_for_volume || budget.quick_for.is_zero()) {
            self.put_off = self.put_off.saturating_add(calls);
            return Duration::ZERO;
        }
        let alone = Spending::default();
        self.node.unwrap_or(&alone).pay(budget, calls, now)
    }

    /// For a pause of a wait that began earlier.
    pub(crate) fn count_from(&mut self, began: Instant) {
        self.began = Some(began);
    }

    /// For a wait that has ended well. One that never paused ends nothing.
    pub(crate) fn end(&self, now: Instant) {
        if let Some(node) = self.node.filter(|_| self.began.is_some()) {
            node.end(now);
        }
    }
}

impl Drop for Allowance<'_> {
    fn drop(&mut self) {
        UNPAID_CALLS.set(
            UNPAID_CALLS
                .get()
                .saturating_add(self.put_off.min(MOST_PUT_OFF)),
        );
    }
}

/// What a node's waits have spent.
#[derive(Default)]
pub struct Spending {
    spell: Mutex<Option<Spell>>,
    /// Shares it with the node's other runs: the spell's two times, in milliseconds since the boot.
    note: Option<Note<Vec<u64>>>,
}

/// One unbroken time of waiting.
#[derive(Clone, Copy)]
struct Spell {
    quick_until: Instant,
    paid_until: Instant,
}

impl Spending {
    pub(crate) fn of_this_node() -> Self {
        Self {
            spell: Mutex::default(),
            note: Some(Note::named("waiting")),
        }
    }

    fn pay(&self, budget: Budget, calls: u32, now: Instant) -> Duration {
        let mut kept = self.spell.lock().unwrap_or_else(PoisonError::into_inner);
        let latest = self.noted(now).or(*kept);
        let mut spell = match latest {
            Some(spell) if now < spell.paid_until + SAME_WAIT_WITHIN => spell,
            _ => Spell {
                quick_until: now + budget.quick_for,
                paid_until: now,
            },
        };
        spell.paid_until = spell.paid_until.max(now);
        if now >= spell.quick_until {
            // The extra keeps a fleet out of step, and makes up for the quick calls.
            spell.paid_until += (budget.per_call * calls).mul_f32(1.0 + fastrand::f32() / 5.0);
        }
        // Runs that gave up have not paid, and their debts would keep a new one from looking again.
        let longest = if kept.is_none() && latest.is_some() {
            budget.per_call
        } else {
            LONGEST_PAUSE
        };
        spell.paid_until = spell.paid_until.min(now + longest);
        *kept = Some(spell);
        self.write_note(spell, now);
        spell.paid_until - now
    }

    /// A wait has ended well, so the next one is quick again, unless another is still pausing.
    fn end(&self, now: Instant) {
        let mut kept = self.spell.lock().unwrap_or_else(PoisonError::into_inner);
        let latest = self.noted(now).or(*kept);
        if latest.is_some_and(|spell| spell.paid_until > now) {
            return;
        }
        *kept = None;
        if let Some(note) = &self.note {
            note.clear();
        }
    }

    fn noted(&self, now: Instant) -> Option<Spell> {
        let [quick_until, paid_until] = self.note.as_ref()?.read()?[..] else {
            return None;
        };
        let boot = now.checked_sub(uptime())?;
        Some(Spell {
            quick_until: boot.checked_add(Duration::from_millis(quick_until))?,
            paid_until: boot.checked_add(Duration::from_millis(paid_until))?,
        })
    }

    fn write_note(&self, spell: Spell, now: Instant) {
        if let Some(note) = &self.note
            && let Some(boot) = now.checked_sub(uptime())
        {
            let times = [spell.quick_until, spell.paid_until];
            note.write(&Vec::from(times.map(|at| (at - boot).as_millis() as u64)));
        }
    }
}

/// The time of day is often set during a boot, so the note does not go by it.
fn uptime() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_owed_has_a_limit() {
        let budget = Budget {
            quick_for: Duration::ZERO,
            per_call: Duration::from_secs(25),
        };
        let (spending, now) = (Spending::default(), Instant::now());
        let pauses = (0..100).map(|_| spending.pay(budget, 1, now));
        assert_eq!(pauses.max(), Some(LONGEST_PAUSE));
    }
}
