//! The settings tables as command-line flags. Values stay text here; `config` parses them.

use std::marker::PhantomData;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::config::setting::{Group, Takes};
use crate::config::{Entry, Globals, VolumeSpec, globals, volume_settings};

/// A choice of settings that a command takes.
pub trait FlagSet {
    type Target: 'static;
    const GROUPS: &'static [&'static Group<Self::Target>];
    /// Whether they may also stand before the subcommand.
    const GLOBAL: bool = false;
    /// If not empty, only these of the groups' settings.
    const ONLY: &'static [&'static str] = &[];
}

pub struct OfEveryCommand;

impl FlagSet for OfEveryCommand {
    type Target = Globals;
    const GROUPS: &'static [&'static Group<Globals>] = globals::GROUPS;
    const GLOBAL: bool = true;
}

pub struct OfAVolume;

impl FlagSet for OfAVolume {
    type Target = VolumeSpec;
    const GROUPS: &'static [&'static Group<VolumeSpec>] = volume_settings::GROUPS;
}

pub struct OfFormat;

impl FlagSet for OfFormat {
    type Target = VolumeSpec;
    const GROUPS: &'static [&'static Group<VolumeSpec>] = volume_settings::GROUPS;
    const ONLY: &'static [&'static str] = &["id", "fs", "label", "mkfs-arg", "partition"];
}

pub struct Flags<S> {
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
    chosen.map(|(heading, setting)| {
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
