//! No node changes an address without holding the volume.
//!
//! One volume passes from node to node, and each has it torn away at a random moment, often while it
//! is still retrying. The name is the address that can be stolen, so that is the one modelled.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::IpNet;
use volinit::testing::cloud::*;
use volinit::testing::{Clock, Deadline, Error, Exit, Pointer, VolumeId};

use crate::kind::Kind;
use crate::node::{Machine, unless_killed};
use crate::scheduler::Scheduler;
use crate::world::{Weather, World};
use crate::{history, setting};

const NODES: usize = 3;
/// Each node's turn starts this long after the one before.
const TURN: Duration = Duration::from_secs(30);

impl Addresses for Machine {
    fn own_ip(&self, _: Deadline) -> CloudResult<IpAddr> {
        Ok(Ipv4Addr::LOCALHOST.into())
    }

    fn subnet(&self, _: &str, _: Deadline) -> CloudResult<Option<IpNet>> {
        Ok(None)
    }

    fn look(&self, _: &Address, deadline: Deadline) -> CloudResult<Sighting> {
        self.call("read name", deadline, |world, _| {
            let is_here = world.name.as_ref() == Some(&self.node.id);
            Ok(Sighting::new(
                if is_here {
                    Standing::Here
                } else {
                    Standing::Free
                },
                "name",
            ))
        })
    }

    fn point_here(&self, _: &Address, _: &Sighting, deadline: Deadline) -> CloudResult<()> {
        let volume = self.world().volumes.keys().next().unwrap().clone();
        if !self.has_device(&volume) {
            self.world().violations.push(format!(
                "{} changed the name without {volume}",
                self.node.id
            ));
        }
        self.call("write name", deadline, |world, _| {
            world.name = Some(self.node.id.clone());
            Ok(())
        })
    }

    fn release(&self, _: &Address, _: &Sighting, _: Deadline) -> CloudResult<()> {
        Ok(())
    }
}

/// Whether the node, which a kill only makes try again, came to see the name as its own.
fn publish(machine: &Machine, has_volume: &dyn Fn() -> bool) -> bool {
    let name = Address::Name {
        zone: "Z".into(),
        name: "a.test".into(),
        ip: Ipv4Addr::LOCALHOST.into(),
    };
    loop {
        let pace = Pace::default();
        let deadline = Deadline::after(machine.now(), Duration::from_secs(900));
        let pointer = Pointer {
            cloud: Cloud::new(machine, machine, &pace, deadline),
            check_lock: &|| {
                if has_volume() {
                    Ok(())
                } else {
                    Err(Error::new(Exit::Unavailable, "gone"))
                }
            },
        };
        if let Some(ending) = unless_killed(|| pointer.point_here(&name)) {
            return ending.is_ok();
        }
    }
}

/// Returns the world afterwards, and which nodes succeeded. With `checks` off, nodes trust that they hold the volume.
fn play(seed: u64, checks: bool) -> (World, Vec<bool>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let weather = Weather {
        calm_at: TURN * NODES as u32,
        throttling: random.f32() * 0.7,
        refusals: random.f32() * 0.4,
        lost_replies: random.f32() * 0.3,
        hangs: random.f32() * 0.2,
        kills: random.f32() * 0.2,
        ..Weather::default()
    };
    let mut world = World::new(seed, weather, Kind::WITH_TOKENS, NODES);
    let id: VolumeId = world.add(Duration::ZERO, "a", history::tags(), VolumeState::Available);
    for index in 0..NODES {
        let start = TURN * index as u32;
        world.timeline(&id).hold(
            start,
            Some((&format!("i-{index}"), AttachmentState::Attached)),
        );
        if index + 1 < NODES {
            world
                .timeline(&id)
                .hold(start + Duration::from_millis(random.u64(1..8000)), None);
        }
    }
    let (world, spec, scheduler) = (
        world.shared(),
        history::spec(false, None),
        Scheduler::new(NODES),
    );
    let succeeded = scheduler.run(|index| {
        fastrand::seed(seed + index as u64);
        let machine = Machine::new(index, "a", &spec, &scheduler, &world);
        machine.sleep(TURN * index as u32);
        publish(&machine, &|| !checks || machine.has_device(&id))
    });
    (World::out_of(world), succeeded)
}

#[test]
fn no_node_changes_an_address_without_the_volume() {
    let (mut cut_short, count) = (0, setting("HISTORIES", 1000));
    for seed in 0..count {
        let (world, succeeded) = play(seed, true);
        assert_eq!(world.violations, [""; 0], "seed {seed}");
        assert_eq!(
            (world.name.as_deref(), succeeded[NODES - 1]),
            (Some("i-2"), true),
            "seed {seed}"
        );
        cut_short += succeeded.iter().filter(|succeeded| !**succeeded).count();
    }
    println!("{count} histories; {cut_short} nodes lost the volume before they had published");
    assert!(cut_short > 0);
}

#[test]
fn without_the_check_a_node_steals_the_name() {
    assert!((0..200).any(|seed| !play(seed, false).0.violations.is_empty()));
}
