//! Throttling slows all of a process's calls, not just the one that was refused. A budget slows its long waits.

#[path = "pace/budget.rs"]
mod budget;
#[path = "model/scheduler.rs"]
mod scheduler;

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use volinit::testing::cloud::{Cloud, CloudError, CloudSettings, Fault, Pace, registry};
use volinit::testing::{Clock, Deadline};

struct Stopwatch(Mutex<Instant>);

impl Clock for Stopwatch {
    fn now(&self) -> Instant {
        *self.0.lock().unwrap()
    }

    fn time_of_day(&self) -> std::time::SystemTime {
        std::time::UNIX_EPOCH
    }

    fn sleep(&self, pause: Duration) {
        *self.0.lock().unwrap() += pause;
    }
}

/// How long another thread's call is held back after each of five calls that fail with `fault`.
fn delays_after(fault: Fault) -> Vec<Duration> {
    let provider = (registry::named("local").unwrap().open)(
        &CloudSettings::default(),
        Path::new("/nonexistent"),
    )
    .unwrap();
    let (clock, pace) = (Stopwatch(Mutex::new(Instant::now())), Pace::default());
    let cloud = Cloud::new(&*provider, &clock, &pace, Deadline::NEVER);
    let round = |_| {
        cloud.try_once(|_, _| Err::<(), _>(CloudError::new(fault, "one action", "refused")));
        let refused_at = clock.now();
        let other = || cloud.call(|_, _| Ok(clock.now())).unwrap();
        std::thread::scope(|scope| scope.spawn(other).join().unwrap()) - refused_at
    };
    (0..5).map(round).collect()
}

#[test]
fn a_throttled_call_holds_back_the_others_and_longer_each_time() {
    let delays = delays_after(Fault::Throttled);
    assert!(delays[0] > Duration::from_millis(300), "{delays:?}");
    assert!(
        delays.is_sorted() && delays[4] > delays[0] * 8,
        "{delays:?}"
    );
}

#[test]
fn another_failure_holds_back_nothing() {
    assert_eq!(delays_after(Fault::Transient), [Duration::ZERO; 5]);
}
