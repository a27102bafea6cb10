//! Reading a system's unit files. systemd cannot be asked, since the system may be an image.

use std::fs;
use std::path::{Path, PathBuf};

use super::{RUNTIME_UNIT_DIR, UNIT_DIR};
use crate::files;

/// Where systemd looks, in its order.
const UNIT_PATH: [&str; 9] = [
    UNIT_DIR,
    RUNTIME_UNIT_DIR,
    "/run/systemd/transient",
    "/run/systemd/generator",
    "/run/systemd/generator.late",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/etc/systemd/system.attached",
];

/// The units of the system below `root`. A file that cannot be read says nothing.
pub(crate) struct System<'a> {
    root: Option<&'a Path>,
    /// Each entry of each directory, in systemd's order.
    entries: Vec<(String, PathBuf)>,
}

impl<'a> System<'a> {
    pub(crate) fn below(root: Option<&'a Path>) -> Self {
        let mut entries = Vec::new();
        for directory in UNIT_PATH.map(|directory| files::under(root, Path::new(directory))) {
            for name in files::names_in(&directory).unwrap_or_default() {
                let path = directory.join(&name);
                entries.push((name, path));
            }
        }
        Self { root, entries }
    }

    pub(super) fn names(&self) -> Vec<String> {
        Vec::from_iter(self.entries.iter().map(|(name, _)| name.clone()))
    }

    /// The units that `systemctl enable` or a package has linked to another.
    pub(super) fn enabled(&self) -> Vec<String> {
        let mut enabled = Vec::new();
        for (name, path) in &self.entries {
            if name.ends_with(".wants") || name.ends_with(".requires") {
                enabled.extend(files::names_in(path).unwrap_or_default());
            }
        }
        enabled
    }

    /// The name of the unit's file, which differs for an alias and for an instance.
    pub(super) fn file_name_of(&self, unit: &str) -> String {
        let path = self.paths_of(unit, "").into_iter().next();
        let path = path.unwrap_or(Path::new(unit));
        let file = fs::read_link(path).unwrap_or_else(|_| path.to_owned());
        file.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    /// A masked unit has none.
    pub(crate) fn file_of(&self, unit: &str) -> Option<PathBuf> {
        let path = self.paths_of(unit, "").into_iter().next()?;
        let file = match fs::read_link(path) {
            Ok(target) if target.is_absolute() => files::under(self.root, &target),
            _ => path.to_owned(),
        };
        Some(file).filter(|file| file.is_file())
    }

    /// The words that the unit's file and drop-ins give any of `keys`.
    pub(super) fn words(&self, unit: &str, keys: &[&str]) -> Vec<String> {
        let mut sources = Vec::from_iter(self.file_of(unit));
        for directory in self.paths_of(unit, ".d") {
            let names = files::names_in(directory).unwrap_or_default();
            let drop_ins = names.iter().filter(|name| name.ends_with(".conf"));
            sources.extend(drop_ins.map(|name| directory.join(name)));
        }
        let mut words = Vec::new();
        for source in sources {
            let text = files::read_edited(&source).unwrap_or_default();
            let mut lines = Vec::from_iter(text.lines());
            lines.retain(|line| !line.trim_start().starts_with(['#', ';']));
            for line in lines.join("\n").replace("\\\n", " ").lines() {
                if let Some((key, value)) = line.split_once('=')
                    && keys.contains(&key.trim())
                {
                    words.extend(value.split_whitespace().map(|word| expand(word, unit)));
                }
            }
        }
        words
    }

    /// The units that start with this one.
    pub(super) fn pulled_in_by(&self, unit: &str) -> Vec<String> {
        let mut pulled = self.words(unit, &["Wants", "Requires", "BindsTo", "Upholds"]);
        for suffix in [".wants", ".requires", ".upholds"] {
            for directory in self.paths_of(unit, suffix) {
                pulled.extend(files::names_in(directory).unwrap_or_default());
            }
        }
        pulled
    }

    /// The entries that have the name of the unit, or else of its template, and then `suffix`.
    fn paths_of(&self, unit: &str, suffix: &str) -> Vec<&Path> {
        let mut paths = Vec::new();
        for wanted in [Some(unit.to_owned()), template_of(unit)].iter().flatten() {
            let is_it = |name: &str| name.strip_suffix(suffix) == Some(wanted);
            let found = self.entries.iter().filter(|(name, _)| is_it(name));
            paths.extend(found.map(|(_, path)| &**path));
        }
        paths
    }
}

/// `db@.service` for `db@main.service`.
fn template_of(unit: &str) -> Option<String> {
    let (prefix, rest) = unit.split_once('@')?;
    let (instance, kind) = rest.rsplit_once('.')?;
    Some(format!("{prefix}@.{kind}")).filter(|_| !instance.is_empty())
}

/// Fills in the specifiers that stand for parts of the unit's name.
fn expand(word: &str, unit: &str) -> String {
    let stem = unit.rsplit_once('.').map_or(unit, |(stem, _)| stem);
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let word = word.replace("%i", instance).replace("%p", prefix);
    word.replace("%N", stem)
}
