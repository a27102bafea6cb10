//! The commands that people and timers run.

use std::time::Duration;

use volinit::testing::backup::{
    Outlook, RestoreRequest, SetRequest, SnapshotWait, move_volumes, restore, take_set,
    volume_to_move,
};
use volinit::testing::cloud::Cloud;
use volinit::testing::config::{BackupSettings, Keep, VolumeSpec};
use volinit::testing::tags::{RESTORE_TAG, is_pending};
use volinit::testing::{Result, VolumeId};

use super::TABLES;
use super::story::{TIMEOUT, specs};
use crate::node::{Machine, Rights};
use crate::world::{ABROAD, HOME, region_of};

#[derive(Clone, Copy, Debug)]
pub(super) enum Command {
    Restore {
        /// Any whole set, rather than `latest`.
        names_a_set: bool,
        zone: Option<&'static str>,
        abandons: bool,
    },
    /// With the volumes' own zone, this calls an earlier move off.
    Move {
        zone: &'static str,
        takes_both: bool,
    },
    TakeSet {
        has_keep: bool,
    },
    DeleteSet,
}

impl Command {
    pub(super) fn any(random: &mut fastrand::Rng) -> Self {
        let zone = ["a", "b"][random.usize(..2)];
        match random.u8(..12) {
            ..5 => Self::Restore {
                names_a_set: random.bool(),
                zone: random.bool().then_some(zone),
                abandons: false,
            },
            5 => Self::Restore {
                names_a_set: random.bool(),
                zone: Some(zone),
                abandons: true,
            },
            6..10 => Self::Move {
                zone,
                takes_both: random.u8(..6) > 0,
            },
            10 => Self::TakeSet {
                has_keep: random.bool(),
            },
            _ => Self::DeleteSet,
        }
    }
}

impl Machine {
    /// Half of all people run a command again that was killed.
    pub(super) fn operate(&mut self, command: Command, backup: &BackupSettings) {
        self.rights = Rights {
            may_not_untag: fastrand::u8(..16) == 0,
            abandons: matches!(command, Command::Restore { abandons: true, .. }),
            deletes_sets: matches!(command, Command::DeleteSet),
        };
        let timeout = match fastrand::u8(..6) {
            0 => Duration::from_secs(fastrand::u64(2..60)),
            _ => TIMEOUT / 4,
        };
        loop {
            log::debug!("running {command:?}");
            let ending = self.run(timeout, |cloud| self.carry_out(cloud, command, backup));
            log::debug!("it ended with {ending:?}");
            if let Some(Err(error)) = &ending
                && error.what().contains("has taken over")
            {
                self.world().count("takeovers");
            }
            if ending.is_some() || fastrand::bool() {
                return;
            }
        }
    }

    fn carry_out(&self, cloud: Cloud<'_>, command: Command, backup: &BackupSettings) -> Result<()> {
        let mut specs = specs(fastrand::bool());
        match command {
            Command::Restore {
                names_a_set, zone, ..
            } => {
                let source = self.any_set().filter(|_| names_a_set);
                self.restore(cloud, &specs, source.as_deref().unwrap_or("latest"), zone)
                    .map(drop)
            }
            Command::Move { zone, takes_both } => {
                if !takes_both {
                    specs.remove(fastrand::usize(..2));
                }
                self.move_to(cloud, &specs, zone)
            }
            Command::TakeSet { has_keep } => {
                let keep = if has_keep {
                    backup.keep
                } else {
                    Keep::default()
                };
                self.take_set(
                    cloud,
                    &specs,
                    &BackupSettings {
                        keep,
                        ..backup.clone()
                    },
                )
            }
            Command::DeleteSet => self.delete_set(cloud),
        }
    }

    fn any_set(&self) -> Option<String> {
        let sets = self.world().whole_sets(self.elapsed(), self.region);
        Some(fastrand::choice(sets)?.name)
    }

    fn delete_set(&self, cloud: Cloud<'_>) -> Result<()> {
        let sets = self.world().whole_sets(self.elapsed(), self.region);
        for id in fastrand::choice(sets).iter().flat_map(|set| &set.members) {
            cloud.delete_snapshot(id)?;
        }
        self.world().count("sets deleted by hand");
        Ok(())
    }

    pub(super) fn back_up(&self, specs: &[VolumeSpec], settings: &BackupSettings) {
        let ending = self.run(TIMEOUT / 4, |cloud| self.take_set(cloud, specs, settings));
        log::debug!("the timer ended with {ending:?}");
    }

    fn take_set(
        &self,
        cloud: Cloud<'_>,
        specs: &[VolumeSpec],
        settings: &BackupSettings,
    ) -> Result<()> {
        let wait = SnapshotWait::UntilComplete;
        take_set(cloud, self, specs, &SetRequest { settings, wait })?;
        self.world().count("sets taken");
        Ok(())
    }

    fn restore(
        &self,
        cloud: Cloud<'_>,
        specs: &[VolumeSpec],
        source: &str,
        zone: Option<&str>,
    ) -> Result<Outlook> {
        let began = self.elapsed();
        let is_unfinished = self
            .world()
            .live(began)
            .any(|volume| volume.tags.contains_key(RESTORE_TAG));
        let request = RestoreRequest {
            source,
            zone,
            is_dry_run: false,
            abandons: self.rights.abandons,
            approve: &|_| Ok(()),
        };
        let outlook = restore(cloud, self, specs, &request)?;

        let mut world = self.world();
        world.judge_restore(began..self.elapsed(), &outlook, self.rights.abandons);
        let mut olds = outlook.volumes.iter().flat_map(|one| &one.old);
        for (event, has_happened) in [
            ("restores", true),
            ("restores abroad", self.region == ABROAD),
            ("restores that finished another", is_unfinished),
            (
                "restores that abandoned a node",
                self.rights.abandons && olds.any(|old| !old.is_free()),
            ),
        ] {
            if has_happened {
                world.count(event);
            }
        }
        Ok(outlook)
    }

    fn move_to(&self, cloud: Cloud<'_>, specs: &[VolumeSpec], zone: &str) -> Result<()> {
        let ids: Vec<VolumeId> =
            Result::from_iter(specs.iter().map(|spec| volume_to_move(cloud, spec)))?;
        let began = self.elapsed();
        for moved in move_volumes(cloud, self, &ids, Some(zone))? {
            self.world().judge_move(began..self.elapsed(), &moved);
        }
        Ok(())
    }

    /// A restore refuses beside a volume that has lost a race to create, and says to delete it.
    fn delete_unused_duplicates(&self) {
        let (now, mut world) = (self.elapsed(), self.world());
        for table in TABLES {
            let matches = world.selectable(now, self.region, table);
            let losers = matches.iter().filter(|one| {
                matches.len() > 1 && is_pending(&one.tags) && !world.used.contains(&one.id)
            });
            for id in Vec::from_iter(losers.map(|loser| loser.id.clone())) {
                world.timeline(&id).end(now);
                world.count("unused duplicates deleted by hand");
            }
        }
    }

    /// What the manual says to do, once, and then a node must start on the set's moment.
    pub(super) fn recover(&mut self) {
        let sets = self.world().whole_sets(self.elapsed(), self.region);
        let Some(set) = sets.iter().find(|set| set.moment.is_some()) else {
            return self.world().count("histories with no set left");
        };
        let is_held = self
            .world()
            .live(self.elapsed())
            .any(|volume| region_of(&volume.zone) == HOME && !volume.attachments.is_empty());
        self.rights.abandons = is_held;
        self.delete_unused_duplicates();
        let (specs, zone) = (specs(fastrand::bool()), self.node.zone.clone());
        // `latest` may finish an earlier restore, which is as good unless its set has a stand-in in it.
        let is_all_sound = self.world().has_only_taken_sound_sets();
        let source = if is_all_sound && fastrand::bool() {
            "latest"
        } else {
            &set.name
        };
        log::debug!("the last restore is of {source}, into {zone}");

        let restored = self
            .run(TIMEOUT, |cloud| {
                self.restore(cloud, &specs, source, Some(&zone))
            })
            .unwrap();
        let started = restored.and_then(|outlook| {
            self.rights = Rights {
                may_not_untag: true,
                ..Rights::default()
            };
            self.up_together(&specs, TIMEOUT).unwrap()?;
            Ok(outlook)
        });
        let (now, mut world) = (self.elapsed(), self.world());
        match started {
            Ok(outlook) => world.judge_recovery(now, &self.node.id, &outlook),
            Err(error) => world.violate(format!(
                "the last restore did not bring the service back: {error}"
            )),
        }
        world.judge_selectors(now, self.region);
    }
}
