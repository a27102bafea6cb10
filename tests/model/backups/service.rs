//! A node that brings up both volumes, with the real claim and the real guards, and runs the service on them.

use std::time::Duration;

use volinit::testing::cloud::Cloud;
use volinit::testing::config::VolumeSpec;
use volinit::testing::guards::{Heard, Role, Showing};
use volinit::testing::{Clock, Error, Result, VolumeId};

use super::story::TIMEOUT;
use crate::node::{LIST_LAG, Machine};
use crate::world::time_of_day;

/// A use that falls between two looks goes unseen, as the manual says. Looks are up to 30 s apart, and 20 s old.
const SHORTEST_SERVICE_MS: u64 = 50_000;

impl Machine {
    /// One boot, and the end of the machine.
    pub(super) fn serve(&self, specs: &[VolumeSpec]) {
        let timeout = TIMEOUT.min(Duration::from_secs(fastrand::u64(20..120)));
        match self.up_together(specs, timeout) {
            Some(Ok(_)) => self.pause(SHORTEST_SERVICE_MS, 70_000),
            Some(Err(error)) => log::debug!("the service did not start: {error}"),
            None => {}
        }
        self.pause(0, 5000);
        self.leave();
    }

    /// Each volume has a unit of its own, and either may come first. `None` if one was killed.
    pub(super) fn up_together(
        &self,
        specs: &[VolumeSpec],
        timeout: Duration,
    ) -> Option<Result<()>> {
        let mut order = Vec::from_iter(specs);
        fastrand::shuffle(&mut order);
        let mut up: Vec<Heard> = Vec::new();
        for spec in &order {
            let companion = up.first().map(|heard| (heard, order[0]));
            let unit = self.client_for(self.region);
            match unit.run(timeout, |cloud| unit.bring_up(cloud, spec, companion))? {
                Ok(heard) => up.push(heard),
                Err(error) => return Some(Err(error)),
            }
        }
        Some(self.start_service([up[0].showing(), up[1].showing()]))
    }

    fn bring_up(
        &self,
        cloud: Cloud<'_>,
        spec: &VolumeSpec,
        companion: Option<(&Heard, &VolumeSpec)>,
    ) -> Result<Heard> {
        let volume = self
            .claim(cloud, spec)?
            .ok_or_else(|| Error::refused("it is contested"))?;
        let (id, table) = (&volume.id, spec.name.clone().unwrap());
        let mut world = self.world();
        // Someone has accepted the refusal to format it, or has run mkfs.
        if world.data.on(self.elapsed(), id).is_none() {
            world.data.format(id);
        }
        let files = world.data.on(self.elapsed(), id).unwrap().clone();
        drop(world);

        let planned = Showing {
            lineage: files.lineage,
            volume: Some(id.clone()),
            paths: vec![(format!("/{table}").into(), "".into())],
            role: Role::Table(table.clone(), "volinit.toml".into()),
            ..Showing::default()
        };

        let last_write = time_of_day(files.moment.at);
        let heard = Heard::new(
            cloud,
            &volume,
            planned,
            files.own,
            files.companion,
            last_write,
        )?;
        if let Some((companion, its_spec)) = companion {
            companion.check_tags(cloud, LIST_LAG, &its_spec.selector, &heard);
            heard.check_tags(cloud, LIST_LAG, &spec.selector, companion);
            self.compare(&heard, companion)?;
            self.compare(companion, &heard)?;
        }
        self.check_device(id)?;
        let mut world = self.world();

        world.data.on(self.elapsed(), id).unwrap().own = Some(heard.showing().clone());
        world
            .data
            .mounts
            .insert((self.node.id.clone(), table), id.clone());
        Ok(heard)
    }

    fn compare(&self, one: &Heard, other: &Heard) -> Result<()> {
        if let Some(refusal) = one.other_data(other) {
            self.world().count("starts refused for other data");
            return Err(refusal);
        }
        if let Some(refusal) = one.other_moment(other) {
            self.world().count("starts refused for another moment");
            return Err(refusal);
        }
        Ok(())
    }

    fn check_device(&self, id: &VolumeId) -> Result<()> {
        if self.has_device(id) {
            return Ok(());
        }
        Err(Error::refused(format!("the disk of {id} has gone")))
    }

    /// The stamps learn of each other first.
    fn start_service(&self, showings: [&Showing; 2]) -> Result<()> {
        let ids = showings.map(|showing| showing.volume.clone().unwrap());
        self.await_thaw();
        let (now, mut world) = (self.elapsed(), self.world());
        if !ids
            .iter()
            .all(|id| world.data.mounts.values().any(|mounted| mounted == id))
        {
            return Err(Error::refused("a disk has gone"));
        }
        let settled = showings.map(|showing| Showing {
            arrival: None,
            ..showing.clone()
        });
        for (index, id) in ids.iter().enumerate() {
            let files = world.data.on(now, id).unwrap();
            files.own = Some(settled[index].clone());
            files.companion = Some(settled[1 - index].clone());
        }
        world.judge_start(now, &ids);
        world.used.extend(ids.clone());
        world.data.start_service(now, &self.node.id, ids);
        Ok(())
    }

    fn await_thaw(&self) {
        while self.world().data.is_frozen(self.elapsed(), &self.node.id) {
            self.pause(500, 500);
        }
    }

    /// Stops the service and lets go of every volume, unless the machine cannot be reached. It then comes back
    /// a while later, with its service still running if nobody has taken the disks.
    pub(super) fn leave(&self) {
        self.await_thaw();
        if self.world().unreachable.contains(&self.node.id) {
            let is_back = fastrand::bool();
            self.pause(30_000, 300_000);
            if !is_back {
                return self.sleep(TIMEOUT);
            }
            self.world().unreachable.remove(&self.node.id);
        }
        self.world().terminate(self.elapsed(), &self.node.id);
        self.pause(4000, 4000);
    }
}
