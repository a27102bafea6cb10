//! The facts of the files in the bare mount points, and of who owns those that the service will get.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Inquiry;
use crate::disk::copy::{self, Copier, Ground, Originals};
use crate::disk::{self, Bare, ExistingFiles, IdChange, Inside, Owners, Ownership};
use crate::error::{Error, Exit, OrExit, Result};
use crate::guards::files::Work;
use crate::guards::owners;
use crate::guards::scene::{CompanionSource, Content, OwnerFacts, is_within};
use crate::state::record::{is_this_firmware, is_this_machine};

impl Inquiry<'_> {
    /// Adds these facts to `content`, puts it in the scene, and tells the companions.
    pub(super) fn conclude(&mut self, mut content: Content, inside: Option<&Inside>) -> Result<()> {
        if let Some(top) = inside.and_then(|inside| inside.open(inside.planned_top())) {
            content.copy.ground = Ground::of(&top);
            if let (Some(stack), Some(_), None) = (
                &self.stack,
                &content.own.stamp.copy,
                &content.own.stamp.copied,
            ) {
                content.copy.could_be_from_here =
                    Copier::new(&stack.top, self.scene.sources()).could_have_begun(top);
            }
        }
        content.copy.is_from_here = content.own.stamp.copied.as_ref().map(|copied| {
            let machine = copied.machine.as_deref();
            is_this_machine(&copied.instance, machine, Some(&self.scene.instance))
                || (self.company.context.cloud().profile().renames_instances
                    && is_this_firmware(machine))
        });
        content.copy.changed = self.changed_originals(&content)?;

        let work = self.scene.work_for(&content);
        if work == Work::Whole && !self.scene.machine.awaits_outer {
            content.copy.obstacle = self.obstacle_to_copy(&content, inside)?;
            content.copy.of_companions = self.sources_of_companions()?;
        }
        if work == Work::Whole
            && let Some(own) = Arc::get_mut(&mut content.own)
        {
            // The files of a volume inside another come from that one, and not from beneath it.
            let is_outer = |path: &Path| is_within(own.now.mount_point(), path);
            let sources = content.copy.of_companions.iter();
            let with_files = sources.filter(|source| source.has_files && !is_outer(&source.path));
            own.awaited = with_files.map(|source| source.path.clone()).collect();
            own.filled_by = Some(self.scene.instance.clone());
        }
        self.scene.ownership = Ownership::look_up(&self.scene.plan, self.site().root)?;
        self.see_owners(&mut content.owner, inside, work)?;
        self.company.speak(self.scene.spec, content.own.clone());
        self.scene.content = Some(content);
        Ok(())
    }

    /// It takes a look at every file, and so is only for those that were copied.
    fn changed_originals(&self, content: &Content) -> Result<Vec<(PathBuf, Originals)>> {
        let mut changed = Vec::new();
        if self.scene.plan.existing_files == ExistingFiles::Hide {
            return Ok(changed);
        }
        for (path, then) in content.copied_here() {
            // The mount point may have moved up or down since.
            let would_hide = self.scene.bare().any(|(index, _, bare)| {
                let at = &content.own.now.paths[index].0;
                bare.file.is_some() && (is_within(path, at) || is_within(at, path))
            });
            let target = disk::resolve(self.site().root, path)?;
            if would_hide && target.is_dir() && !self.is_mount_point(path) {
                let now = copy::originals_at(&target)?;
                if now.has_changed_since(then) {
                    changed.push((path.clone(), now));
                }
            }
        }
        Ok(changed)
    }

    fn obstacle_to_copy(
        &self,
        content: &Content,
        inside: Option<&Inside>,
    ) -> Result<Option<Error>> {
        let places = Vec::from_iter(
            self.scene
                .machine
                .mount_points
                .iter()
                .map(|point| &point.place),
        );
        let clash =
            copy::clash(&places).or_exit(Exit::Disk, || "cannot read the files to copy".into())?;
        if let Some(path) = clash {
            let what = format!(
                "{} cannot be copied, because its name on the volume is taken by a bind or by the copy itself",
                path.display()
            );
            return Ok(Some(
                Error::refused(what).fix("Rename it, or give the mount point a subdir"),
            ));
        }
        let Some(stack) = &self.stack else {
            return Ok(None);
        };
        // The copy measures its room itself. Here that is foreseen where nothing will change it before.
        let mut top = None;
        if let Some(inside) = inside {
            if inside.file_system.is_new {
                return Ok(None);
            }
            let may_grow =
                !self.scene.plan.no_grow && inside.file_system.is_smaller_than(&stack.top)?;
            if !may_grow && !content.copy.ground.has_staging {
                top = inside.open(inside.planned_top());
            }
        }
        Copier::new(&stack.top, self.scene.sources()).shortage(top)
    }

    fn sources_of_companions(&self) -> Result<Vec<CompanionSource>> {
        let with_data = self
            .scene
            .spec
            .companions
            .iter()
            .filter(|table| !table.hides_files);
        let mut sources = Vec::new();
        for path in with_data.flat_map(|table| &table.paths) {
            let target = disk::resolve(self.site().root, path)?;
            let bare = Bare::at(&target, self.site())?;
            sources.push(CompanionSource {
                path: self.company.resolve(path),
                // The companion may be mounted already, or at any moment.
                has_files: bare.as_ref().is_some_and(|bare| bare.file.is_some())
                    || disk::hides_files(&target, self.site()),
                users: bare.map(|bare| bare.users).unwrap_or_default(),
            });
        }
        Ok(sources)
    }

    fn see_owners(
        &self,
        facts: &mut OwnerFacts,
        inside: Option<&Inside>,
        work: Work,
    ) -> Result<()> {
        let ownership = &self.scene.ownership;
        let (Some(user), [main, binds @ ..]) =
            (ownership.user(), &self.scene.machine.mount_points[..])
        else {
            return Ok(());
        };
        let directory = match work {
            Work::Nothing => {
                inside.and_then(|inside| inside.open(&inside.directory_of(&main.place)))
            }
            Work::Whole if main.bare().is_some() => disk::open_directory(&main.place.target).ok(),
            Work::Whole | Work::PutInPlace => None,
        };
        let Some(directory) = directory else {
            return Ok(());
        };
        if facts.noted.is_some_and(|ids| ownership.is(ids))
            && IdChange::unfinished(&directory).is_none()
        {
            return Ok(());
        }
        // A bind may be another service's, so its owner says nothing.
        let is_bind = |path: &Path| {
            binds
                .iter()
                .any(|bind| bind.place.directory() == main.place.directory().join(path))
        };
        facts.found = Owners::of(&directory, &is_bind);

        let Some((from_user, from_group)) = owners::earlier(facts, ownership).ids() else {
            return Ok(());
        };
        let new_root = |from, to| {
            if to == Some(0) && from != 0 {
                from
            } else {
                u32::MAX
            }
        };
        let ids = (
            new_root(from_user, Some(user)),
            new_root(from_group, ownership.group()),
        );
        if ids == (u32::MAX, u32::MAX) {
            return Ok(());
        }
        let writable = binds
            .iter()
            .filter(|bind| !bind.place.read_only)
            .filter_map(|bind| match work {
                Work::Nothing => inside?.open(&inside?.directory_of(&bind.place)),
                Work::Whole | Work::PutInPlace => disk::open_directory(&bind.place.target).ok(),
            });
        for directory in writable.chain([directory]) {
            let found = disk::has_set_id_file(&directory, ids.0, ids.1);
            facts.would_empower |=
                found.or_exit(Exit::Disk, || "cannot read the volume's files".into())?;
        }
        Ok(())
    }
}
