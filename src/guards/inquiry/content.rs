//! The facts of a volume's content: what it holds, and what the stamp and the records remember.

use std::path::Path;
use std::sync::Arc;

use super::{Inquiry, arrival};
use crate::acquire::before_create;
use crate::cloud::TagFilter;
use crate::disk::{self, Inside, Sight, Standing};
use crate::error::{Error, Exit, Result};
use crate::guards::layout::Comparison;
use crate::guards::lineage::same_path;
use crate::guards::scene::{Content, Recorded, is_among, is_within};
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
        // The guards of a create ask the cloud themselves.
        self.was_to_be_created |= self.scene.volume.is_none();
        if !is_erased && !self.was_to_be_created {
            self.ask_the_cloud(&mut content)?;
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
        let recalled = self.recall(stamp.clone(), &inside.file_system);
        let remembered = self.company.resolve_all(&recalled.own);
        let companions = self.company.resolve_all(&recalled.companions);
        let now = self.showing_of(inside, &remembered, &companions)?;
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
        let comparison = Comparison {
            now,
            neighbours: &self.scene.machine.neighbours,
            is_for_service: content.is_for_service,
            is_known_here: content.is_known_here,
        };
        content.changes = comparison.changes_in(inside, &remembered);
        content.owner.noted = noted_owner(&content.own.stamp, &remembered, now);
        content.owner.was_served = content.is_known_here;
        content.directory_fault = self.check_directories(inside).err();
        content.stamp_fault = stamp_fault;
        self.conclude(content, Some(inside))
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

    pub(super) fn records(&self) -> Records {
        self.company
            .context
            .ledger
            .records(Some(&self.scene.instance))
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

    fn ask_the_cloud(&self, content: &mut Content) -> Result<()> {
        let (spec, Some(volume)) = (self.scene.spec, &self.scene.volume) else {
            return Ok(());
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
        content.backups = before_create::sets_refusal(self.cloud, spec, &tags, volume)?;
        content.near_match = before_create::near_match_refusal(self.cloud, spec, tags, volume)?;
        Ok(())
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
