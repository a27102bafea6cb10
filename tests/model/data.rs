//! The truth about what the volumes hold, which no call to the cloud can see.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use volinit::testing::VolumeId;
use volinit::testing::guards::Showing;

/// What a volume or a snapshot holds, if it has a file system.
#[derive(Clone, Debug)]
pub struct Files {
    /// The file system's UUID.
    pub lineage: String,
    /// A move and a restore keep it. A clone has its original's UUID, but a branch of its own.
    pub branch: u32,
    /// The last write, which a service makes to both of its volumes at once.
    pub moment: Moment,
    /// The stamp's entry for the volume itself.
    pub own: Option<Showing>,
    /// The stamp's entry for its companion.
    pub companion: Option<Showing>,
}

/// A write: when it was made, and by which start of the service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    pub at: Duration,
    pub start: u32,
}

/// A service that runs. It writes all the time, unless it is frozen.
struct Service {
    instance: String,
    volumes: [VolumeId; 2],
    start: u32,
}

#[derive(Default)]
pub struct Data {
    files: BTreeMap<VolumeId, Files>,
    /// The moment that each volume was made with, unless it was made blank.
    pub first_moments: BTreeMap<VolumeId, Moment>,
    /// When a service first started on each volume.
    pub first_writes: BTreeMap<VolumeId, Duration>,
    /// The volume that each instance shows for each table.
    pub mounts: BTreeMap<(String, String), VolumeId>,
    /// The volumes whose place a move or a restore has given away, and then exited 0.
    pub replaced: BTreeSet<VolumeId>,
    frozen_until: BTreeMap<String, Duration>,
    services: Vec<Service>,
    /// The branches that a restore has joined.
    joints: BTreeSet<(u32, u32)>,
    serial: u32,
}

impl Data {
    pub fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    /// Gives a new volume its content.
    pub fn fill(&mut self, id: &VolumeId, files: Option<Files>) {
        if let Some(files) = files {
            self.first_moments.insert(id.clone(), files.moment);
            self.files.insert(id.clone(), files);
        }
    }

    /// A volume that takes another's place continues its history, if it has the same file system.
    pub fn succeed(&mut self, old: &VolumeId, heir: &VolumeId) {
        if let (Some(old), Some(heir)) = (self.files.get(old), self.files.get(heir))
            && old.lineage == heir.lineage
        {
            self.joints
                .extend([(old.branch, heir.branch), (heir.branch, old.branch)]);
        }
    }

    pub fn are_joined(&self, ones: [Option<u32>; 2], others: [Option<u32>; 2]) -> bool {
        let mut pairs = ones.into_iter().zip(others);
        pairs.all(|(one, other)| {
            one == other
                || one
                    .zip(other)
                    .is_some_and(|pair| self.joints.contains(&pair))
        })
    }

    pub fn format(&mut self, id: &VolumeId) {
        let branch = self.next_serial();
        let files = Files {
            lineage: format!("{branch:08x}-0000-4000-8000-000000000000"),
            branch,
            moment: Moment::default(),
            own: None,
            companion: None,
        };
        self.files.insert(id.clone(), files);
    }

    /// `None` for a blank volume.
    pub fn on(&mut self, now: Duration, id: &VolumeId) -> Option<&mut Files> {
        self.write(now);
        self.files.get_mut(id)
    }

    /// Nothing can tell when the writes were made, so they are made just before each look.
    fn write(&mut self, now: Duration) {
        for service in &self.services {
            if self.is_frozen(now, &service.instance) {
                continue;
            }
            for id in &service.volumes {
                let start = service.start;
                self.files.get_mut(id).unwrap().moment = Moment { at: now, start };
            }
        }
    }

    pub fn start_service(&mut self, now: Duration, instance: &str, volumes: [VolumeId; 2]) {
        for id in &volumes {
            self.first_writes.entry(id.clone()).or_insert(now);
        }
        let start = self.next_serial();
        self.services.push(Service {
            instance: instance.into(),
            volumes,
            start,
        });
    }

    /// The volumes that some service is running on.
    pub fn served(&self) -> impl Iterator<Item = &VolumeId> {
        self.services.iter().flat_map(|service| &service.volumes)
    }

    pub fn is_frozen(&self, now: Duration, instance: &str) -> bool {
        self.frozen_until
            .get(instance)
            .is_some_and(|end| now < *end)
    }

    /// Its service stops.
    pub fn unmount(&mut self, now: Duration, id: &VolumeId) {
        self.write(now);
        self.mounts.retain(|_, mounted| mounted != id);
        self.services.retain(|one| !one.volumes.contains(id));
    }

    /// With `until` in the past, this thaws.
    pub fn freeze(&mut self, now: Duration, instance: &str, until: Duration) {
        self.write(now);
        self.frozen_until.insert(instance.into(), until);
    }
}
