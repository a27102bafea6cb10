//! The one way to wait for the cloud, the kernel or another run: say why, pause, and give up at the deadline.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use crate::budget::{Allowance, Budget, Spending};
use crate::clock::{Clock, Deadline, jitter};
use crate::error::{Error, Exit, Result};
use crate::logging::WaitLog;
use crate::metrics;
use crate::text::printable;

/// How often to look at a volume that is being created.
pub(crate) const CREATION_POLL: Duration = Duration::from_millis(700);
/// How often to look at a volume that another instance holds, at first.
pub(crate) const EAGER_POLL: Duration = Duration::from_millis(2200);
/// A holder that is shutting down lets go within this time, so it is watched more closely.
const EAGER_FOR: Duration = Duration::from_secs(120);
/// How often to look at a volume that is detaching. These looks span the 8 s that most detaches take.
const CLOSE_POLL: Duration = Duration::from_millis(200);
/// A detach that has just begun needs some seconds, so the pauses begin with this and shrink.
const FIRST_CLOSE_POLL: Duration = Duration::from_millis(2100);
const MAX_CLOSE_LOOKS: u32 = 26;
/// Close looks are allowed again after this long, so that a state that flickers cannot keep them up.
const CLOSE_LOOKS_RENEWAL: Duration = Duration::from_secs(75);

/// A wait that its budget holds back still looks once more, this long before the deadline.
const LAST_LOOK: Duration = Duration::from_secs(2);

/// With wrapping off, a long line stays one line, which can be erased.
const NO_WRAP: &str = "\x1b[?7l";
const WRAP: &str = "\x1b[?7h";
const ERASE_LINE: &str = "\r\x1b[K";

/// Something that may pass, and the error that it becomes if it does not.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    reason: String,
    outlook: Outlook,
    pub exit: Exit,
    fix: String,
}

/// How soon a wait should be over.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outlook {
    Unknown,
    /// Within seconds.
    Brief,
    /// The holder is letting go, and the service is down until this node notices.
    HandOver,
}

impl Wait {
    pub fn new(exit: Exit, reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            outlook: Outlook::Unknown,
            exit,
            fix: fix.into(),
        }
    }

    #[must_use]
    pub fn brief(self) -> Self {
        Self {
            outlook: Outlook::Brief,
            ..self
        }
    }

    /// For a wanted volume that is seen detaching.
    #[must_use]
    pub fn hand_over(self) -> Self {
        Self {
            outlook: Outlook::HandOver,
            ..self
        }
    }

    #[must_use]
    pub fn with_detail(mut self, detail: &str) -> Self {
        self.reason += &format!(" ({detail})");
        self
    }

    pub fn into_error(self) -> Error {
        Error::new(self.exit, self.reason).fix(self.fix)
    }

    fn give_up(self) -> Error {
        self.into_error().at("gave up at the --timeout")
    }
}

/// How often a wait looks again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Polling {
    /// For a volume to come free at boot. A whole fleet shares the account's request budget.
    Claim,
    /// For an attachment at boot. The kernel announces the disk, so looks at the cloud can be rare.
    Attach,
    Detach,
    /// For the end of an operation that the cloud has accepted.
    Operation,
    /// For a change that is often made within a moment, in a cloud with calls to spare.
    QuickChange,
    /// For a command that a person watches. A terminal gets one line that keeps moving.
    Command,
    Every(Duration),
}

/// Paces one wait, keeps the log informed, and ends it at the deadline.
pub struct Waiter<'a> {
    clock: &'a dyn Clock,
    deadline: Deadline,
    polling: Polling,
    began: Instant,
    pauses: u32,
    /// When the latest pause ended, and how long the look before that pause took.
    resumed: Instant,
    previous_look: Duration,
    /// How many close looks were taken in a row, and when the last of them was.
    close_looks: u32,
    looked_closely: Instant,
    /// The pause before the next close look.
    close_pause: Duration,
    allowance: Option<Allowance<'a>>,
    log: WaitLog,
}

impl<'a> Waiter<'a> {
    pub fn new(clock: &'a dyn Clock, deadline: Deadline, polling: Polling) -> Self {
        Self {
            clock,
            deadline,
            polling,
            began: clock.now(),
            pauses: 0,
            resumed: clock.now(),
            previous_look: Duration::ZERO,
            close_looks: 0,
            looked_closely: clock.now(),
            close_pause: CLOSE_POLL,
            allowance: None,
            log: WaitLog::default(),
        }
    }

    #[must_use]
    pub fn within_budget(mut self, budget: Option<Budget>, node: Option<&'a Spending>) -> Self {
        let is_for_volume = self.polling == Polling::Claim;
        self.allowance = budget.map(|budget| Allowance::new(budget, node, is_for_volume));
        self
    }

    /// For a wait that has ended well, so that the node's next one may be quick.
    pub fn succeed(&self) {
        if let Some(allowance) = &self.allowance {
            allowance.end(self.clock.now());
        }
    }

    pub fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// For one more pause of a wait that began earlier.
    #[must_use]
    pub fn since(mut self, began: Instant) -> Self {
        if let Some(allowance) = &mut self.allowance {
            allowance.count_from(began);
        }
        self
    }

    pub fn elapsed(&self) -> Duration {
        self.clock.now() - self.began
    }

    /// Pauses before the next look, or fails with `wait` at the deadline.
    pub fn wait(&mut self, wait: Wait) -> Result<()> {
        let clock = self.clock;
        self.watch(wait, |pause| {
            clock.sleep(pause);
            Ok(None::<()>)
        })?;
        Ok(())
    }

    /// As [`Self::wait`], but spends the pause in `watch`, which may end it early with a value.
    pub fn watch<T>(
        &mut self,
        wait: Wait,
        watch: impl FnOnce(Duration) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if self.is_out_of_time() {
            return Err(wait.give_up());
        }
        let mut pause = self.next_pause(wait.outlook);
        // A look that the deadline cuts short would fail, and its error would hide this reason.
        let left = self.deadline.left(self.clock.now());
        if left < pause + self.time_for_a_look() {
            pause = left;
        }
        let found = if self.polling == Polling::Command && is_watched() {
            self.show_moving_line(&wait.reason);
            let found = watch(pause);
            let _ = write!(stderr(), "{ERASE_LINE}");
            found?
        } else {
            metrics::note_waiting(wait.exit);
            self.log.say(self.clock.now(), &wait.reason);
            watch(pause)?
        };
        self.resumed = self.clock.now();
        if found.is_none() && self.is_out_of_time() {
            return Err(wait.give_up());
        }
        Ok(found)
    }

    /// Pauses without a word, for a wait whose end is no failure. False if the time was already up.
    pub fn pause(&mut self) -> bool {
        let has_time = !self.is_out_of_time();
        let pause = self.next_pause(Outlook::Unknown);
        self.clock.sleep(pause);
        has_time
    }

    fn is_out_of_time(&self) -> bool {
        self.deadline.passed(self.clock.now())
    }

    /// Goes by the quicker of the last two looks, since one alone may have met a passing fault.
    fn time_for_a_look(&mut self) -> Duration {
        let latest = self.clock.now() - self.resumed;
        let usual = latest.min(self.previous_look);
        self.previous_look = latest;
        usual * 3 / 2
    }

    /// Whether one more close look is allowed. A detach can be stuck for hours.
    fn take_close_look(&mut self) -> bool {
        if self.close_looks == MAX_CLOSE_LOOKS {
            return false;
        }
        self.close_looks += 1;
        self.looked_closely = self.clock.now();
        true
    }

    fn next_pause(&mut self, outlook: Outlook) -> Duration {
        let is_brief = outlook == Outlook::Brief;
        let is_close = outlook == Outlook::HandOver && self.take_close_look();
        if outlook != Outlook::HandOver
            && self.clock.now() - self.looked_closely >= CLOSE_LOOKS_RENEWAL
        {
            self.close_looks = 0;
        }
        let close_pause = self.close_pause;
        self.close_pause = match outlook {
            Outlook::HandOver => CLOSE_POLL.max(close_pause / 3),
            _ => FIRST_CLOSE_POLL,
        };
        let interval = match self.polling {
            Polling::Claim if is_close => close_pause,
            Polling::Claim if self.elapsed() >= EAGER_FOR => Duration::from_millis(3600),
            Polling::Claim if is_brief => CREATION_POLL,
            Polling::Claim => EAGER_POLL,
            Polling::Attach if is_brief => Duration::from_secs(1),
            // Most attachments end within 4 s, and then cost no further call.
            Polling::Attach => Duration::from_secs(6),
            Polling::Detach => self.doubling(Duration::from_millis(250), Duration::from_secs(4)),
            Polling::Operation => self.doubling(Duration::from_millis(250), Duration::from_secs(2)),
            Polling::QuickChange => {
                self.doubling(Duration::from_millis(25), Duration::from_secs(1))
            }
            Polling::Command => self.doubling(Duration::from_millis(200), Duration::from_secs(2)),
            Polling::Every(interval) => interval,
        };
        self.pauses += 1;
        let left = self.deadline.left(self.clock.now());
        jitter(interval).max(self.pause_for_budget(left)).min(left)
    }

    fn pause_for_budget(&mut self, left: Duration) -> Duration {
        let Some(allowance) = &mut self.allowance else {
            return Duration::ZERO;
        };
        let owed = allowance.pay(self.clock.now());
        if left > LAST_LOOK * 2 {
            return owed.min(left - LAST_LOOK);
        }
        owed
    }

    fn doubling(&self, first: Duration, longest: Duration) -> Duration {
        first
            .saturating_mul(2_u32.saturating_pow(self.pauses))
            .min(longest)
    }

    fn show_moving_line(&self, reason: &str) {
        let seconds = self.elapsed().as_secs();
        let reason = printable(reason);
        let _ = write!(
            stderr(),
            "{NO_WRAP}[{}:{:02}] {reason}{WRAP}",
            seconds / 60,
            seconds % 60
        );
    }
}

/// Whether the log goes to a terminal that can redraw a line.
fn is_watched() -> bool {
    let is_dumb = std::env::var_os("TERM").is_some_and(|kind| kind == "dumb");
    stderr().is_terminal() && !is_dumb && log::log_enabled!(log::Level::Info)
}
