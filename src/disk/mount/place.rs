//! The directories of this machine on which a volume is to show.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use crate::disk::block::device::Device;
use crate::disk::plan::options::{ExistingFiles, Subdir};
use crate::disk::plan::{Plan, Site, check_apart};
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::table;
use crate::error::{Error, Exit, OrExit, Result};
use crate::files::{self, MAX_SYMLINKS};

/// One directory of the machine, and what of the volume belongs there.
pub(crate) struct Place {
    /// With no symlinks in it.
    pub target: PathBuf,
    /// As the plan has it.
    pub configured: PathBuf,
    /// The btrfs subvolume that the mount options name.
    subvolume: Option<PathBuf>,
    pub subdir: Option<Subdir>,
    pub read_only: bool,
}

/// The mount point, if there is one, and then the binds.
pub(crate) struct Places(Vec<Place>);

impl Places {
    pub(crate) fn of(plan: &Plan, root: Option<&Path>) -> Result<Self> {
        let mut places = Vec::new();
        if let Some(target) = &plan.mount {
            places.push(Place {
                target: resolve(root, target)?,
                configured: target.clone(),
                subvolume: plan.mount_options.subvolume(),
                subdir: plan.subdir.clone(),
                read_only: plan.is_read_only(),
            });
        }
        for bind in &plan.binds {
            places.push(Place {
                target: resolve(root, &bind.target)?,
                configured: bind.target.clone(),
                subvolume: plan.mount_options.subvolume(),
                subdir: Some(bind.subdir.clone()),
                read_only: bind.read_only || plan.is_read_only(),
            });
        }
        let targets: Vec<&Path> = places.iter().map(|place| &*place.target).collect();
        check_apart(&targets).map_err(Error::usage)?;
        Ok(Self(places))
    }

    pub(crate) fn all(&self) -> &[Place] {
        &self.0
    }

    /// The mount point.
    pub(crate) fn main(&self) -> Result<&Place> {
        self.0
            .first()
            .ok_or_else(|| Error::usage("there is no mount point").fix("Give --mount DIR"))
    }

    /// Fails if something other than `fs_device` is mounted on any of them.
    pub(crate) fn check(&self, fs_device: Option<&Device>) -> Result<()> {
        for place in &self.0 {
            place.mounted(fs_device)?;
        }
        Ok(())
    }

    /// An empty volume over a directory with files in it would look, to the service, as if its data were gone.
    pub(crate) fn refuse_existing_files(&self, fs_device: &Device, plan: &Plan) -> Result<()> {
        if matches!(
            plan.existing_files,
            Some(ExistingFiles::Hide | ExistingFiles::Copy)
        ) {
            return Ok(());
        }
        for place in &self.0 {
            place.refuse_existing_file(&format!("{fs_device} is blank"), plan)?;
        }
        Ok(())
    }
}

impl Place {
    /// Which directory of the volume shows here. It is empty for the top.
    pub(crate) fn directory(&self) -> &Path {
        self.subdir
            .as_ref()
            .map(Subdir::as_path)
            .unwrap_or(Path::new(""))
    }

    /// `emptiness` says, as a clause, that the volume has nothing to show here.
    pub(crate) fn refuse_existing_file(&self, emptiness: &str, plan: &Plan) -> Result<()> {
        let Some(name) = self.existing_file()? else {
            return Ok(());
        };
        let target = self.target.display();
        let what = format!(
            "{target} holds files, such as {name:?}, and {emptiness}, so it would hide them; nothing was written"
        );
        let unseal = if plan.seal {
            format!(" after `chattr -i {target}`")
        } else {
            String::new()
        };
        let fix = format!(
            "Use --existing-files copy, move them away{unseal}, or use --existing-files hide"
        );
        Err(Error::new(Exit::Refused, what).fix(fix))
    }

    /// The mount that is there, which must be the planned one.
    pub(crate) fn mounted(&self, fs_device: Option<&Device>) -> Result<Option<MountEntry>> {
        let Some(entry) = table::visible_at(&self.target)? else {
            return Ok(None);
        };
        let target = self.target.display();
        let source = entry.source.display();
        let what = if !fs_device.is_some_and(|fs_device| entry.is_on(fs_device)) {
            format!(
                "another device, {source} ({}), is already mounted on {target}",
                entry.fs
            )
        } else if !self.is_shown_by(&entry) {
            let what = format!(
                "{target} shows {} of {source}, but should show {}",
                entry.root.display(),
                self.planned_root().display()
            );
            return Err(Error::new(Exit::Refused, what).fix(
                "Put the settings back as they were, or stop the service and run `volinit down --keep-attached`",
            ));
        } else {
            return Ok(Some(entry));
        };
        Err(Error::new(Exit::Refused, what).fix("Unmount it, or choose another directory"))
    }

    fn is_shown_by(&self, entry: &MountEntry) -> bool {
        match self.subvolume {
            Some(_) => entry.root == self.planned_root(),
            None => entry.shows(self.subdir.as_ref()),
        }
    }

    fn planned_root(&self) -> PathBuf {
        let mut root = PathBuf::from("/");
        root.extend(&self.subvolume);
        root.extend(self.subdir.as_ref().map(Subdir::as_path));
        root
    }

    /// What keeps the planned mount from serving.
    pub(crate) fn wrong_state(&self, entry: &MountEntry) -> Option<&'static str> {
        // After a bad I/O error, XFS stays in the table as it was and fails every call.
        if entry.shut_down || self.target.metadata().is_err() || self.is_dead_btrfs(entry) {
            return Some("shut down");
        }
        match (entry.read_only, self.read_only) {
            (true, false) => Some("read-only, but should be writable"),
            (false, true) => Some("writable, but should be read-only"),
            _ => None,
        }
    }

    /// btrfs shows that it has shut down only by refusing to write.
    fn is_dead_btrfs(&self, entry: &MountEntry) -> bool {
        entry.fs == "btrfs"
            && !entry.read_only
            && fs::File::open(&self.target)
                .and_then(|top| top.sync_data())
                .is_err()
    }

    /// The name of a file that a mount here would hide.
    pub(crate) fn existing_file(&self) -> Result<Option<String>> {
        let entries = files::if_present(fs::read_dir(&self.target)).or_exit(Exit::Disk, || {
            format!("cannot list {}", self.target.display())
        })?;
        let Some(entries) = entries else {
            return Ok(None);
        };
        let file = entries
            .flatten()
            .find(|entry| !is_empty_lost_and_found(entry));
        Ok(file.map(|file| file.file_name().to_string_lossy().into_owned()))
    }

    pub(crate) fn create(&self) -> Result<()> {
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(&self.target);
        made.or_exit(Exit::Disk, || {
            format!("cannot create the mount point {}", self.target.display())
        })
    }
}

/// Follows the symlinks in `path` as they would be followed with `root` as the root. The end need not exist.
pub(crate) fn resolve(root: Option<&Path>, path: &Path) -> Result<PathBuf> {
    follow_symlinks(root.unwrap_or(Path::new("/")), path).map_err(|why| {
        Error::usage(format!("cannot mount on {}: {why}", path.display()))
            .fix("Choose another directory")
    })
}

fn follow_symlinks(root: &Path, path: &Path) -> Result<PathBuf, String> {
    let root = root
        .canonicalize()
        .map_err(|cause| format!("{}: {cause}", root.display()))?;
    let mut resolved = root.clone();
    let mut rest = path.to_owned();
    let mut symlinks = 0;
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else {
            break;
        };
        let mut next = components.as_path().to_owned();
        match component {
            Component::RootDir => resolved.clone_from(&root),
            Component::ParentDir if resolved != root => {
                resolved.pop();
            }
            Component::Normal(name) => {
                resolved.push(name);
                if let Ok(link) = fs::read_link(&resolved) {
                    symlinks += 1;
                    resolved.pop();
                    next = link.join(next);
                } else if resolved.metadata().is_ok_and(|file| !file.is_dir()) {
                    return Err(format!("{} is not a directory", resolved.display()));
                }
            }
            _ => {}
        }
        if symlinks > MAX_SYMLINKS {
            return Err("its symlinks form a loop".into());
        }
        rest = next;
    }
    if resolved == root {
        return Err("it leads to the root directory".into());
    }
    Ok(resolved)
}

fn is_empty_lost_and_found(entry: &fs::DirEntry) -> bool {
    entry.file_name() == "lost+found"
        && fs::read_dir(entry.path()).is_ok_and(|mut inner| inner.next().is_none())
}

/// Fails if a mount point is taken by anything but `device`, which is `None` while the volume is not attached.
pub(crate) fn check_mount_point(
    device: Option<&Device>,
    plan: &Plan,
    site: Site<'_>,
) -> Result<()> {
    let fs_device = match device {
        Some(device) => Some(device.fs_device(plan.partition)?),
        None => None,
    };
    Places::of(plan, site.root)?.check(fs_device.as_ref())
}
