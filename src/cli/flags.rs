//! The settings tables as command-line flags. Values stay text here; `config` parses them.

use std::marker::PhantomData;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::config::setting::{SettingGroup, Takes};
use crate::config::{Config, Entry, Globals, VolumeSpec, globals, volume_settings};
use crate::error::Result;

const MAX_NAME_BYTES: usize = 255;
/// The help of a command that takes all of a volume's settings starts with these.
const COMMON: [&str; 8] = [
    "tag", "node-tag", "id", "fs", "mount", "owner", "create", "size",
];
const COMMON_HEADING: &str = "Common settings";

/// A choice of settings that a command takes.
pub(crate) trait FlagSet {
    type Target: 'static;
    const GROUPS: &'static [&'static SettingGroup<Self::Target>];
    /// Whether they may also stand before the subcommand.
    const GLOBAL: bool = false;
    /// If not empty, only these of the groups' settings.
    const ONLY: &'static [&'static str] = &[];
}

/// The settings that every command takes.
pub(crate) struct OfEveryCommand;

impl FlagSet for OfEveryCommand {
    type Target = Globals;
    const GROUPS: &'static [&'static SettingGroup<Globals>] = globals::GROUPS;
    const GLOBAL: bool = true;
}

/// All the settings of a volume.
pub(crate) struct OfAVolume;

impl FlagSet for OfAVolume {
    type Target = VolumeSpec;
    const GROUPS: &'static [&'static SettingGroup<VolumeSpec>] = volume_settings::GROUPS;
}

/// The settings that `format` takes.
pub(crate) struct OfFormat;

impl FlagSet for OfFormat {
    type Target = VolumeSpec;
    const GROUPS: &'static [&'static SettingGroup<VolumeSpec>] = volume_settings::GROUPS;
    const ONLY: &'static [&'static str] = &["id", "fs", "label", "mkfs-arg"];
}

/// The settings by which `snapshot` and `restore` choose a volume.
pub(crate) struct OfASelector;

impl FlagSet for OfASelector {
    type Target = VolumeSpec;
    const GROUPS: &'static [&'static SettingGroup<VolumeSpec>] = volume_settings::GROUPS;
    const ONLY: &'static [&'static str] = &["tag", "node-tag", "id", "pool", "kops", "mount"];
}

/// The settings of a new volume that `restore` does not take from the old one.
pub(crate) struct OfARestore;

impl FlagSet for OfARestore {
    type Target = VolumeSpec;
    const GROUPS: &'static [&'static SettingGroup<VolumeSpec>] = volume_settings::GROUPS;
    const ONLY: &'static [&'static str] = &["create-tag", "initialization-rate"];
}

/// The flags of `S` that were given.
pub(crate) struct Flags<S> {
    pub entries: Vec<Entry>,
    set: PhantomData<S>,
}

fn arguments<S: FlagSet>() -> impl Iterator<Item = Arg> {
    let groups = S::GROUPS.iter().filter(|group| group.has_flags);
    let settings = groups.flat_map(|group| {
        group
            .settings
            .iter()
            .map(|setting| (group.heading, setting))
    });
    let chosen =
        settings.filter(|(_, setting)| S::ONLY.is_empty() || S::ONLY.contains(&setting.name));
    let mut chosen: Vec<_> = chosen.collect();
    for (heading, setting) in &mut chosen {
        if S::ONLY.is_empty() && S::GROUPS.len() > 1 && COMMON.contains(&setting.name) {
            *heading = COMMON_HEADING;
        }
    }
    chosen.sort_by_key(|(heading, _)| *heading != COMMON_HEADING);
    chosen.into_iter().map(|(heading, setting)| {
        argument(setting.name, setting.takes)
            .help(setting.help)
            .help_heading(heading)
            .global(S::GLOBAL)
    })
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
        command.args(arguments::<S>())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: FlagSet> FromArgMatches for Flags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut entries = Vec::new();
        for argument in arguments::<S>() {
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
