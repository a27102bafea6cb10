//! A modelled machine's mounts, as `snapshot create` sees and freezes them.

use std::time::Duration;

use volinit::testing::Result;
use volinit::testing::backup::{Freeze, Premises, Presence};
use volinit::testing::cloud::Volume;
use volinit::testing::config::VolumeSpec;

use crate::node::{LIST_LAG, Machine};

impl Machine {
    fn has_mount_of(&self, volume: &Volume) -> bool {
        let mounts = &self.world().data.mounts;
        mounts
            .iter()
            .any(|((instance, _), id)| *instance == self.node.id && *id == volume.id)
    }
}

impl Premises for Machine {
    fn list_lag(&self) -> Duration {
        LIST_LAG
    }

    fn has(&self, volume: &Volume) -> Result<bool> {
        Ok(self.has_device(&volume.id))
    }

    fn examine(&self, volume: &Volume, spec: &VolumeSpec) -> Result<Presence> {
        let (is_here, is_mounted) = (self.has_device(&volume.id), self.has_mount_of(volume));
        let mut world = self.world();
        let mount_point = (self.node.id.clone(), spec.name.clone().unwrap());
        let is_taken = world.data.mounts.contains_key(&mount_point);
        let is_in_doubt = !is_mounted && (is_here || is_taken);
        if is_in_doubt {
            world.count("sets taken in doubt");
        }
        let files = world
            .data
            .on(self.elapsed(), &volume.id)
            .filter(|_| is_here);
        Ok(Presence {
            lineage: files.map(|files| files.lineage.clone()),
            is_erasure: false,
            is_mounted,
            is_beyond_freezing: !is_here && !volume.attachments.is_empty(),
            doubt: is_in_doubt.then(|| "its mount point does not show it".into()),
        })
    }

    fn freeze(&self, volumes: &[Volume], limit: Duration) -> Result<Option<Box<dyn Freeze>>> {
        if !volumes.iter().any(|volume| self.has_mount_of(volume)) {
            return Ok(None);
        }
        let since = self.elapsed();
        self.world()
            .data
            .freeze(since, &self.node.id, since + limit);
        let machine = self.client_for(self.region);
        Ok(Some(Box::new(Frozen {
            machine,
            since,
            limit,
        })))
    }
}

struct Frozen {
    machine: Machine,
    since: Duration,
    limit: Duration,
}

impl Freeze for Frozen {
    fn thaw(self: Box<Self>) -> Option<Duration> {
        Some(self.machine.elapsed() - self.since).filter(|time| *time < self.limit)
    }
}

/// A kill thaws too.
impl Drop for Frozen {
    fn drop(&mut self) {
        let (machine, now) = (&self.machine, self.machine.elapsed());
        machine.world().data.freeze(now, &machine.node.id, now);
    }
}
