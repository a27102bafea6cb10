//! The modelled cloud's snapshots, with their locks and their copies in another region.

use std::time::Duration;

use volinit::testing::cloud::*;
use volinit::testing::{Deadline, VolumeId};

use crate::data::Files;
use crate::node::Machine;
use crate::world::{ABROAD, HOME, Timeline, World, refusal, region_of, time_of_day};

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);
/// EC2 gives every copy this in place of a volume's ID.
const NO_VOLUME: &str = "vol-ffffffff";

/// One snapshot, and what no description says of it.
pub struct Stored {
    pub region: &'static str,
    /// `None` from its deletion on.
    states: Timeline<Option<Snapshot>>,
    pub files: Option<Files>,
    /// When the snapshot, or the original of a copy, was taken.
    pub taken_at: Duration,
    pub made_at: Duration,
    pub locked_until: Duration,
}

impl Stored {
    pub fn at(&self, time: Duration) -> Option<&Snapshot> {
        self.states.at(time)?.as_ref()
    }
}

impl World {
    fn snapshot(&self, time: Duration, region: &str, id: &str) -> CloudResult<&Snapshot> {
        let stored = self.snapshots.get(id).filter(|one| one.region == region);
        stored
            .and_then(|one| one.at(time))
            .ok_or_else(|| refusal(Fault::NotFound))
    }

    /// What a volume or a copy gets that is made from this snapshot.
    pub fn files_in(&self, now: Duration, region: &str, id: &str) -> CloudResult<Option<Files>> {
        if !self.snapshot(now, region, id)?.is_usable() {
            return Err(refusal(Fault::Conflict));
        }
        Ok(self.snapshots[id].files.clone())
    }

    fn store(
        &mut self,
        now: Duration,
        region: &'static str,
        volume_id: VolumeId,
        tags: Tags,
        files: Option<Files>,
    ) -> Snapshot {
        let origin = match volume_id.as_str() {
            NO_VOLUME => SnapshotOrigin::OwnCopy,
            _ => SnapshotOrigin::Volume,
        };
        let snapshot = Snapshot {
            id: format!("snap-{:08x}", self.random.u32(..)),
            volume_id,
            size_gib: 1,
            state: SnapshotState::Pending,
            status: "pending".into(),
            progress: None,
            is_archived: false,
            is_from_afar: false,
            origin,
            tags,
            created: Some(time_of_day(now)),
        };
        let state = if self.strikes(now, |weather| weather.failed_snapshots) {
            SnapshotState::Failed
        } else {
            SnapshotState::Completed
        };
        let mut states = Timeline::new(now, Some(snapshot.clone()));
        states.change(now + self.between(500, 15_000), |later| {
            let later = later.as_mut().unwrap();
            (later.state, later.status) = (state, format!("{state:?}"));
        });
        let stored = Stored {
            region,
            states,
            files,
            taken_at: now,
            made_at: now,
            locked_until: Duration::ZERO,
        };
        self.snapshots.insert(snapshot.id.clone(), stored);
        snapshot
    }

    pub fn take_snapshot(
        &mut self,
        now: Duration,
        id: &VolumeId,
        tags: Tags,
    ) -> CloudResult<Snapshot> {
        let volume = self.existing(now, id)?;
        if volume.state == VolumeState::Creating {
            return Err(refusal(Fault::Conflict));
        }
        let files = self.data.on(now, id).cloned();
        Ok(self.store(now, region_of(&volume.zone), volume.id, tags, files))
    }

    fn stored(&mut self, now: Duration, region: &str, id: &str) -> CloudResult<&mut Stored> {
        self.snapshot(now, region, id)?;
        Ok(self.snapshots.get_mut(id).unwrap())
    }
}

impl Machine {
    fn find_snapshots(
        &self,
        deadline: Deadline,
        wanted: impl Fn(&Snapshot) -> bool,
    ) -> CloudResult<Vec<Snapshot>> {
        self.call("describe snapshots", deadline, |world, now| {
            let time = world.read_time(now);
            let here = world
                .snapshots
                .values()
                .filter(|one| one.region == self.region);
            Ok(here
                .filter_map(|one| one.at(time))
                .filter(|one| wanted(one))
                .cloned()
                .collect())
        })
    }
}

impl Snapshots for Machine {
    fn create(&self, volume: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<Snapshot> {
        self.call("snapshot", deadline, |world, now| {
            world.take_snapshot(now, volume, tags.clone())
        })
    }

    fn most_exclusions(&self) -> Option<usize> {
        self.world().has_joint_snapshots.then_some(40)
    }

    fn create_together(
        &self,
        instance: &str,
        excluded: &[VolumeId],
        tags: &Tags,
        deadline: Deadline,
    ) -> CloudResult<Vec<Snapshot>> {
        self.call("snapshot", deadline, |world, now| {
            world.count("joint calls");
            let mut attached = Vec::from_iter(world.live(now).cloned());
            attached
                .retain(|one| one.attachment_to(instance).is_some() && !excluded.contains(&one.id));
            let mut snapshots = Vec::new();
            for mut volume in attached {
                volume.tags.extend(tags.clone());
                snapshots.push(world.take_snapshot(now, &volume.id, volume.tags)?);
            }
            Ok(snapshots)
        })
    }

    fn set_tags(&self, id: &str, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
        self.call("tag", deadline, |world, now| {
            let states = &mut world.stored(now, self.region, id)?.states;
            states.amend(now, |one| one.as_mut().unwrap().tags.extend(tags.clone()));
            Ok(())
        })
    }

    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        self.find_snapshots(deadline, |one| TagFilter::all_match(tags, &one.tags))
    }

    fn of_volumes(&self, volumes: &[VolumeId], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        self.find_snapshots(deadline, |one| volumes.contains(&one.volume_id))
    }

    fn describe(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Snapshot>> {
        Ok(self.find_snapshots(deadline, |one| one.id == id)?.pop())
    }

    fn delete(&self, id: &str, deadline: Deadline) -> CloudResult<()> {
        self.call("delete snapshot", deadline, |world, now| {
            if world.stored(now, self.region, id)?.locked_until > now {
                world.count("deletions that a lock stopped");
                return Err(refusal(Fault::Conflict));
            }
            if self.rights.deletes_sets {
                world.deleted_by_hand.push(now);
            } else {
                world.judge_deletion(now, id);
            }
            world
                .stored(now, self.region, id)?
                .states
                .change(now, |one| *one = None);
            Ok(())
        })
    }
}

impl Safekeeping for Machine {
    fn lock(&self, id: &str, days: u32, deadline: Deadline) -> CloudResult<()> {
        self.call("lock", deadline, |world, now| {
            let stored = world.stored(now, self.region, id)?;
            if stored.locked_until <= now {
                stored.locked_until = now + DAY * days;
            }
            Ok(())
        })
    }

    fn in_region(&self, region: &str, _: Deadline) -> CloudResult<Box<dyn Provider>> {
        Ok(Box::new(self.client_for(if region == HOME {
            HOME
        } else {
            ABROAD
        })))
    }

    fn copy(&self, copy: &NewCopy<'_>, deadline: Deadline) -> CloudResult<String> {
        self.call("copy", deadline, |world, now| {
            if world.lost_region == Some(copy.source_region) {
                return Err(refusal(Fault::Transient));
            }
            let files = world.files_in(now, copy.source_region, &copy.source.id)?;
            let taken_at = world.snapshots[&copy.source.id].taken_at;
            let id = world
                .store(
                    now,
                    self.region,
                    VolumeId::new(NO_VOLUME),
                    copy.tags.clone(),
                    files,
                )
                .id;
            world.stored(now, self.region, &id)?.taken_at = taken_at;
            world.count("snapshots copied");
            Ok(id)
        })
    }
}
