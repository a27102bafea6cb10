//! A failed operation is acted on when it fails, and not once the descriptions have caught up.

use std::time::Duration;

use volinit::testing::backup::move_volumes;
use volinit::testing::cloud::{AttachmentState, VolumeState};
use volinit::testing::{Result, VolumeId};

use crate::history;
use crate::kind::Kind;
use crate::node::Machine;
use crate::operations::LASTING_FAILURE;
use crate::scheduler::Scheduler;
use crate::world::{Weather, World};

const TIMEOUT: Duration = Duration::from_secs(120);

fn storm() -> Weather {
    Weather {
        calm_at: Duration::MAX,
        ..Weather::default()
    }
}

/// One run for a member of a pool, and how long it took.
fn claim(seed: u64, world: World) -> (Result<VolumeId>, Duration, World) {
    let (world, spec, scheduler) = (world.shared(), history::spec(true, None), Scheduler::new(1));
    let mut endings = scheduler.run(|index| {
        fastrand::seed(seed);
        let machine = Machine::new(index, "a", &spec, &scheduler, &world);
        let ending = machine.run(TIMEOUT, |cloud| machine.claim(cloud, &spec));
        ending.unwrap().map(|volume| volume.unwrap().id)
    });
    (endings.remove(0), scheduler.elapsed(), World::out_of(world))
}

fn add(world: &mut World) -> VolumeId {
    world.add(Duration::ZERO, "a", history::tags(), VolumeState::Available)
}

#[test]
fn a_race_that_is_lost_in_the_operation_leads_to_another_volume_at_once() {
    let mut lost = 0;
    for seed in 0..50 {
        let mut world = World::new(seed, Weather::default(), Kind::WITH_OPERATIONS, 2);
        let (taken, free) = (add(&mut world), add(&mut world));
        let rival = Some(("i-rival", AttachmentState::Attaching));
        world.timeline(&taken).hold(Duration::ZERO, rival);

        let (claimed, took, world) = claim(seed, world);

        assert_eq!(claimed.unwrap(), free, "seed {seed}");
        assert!(took < Duration::from_secs(15), "seed {seed}: {took:?}");
        lost += usize::from(world.events.contains_key("races lost in an operation"));
    }
    assert!(lost > 0);
}

#[test]
fn an_operation_that_keeps_failing_ends_the_run_in_the_clouds_own_words() {
    for seed in 0..50 {
        let weather = Weather {
            lasting_failures: 1.0,
            ..storm()
        };
        let mut world = World::new(seed, weather, Kind::WITH_OPERATIONS, 1);
        add(&mut world);

        let (claimed, took, _) = claim(seed, world);

        let error = claimed.unwrap_err();
        assert!(
            error.what().contains(LASTING_FAILURE),
            "seed {seed}: {error}"
        );
        assert!(took < TIMEOUT / 2, "seed {seed}: {took:?}");
    }
}

#[test]
fn a_detach_waits_for_an_attach_that_no_description_shows_yet() {
    for seed in 0..20 {
        let mut world = World::new(seed, Weather::default(), Kind::WITH_BLIND_DETACH, 1);
        let id = add(&mut world);
        world.attach(Duration::ZERO, &id, "i-0", "a").unwrap();
        let (world, spec, scheduler) = (
            world.shared(),
            history::spec(false, None),
            Scheduler::new(1),
        );

        scheduler.run(|index| {
            fastrand::seed(seed);
            Machine::new(index, "a", &spec, &scheduler, &world).down(&id);
        });

        let volume = World::out_of(world).existing(Duration::MAX, &id).unwrap();
        assert!(volume.is_free(), "seed {seed}");
    }
}

#[test]
fn an_operation_that_fails_and_takes_effect_leads_to_no_second_volume() {
    let mut taken_effect = 0;
    for seed in 0..100 {
        let weather = Weather {
            calm_at: Duration::from_secs(3),
            passing_failures: 1.0,
            stuck_attachments: 1.0,
            ..storm()
        };
        let mut world = World::new(seed, weather, Kind::WITH_OPERATIONS, 2);
        add(&mut world);
        add(&mut world);

        let (_, _, world) = claim(seed, world);

        assert_eq!(world.violations, [""; 0], "seed {seed}");
        let event = "operations that failed and took effect";
        taken_effect += usize::from(world.events.contains_key(event));
    }
    assert!(taken_effect > 0);
}

#[test]
fn no_node_is_handed_a_volume_that_moved_during_its_attach() {
    let mut missed = 0;
    for seed in 0..40 {
        let weather = Weather {
            calm_at: Duration::from_secs(3),
            stuck_attachments: 1.0,
            ..storm()
        };
        let mut world = World::new(seed, weather, Kind::WITH_OPERATIONS, 1);
        let ids = [add(&mut world)];
        let (world, spec) = (world.shared(), history::spec(false, None));
        let scheduler = Scheduler::new(2);

        let successes = scheduler.run(|index| {
            fastrand::seed(seed);
            let machine = Machine::new(index, "a", &spec, &scheduler, &world);
            machine.run(TIMEOUT * 2, |cloud| match index {
                0 => machine.claim(cloud, &spec).is_ok(),
                _ => move_volumes(cloud, &machine, &ids, Some("b")).is_ok(),
            })
        });

        assert_ne!(successes, [Some(true); 2], "seed {seed}");
        let world = World::out_of(world);
        let mut past = world.volumes[&ids[0]].since(Duration::ZERO).iter();
        let has_arrived =
            past.any(|(_, old)| old.state_on("i-0") == Some(AttachmentState::Attached));
        missed += usize::from(has_arrived && successes[1] == Some(true));
    }
    assert!(missed > 0, "every move saw the attachment");
}
