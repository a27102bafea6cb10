//! The real claim logic against a model of the cloud, on a virtual clock.
//!
//! `HISTORIES`, `RACES`, `RELAYS`, `BACKUPS`, `FIRST_SEED` and `FLEET` size the runs. With `RUST_LOG=debug`, a history shows its log.

mod addresses;
mod backups;
mod data;
mod history;
mod kind;
mod late_failures;
mod logging;
mod node;
mod operations;
mod scheduler;
mod snapshots;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use volinit::testing::IntentStore;
use volinit::testing::cloud::{AttachmentState, VolumeState};

use crate::history::Story;
use crate::kind::Kind;
use crate::node::Machine;
use crate::scheduler::Scheduler;
use crate::world::{Bucket, Weather, World};

/// A run in which one of these never happens has proved less than it claims.
const EXPECTED: &[&str] = &[
    "kills",
    "attaches that came late",
    "detaches that came late",
    "races lost in an operation",
    "operations that failed in passing",
    "operations that failed and took effect",
    "operations that failed for good",
    "operations denied",
    "operations that took long",
    "looks at an operation that cannot be seen",
    "runs that a failed operation ended",
    "attachments that a description hid",
    "names that were taken",
    "pauses for the budget",
    "volumes that down detached",
];
const EXPECTED_OF_RACES: &[&str] = &[
    "volumes that lost in their hold",
    "names used again after a delete",
];
const EXPECTED_OF_RELAYS: &[&str] = &[
    "detaches that named no holder",
    "detaches that came late",
    "detaches by hand before down",
    "detaches by hand during a slow look",
    "volumes found changing before a detach",
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| {
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    })
}

#[test]
fn the_invariants_hold_in_every_history() {
    play_all(Story::new, setting("HISTORIES", 1500), EXPECTED);
}

#[test]
fn they_hold_in_histories_too_rare_for_a_short_run() {
    // In the first two, a troubled attach runs up a debt of calls. In the last, a cancel arrives late.
    for seed in [5900, 12114, 47081] {
        let violations = Story::new(seed).play(seed).violations;
        assert!(violations.is_empty(), "seed {seed}: {violations:?}");
    }
}

#[test]
fn no_race_to_create_ends_in_a_split() {
    play_all(Story::race, setting("RACES", 400), EXPECTED_OF_RACES);
}

#[test]
fn a_detach_that_names_no_holder_takes_nothing_from_the_next() {
    play_all(Story::relay, setting("RELAYS", 200), EXPECTED_OF_RELAYS);
}

fn play_all(story_of: fn(u64) -> Story, count: u64, expected: &[&str]) {
    logging::start();
    let first = setting("FIRST_SEED", 0);
    let (mut failed, mut races, mut overfull) = (Vec::new(), 0, 0);
    let mut events = BTreeMap::<_, usize>::new();
    for seed in first..first + count {
        let story = story_of(seed);
        let ending = story.play(seed);
        races += u64::from(ending.relied_on_the_hold);
        for (event, times) in ending.events {
            *events.entry(event).or_default() += times;
        }
        overfull += u64::from(ending.has_overfull_pool);
        if !ending.violations.is_empty() {
            failed.push(format!(
                "seed {seed}: {:?}\n    {story:?}",
                ending.violations
            ));
        }
    }
    println!(
        "{count} histories, {} broke an invariant; {races} relied on the hold; \
         {overfull} pools got a member too many",
        failed.len()
    );
    for (event, times) in &events {
        println!("{times:>9} {event}");
    }
    assert!(
        failed.is_empty(),
        "{}",
        failed[..failed.len().min(8)].join("\n")
    );
    // A few histories are only asked for to read their logs.
    for event in expected.iter().filter(|_| count >= 200) {
        assert!(events.contains_key(event), "there were no {event}");
    }
}

#[test]
fn a_rerun_makes_no_twin_of_a_new_volume_that_a_killed_run_asked_for() {
    let spec = history::spec(false, Some(1));
    for seed in 0..50 {
        let longest_lag = Duration::from_secs(15);
        let weather = Weather {
            calm_at: Duration::from_secs(60),
            longest_lag,
            ..Weather::default()
        };
        let mut world = World::new(seed, weather, Kind::WITHOUT_TOKENS, 1);
        let created = Duration::from_secs(20);
        let id = world.add(created, "a", history::tags(), VolumeState::Available);
        world.attach(created, &id, "i-0", "a").unwrap();
        let (world, scheduler) = (world.shared(), Scheduler::new(1));
        let claimed = scheduler.run(|index| {
            fastrand::seed(seed);
            scheduler.sleep(index, created);
            let machine = Machine::new(index, "a", &spec, &scheduler, &world);
            machine.set(&id);
            machine.up(&spec).unwrap()
        });
        assert_eq!(
            (claimed, World::out_of(world).volumes.len()),
            (vec![Some(id)], 1),
            "seed {seed}"
        );
    }
}

#[test]
fn a_create_by_name_is_not_replayed_to_see_whether_its_volume_has_gone() {
    let spec = history::spec(false, Some(1));
    let world = World::new(0, Weather::default(), Kind::WITH_OPERATIONS, 1).shared();
    let scheduler = Scheduler::new(2);
    let claimed = scheduler.run(|index| {
        fastrand::seed(0);
        let machine = Machine::new(index, "a", &spec, &scheduler, &world);
        if index == 0 {
            return machine.up(&spec).unwrap();
        }
        // Someone deletes the new volume at once, and tags another.
        while machine.world().volumes.is_empty() {
            machine.pause(10, 10);
        }
        let (now, mut world) = (machine.elapsed(), machine.world());
        world.volumes.values_mut().for_each(|new| new.end(now));
        Some(world.add(now, "a", history::tags(), VolumeState::Available))
    });
    let world = World::out_of(world);
    assert_eq!((&claimed[0], world.volumes.len()), (&claimed[1], 2));
}

#[test]
fn a_fleet_claims_its_pool_about_as_fast_as_the_buckets_allow() {
    let size = setting("FLEET", 600) as usize;
    let mut world = World::new(
        setting("FIRST_SEED", 0),
        Weather::default(),
        Kind::WITH_TOKENS,
        size,
    );
    world.buckets.extend([
        ("describe", Bucket::new(100, 20)),
        ("attach", Bucket::new(50, 5)),
    ]);
    for _ in 0..size {
        world.add(Duration::ZERO, "a", history::tags(), VolumeState::Available);
    }
    let (world, spec, scheduler) = (
        world.shared(),
        history::spec(true, None),
        Scheduler::new(size),
    );
    let claimed = scheduler.run(|index| {
        fastrand::seed(index as u64);
        Machine::new(index, "a", &spec, &scheduler, &world)
            .up(&spec)
            .unwrap()
            .unwrap()
    });

    let world = World::out_of(world);
    let attempts = world.attach_attempts as f64 / size as f64;
    let (took, floor) = (
        scheduler.elapsed().as_secs_f64(),
        (size as f64 - 50.0) / 5.0,
    );
    let calls = world.calls as f64 / size as f64;
    println!(
        "{size} nodes: {attempts:.2} attach attempts and {calls:.1} calls each, {took:.0} s against {floor:.0} s"
    );
    assert_eq!(world.violations, [""; 0]);
    assert_eq!(BTreeSet::from_iter(claimed).len(), size);
    assert!(attempts <= 2.0 && took <= 1.5 * floor);
}

/// A node waits for a volume that is released after `held`, of which it is detaching for the last
/// `detach`. Returns how long it took to ask for the volume, and how many calls it made in all.
fn wait_for_holder(seed: u64, held: Duration, detach: Duration) -> (Duration, u64) {
    let mut world = World::new(seed, Weather::default(), Kind::WITH_TOKENS, 1);
    let id = world.add(Duration::ZERO, "a", history::tags(), VolumeState::Available);
    let timeline = world.timeline(&id);
    timeline.hold(Duration::ZERO, Some(("i-old", AttachmentState::Attached)));
    if !detach.is_zero() {
        timeline.hold(held - detach, Some(("i-old", AttachmentState::Detaching)));
    }
    timeline.hold(held, None);
    let (world, spec) = (world.shared(), history::spec(false, None));
    let scheduler = Scheduler::new(1);
    scheduler.run(|index| {
        fastrand::seed(held.as_millis() as u64);
        Machine::new(index, "a", &spec, &scheduler, &world)
            .up(&spec)
            .unwrap()
    });
    let world = World::out_of(world);
    let reaction = world.volumes[&id].next_change(held).unwrap() - held;
    (reaction, world.calls as u64)
}

#[test]
fn a_held_volume_is_asked_for_soon_after_its_release_and_with_few_calls() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut wait_for = |held: Duration| {
        let (reaction, calls) = wait_for_holder(random.u64(..), held, Duration::ZERO);
        // One call finds it held, one finds it free, and one attaches it.
        assert!(calls - 3 <= held.as_secs() / 2, "{calls} calls in {held:?}");
        reaction
    };
    let mut early: Vec<_> = (0..100)
        .map(|step| wait_for(Duration::from_millis(20_000 + step * 997)))
        .collect();
    early.sort();
    let late = (0..100)
        .map(|step| wait_for(Duration::from_millis(120_000 + step * 4999)))
        .max()
        .unwrap();
    println!(
        "reaction: {:?} at the median in the first two minutes, {late:?} at worst later",
        early[50]
    );
    assert!(early[50] <= Duration::from_millis(1500) && late <= Duration::from_secs(5));
}

#[test]
fn a_detach_is_watched_closely_but_not_for_long() {
    let (mut reactions, mut calls): (Vec<_>, Vec<_>) = (0..100)
        .map(|step| {
            let detach = Duration::from_millis(4000 + step * 40);
            wait_for_holder(step, detach + Duration::from_secs(1), detach)
        })
        .unzip();
    reactions.sort();
    calls.sort();
    println!("medians: {:?} and {} calls", reactions[50], calls[50]);
    // A call takes 160 ms on average here.
    assert!(reactions[50] <= Duration::from_millis(380) && calls[50] <= 11);

    let stuck = Duration::from_secs(600);
    let (_, calls) = wait_for_holder(1, stuck + Duration::from_secs(1), stuck);
    assert!(calls <= stuck.as_secs() * 2 / 5, "{calls} calls");
}
