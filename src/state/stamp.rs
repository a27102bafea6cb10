//! The stamp: a volume's own copy of the ledger. It is a stored format, which FORMATS.md describes.

use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::showing::{Role, Showing};
use crate::disk::Inside;
use crate::disk::copy::Originals;

const VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    version: u32,
    /// Where this volume has shown, the latest first.
    #[serde(default)]
    pub own: Vec<Showing>,
    /// What each companion showed when the two were last up together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub companions: Vec<Showing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<UnfinishedCopy>,
    /// From the start of a copy, and for good.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copied: Option<CopySource>,
    /// What version 1 has in place of `own`, the oldest first.
    #[serde(default, skip_serializing)]
    mounts: Vec<Mount>,
}

/// How far `--existing-files copy` has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UnfinishedCopy {
    pub state: CopyState,
    /// The mount points whose files are on their way.
    #[serde(default)]
    pub from: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CopyState {
    Started,
    /// The files are all on the volume, but not all in place.
    Flushed,
}

/// Where a volume's first files came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CopySource {
    pub instance: String,
    /// The firmware's name for it.
    pub machine: Option<String>,
    /// How each mount point's files stood.
    pub originals: Vec<(PathBuf, Originals)>,
    /// The companions' paths that had files to copy too, until all have been up together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<PathBuf>,
}

/// One directory at one path, in version 1.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct Mount {
    at: PathBuf,
    shows: PathBuf,
    /// For a bind, the volume's own mount point.
    bind_of: Option<PathBuf>,
}

impl Default for Stamp {
    fn default() -> Self {
        Self {
            version: VERSION,
            own: Vec::new(),
            companions: Vec::new(),
            copy: None,
            copied: None,
            mounts: Vec::new(),
        }
    }
}

impl Stamp {
    /// It is empty if the volume has none.
    pub(crate) fn read(inside: &Inside) -> io::Result<Self> {
        match inside.read_stamp()? {
            Some(bytes) => Self::parse(&bytes, &inside.file_system.uuid),
            None => Ok(Self::default()),
        }
    }

    fn parse(bytes: &[u8], lineage: &str) -> io::Result<Self> {
        let mut stamp: Self = serde_json::from_str(&String::from_utf8_lossy(bytes))?;
        match stamp.version {
            1 => stamp.migrate(lineage),
            VERSION => {}
            _ => return Err(io::Error::other("a newer volinit wrote it")),
        }
        // Whoever wrote the volume chose these paths, so none may lead out of it.
        if !stamp.own.iter().chain(&stamp.companions).all(is_sound) {
            return Err(io::Error::other("it names a directory outside the volume"));
        }
        Ok(stamp)
    }

    fn migrate(&mut self, lineage: &str) {
        self.version = VERSION;
        let mounts = std::mem::take(&mut self.mounts);
        let (binds, mains): (Vec<_>, Vec<_>) = mounts
            .into_iter()
            .partition(|mount| mount.bind_of.is_some());
        // A bind whose mount point was forgotten for lack of room stands by itself.
        for Mount { at, shows, bind_of } in mains.into_iter().rev().chain(binds) {
            let mut own = self.own.iter_mut();
            match own.find(|main| Some(main.mount_point()) == bind_of.as_deref()) {
                Some(main) => main.paths.push((at, shows)),
                None => self.own.push(Showing {
                    lineage: lineage.to_owned(),
                    paths: vec![(at, shows)],
                    ..Showing::default()
                }),
            }
        }
    }

    pub(crate) fn write(&self, inside: &Inside) -> io::Result<()> {
        inside.write_stamp(&serde_json::to_vec(self)?)
    }

    /// Leaves out what has no room, and first what the guards miss least. The latest mount point always stays.
    #[must_use]
    pub(crate) fn fitted(mut self, room: usize) -> Self {
        while length(&self) > room
            && (self.forget_look() || self.forget_detail() || self.forget_path())
        {}
        self
    }

    /// Whether the latest mount would cost a volume with companions more than its earlier looks.
    pub(crate) fn is_crowded(&self, room: usize) -> bool {
        let mut rest = self.clone();
        while rest.forget_look() {}
        !rest.companions.is_empty() && length(&rest) > room
    }

    fn forget_look(&mut self) -> bool {
        self.forget_earlier(&|own| own.role == Role::Look)
    }

    /// Forgets the oldest such mount, unless that is the latest.
    fn forget_earlier(&mut self, is_such: &dyn Fn(&Showing) -> bool) -> bool {
        let oldest = self.own.iter().rposition(is_such);
        let earlier = oldest.filter(|index| *index > 0);
        earlier.map(|index| self.own.remove(index)).is_some()
    }

    /// Moves and restores lengthen the entries, which must not cost a whole one.
    fn forget_detail(&mut self) -> bool {
        let Self {
            own, companions, ..
        } = self;
        let mut owners = companions.iter_mut().map(|one| &mut one.owner);
        if owners.any(|owner| owner.take().is_some()) {
            return true;
        }
        // Its own stamp has a companion's binds too.
        if let Some(companion) = companions.iter_mut().rfind(|one| one.paths.len() > 1) {
            companion.paths.truncate(1);
            return true;
        }
        let mut all = companions.iter_mut().chain(own).rev();
        all.any(Showing::forget_replaced_volume)
    }

    fn forget_path(&mut self) -> bool {
        // A table in another file than the companions' is someone else's way to look.
        let file = self.companions.first().map(|one| one.role.clone());
        let is_apart = |own: &Showing| match (&own.role, &file) {
            (Role::Table(_, own), Some(Role::Table(_, file))) => own != file,
            _ => false,
        };
        if self.forget_earlier(&is_apart) {
            return true;
        }
        match (&mut self.own[..], self.companions.len(), &mut self.copied) {
            // The first companion may be one that no other stamp has room for.
            ([latest], 0 | 1, _) if latest.paths.len() > 1 => latest.paths.pop().is_some(),
            (_, 1.., _) => self.companions.pop().is_some(),
            ([_, _, ..], ..) => self.own.pop().is_some(),
            (.., Some(copied)) => copied.originals.pop().is_some(),
            _ => false,
        }
    }
}

fn length(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).unwrap_or_default().len()
}

fn is_sound(showing: &Showing) -> bool {
    let mut directories = showing.paths.iter().map(|(_, shows)| shows.as_path());
    !showing.paths.is_empty() && directories.all(stays_below)
}

fn stays_below(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_keeps_each_bind_with_its_mount_point() {
        let text = r#"{"version":1,"mounts":[{"at":"/b","shows":"b","bind_of":"/a"},
            {"at":"/a","shows":"a"},{"at":"/look","shows":""}],"copy":{"state":"flushed"}}"#;
        let stamp = Stamp::parse(text.as_bytes(), "uuid").unwrap();
        let paths = Vec::from_iter(stamp.own.iter().map(|own| Vec::from_iter(own.ats())));
        assert_eq!(
            paths,
            [vec![Path::new("/look")], vec!["/a".as_ref(), "/b".as_ref()]]
        );
        assert_eq!(stamp.copy.unwrap().state, CopyState::Flushed);
    }

    #[test]
    fn the_mount_point_is_the_last_to_lose_its_room() {
        let showing = |name: &str| Showing {
            paths: Vec::from_iter((0..40).map(|n| (format!("/{name}/{n}").into(), "x".into()))),
            ..Showing::default()
        };
        let stamp = Stamp {
            own: vec![showing("now"), showing("earlier")],
            companions: vec![showing("wal")],
            ..Stamp::default()
        };
        for room in (100..3000).step_by(37) {
            let fitted = stamp.clone().fitted(room);
            assert!(length(&fitted) <= room);
            assert_eq!(fitted.own[0].mount_point(), Path::new("/now/0"));
        }
        assert_eq!(stamp.clone().fitted(3000), stamp);
    }

    #[test]
    fn history_gives_way_to_companions_and_keeps_its_lineages() {
        let showing = |name: &str, file: &str| Showing {
            lineage: "lineage-2".into(),
            paths: vec![(format!("/{name}").into(), "".into())],
            role: Role::Table(name.into(), file.into()),
            replaces: vec![("lineage-1".into(), 0)],
            ..Showing::default()
        };
        let full = Stamp {
            own: vec![showing("data", "db")],
            companions: vec![showing("wal", "db"), showing("index", "db")],
            ..Stamp::default()
        };
        let mut grown = full.clone();
        for one in grown.own.iter_mut().chain(&mut grown.companions) {
            one.replaces.insert(0, ("vol-1".into(), 1));
        }
        grown.own.push(showing("drill", "other"));
        grown.own.push(Showing {
            role: Role::Look,
            ..showing("look", "")
        });
        assert_eq!(grown.fitted(length(&full)), full);
    }
}
