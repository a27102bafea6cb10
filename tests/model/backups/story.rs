//! One seeded history: some calm days of backups, a storm in which everything happens at once, and a last restore.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use volinit::testing::Clock;
use volinit::testing::cloud::VolumeState;
use volinit::testing::config::{BackupSettings, Config, Keep, VolumeSpec};

use super::TABLES;
use super::disasters::Disaster;
use super::judge::tags_of;
use super::operator::Command;
use crate::kind::Kind;
use crate::node::Machine;
use crate::scheduler::Scheduler;
use crate::snapshots::DAY;
use crate::world::{ABROAD, HOME, Weather, World, zones_of};

const STORM_BEGINS: Duration = DAY.saturating_mul(10);
/// No run has a longer deadline.
pub(super) const TIMEOUT: Duration = Duration::from_secs(600);
/// The instance that serves before the storm.
pub(super) const FIRST_NODE: &str = "i-0";

/// Someone who acts in the storm, on a thread of their own.
#[derive(Debug)]
enum Actor {
    /// Boots, serves and leaves, again and again.
    Node {
        zone: &'static str,
        restores_itself: bool,
    },
    /// Runs `snapshot create` on the first node.
    Timer,
    Operator(Vec<Command>),
    Fate(Disaster),
}

#[derive(Debug)]
pub(super) struct Story {
    seed: u64,
    kind: Kind,
    has_joint_snapshots: bool,
    /// Whether the roles of nodes may remove tags.
    nodes_may_untag: bool,
    weather: Weather,
    /// Most actors begin within this time, so a short one makes them collide.
    spread_ms: u64,
    backup: BackupSettings,
    actors: Vec<Actor>,
}

pub(super) fn specs(restores_itself: bool) -> Vec<VolumeSpec> {
    let mut text = String::new();
    for table in TABLES {
        text +=
            &format!("[volume.{table}]\ntag = ['app=db', 'role={table}']\nmount = '/{table}'\n");
        if restores_itself {
            text += "create = true\nfrom-snapshot = 'latest'\n";
        }
    }
    let mut config = Config::default();
    config.add_text("volinit.toml", &text).unwrap();
    config.volumes().unwrap()
}

fn weather(random: &mut fastrand::Rng) -> Weather {
    let calm_at = STORM_BEGINS + Duration::from_secs(random.u64(30..300));
    let mut up_to = |most: f32| {
        if random.bool() {
            random.f32() * most
        } else {
            0.0
        }
    };
    Weather {
        begins_at: STORM_BEGINS,
        calm_at,
        longest_lag: Duration::from_secs_f32(up_to(19.0)),
        refusals: up_to(0.2),
        lost_replies: up_to(0.2),
        throttling: up_to(0.2),
        kills: up_to(0.05),
        stuck_attachments: up_to(0.2),
        dropped_attachments: up_to(0.2),
        failed_snapshots: up_to(0.2),
        hangs: up_to(0.05),
        slowness: Duration::from_secs_f32(up_to(2.0)),
        late_requests: up_to(0.2),
        passing_failures: up_to(0.2),
        lasting_failures: up_to(0.1),
        unseen_operations: up_to(0.2),
        ..Weather::default()
    }
}

impl Story {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut actors = vec![Actor::Node {
            zone: "a",
            restores_itself: random.bool(),
        }];
        if random.bool() {
            let zone = ["a", "a", "b", "x"][random.usize(..4)];
            actors.push(Actor::Node {
                zone,
                restores_itself: random.bool(),
            });
        }
        actors.extend(random.bool().then_some(Actor::Timer));
        for _ in 0..[0, 1, 2, 2][random.usize(..4)] {
            let count = random.usize(1..=3);
            actors.push(Actor::Operator(
                (0..count).map(|_| Command::any(&mut random)).collect(),
            ));
        }
        if random.bool() {
            actors.push(Actor::Fate(Disaster::any(&mut random)));
        }
        let keep = Keep {
            last: random.usize(1..=2),
            daily: random.usize(..=1) * 2,
            weekly: random.usize(..=1),
            monthly: random.usize(..=1),
        };
        Self {
            seed,
            kind: Kind::any_with_snapshots(&mut random),
            has_joint_snapshots: random.bool(),
            nodes_may_untag: random.bool(),
            weather: weather(&mut random),
            spread_ms: [3000, 20_000, 90_000][random.usize(..3)],
            backup: BackupSettings {
                keep,
                lock_days: (random.u8(..4) == 0).then_some(1),
                copy_to: random.bool().then(|| ABROAD.into()),
                ..BackupSettings::default()
            },
            actors,
        }
    }

    /// Returns the world as it ends.
    pub(super) fn play(&self) -> World {
        log::debug!("{self:?}");
        let mut world = World::new(self.seed, self.weather.clone(), self.kind, usize::MAX);
        world.has_joint_snapshots = self.has_joint_snapshots;
        for table in TABLES {
            world.add(Duration::ZERO, "a", tags_of(table), VolumeState::Available);
        }
        let (world, scheduler) = (world.shared(), Scheduler::new(self.actors.len() + 1));
        scheduler.run(|index| {
            fastrand::seed(self.seed << 8 | index as u64);
            match self.actors.get(index) {
                Some(actor) => self.act(actor, self.machine(index, &scheduler, &world)),
                None => last_restore(self.machine(index, &scheduler, &world)),
            }
        });
        World::out_of(world)
    }

    fn machine(
        &self,
        index: usize,
        scheduler: &Arc<Scheduler>,
        world: &Arc<Mutex<World>>,
    ) -> Machine {
        let zone = match self.actors.get(index) {
            Some(Actor::Node { zone, .. }) => zone,
            _ => "a",
        };
        let mut machine = Machine::new(index, zone, &VolumeSpec::default(), scheduler, world);
        machine.rights.may_not_untag = !self.nodes_may_untag;
        machine
    }

    fn act(&self, actor: &Actor, mut machine: Machine) {
        if machine.node.id == FIRST_NODE {
            self.calm_days(&machine);
        }
        machine.sleep(STORM_BEGINS - machine.elapsed());
        machine.pause(0, self.spread_ms);
        match actor {
            Actor::Node {
                restores_itself, ..
            } => {
                let specs = specs(*restores_itself);
                machine.leave();
                while self.is_stormy(&machine) {
                    machine.pause(0, self.spread_ms * 2);
                    machine.serve(&specs);
                }
            }
            Actor::Timer => {
                machine.node.id = FIRST_NODE.into();
                let specs = specs(false);
                while self.is_stormy(&machine) {
                    machine.back_up(&specs, &self.backup);
                    machine.pause(1000, 60_000);
                }
            }
            Actor::Operator(commands) => {
                // A laptop's clock may be wrong.
                machine.clock_is_behind = Duration::from_secs(fastrand::u64(..2) * 60);
                for command in commands {
                    machine.operate(*command, &self.backup);
                    machine.pause(0, self.spread_ms);
                }
            }
            Actor::Fate(disaster) => machine.world().suffer(machine.elapsed(), *disaster),
        }
    }

    fn is_stormy(&self, machine: &Machine) -> bool {
        machine.elapsed() < self.weather.calm_at
    }

    /// The service is still running when half of the storms begin.
    fn calm_days(&self, machine: &Machine) {
        let specs = specs(false);
        machine.up_together(&specs, TIMEOUT).unwrap().unwrap();
        for _ in 0..fastrand::u8(1..=3) {
            machine.pause(3_600_000, 3 * 86_400_000);
            machine.back_up(&specs, &self.backup);
        }
        if fastrand::bool() {
            machine.leave();
        }
    }
}

/// Whatever the storm has left, one restore must bring the service back.
fn last_restore(mut machine: Machine) {
    machine.sleep(STORM_BEGINS + DAY);
    let region = if machine.world().lost_region == Some(HOME) {
        ABROAD
    } else {
        HOME
    };
    machine.region = region;
    machine.rights.may_not_untag = false;
    machine.node.zone = fastrand::choice(zones_of(region)).copied().unwrap().into();
    machine.world().judge_selectors(machine.elapsed(), region);
    machine.recover();
}
