//! Flags, TOML files and the kernel command line become one validated spec.

mod addresses;
pub mod backup;
pub(crate) mod cmdline;
pub mod file;
pub(crate) mod fingerprints;
pub mod globals;
mod neighbours;
mod nesting;
pub mod setting;
pub mod values;
mod volume;
pub mod volume_settings;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::addresses::AddressSettings;
pub use self::backup::{BackupSettings, Keep};
use self::file::Table;
pub use self::globals::Globals;
pub(crate) use self::neighbours::Neighbour;
pub(crate) use self::nesting::Nesting;
pub use self::setting::Entry;
pub(crate) use self::volume::unit_of;
pub use self::volume::{Selector, VolumeSpec};
use crate::accept::Token;
use crate::error::{Error, Exit, OrExit, Result};
use crate::files;

const MAIN_FILE: &str = "/etc/volinit.toml";
const DROP_IN_DIR: &str = "/etc/volinit.d";
const MAX_VOLUMES: usize = 64;
const MAX_FILES: usize = 64;
/// These flags describe no volume, so they go with all of the config's.
const FOR_EVERY_VOLUME: [&str; 2] = ["env-file", "accept"];

/// The config files as read. A volume's table becomes a spec only once the flags are known.
#[derive(Debug, Default)]
pub struct Config {
    pub globals: Globals,
    /// The files that were read.
    pub files: Vec<PathBuf>,
    tables: Vec<Table>,
    /// Each file's `[backup]`. A mistake in it waits for [`Self::backup`], and so stops no mount.
    backups: Vec<Result<Vec<Entry>>>,
    /// What each table means to the others.
    neighbours: Vec<Arc<Neighbour>>,
    /// Those of all tables, since a companion may be the one to meet a finding.
    tokens: Vec<Token>,
}

impl Config {
    /// Reads `file`, or else the usual files under `root`, of which none need exist.
    pub fn load(file: Option<&Path>, root: Option<&Path>) -> Result<Self> {
        let mut config = Self::default();
        let mut bytes = 0;
        let paths = match file {
            Some(file) => vec![file.to_owned()],
            None => usual_files(root)?,
        };
        for path in paths {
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
        self.backups.extend(document.backup);
        for table in document.volumes {
            self.add_volume(name, table)?;
        }
        Ok(())
    }

    /// Later values replace earlier ones.
    pub fn set_globals(&mut self, entries: &[Entry]) -> Result<()> {
        setting::apply(globals::GROUPS, &mut self.globals, entries, &[])
    }

    pub fn backup(&self) -> Result<BackupSettings> {
        self.backup_with(&[])
    }

    /// Key by key, a later file beats an earlier one, and a flag beats both.
    pub fn backup_with(&self, flags: &[Entry]) -> Result<BackupSettings> {
        let mut settings = BackupSettings::default();
        for entries in &self.backups {
            setting::apply(backup::GROUPS, &mut settings, &entries.clone()?, &[])?;
        }
        // The file's key is in the file's region, and a flag may name another.
        let (region, key) = (settings.copy_to.clone(), settings.copy_kms_key.take());
        setting::apply(backup::GROUPS, &mut settings, flags, &[])?;
        if region.is_none() || region == settings.copy_to {
            settings.copy_kms_key = settings.copy_kms_key.or(key);
        }
        if settings.copy_kms_key.is_some() && settings.copy_to.is_none() {
            return Err(Error::usage("copy-kms-key needs copy-to")
                .fix("Name the region that the key is in, or leave the key out"));
        }
        Ok(settings)
    }

    pub fn add_volume(&mut self, file: &str, table: Table) -> Result<()> {
        if self.tables.len() == MAX_VOLUMES {
            return Err(Error::usage(format!(
                "there are more than the limit of {MAX_VOLUMES} volumes"
            ))
            .at(&table.place));
        }
        if let Some(other) = self
            .tables
            .iter()
            .find(|other| is_same_name(&other.name, &table.name))
        {
            let what = format!(
                "the volume {} is already defined, at {}; rename one",
                other.name, other.place
            );
            return Err(Error::usage(what).at(&table.place));
        }
        let spec = from_flags(&table.entries)?;
        self.tokens.extend(&spec.accepted.0);
        self.neighbours
            .push(Arc::new(Neighbour::new(&table.name, file, spec)));
        self.tables.push(table);
        Ok(())
    }

    /// Every configured volume. There may be none.
    pub fn volumes(&self) -> Result<Vec<VolumeSpec>> {
        self.build(self.tables.iter(), &[])
    }

    /// The volumes as they are written, even if [`Self::volumes`] would refuse them.
    pub(crate) fn as_written(&self) -> &[Arc<Neighbour>] {
        &self.neighbours
    }

    /// The volumes that a command line means: those named, or the one that its flags describe, or all.
    pub fn select(&self, names: &[String], flags: &[Entry]) -> Result<Vec<VolumeSpec>> {
        let described = from_flags(flags)?;
        let describes_one = flags
            .iter()
            .any(|flag| !FOR_EVERY_VOLUME.contains(&flag.key.as_str()));
        if describes_one && names.len() > 1 {
            return Err(
                Error::usage("volume flags describe one volume").fix("Give at most one NAME")
            );
        }
        if !names.is_empty() {
            return self.select_named(names, flags);
        }
        if describes_one {
            if described.selector.is_empty()
                && let Some(directory) = &described.disk.mount
                && let Some(name) = self.mounted_at(directory)?
            {
                return self.select_named(&[name], flags);
            }
            self.globals.check_id(&described.selector)?;
            described.validate()?;
            return Ok(vec![described]);
        }
        if self.tables.is_empty() {
            let fix = format!(
                "Describe one in {}, or with flags such as --tag KEY=VALUE --mount DIR",
                self.first_file()
            );
            return Err(Error::usage("no volume is configured").fix(fix));
        }
        self.build(self.tables.iter(), flags)
    }

    fn select_named(&self, names: &[String], flags: &[Entry]) -> Result<Vec<VolumeSpec>> {
        let mut tables: Vec<&Table> = Vec::new();
        for name in names {
            if tables.iter().all(|table| table.name != *name) {
                tables.push(self.table(name)?);
            }
        }
        self.build(tables.into_iter(), flags)
    }

    fn build<'a>(
        &self,
        tables: impl Iterator<Item = &'a Table>,
        flags: &[Entry],
    ) -> Result<Vec<VolumeSpec>> {
        let mut specs: Vec<VolumeSpec> = Vec::new();
        let mut keys = Vec::new();
        for table in tables {
            let mut spec = VolumeSpec {
                name: Some(table.name.clone()),
                ..VolumeSpec::default()
            };
            setting::apply(volume_settings::GROUPS, &mut spec, &table.entries, flags)?;
            self.globals
                .check_id(&spec.selector)
                .and_then(|()| check_beside(&spec, &specs, &keys))
                .map_err(|error| table.locate(error, flags))?;
            neighbours::introduce(&mut spec, &self.neighbours);
            spec.accepted.0.extend(&self.tokens);
            spec.accepted.0.extend(&self.globals.tokens);
            addresses::note_selector(&mut spec);
            keys.push(spec.selector.key());
            specs.push(spec);
        }
        if specs.len() > 1 {
            let names = Vec::from_iter(specs.iter().filter_map(|spec| spec.name.clone()));
            for spec in &mut specs {
                spec.run_names.clone_from(&names);
            }
        }
        Nesting::as_written(&specs)?;
        Ok(specs)
    }

    /// The name of the configured volume with this mount point.
    pub fn mounted_at(&self, directory: &Path) -> Result<Option<String>> {
        let volume = self
            .volumes()?
            .into_iter()
            .find(|volume| volume.disk.mount.as_deref() == Some(directory));
        Ok(volume.and_then(|volume| volume.name))
    }

    /// Where a volume could be added, for messages.
    pub(crate) fn first_file(&self) -> String {
        match self.files.first() {
            Some(file) => file.display().to_string(),
            None => MAIN_FILE.into(),
        }
    }

    fn table(&self, name: &str) -> Result<&Table> {
        if let Some(table) = self.tables.iter().find(|table| table.name == name) {
            return Ok(table);
        }
        let known: Vec<_> = self
            .tables
            .iter()
            .map(|table| table.name.as_str())
            .collect();
        let fix = match known.as_slice() {
            [] => format!(
                "Add [volume.{name}] to {}; a command to run goes after --",
                self.first_file()
            ),
            _ => format!("The config has {}", known.join(", ")),
        };
        Err(Error::usage(format!("no volume is named {name}")).fix(fix))
    }
}

/// Parsed, but not yet checked as a whole.
pub(crate) fn from_flags(flags: &[Entry]) -> Result<VolumeSpec> {
    let mut spec = VolumeSpec::default();
    setting::apply(volume_settings::GROUPS, &mut spec, flags, &[])?;
    addresses::note_selector(&mut spec);
    Ok(spec)
}

/// Names become parts of variables, where case and punctuation are lost.
fn is_same_name(one: &str, other: &str) -> bool {
    one.replace('-', "_")
        .eq_ignore_ascii_case(&other.replace('-', "_"))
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
    let mut paths: Vec<_> = names.iter().map(|name| directory.join(name)).collect();
    if main.symlink_metadata().is_ok() {
        paths.insert(0, main);
    }
    Ok(paths)
}

/// `keys` are those of the `earlier` selectors. Each takes a hash to make.
fn check_beside(spec: &VolumeSpec, earlier: &[VolumeSpec], keys: &[String]) -> Result<()> {
    spec.validate()?;
    spec.require_mount()?;
    let key = spec.selector.key();
    for (other, other_key) in earlier.iter().zip(keys) {
        keep_apart(other, spec, *other_key == key)?;
    }
    Ok(())
}

fn keep_apart(earlier: &VolumeSpec, spec: &VolumeSpec, has_same_key: bool) -> Result<()> {
    let name = earlier.name.as_deref().unwrap_or_default();
    if has_same_key {
        return Err(
            Error::usage(format!("it selects the same volume as {name}"))
                .fix("Give each a tag of its own, or use bind to show one volume in two places"),
        );
    }
    match spec
        .mount_points()
        .find(|target| earlier.mount_points().any(|taken| taken == *target))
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
                table: Some(Arc::new(Neighbour::new("v", "f", from_flags.clone()))),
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
