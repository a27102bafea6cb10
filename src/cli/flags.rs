//! The settings tables as command-line flags. Values stay text here; `config` parses them.

use std::marker::PhantomData;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::config::setting::{SettingGroup, Takes};
use crate::config::{Config, Entry, VolumeSpec, backup, globals, volume_settings};
use crate::error::Result;

const MAX_NAME_BYTES: usize = 255;
/// The help of a command that takes all of a volume's settings starts with these.
const COMMON: [&str; 8] = [
    "tag", "node-tag", "id", "fs", "mount", "owner", "create", "size",
];
const COMMON_HEADING: &str = "Common settings";

/// A choice of settings that a command takes.
pub(crate) trait FlagSet {
    fn arguments() -> Vec<Arg>;
}

/// The settings that every command takes. They may also stand before the subcommand.
pub(crate) struct OfEveryCommand;

impl FlagSet for OfEveryCommand {
    fn arguments() -> Vec<Arg> {
        let flags = flags_of(globals::GROUPS).into_iter();
        flags.map(|flag| flag.global(true)).collect()
    }
}

/// All the settings of a volume.
pub(crate) struct OfAVolume;

impl FlagSet for OfAVolume {
    fn arguments() -> Vec<Arg> {
        let (common, others): (Vec<_>, Vec<_>) = flags_of(volume_settings::GROUPS)
            .into_iter()
            .partition(|flag| COMMON.contains(&flag.get_id().as_str()));
        let common = common
            .into_iter()
            .map(|flag| flag.help_heading(COMMON_HEADING));
        common.chain(others).collect()
    }
}

/// The settings that `format` takes.
pub(crate) struct OfFormat;

impl FlagSet for OfFormat {
    fn arguments() -> Vec<Arg> {
        only(&[
            "id",
            "no-attach",
            "fs",
            "label",
            "mkfs-arg",
            "luks-key-file",
            "luks-key-command",
        ])
    }
}

/// The settings by which `snapshot` and `restore` choose a volume.
pub(crate) struct OfASelector;

impl FlagSet for OfASelector {
    fn arguments() -> Vec<Arg> {
        only(&["tag", "node-tag", "id", "pool", "kops", "mount"])
    }
}

/// The settings of a new volume that `restore` does not take from the old one.
pub(crate) struct OfARestore;

impl FlagSet for OfARestore {
    fn arguments() -> Vec<Arg> {
        only(&["create-tag", "initialization-rate"])
    }
}

/// The settings that `volume create` takes.
pub(crate) struct OfANewVolume;

impl FlagSet for OfANewVolume {
    fn arguments() -> Vec<Arg> {
        flags_of(&[&volume_settings::NEW_VOLUME])
    }
}

/// The settings of `[backup]`.
pub(crate) struct OfABackup;

impl FlagSet for OfABackup {
    fn arguments() -> Vec<Arg> {
        flags_of(backup::GROUPS)
    }
}

/// The flags of `S` that were given.
pub(crate) struct Flags<S> {
    pub entries: Vec<Entry>,
    set: PhantomData<S>,
}

fn only(names: &[&str]) -> Vec<Arg> {
    let mut flags = flags_of(volume_settings::GROUPS);
    flags.retain(|flag| names.contains(&flag.get_id().as_str()));
    flags
}

fn flags_of<T>(groups: &[&SettingGroup<T>]) -> Vec<Arg> {
    let mut flags = Vec::new();
    for group in groups.iter().filter(|group| group.has_flags) {
        for setting in group.settings {
            let flag = argument(setting.name, setting.takes).help(setting.help);
            flags.push(flag.help_heading(group.heading));
        }
    }
    flags
}

fn argument(name: &'static str, takes: Takes) -> Arg {
    let argument = Arg::new(name).long(name);
    match takes {
        Takes::Nothing => argument
            .action(ArgAction::Set)
            .num_args(0)
            .default_missing_value("true"),
        Takes::One(value) => argument.value_name(value),
        // mkfs's own options start with a dash.
        Takes::Many(value) => argument
            .value_name(value)
            .action(ArgAction::Append)
            .allow_hyphen_values(name == "mkfs-arg"),
    }
}

impl<S: FlagSet> Args for Flags<S> {
    fn augment_args(command: Command) -> Command {
        command.args(S::arguments())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: FlagSet> FromArgMatches for Flags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut entries = Vec::new();
        for argument in S::arguments() {
            let key = argument.get_id().as_str();
            let values = matches.get_many::<String>(key).into_iter().flatten();
            entries.extend(values.map(|value| Entry {
                key: key.into(),
                value: value.clone(),
                place: None,
            }));
        }
        Ok(Self {
            entries,
            set: PhantomData,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

// The arguments that say which volumes a command is about.
#[derive(Args)]
pub(crate) struct VolumeArgs<S: FlagSet = OfAVolume> {
    /// Volumes of the config file [default: all of them, or the one that the flags describe]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    #[command(flatten)]
    pub flags: Flags<S>,
}

impl<S: FlagSet> VolumeArgs<S> {
    pub(crate) fn is_empty(&self) -> bool {
        self.names.is_empty() && self.flags.entries.is_empty()
    }

    pub(crate) fn select(&self, config: &Config) -> Result<Vec<VolumeSpec>> {
        config.select(&self.names, &self.flags.entries)
    }
}

/// Parses the name of something in the cloud.
pub(crate) fn name(text: &str) -> Result<String, String> {
    match text.trim() {
        name if (1..=MAX_NAME_BYTES).contains(&name.len()) => Ok(name.into()),
        _ => Err(format!("use 1 to {MAX_NAME_BYTES} characters")),
    }
}
