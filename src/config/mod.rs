//! Flags, TOML files and the kernel command line become one validated spec.

pub mod cmdline;
pub mod file;
pub mod globals;
pub mod setting;
pub mod values;
mod volume;
pub mod volume_settings;

use std::path::{Path, PathBuf};

use self::file::Table;
pub use self::globals::Globals;
pub use self::setting::Entry;
pub use self::volume::{LATEST, Selector, VolumeSpec, validate_options};
use crate::error::{Error, Exit, OrExit, Result};
use crate::files;

const MAIN_FILE: &str = "/etc/volinit.toml";
const DROP_IN_DIR: &str = "/etc/volinit.d";
const MAX_VOLUMES: usize = 64;
const MAX_FILES: usize = 64;

#[derive(Debug, Default)]
pub struct Config {
    pub globals: Globals,
    /// The files that were read.
    pub files: Vec<PathBuf>,
    tables: Vec<Table>,
}

impl Config {
    /// Reads `file`, or else the usual files under `root`, of which none need exist.
    pub fn load(file: Option<&Path>, root: Option<&Path>) -> Result<Self> {
        let mut config = Self::default();
        let mut bytes = 0;
        for path in file.map_or_else(|| usual_files(root), |file| Ok(vec![file.to_owned()]))? {
            let text = files::read_edited(&path)
                .or_exit(Exit::Usage, || format!("cannot read {}", path.display()))?;
            bytes += text.len() as u64;
            if bytes > files::MAX_FILE_BYTES {
                return Err(Error::usage(format!(
                    "{} takes the config past the limit of 1 MiB",
                    path.display()
                )));
            }
            config.add_text(&path.display().to_string(), &text)?;
            config.files.push(path);
        }
        Ok(config)
    }

    pub fn add_text(&mut self, name: &str, text: &str) -> Result<()> {
        let document = file::parse(name, text)?;
        self.set_globals(&document.globals)?;
        document
            .volumes
            .into_iter()
            .try_for_each(|table| self.add_volume(table))
    }

    /// Later values replace earlier ones.
    pub fn set_globals(&mut self, entries: &[Entry]) -> Result<()> {
        setting::apply(globals::GROUPS, &mut self.globals, entries, &[])
    }

    pub fn add_volume(&mut self, table: Table) -> Result<()> {
        let refuse = |what: String| Err(Error::usage(what).at(&table.place));
        if self.tables.len() == MAX_VOLUMES {
            return refuse(format!(
                "there are more than the limit of {MAX_VOLUMES} volumes"
            ));
        }
        // Names become parts of variables, where case and punctuation are lost.
        let same_name = |other: &&Table| {
            other
                .name
                .replace('-', "_")
                .eq_ignore_ascii_case(&table.name.replace('-', "_"))
        };
        if let Some(other) = self.tables.iter().find(same_name) {
            return refuse(format!(
                "the volume {} is already defined, at {}; rename one",
                other.name, other.place
            ));
        }
        setting::apply(
            volume_settings::GROUPS,
            &mut VolumeSpec::default(),
            &table.entries,
            &[],
        )?;
        self.tables.push(table);
        Ok(())
    }

    /// Every configured volume. There may be none.
    pub fn volumes(&self) -> Result<Vec<VolumeSpec>> {
        build(self.tables.iter(), &[])
    }

    /// The volumes that a command line means: those named, or the one that its flags describe, or all.
    pub fn select(&self, names: &[String], flags: &[Entry]) -> Result<Vec<VolumeSpec>> {
        let described = from_flags(flags)?;
        let describes_one = flags.iter().any(|flag| flag.key != "env-file");
        match names {
            [] if !described.selector.is_empty() => described.validate().map(|()| vec![described]),
            [] if describes_one => match self.mounted_at(described.disk.mount.as_deref())? {
                Some(name) => self.select(&[name], flags),
                None => described.validate().map(|()| vec![described]),
            },
            [] if self.tables.is_empty() => {
                Err(Error::usage("no volume is configured").fix(format!(
                    "Describe one in {MAIN_FILE}, or with flags such as --tag KEY=VALUE --mount DIR"
                )))
            }
            [] => build(self.tables.iter(), flags),
            [_, _, ..] if describes_one => {
                Err(Error::usage("volume flags describe one volume").fix("Give at most one NAME"))
            }
            _ => {
                let unique = names
                    .iter()
                    .enumerate()
                    .filter(|(at, name)| !names[..*at].contains(name));
                build(
                    unique
                        .map(|(_, name)| self.table(name))
                        .collect::<Result<Vec<_>>>()?
                        .into_iter(),
                    flags,
                )
            }
        }
    }

    /// The name of the configured volume with this mount point.
    pub fn mounted_at(&self, directory: Option<&Path>) -> Result<Option<String>> {
        let Some(directory) = directory else {
            return Ok(None);
        };
        let volume = self
            .volumes()?
            .into_iter()
            .find(|volume| volume.disk.mount.as_deref() == Some(directory));
        Ok(volume.and_then(|volume| volume.name))
    }

    fn table(&self, name: &str) -> Result<&Table> {
        self.tables
            .iter()
            .find(|table| table.name == name)
            .ok_or_else(|| {
                let known: Vec<_> = self
                    .tables
                    .iter()
                    .map(|table| table.name.as_str())
                    .collect();
                Error::usage(format!("no volume is named {name}")).fix(match known.as_slice() {
                    [] => format!(
                        "Add [volume.{name}] to {MAIN_FILE}; a command to run goes after --"
                    ),
                    _ => format!("The config has {}", known.join(", ")),
                })
            })
    }
}

/// Parsed, but not yet checked as a whole.
pub fn from_flags(flags: &[Entry]) -> Result<VolumeSpec> {
    let mut spec = VolumeSpec::default();
    setting::apply(volume_settings::GROUPS, &mut spec, flags, &[]).map(|()| spec)
}

fn usual_files(root: Option<&Path>) -> Result<Vec<PathBuf>> {
    let main = files::under(root, Path::new(MAIN_FILE));
    let directory = files::under(root, Path::new(DROP_IN_DIR));
    let mut names = files::names_in(&directory).or_exit(Exit::Usage, || {
        format!("cannot list {}", directory.display())
    })?;
    names.retain(|name| name.ends_with(".toml") && !name.starts_with('.'));
    if names.len() > MAX_FILES {
        return Err(Error::usage(format!(
            "{} has more than the limit of {MAX_FILES} files",
            directory.display()
        )));
    }
    let main = main.symlink_metadata().is_ok().then_some(main);
    Ok(main
        .into_iter()
        .chain(names.iter().map(|name| directory.join(name)))
        .collect())
}

fn build<'a>(tables: impl Iterator<Item = &'a Table>, flags: &[Entry]) -> Result<Vec<VolumeSpec>> {
    let mut specs: Vec<VolumeSpec> = Vec::new();
    for table in tables {
        let mut spec = VolumeSpec {
            name: Some(table.name.clone()),
            ..VolumeSpec::default()
        };
        setting::apply(volume_settings::GROUPS, &mut spec, &table.entries, flags)?;
        let checked = spec.validate().and(spec.require_mount()).and_then(|()| {
            specs
                .iter()
                .try_for_each(|earlier| keep_apart(earlier, &spec))
        });
        checked.map_err(|error| error.at(format!("{}: volume {}", table.place, table.name)))?;
        specs.push(spec);
    }
    refuse_circles(&specs)?;
    Ok(specs)
}

/// With binds, volumes can each lie inside another, so that none could be mounted first.
fn refuse_circles(specs: &[VolumeSpec]) -> Result<()> {
    let mut left: Vec<_> = specs.iter().collect();
    while let Some(outermost) = left
        .iter()
        .position(|a| left.iter().all(|b| a.name == b.name || !a.is_inside(b)))
    {
        left.swap_remove(outermost);
    }
    let names: Vec<_> = left
        .iter()
        .filter_map(|spec| spec.name.as_deref())
        .collect();
    match names.as_slice() {
        [] => Ok(()),
        _ => Err(Error::usage(format!(
            "the volumes {} are mounted inside each other",
            names.join(", ")
        ))
        .fix("Move a bind")),
    }
}

fn keep_apart(earlier: &VolumeSpec, spec: &VolumeSpec) -> Result<()> {
    let name = earlier.name.as_deref().unwrap_or_default();
    if earlier.selector.key() == spec.selector.key() {
        return Err(
            Error::usage(format!("it selects the same volume as {name}"))
                .fix("Give each a tag of its own, or use bind to show one volume in two places"),
        );
    }
    match spec
        .targets()
        .find(|target| earlier.targets().any(|taken| taken == *target))
    {
        Some(target) => Err(Error::usage(format!(
            "{} is also where {name} is mounted",
            target.display()
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(text: &str) -> Result<Config> {
        let mut config = Config::default();
        config.add_text("f", text).map(|()| config)
    }

    fn flag(key: &str, value: &str) -> Entry {
        Entry {
            key: key.into(),
            value: value.into(),
            place: None,
        }
    }

    #[test]
    fn a_key_and_its_flag_give_the_same_spec() {
        let text = "[volume.v]\ntag = 'a=b'\nmount = '/m/'\ngrow = false\nmode = 0o750\ncreate = true\nsize = 10";
        let flags = [
            ("tag", "a=b"),
            ("mount", "/m"),
            ("no-grow", "true"),
            ("mode", "0750"),
            ("create", "true"),
            ("size", "10G"),
        ];
        let from_flags = from_flags(&flags.map(|(key, value)| flag(key, value))).unwrap();
        assert_eq!(
            config(text).unwrap().volumes().unwrap(),
            [VolumeSpec {
                name: Some("v".into()),
                ..from_flags
            }]
        );
    }

    #[test]
    fn a_flag_replaces_all_of_its_keys_values() {
        let config = config("[volume.v]\nmount = '/m'\ntag = ['a=b', 'c=d']").unwrap();
        let specs = config.select(&["v".into()], &[flag("tag", "e=f")]).unwrap();
        assert_eq!(specs[0].selector.to_string(), "--tag e=f");
    }

    #[test]
    fn volumes_keep_the_order_of_the_file() {
        let volumes =
            config("[volume.z]\ntag = 'z'\nmount = '/z'\n[volume.a]\ntag = 'a'\nmount = '/a'")
                .unwrap()
                .volumes()
                .unwrap();
        assert_eq!(volumes[0].name.as_deref(), Some("z"));
    }

    #[test]
    fn mistakes_name_the_line_and_the_fix() {
        for (text, expected) in [
            (
                "[volume.v]\nnode_tag = 'a'",
                "f line 2: node_tag is not a known key. Did you mean node-tag?",
            ),
            ("[volume.v]\ntimeout = '1m'", "Move it to the top"),
            ("mount = '/m'", "[volume.etcd]"),
            ("[volume.v]\nmount\u{a0}= '/m'", "f line 2: "),
            ("```toml\n[volume.v]\n```", "f line 1: "),
            ("[volume]\nmount = '/m'", "has no name"),
            ("[volume.v]\nmount = ['/a', '/b']", "takes one value"),
            ("[volume.a-b]\n[volume.A_b]", "already defined"),
        ] {
            let error = config(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
