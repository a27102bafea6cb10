//! A service with two volumes, its backups, and the people and disasters that replace those volumes.

mod disasters;
mod judge;
mod operator;
mod premises;
mod service;
mod story;

use std::collections::BTreeMap;
use std::thread;

use self::story::Story;
use crate::setting;

/// The tables of the config. Each is also the value of its volume's tag `role`.
const TABLES: [&str; 2] = ["data", "wal"];

/// A run in which one of these never happens has proved less than it claims.
const EXPECTED: &[&str] = &[
    "services started",
    "starts refused for another moment",
    "starts refused for other data",
    "volumes that a node restored",
    "sets taken",
    "sets pruned",
    "sets pruned abroad",
    "sets taken in doubt",
    "sets deleted by hand",
    "joint calls",
    "snapshots copied",
    "deletions that a lock stopped",
    "restores",
    "restores that abandoned a node",
    "restores abroad",
    "restores that finished another",
    "moves",
    "moves called off",
    "takeovers",
    "drafts made void",
    "untags denied",
    "kills",
    "volumes lost",
    "blanks that took the tags",
    "clones that took the tags",
    "nodes that stopped answering",
    "regions lost",
    "names that were taken",
    "attaches that came late",
    "operations that took long",
    "operations that failed in passing",
];

#[derive(Default)]
struct Tally {
    events: BTreeMap<&'static str, usize>,
    failures: BTreeMap<u64, String>,
}

impl Tally {
    fn of(seeds: impl Iterator<Item = u64>) -> Self {
        let mut tally = Self::default();
        for seed in seeds {
            let world = Story::new(seed).play();
            tally.add(Self {
                events: world.events,
                failures: world
                    .violations
                    .into_iter()
                    .take(1)
                    .map(|what| (seed, what))
                    .collect(),
            });
        }
        tally
    }

    fn add(&mut self, other: Self) {
        for (event, count) in other.events {
            *self.events.entry(event).or_default() += count;
        }
        self.failures.extend(other.failures);
    }

    fn assert_no_failure(&self) {
        for (seed, what) in self.failures.iter().take(20) {
            println!("seed {seed}: {what}");
        }
        assert_eq!(self.failures.len(), 0, "histories broke an invariant");
    }
}

#[test]
fn backups_outlast_histories_too_rare_for_a_short_run() {
    // In two, both volumes are cloned between a node's choices. In the last, only the newer set knows its lineages.
    Tally::of([50211, 70436, 91580].into_iter()).assert_no_failure();
}

#[test]
fn backups_outlast_every_history() {
    crate::logging::start();
    let (first, count) = (setting("FIRST_SEED", 0), setting("BACKUPS", 1000));
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut tally = Tally::default();
    thread::scope(|scope| {
        let shares = Vec::from_iter((0..cores).map(|core| {
            scope.spawn(move || Tally::of((first..first + count).skip(core).step_by(cores)))
        }));
        shares
            .into_iter()
            .for_each(|share| tally.add(share.join().unwrap()));
    });

    println!(
        "{count} histories, {} broke an invariant",
        tally.failures.len()
    );
    for (event, count) in &tally.events {
        println!("{count:>9} {event}");
    }
    tally.assert_no_failure();
    // A few histories are only asked for to read their logs.
    for event in EXPECTED.iter().filter(|_| count >= 500) {
        assert!(tally.events.contains_key(event), "there were no {event}");
    }
}
