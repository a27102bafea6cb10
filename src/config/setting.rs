//! One definition for a flag, its TOML key and its kernel parameter.

use super::values::{self, Parsed};
use crate::error::{Error, Result};

/// The longest that any value may be.
const MAX_VALUE_BYTES: usize = 4096;
/// The most values that one repeatable setting takes.
pub const MAX_REPEATS: usize = 40;

/// How many values a setting takes, and what `--help` calls one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    /// A switch: `true` or `false` in a file.
    Nothing,
    One(&'static str),
    Many(&'static str),
}

/// A command's arguments may hold a token, so no error quotes them.
pub const COMMAND: Takes = Takes::One("COMMAND");

/// One setting of a `T`. `apply` parses a value and stores it.
pub struct Setting<T> {
    pub name: &'static str,
    pub takes: Takes,
    pub help: &'static str,
    pub apply: fn(&mut T, &str) -> Parsed<()>,
}

/// Settings that `--help` shows together.
pub struct SettingGroup<T: 'static> {
    pub heading: &'static str,
    /// False for keys that exist only in the file and on the kernel command line.
    pub has_flags: bool,
    pub settings: &'static [Setting<T>],
}

/// One value that the user gave, not yet parsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: String,
    /// Such as a file and line. `None` for a flag.
    pub place: Option<String>,
}

impl Entry {
    pub fn error(&self, what: impl std::fmt::Display) -> Error {
        let key: String = self.key.chars().take(64).collect();
        match &self.place {
            Some(place) => Error::usage(format!("{place}: {key} {what}")),
            None => Error::usage(format!("--{key} {what}")),
        }
    }
}

/// Stores a parsed value; the body of most [`Setting::apply`] functions.
pub fn set<V, P: Into<V>>(field: &mut V, parsed: Parsed<P>) -> Parsed<()> {
    parsed.map(|value| *field = value.into())
}

pub fn add<V>(list: &mut Vec<V>, parsed: Parsed<V>) -> Parsed<()> {
    parsed.map(|value| list.push(value))
}

pub fn all<T>(groups: &[&SettingGroup<T>]) -> impl Iterator<Item = &'static Setting<T>> {
    groups.iter().flat_map(|group| group.settings)
}

/// How a key names a setting.
#[derive(Clone, Copy)]
enum Sense {
    Plain,
    /// As `grow` names `no-grow`.
    Opposite,
}

pub fn is_known<T>(groups: &[&SettingGroup<T>], key: &str) -> bool {
    find(groups, key).is_some()
}

pub fn takes<T>(groups: &[&SettingGroup<T>], key: &str) -> Option<Takes> {
    find(groups, key).map(|(setting, _)| setting.takes)
}

fn find<T>(groups: &[&SettingGroup<T>], key: &str) -> Option<(&'static Setting<T>, Sense)> {
    if let Some(setting) = all(groups).find(|setting| setting.name == key) {
        return Some((setting, Sense::Plain));
    }
    let setting = all(groups).find(|setting| setting.name.strip_prefix("no-") == Some(key))?;
    Some((setting, Sense::Opposite))
}

fn name_of<T>(groups: &[&SettingGroup<T>], entry: &Entry) -> Option<&'static str> {
    find(groups, &entry.key).map(|(setting, _)| setting.name)
}

pub fn unknown<T>(groups: &[&SettingGroup<T>], entry: &Entry) -> Error {
    let typed: String = entry.key.to_lowercase().chars().take(64).collect();
    let keys = all(groups).map(|setting| setting.name.trim_start_matches("no-"));
    let nearest = keys
        .max_by(|a, b| strsim::jaro_winkler(&typed, a).total_cmp(&strsim::jaro_winkler(&typed, b)));
    entry
        .error("is not a known key")
        .fix(format!("Did you mean {}?", nearest.unwrap_or_default()))
}

/// Applies `entries` to `target`. A key among `overrides` replaces all of its values in `entries`.
pub fn apply<T>(
    groups: &[&SettingGroup<T>],
    target: &mut T,
    entries: &[Entry],
    overrides: &[Entry],
) -> Result<()> {
    let replaced: Vec<_> = overrides
        .iter()
        .filter_map(|entry| name_of(groups, entry))
        .collect();
    let kept = entries
        .iter()
        .filter(|entry| name_of(groups, entry).is_none_or(|name| !replaced.contains(&name)));
    let mut seen = Vec::new();
    for entry in kept.chain(overrides) {
        let (setting, sense) = find(groups, &entry.key).ok_or_else(|| unknown(groups, entry))?;
        let times_seen = seen.iter().filter(|name| **name == setting.name).count();
        match (setting.takes, times_seen) {
            (Takes::Many(_), MAX_REPEATS) => {
                return Err(entry.error(format!("takes at most {MAX_REPEATS} values")));
            }
            (Takes::One(_) | Takes::Nothing, 1) => {
                return Err(entry.error("takes one value, and was given more"));
            }
            _ => seen.push(setting.name),
        }
        apply_one(setting, sense, target, entry)?;
    }
    Ok(())
}

fn apply_one<T>(setting: &Setting<T>, sense: Sense, target: &mut T, entry: &Entry) -> Result<()> {
    let value = entry.value.trim();
    if value.is_empty() {
        return Err(entry
            .error("is empty")
            .fix("Give it a value, or leave it out"));
    }
    if value.len() > MAX_VALUE_BYTES || value.contains('\0') {
        return Err(entry.error(format!(
            "is longer than the limit of {MAX_VALUE_BYTES} bytes, or holds a NUL"
        )));
    }
    let applied = match sense {
        Sense::Plain => (setting.apply)(target, value),
        Sense::Opposite => {
            values::switch(value).and_then(|on| (setting.apply)(target, &(!on).to_string()))
        }
    };
    applied.map_err(|why| match setting.takes {
        COMMAND => entry.error(format!("cannot be used: {why}")),
        _ => entry.error(format!("cannot be \"{value}\": {why}")),
    })
}
