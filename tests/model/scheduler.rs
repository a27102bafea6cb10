//! A virtual clock for blocking code. Each node is a thread, only one runs at a time, and the next to
//! run is the one that is due first. So a history depends on its seed alone.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const NOBODY: usize = usize::MAX;

thread_local! {
    /// This thread's node, and when its turn began.
    pub(crate) static TURN: Cell<(usize, Duration)> = Cell::default();
}

pub(crate) struct Scheduler {
    epoch: Instant,
    agenda: Mutex<Agenda>,
    running: AtomicUsize,
    threads: Vec<OnceLock<Thread>>,
}

#[derive(Default)]
struct Agenda {
    now: Duration,
    due: BinaryHeap<Reverse<(Duration, usize)>>,
}

impl Scheduler {
    pub(crate) fn new(nodes: usize) -> Arc<Self> {
        let due = (0..nodes)
            .map(|node| Reverse((Duration::ZERO, node)))
            .collect();
        Arc::new(Self {
            epoch: Instant::now(),
            agenda: Mutex::new(Agenda {
                now: Duration::ZERO,
                due,
            }),
            running: AtomicUsize::new(NOBODY),
            threads: (0..nodes).map(|_| OnceLock::new()).collect(),
        })
    }

    /// Runs `life` for every node, and returns when all have ended.
    pub(crate) fn run<T: Send>(&self, life: impl Fn(usize) -> T + Sync) -> Vec<T> {
        /// Passes the turn on even after a panic, so that a failure does not hang the rest.
        struct Turn<'a>(&'a Scheduler);
        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                self.0.pass_turn();
            }
        }
        thread::scope(|scope| {
            let life = &life;
            let start = |(node, slot): (usize, &OnceLock<Thread>)| {
                let body = move || {
                    self.await_turn(node);
                    let _turn = Turn(self);
                    life(node)
                };
                let handle = thread::Builder::new()
                    .stack_size(512 << 10)
                    .spawn_scoped(scope, body)
                    .unwrap();
                slot.set(handle.thread().clone()).unwrap();
                handle
            };
            let handles: Vec<_> = self.threads.iter().enumerate().map(start).collect();
            self.pass_turn();
            handles
                .into_iter()
                .map(|handle| handle.join().unwrap())
                .collect()
        })
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.agenda.lock().unwrap().now
    }

    pub(crate) fn now(&self) -> Instant {
        self.epoch + self.elapsed()
    }

    pub(crate) fn sleep(&self, node: usize, pause: Duration) {
        let wake = self.elapsed() + pause;
        self.agenda.lock().unwrap().due.push(Reverse((wake, node)));
        self.pass_turn();
        self.await_turn(node);
    }

    fn pass_turn(&self) {
        let mut agenda = self.agenda.lock().unwrap();
        let Some(Reverse((time, node))) = agenda.due.pop() else {
            return;
        };
        agenda.now = time;
        drop(agenda);
        if self.running.swap(node, Ordering::SeqCst) != node {
            self.threads[node].get().unwrap().unpark();
        }
    }

    fn await_turn(&self, node: usize) {
        while self.running.load(Ordering::SeqCst) != node {
            thread::park();
        }
        TURN.set((node, self.elapsed()));
    }
}
