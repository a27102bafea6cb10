//! Which data a volume is, and what its mount is for: the [`Showing`] that is planned.

use std::path::Path;

use super::{Inquiry, arrival};
use crate::disk::{FileSystem, Inside, MountPoint};
use crate::error::Result;
use crate::guards::lineage::nested_path;
use crate::guards::scene::is_among;
use crate::state::record::Record;
use crate::state::showing::{Role, Showing};
use crate::state::stamp::Stamp;

impl Inquiry<'_> {
    /// Where the stamp is missing, this node's records stand in for it. An erased volume keeps its companions.
    pub(super) fn recall(&self, mut stamp: Stamp, file_system: &FileSystem) -> Stamp {
        // A look at a volume that had lost its stamp has left one that knows of no companions.
        let is_missing = stamp.own.is_empty();
        let has_only_looks = stamp.own.iter().all(|own| own.role == Role::Look)
            && stamp.companions.is_empty()
            && self.scene.spec.table.is_some();
        if !is_missing && !has_only_looks {
            return stamp;
        }
        let (records, lineage) = (self.records(), &file_system.uuid);
        let id = self.scene.volume.as_ref().map(|volume| &volume.id);
        let is_own = |record: &&Record| record.fs_uuid == *lineage || Some(&record.volume) == id;
        let mut companions = Vec::new();
        for record in records.iter().filter(is_own) {
            let ledger = record.ledger.iter().flatten().filter(|_| is_missing);
            stamp
                .own
                .extend(ledger.filter(|own| own.lineage == *lineage).cloned());
            companions.extend(
                record
                    .companions
                    .iter()
                    .filter_map(|path| records.at_path(path)),
            );
        }
        // A `down` has dropped its own record, or a look has rewritten it, but theirs still name its mount point.
        if let Some(mount_point) = &self.scene.plan.mount
            && !file_system.is_new
            && !records
                .iter()
                .filter(is_own)
                .any(|own| own.mount_points.contains(mount_point))
        {
            companions.extend(
                records
                    .iter()
                    .filter(|other| other.companions.contains(mount_point)),
            );
        }
        // One that has come without this volume is yet to be judged beside it.
        for record in companions.iter().filter(|record| !record.is_tentative) {
            stamp
                .companions
                .extend(record.showings(None).into_iter().next());
        }
        stamp
    }

    /// The plan, for a file system whose planned top is `top`.
    pub(super) fn planned(&self, top: &Path) -> Showing {
        let spec = self.scene.spec;
        let mut paths = Vec::new();
        for MountPoint { place, .. } in &self.scene.machine.mount_points {
            let directory = top.iter().chain(place.directory()).collect();
            paths.push((self.company.resolve(&place.configured), directory));
        }
        // A kops volume brings its own mount point, and a reader may look wherever it likes.
        let table = spec
            .table
            .as_ref()
            .filter(|_| !spec.selector.kops && !spec.disk.is_read_only());
        Showing {
            volume: self.scene.volume.as_ref().map(|volume| volume.id.clone()),
            paths,
            role: table.map_or(Role::Look, |table| {
                Role::Table(table.name.clone(), table.file_name())
            }),
            ..Showing::default()
        }
    }

    pub(super) fn showing_of(
        &self,
        inside: &Inside,
        remembered: &[Showing],
        companions: &[Showing],
    ) -> Result<Showing> {
        let mut now = self.planned(inside.planned_top());
        now.lineage.clone_from(&inside.file_system.uuid);
        let here = remembered
            .iter()
            .find(|own| own.mount_point() == now.mount_point());
        let is_new_place = here.is_none_or(|own| own.role == Role::Look)
            && companions
                .iter()
                .all(|other| !other.has_path(now.mount_point()));
        if is_new_place && self.is_copy_of_neighbour(remembered) {
            now.role = Role::Look;
        }
        let served = remembered
            .iter()
            .find(|own| own.may_have_served(false) && now.role != Role::Look);
        let earlier = here.or(served);
        if let Some(earlier) = earlier {
            now.owner = earlier.owner;
            now.generation = earlier.generation;
            now.replaces.clone_from(&earlier.replaces);
        }
        // The stamp stays with the data, in a copy of the volume or under a new UUID.
        for own in remembered {
            now.succeed(own);
        }

        let volume = self.scene.volume.as_ref();
        let is_erasure = inside.file_system.is_erasure_of(now.volume_name());
        let has_companions = !companions.is_empty() || !self.scene.spec.companions.is_empty();
        if remembered.is_empty()
            && (is_erasure || volume.is_none_or(|volume| volume.source.is_none()))
        {
            let is_erased = is_erasure && !inside.holds_files(inside.planned_top(), &[]);
            now.arrival = arrival::of_empty(volume, is_erased);
        } else if let Some(volume) = volume
            && has_companions
            && (earlier.is_some() || now.role != Role::Look)
        {
            let whole_cloud = self.company.context.cloud();
            now.arrival = match earlier {
                Some(earlier) if arrival::is_renamed(whole_cloud, volume, earlier, inside) => {
                    earlier.arrival.clone()
                }
                _ => arrival::of_used(self.cloud, volume, earlier)?,
            };
            if earlier.is_none() {
                now.arrival = now.arrival.map(|one| arrival::without_stamp(one, inside));
            }
        }
        Ok(now)
    }

    /// Whether it is a copy of what another table shows, as in a restore drill.
    fn is_copy_of_neighbour(&self, remembered: &[Showing]) -> bool {
        let (Some(volume), spec) = (&self.scene.volume, self.scene.spec) else {
            return false;
        };
        remembered.iter().any(|own| {
            let is_copy = own
                .volume
                .as_ref()
                .map_or(volume.source.is_some(), |id| *id != volume.id);
            let is_own_table = spec
                .name
                .as_ref()
                .is_some_and(|name| own.role.is_table(name));
            is_copy
                && !is_own_table
                && own.may_have_served(false)
                && is_among(own.mount_point(), &self.scene.machine.neighbours)
        })
    }

    /// Whether it is a copy that a table of another name takes to other paths, in a config that has
    /// none of its original's. Its stamp then speaks of another service.
    pub(super) fn is_clone_for_other_service(&self, stamp: &Stamp) -> bool {
        let (Some(volume), Some(table)) = (&self.scene.volume, &self.scene.spec.table) else {
            return false;
        };
        let is_foreign = |own: &Showing| {
            own.volume.as_ref().is_some_and(|id| *id != volume.id)
                && !own.role.is_table(&table.name)
        };
        if stamp.own.is_empty() || !stamp.own.iter().all(is_foreign) {
            return false;
        }
        let (now, neighbours) = (self.planned(Path::new("")), &self.scene.machine.neighbours);
        let all = self
            .company
            .resolve_all(&[&stamp.own[..], &stamp.companions].concat());
        all.iter().all(|one| {
            nested_path(one, &now, &|_| false).is_none() && !is_among(one.mount_point(), neighbours)
        })
    }
}
