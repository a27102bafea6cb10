//! The directories of this machine on which a volume is to show.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use super::health::{self, Ailment};
use crate::disk::block::device::Device;
use crate::disk::plan::options::Subdir;
use crate::disk::plan::{Plan, Site, check_apart};
use crate::disk::stack::Stack;
use crate::disk::usage::mountinfo::MountEntry;
use crate::disk::usage::table;
use crate::error::{Error, Exit, OrExit, Result};
use crate::files::MAX_SYMLINKS;

/// One directory of the machine, and what of the volume belongs there.
#[derive(Clone)]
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

    pub(super) fn into_all(self) -> Vec<Place> {
        self.0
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

    /// The mount that is there, which must be the planned one.
    pub(crate) fn mounted(&self, fs_device: Option<&Device>) -> Result<Option<MountEntry>> {
        let Some(entry) = table::visible_at(&self.target)? else {
            return Ok(None);
        };
        if health::has_lost_its_disk(&entry) {
            return Err(Ailment::DiskGone.at(&self.target));
        }
        let target = self.target.display();
        let source = entry.source.display();
        if !fs_device.is_some_and(|fs_device| entry.is_on(fs_device)) {
            let what = format!(
                "another device, {source} ({}), is already mounted on {target}",
                entry.fs
            );
            return Err(Error::refused(what).fix("Unmount it, or choose another directory"));
        }
        if !self.is_shown_by(&entry) {
            return Err(self.shows_other_than(&self.planned_root(), &entry));
        }
        Ok(Some(entry))
    }

    pub(crate) fn shows_other_than(&self, planned: &Path, entry: &MountEntry) -> Error {
        let what = format!(
            "{} shows {} of {}, but should show {}",
            self.target.display(),
            entry.root.display(),
            entry.source.display(),
            planned.display()
        );
        Error::refused(what).fix(
            "Put the settings back as they were, or stop the service and run `volinit down --keep-attached`",
        )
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
    pub(super) fn fault(&self, entry: &MountEntry) -> Option<Error> {
        let ailment = Ailment::of(entry, self.read_only)?;
        Some(ailment.at(&self.target))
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

/// As [`resolve`], but without `root` at its start. A path that cannot be a mount point stays as it is.
pub(crate) fn resolve_as_booted(root: Option<&Path>, path: &Path) -> PathBuf {
    let Ok(resolved) = resolve(root, path) else {
        return path.to_owned();
    };
    let root = root.and_then(|root| root.canonicalize().ok());
    match root.and_then(|root| resolved.strip_prefix(root).ok()) {
        Some(below) => Path::new("/").join(below),
        None => resolved,
    }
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

/// Fails if a mount point is taken by anything but `device`, which is `None` while the volume is not attached.
pub(crate) fn check_mount_point(
    device: Option<&Device>,
    plan: &Plan,
    site: Site<'_>,
) -> Result<()> {
    let stack = device.map(|disk| Stack::find(disk, plan)).transpose()?;
    for place in Places::of(plan, site.root)?.all() {
        place.mounted(stack.as_ref().map(|stack| &stack.top))?;
    }
    Ok(())
}
