//! The facts of a volume's content: what it holds, and what the stamp and the records remember.

use std::path::Path;
use std::sync::Arc;

use super::{Inquiry, arrival};
use crate::acquire::before_create;
use crate::cloud::TagFilter;
use crate::disk::{self, Inside, Sight, Standing};
use crate::error::{Error, Exit, Result};
use crate::guards::layout::Comparison;
use crate::guards::lineage::{nested_path, same_path};
use crate::guards::scene::{Change, Content, Recorded, Scene, is_among, is_within};
use crate::guards::testimony::Testimony;
use crate::state::ledger::Records;
use crate::state::showing::{Arrival, Role, Showing};
use crate::state::stamp::Stamp;

impl Inquiry<'_> {
    /// For a volume that is about to be formatted, or to be created empty.
    pub(crate) fn see_blank(&mut self, is_erased: bool) -> Result<()> {
        self.see_mount_points()?;
        self.see_kind(Some(self.scene.plan.new_fs()));
        let now = Showing {
            arrival: arrival::of_empty(self.scene.volume.as_ref(), is_erased),
            ..self.planned(Path::new(""))
        };
        let mut content = self.content_of(Testimony {
            now,
            ..Testimony::default()
        });
        // The guards of a create ask for the sets themselves.
        self.is_created_here |= self.scene.volume.is_none();
        if !is_erased && !self.is_created_here {
            content.backups = self.ask_for_sets()?;
        }
        self.conclude(content, None)
    }

    /// For a look that writes nothing.
    pub(crate) fn see(&mut self, sight: &Sight) -> Result<()> {
        match sight {
            Sight::Blank { is_erased } => self.see_blank(*is_erased),
            Sight::Files(peek) => self.see_files(&peek.inside),
            Sight::Closed(file_system) => {
                self.see_kind(Some(file_system.kind));
                Ok(())
            }
        }
    }

    pub(crate) fn see_files(&mut self, inside: &Inside) -> Result<()> {
        self.see_mount_points()?;
        self.see_kind(Some(inside.file_system.kind));
        let (mut stamp, stamp_fault) = match Stamp::read(inside) {
            Ok(stamp) => (stamp, None),
            Err(cause) => (Stamp::default(), Some(cause.to_string())),
        };
        if self.is_clone_for_other_service(&stamp) {
            stamp.own.clear();
            stamp.companions.clear();
        }
        let recalled = self.recall(stamp.clone(), &inside.file_system.uuid);
        let remembered = self.company.resolve_all(&recalled.own);
        let now = self.showing_of(inside, &remembered, !recalled.companions.is_empty())?;
        let mut own = Testimony::new(now, recalled, inside, self.company);
        own.stamp = stamp;
        if matches!(own.now.arrival, Some(Arrival::Restored(None, _))) && !self.scene.is_mounted() {
            own.last_write.get_or_init(|| inside.last_write());
        }

        let mut content = self.content_of(own);
        let now = &content.own.now;
        let directories = Vec::from_iter(now.paths.iter().map(|(_, shows)| shows.as_path()));
        content.is_known_here |= remembered
            .iter()
            .any(|own| own.mount_point() == now.mount_point());
        content.has_past = !remembered.is_empty();
        content.has_files = directories
            .iter()
            .map(|shows| inside.holds_files(shows, &directories))
            .collect();
        content.has_other_files =
            !content.has_files[0] && inside.holds_files(inside.planned_top(), &directories);
        content.changes = self.changes(inside, &content, &remembered);
        content.owner.noted = noted_owner(&content.own.stamp, &remembered, now);
        content.directory_fault = self.check_directories(inside).err();
        content.stamp_fault = stamp_fault;
        self.conclude(content, Some(inside))
    }

    /// Where the stamp is missing, this node's records of the same lineage stand in for it.
    fn recall(&self, mut stamp: Stamp, lineage: &str) -> Stamp {
        let records = self.records();
        if stamp.own.is_empty() {
            for record in records.iter().filter(|record| record.fs_uuid == lineage) {
                let own = record
                    .ledger
                    .iter()
                    .flatten()
                    .filter(|own| own.lineage == lineage);
                stamp.own.extend(own.cloned());
                let companions = record
                    .companions
                    .iter()
                    .filter_map(|path| records.at_path(path));
                stamp
                    .companions
                    .extend(companions.filter_map(|other| other.showings(None).into_iter().next()));
            }
        }
        stamp
    }

    /// The plan, for a file system whose planned top is `top`.
    fn planned(&self, top: &Path) -> Showing {
        let spec = self.scene.spec;
        let places = self
            .scene
            .machine
            .mount_points
            .iter()
            .map(|point| &point.place);
        let paths = places.map(|place| {
            (
                self.company.resolve(&place.configured),
                top.iter().chain(place.directory()).collect(),
            )
        });
        // A kops volume brings its own mount point, and a reader may look wherever it likes.
        let table = spec
            .table
            .as_ref()
            .filter(|_| !spec.selector.kops && !spec.disk.is_read_only());
        Showing {
            volume: self.scene.volume.as_ref().map(|volume| volume.id.clone()),
            paths: paths.collect(),
            role: table.map_or(Role::Look, |table| {
                Role::Table(table.name.clone(), table.file_name())
            }),
            ..Showing::default()
        }
    }

    fn showing_of(
        &self,
        inside: &Inside,
        remembered: &[Showing],
        had_companions: bool,
    ) -> Result<Showing> {
        let mut now = self.planned(inside.planned_top());
        now.lineage.clone_from(&inside.file_system.uuid);
        let here = remembered
            .iter()
            .find(|own| own.mount_point() == now.mount_point());
        if here.is_none_or(|own| own.role == Role::Look) && self.is_copy_of_neighbour(remembered) {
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
        // The stamp has stayed with the data where a person has given the file system a new UUID.
        for own in remembered {
            now.succeed(own);
        }

        let volume = self.scene.volume.as_ref();
        let is_erased = inside.file_system.is_erasure_of(now.volume_name())
            && !inside.holds_files(inside.planned_top(), &[]);
        let has_companions = had_companions || !self.scene.spec.companions.is_empty();
        if remembered.is_empty()
            && (is_erased || volume.is_none_or(|volume| volume.source.is_none()))
        {
            now.arrival = arrival::of_empty(volume, is_erased);
        } else if let Some(volume) = volume
            && has_companions
            && (earlier.is_some() || now.role != Role::Look)
        {
            now.arrival = arrival::of_used(self.cloud, volume, earlier)?;
        }
        Ok(now)
    }

    /// Whether it is a copy of what another table shows, as in a restore drill.
    fn is_copy_of_neighbour(&self, remembered: &[Showing]) -> bool {
        let Scene {
            volume: Some(volume),
            spec,
            ..
        } = &self.scene
        else {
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
    fn is_clone_for_other_service(&self, stamp: &Stamp) -> bool {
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

    /// What a blank volume and one with files have in common.
    fn content_of(&mut self, own: Testimony) -> Content {
        let now = &own.now;
        let above = now.ats().flat_map(|at| at.ancestors().skip(1));
        let above = above.filter(|path| path.parent().is_some() && self.is_mount_point(path));
        self.scene.machine.own_paths = now.ats().chain(above).map(Path::to_owned).collect();
        let recorded = self.recorded(now);
        Content {
            is_for_service: matches!(now.role, Role::Table(..)),
            is_known_here: recorded.iter().any(|one| {
                one.showing.lineage == now.lineage && one.showing.has_path(now.mount_point())
            }),
            has_files: vec![false; now.paths.len()],
            recorded,
            own: Arc::new(own),
            ..Content::default()
        }
    }

    fn recorded(&self, now: &Showing) -> Vec<Recorded> {
        let machine = &self.scene.machine;
        let is_apart = |path: &Path| {
            now.ats()
                .all(|own| !is_within(own, path) && !is_within(path, own))
        };
        let mut found = Vec::new();
        for record in self.records().iter() {
            let is_of_selector = self.key.as_ref().is_some_and(|key| {
                key.selector == record.selector && key.etcd_cluster == record.etcd_cluster
            });
            // Most are the neighbours' own, and need no closer look.
            let mut paths = record.ledger.iter().flatten().flat_map(Showing::ats);
            if !is_of_selector
                && record.ledger.is_some()
                && paths.all(|path| is_apart(path) && is_among(path, &machine.neighbours))
            {
                continue;
            }
            let mount_point = self.scene.plan.mount.as_deref().filter(|_| is_of_selector);
            for showing in self.company.resolve_all(&record.showings(mount_point)) {
                let is_same = same_path(&showing, now, &|path| machine.serves(path)).is_some();
                if is_of_selector || is_same || !showing.ats().all(is_apart) {
                    found.push(Recorded {
                        file: self.company.context.ledger.path(&record.key()),
                        showing,
                        is_of_selector,
                        is_tentative: record.is_tentative,
                    });
                }
            }
        }
        found
    }

    fn records(&self) -> Records {
        self.company
            .context
            .ledger
            .records(Some(&self.scene.instance))
    }

    fn changes(&self, inside: &Inside, content: &Content, remembered: &[Showing]) -> Vec<Change> {
        let comparison = Comparison {
            now: &content.own.now,
            neighbours: &self.scene.machine.neighbours,
            is_for_service: content.is_for_service,
            is_known_here: content.is_known_here,
        };
        let mut changes = comparison.changes(remembered);
        for change in changes.iter_mut().filter(|change| change.loses_files) {
            // The other directories of that mount answer for their own files.
            let mut apart = Vec::from_iter(
                remembered[change.entry]
                    .paths
                    .iter()
                    .map(|(_, shows)| shows.as_path()),
            );
            apart.extend(comparison.kept_below(change));
            let planned = change.would_show.as_deref();
            apart.extend(planned.filter(|planned| inside.was_moved_into(&change.showed, planned)));
            change.loses_files = inside.holds_files(&change.showed, &apart);
        }
        changes
    }

    fn check_directories(&self, inside: &Inside) -> Result<()> {
        let Some(stack) = &self.stack else {
            return Ok(());
        };
        for point in &self.scene.machine.mount_points {
            let directory = inside.directory_of(&point.place);
            let from_the_top = Path::new("/").join(&directory);
            if let Standing::Planned(planned) = &point.standing
                && planned.entry.root != from_the_top
            {
                return Err(point.place.shows_other_than(&from_the_top, &planned.entry));
            }
            if let Some(top) = inside.open(inside.planned_top()) {
                disk::refuse_symlink(&top, point.place.directory(), &stack.top)?;
            }
            if self.scene.plan.is_read_only() && inside.open(&directory).is_none() {
                let what = format!(
                    "{} has no directory {directory:?}, and is to be read-only",
                    stack.top
                );
                return Err(Error::new(Exit::Disk, what).fix("Check subdir and bind"));
            }
        }
        Ok(())
    }

    fn ask_for_sets(&self) -> Result<Option<Error>> {
        let (spec, Some(volume)) = (self.scene.spec, &self.scene.volume) else {
            return Ok(None);
        };
        let mut tags = spec.selector.tags.clone();
        for key in &spec.selector.node_tags {
            tags.extend(
                volume
                    .tags
                    .get(key)
                    .map(|value| TagFilter::equals(key, value)),
            );
        }
        before_create::sets_refusal(self.cloud, spec, &tags)
    }
}

/// The latest mount of the same directory has had the last word on its owner.
fn noted_owner(stamp: &Stamp, remembered: &[Showing], now: &Showing) -> Option<disk::Ids> {
    // A record does not know which moment a restored volume shows.
    stamp.own.first()?;
    let same_directory = remembered
        .iter()
        .find(|own| own.paths[0].1 == now.paths[0].1);
    let same_mount_point = remembered
        .iter()
        .find(|own| own.mount_point() == now.mount_point());
    same_directory.or(same_mount_point)?.owner
}
