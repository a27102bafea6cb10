//! The directories of this machine on which a volume is to show.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use super::mountinfo::MountEntry;
use super::ownership::Ownership;
use super::plan::check_apart;
use super::{Device, ExistingFiles, Plan, Subdir, mounts};
use crate::error::{Error, Exit, OrExit, Result};

const MAX_SYMLINKS: usize = 40;

/// One directory of the machine, and what of the volume belongs there.
pub struct Place {
    /// With no symlinks in it.
    pub target: PathBuf,
    pub subdir: Option<Subdir>,
    pub read_only: bool,
}

/// The mount point, if there is one, and then the binds.
pub struct Places(pub Vec<Place>);

impl Places {
    pub fn of(plan: &Plan) -> Result<Self> {
        let main = plan
            .mount
            .iter()
            .map(|target| (target, plan.subdir.clone(), false));
        let binds = plan
            .binds
            .iter()
            .map(|bind| (&bind.target, Some(bind.subdir.clone()), bind.read_only));
        let places = main.chain(binds).map(|(target, subdir, read_only)| {
            let target = resolve(plan.root.as_deref(), target)?;
            Ok(Place {
                target,
                subdir,
                read_only: read_only || plan.is_read_only(),
            })
        });
        let places = places.collect::<Result<Vec<_>>>()?;
        check_apart(
            &places
                .iter()
                .map(|place| &*place.target)
                .collect::<Vec<_>>(),
        )
        .map_err(Error::usage)?;
        Ok(Self(places))
    }

    /// Fails if something else is mounted on any of them.
    pub fn check(&self, part: Option<&Device>) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|place| place.mounted(part).map(drop))
    }

    pub fn main_is_mounted(&self) -> Result<bool> {
        Ok(self
            .0
            .first()
            .map(|main| mounts::visible_at(&main.target))
            .transpose()?
            .flatten()
            .is_some())
    }

    /// An empty volume over a directory with files in it would look, to the service, as if its data were gone.
    pub fn refuse_existing_files(&self, part: &Device, plan: &Plan) -> Result<()> {
        for place in self
            .0
            .iter()
            .filter(|_| plan.existing_files == ExistingFiles::Refuse)
        {
            if let Some(name) = place.existing_file()? {
                let target = place.target.display();
                let what = format!(
                    "{target} holds files, such as {name:?}, and {part} is blank, so it would hide them"
                );
                let unseal = if plan.seal {
                    format!(" after `chattr -i {target}`")
                } else {
                    String::new()
                };
                return Err(
                    Error::new(Exit::Refused, format!("{what}; nothing was written")).fix(format!(
                        "Move them away{unseal}, or use --existing-files hide"
                    )),
                );
            }
        }
        Ok(())
    }
}

impl Place {
    /// The mount that is there, which must be the planned one.
    pub fn mounted(&self, part: Option<&Device>) -> Result<Option<MountEntry>> {
        let Some(entry) = mounts::visible_at(&self.target)? else {
            return Ok(None);
        };
        let (target, source) = (self.target.display(), entry.source.display());
        let what = if !part.is_some_and(|part| entry.is_on(part)) {
            format!(
                "another device, {source} ({}), is already mounted on {target}",
                entry.fs
            )
        } else if !entry.shows(self.subdir.as_ref()) {
            let wanted = self
                .subdir
                .as_ref()
                .map(Subdir::to_string)
                .unwrap_or_default();
            format!(
                "{target} shows {} of {source}, but should show /{wanted}",
                entry.root.display()
            )
        } else {
            return Ok(Some(entry));
        };
        Err(Error::new(Exit::Refused, what).fix("Unmount it, or choose another directory"))
    }

    /// What keeps the planned mount from serving.
    pub fn wrong_state(&self, entry: &MountEntry) -> Option<&'static str> {
        // After a bad I/O error, XFS stays in the table as it was and fails every call.
        if entry.shut_down || self.target.metadata().is_err() {
            return Some("shut down");
        }
        match (entry.read_only, self.read_only) {
            (true, false) => Some("read-only, but should be writable"),
            (false, true) => Some("writable, but should be read-only"),
            _ => None,
        }
    }

    pub fn existing_file(&self) -> Result<Option<String>> {
        let entries = match fs::read_dir(&self.target) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            entries => entries.or_exit(Exit::Disk, || {
                format!("cannot list {}", self.target.display())
            })?,
        };
        let is_litter = |entry: &fs::DirEntry| {
            entry.file_name() == "lost+found"
                && fs::read_dir(entry.path()).is_ok_and(|mut inner| inner.next().is_none())
        };
        Ok(entries
            .flatten()
            .find(|entry| !is_litter(entry))
            .map(|entry| entry.file_name().to_string_lossy().into_owned()))
    }

    pub fn create(&self) -> Result<()> {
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
fn resolve(root: Option<&Path>, path: &Path) -> Result<PathBuf> {
    let unusable = |why: String| {
        Error::usage(format!("cannot mount on {}: {why}", path.display()))
            .fix("Choose another directory")
    };
    let root = root.unwrap_or(Path::new("/"));
    let root = root
        .canonicalize()
        .map_err(|cause| unusable(format!("{}: {cause}", root.display())))?;
    let (mut resolved, mut rest, mut symlinks) = (root.clone(), path.to_owned(), 0);
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else {
            break;
        };
        let mut next = components.as_path().to_owned();
        match component {
            Component::RootDir => resolved.clone_from(&root),
            Component::ParentDir if resolved != root => drop(resolved.pop()),
            Component::Normal(name) => {
                resolved.push(name);
                if let Ok(link) = fs::read_link(&resolved) {
                    symlinks += 1;
                    resolved.pop();
                    next = link.join(next);
                } else if resolved.metadata().is_ok_and(|file| !file.is_dir()) {
                    return Err(unusable(format!(
                        "{} is not a directory",
                        resolved.display()
                    )));
                }
            }
            _ => {}
        }
        if symlinks > MAX_SYMLINKS {
            return Err(unusable("its symlinks form a loop".into()));
        }
        rest = next;
    }
    if resolved == root {
        Err(unusable("it leads to the root directory".into()))
    } else {
        Ok(resolved)
    }
}

impl Plan {
    /// Finds what is wrong with the plan on this machine, before anything is attached.
    pub fn preflight(&self) -> Result<()> {
        Ownership::look_up(self)?;
        Places::of(self).map(drop)
    }
}

/// Fails if a mount point is taken by anything but `device`, which is `None` while the volume is not attached.
pub fn check_mount_point(plan: &Plan, device: Option<&Device>) -> Result<()> {
    let part = device
        .map(|device| device.part(plan.partition))
        .transpose()?;
    Places::of(plan)?.check(part.as_ref())
}

/// Whether every mount of the plan is there, and is writable or not as planned.
pub fn is_mounted_as_planned(device: &Device, plan: &Plan) -> Result<bool> {
    let Ok(part) = device.part(plan.partition) else {
        return Ok(false);
    };
    for place in Places::of(plan)?.0 {
        let is_planned = |entry: MountEntry| {
            let is_kind = plan.fs.is_none_or(|kind| entry.kind() == Some(kind));
            entry.is_on(&part)
                && entry.shows(place.subdir.as_ref())
                && place.wrong_state(&entry).is_none()
                && is_kind
        };
        if !mounts::visible_at(&place.target)?.is_some_and(is_planned) {
            return Ok(false);
        }
    }
    Ok(true)
}
