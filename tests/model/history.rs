//! One seeded history: a few nodes, a kind of selector, and a spell of bad weather.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use volinit::testing::cloud::{
    AttachmentState, DetachMode, TagFilter, Tags, VolumeOptions, VolumeState,
};
use volinit::testing::config::{Selector, VolumeSpec};
use volinit::testing::{Exit, Result, VolumeId};

use crate::kind::Kind;
use crate::node::Machine;
use crate::operations::SLOWEST_LOOK;
use crate::scheduler::Scheduler;
use crate::world::{LONGEST_ROUND_TRIP, Weather, World};

const ZONES: [&str; 2] = ["a", "b"];

#[derive(Debug)]
pub(crate) struct Story {
    pool: bool,
    create: bool,
    kind: Kind,
    /// The zone of each node.
    nodes: Vec<&'static str>,
    existing: usize,
    weather: Weather,
}

#[derive(Default)]
pub(crate) struct Ending {
    pub violations: Vec<String>,
    /// Whether nothing but the hold kept two creators of one volume apart, and reads lagged.
    pub relied_on_the_hold: bool,
    pub events: BTreeMap<&'static str, usize>,
    /// Whether a pool got a member too many. Without tokens that can happen, since pools have no hold.
    pub has_overfull_pool: bool,
}

pub(crate) fn tags() -> Tags {
    Tags::from([("app".into(), "db".into())])
}

pub(crate) fn spec(pool: bool, create: Option<usize>) -> VolumeSpec {
    VolumeSpec {
        selector: Selector {
            tags: vec![TagFilter::equals("app", "db")],
            pool,
            ..Selector::default()
        },
        create: create.is_some(),
        pool_size: create.filter(|_| pool).map(|size| size as u32),
        options: VolumeOptions {
            size_gib: create.map(|_| 1),
            ..VolumeOptions::default()
        },
        ..VolumeSpec::default()
    }
}

impl Story {
    pub(crate) fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (pool, create, kind) = (random.bool(), random.bool(), Kind::any(&mut random));
        let zones = if create && !pool && random.bool() {
            2
        } else {
            1
        };
        let nodes: Vec<_> = (0..random.usize(1..=4))
            .map(|_| ZONES[random.usize(..zones)])
            .collect();
        let existing = match (pool, create) {
            (true, true) => random.usize(..nodes.len()),
            (true, false) => nodes.len() + random.usize(..2),
            (false, _) => usize::from(!create),
        };
        // With operations, the storm must also reach the nodes that go down.
        let calm_at =
            Duration::from_secs(random.u64(5..if kind.has_operations { 240 } else { 90 }));
        let slowest = match kind.detach_names_holder {
            true => Duration::from_secs(5),
            false => SLOWEST_LOOK - LONGEST_ROUND_TRIP,
        };
        let mut up_to = |most: f32| {
            if random.bool() {
                random.f32() * most
            } else {
                0.0
            }
        };
        let weather = Weather {
            calm_at,
            longest_lag: Duration::from_secs_f32(up_to(15.0)),
            refusals: up_to(0.4),
            lost_replies: up_to(0.4),
            throttling: up_to(0.4),
            kills: up_to(0.15),
            stuck_attachments: up_to(0.5),
            dropped_attachments: up_to(0.5),
            hangs: up_to(0.1),
            slowness: slowest.mul_f32(up_to(1.0)),
            late_requests: up_to(0.7),
            passing_failures: up_to(0.5),
            lasting_failures: up_to(0.2),
            unseen_operations: up_to(0.5),
            meddling: up_to(0.7),
            short_timeout: match random.u8(..4) {
                0 => Some(Duration::from_secs(random.u64(2..40))),
                _ => None,
            },
            ..Weather::default()
        };
        Self {
            pool,
            create,
            kind,
            nodes,
            existing,
            weather,
        }
    }

    /// As [`Self::new`], but always a race to create one volume, in two zones whose lists lag badly.
    pub(crate) fn race(seed: u64) -> Self {
        let story = Self::new(seed);
        Self {
            pool: false,
            create: true,
            nodes: ZONES.into_iter().chain(story.nodes).take(4).collect(),
            existing: 0,
            weather: Weather {
                longest_lag: Duration::from_secs(19),
                ..story.weather
            },
            ..story
        }
    }

    /// As [`Self::new`], but always one volume that passes from node to node, by detaches that name no holder.
    pub(crate) fn relay(seed: u64) -> Self {
        let story = Self::new(seed);
        Self {
            pool: false,
            create: false,
            kind: Kind {
                budget: None,
                ..Kind::WITH_BLIND_DETACH
            },
            nodes: vec![ZONES[0]; 4],
            existing: 1,
            weather: Weather {
                calm_at: Duration::from_secs(240),
                slowness: Duration::ZERO,
                late_requests: 0.5,
                ..story.weather
            },
        }
    }

    pub(crate) fn play(&self, seed: u64) -> Ending {
        let wanted = if self.pool { self.nodes.len() } else { 1 };
        let spec = spec(self.pool, self.create.then_some(wanted));
        let world = self.opening(seed, wanted).shared();
        // One more node boots when all is over, to see what the others left behind.
        let scheduler = Scheduler::new(self.nodes.len() + 1);
        let results = scheduler.run(|index| {
            fastrand::seed(seed << 8 | index as u64);
            match self.nodes.get(index) {
                Some(zone) => {
                    self.life(&Machine::new(index, zone, &spec, &scheduler, &world), &spec)
                }
                None => self.latecomer(index, &spec, &scheduler, &world),
            }
        });
        self.judge(World::out_of(world), &results, wanted)
    }

    fn opening(&self, seed: u64, wanted: usize) -> World {
        let mut world = World::new(seed, self.weather.clone(), self.kind, wanted);
        for _ in 0..self.existing {
            let id = world.add(Duration::ZERO, ZONES[0], tags(), VolumeState::Available);
            if world.random.bool() {
                let (stops, lets_go) = (world.between(0, 60_000), world.between(1000, 20_000));
                world
                    .timeline(&id)
                    .hold(Duration::ZERO, Some(("i-old", AttachmentState::Attached)));
                world
                    .timeline(&id)
                    .hold(stops, Some(("i-old", AttachmentState::Detaching)));
                world.timeline(&id).hold(stops + lets_go, None);
            }
        }
        world
    }

    /// A node that shares one volume with others uses it for a while, and is then terminated.
    fn life(&self, machine: &Machine, spec: &VolumeSpec) -> Result<Option<VolumeId>> {
        machine.pause(0, 3000);
        let volume = machine.up(spec)?;
        machine.world().used.extend(volume.clone());
        if !self.pool {
            machine.pause(1000, 40_000);
            if let Some(id) = volume.as_ref().filter(|_| self.kind.has_operations) {
                go_down(machine, id);
            }
            machine
                .world()
                .terminate(machine.elapsed(), &machine.node.id);
        }
        Ok(volume)
    }

    fn latecomer(
        &self,
        index: usize,
        spec: &VolumeSpec,
        scheduler: &Arc<Scheduler>,
        world: &Arc<Mutex<World>>,
    ) -> Result<Option<VolumeId>> {
        scheduler.sleep(index, Duration::from_secs(3600));
        let zone = {
            let world = world.lock().unwrap();
            world
                .live(scheduler.elapsed())
                .find(|volume| world.used.contains(&volume.id))
                .map(|volume| volume.zone.clone())
        };
        match zone.filter(|_| !self.pool) {
            Some(zone) => self.life(&Machine::new(index, &zone, spec, scheduler, world), spec),
            None => Ok(None),
        }
    }

    fn judge(&self, world: World, results: &[Result<Option<VolumeId>>], wanted: usize) -> Ending {
        let World {
            mut violations,
            used,
            volumes,
            events,
            ..
        } = world;
        let is_atomic =
            self.kind.has_atomic_creates() && self.nodes.iter().all(|zone| *zone == self.nodes[0]);
        let could_miss_a_rival = self.create && !is_atomic && !self.weather.longest_lag.is_zero();
        let has_overfull_pool = self.pool && could_miss_a_rival && used.len() > wanted;
        if used.len() != wanted && !has_overfull_pool {
            violations.push(format!("{} volumes were used, not {wanted}", used.len()));
        }
        let home = used
            .first()
            .and_then(|id| volumes[id].at(Duration::MAX))
            .map(|volume| volume.zone.as_str());
        for (index, result) in results.iter().enumerate() {
            let is_away = self
                .nodes
                .get(index)
                .is_some_and(|zone| Some(*zone) != home);
            match result {
                Err(error) if !(is_away && error.exit == Exit::NoMatch) => {
                    violations.push(format!("i-{index} failed: {error}"))
                }
                Ok(None) if index < self.nodes.len() => {
                    violations.push(format!("i-{index} may not format its volume"))
                }
                _ => {}
            }
        }
        Ending {
            violations,
            relied_on_the_hold: could_miss_a_rival && !self.pool,
            events,
            has_overfull_pool,
        }
    }
}

/// A person may have begun to detach the volume just before.
fn go_down(machine: &Machine, id: &VolumeId) {
    let (now, mut world) = (machine.elapsed(), machine.world());
    if world.strikes(now, |weather| weather.meddling) {
        world.count("detaches by hand before down");
        _ = world.detach(now, id, &machine.node.id, DetachMode::Orderly);
    }
    drop(world);
    machine.down(id);
}
