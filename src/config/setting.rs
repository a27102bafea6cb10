//! One definition for a flag, its TOML key and its kernel parameter.

use super::values::{self, Parsed};
use crate::error::{Error, Result};

/// The longest that any value may be.
const MAX_VALUE_BYTES: usize = 4096;
/// The most values that one repeatable setting takes.
pub const MAX_REPEATS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    /// A switch: `true` or `false` in a file.
    Nothing,
    One(&'static str),
    Many(&'static str),
}

pub struct Setting<T> {
    pub name: &'static str,
    pub takes: Takes,
    pub help: &'static str,
    pub apply: fn(&mut T, &str) -> Parsed<()>,
}

/// Settings that `--help` shows together.
pub struct Group<T: 'static> {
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

pub fn all<T>(groups: &[&Group<T>]) -> impl Iterator<Item = &'static Setting<T>> {
    groups.iter().flat_map(|group| group.settings)
}

/// The setting that `key` names, and whether it names its opposite: `grow` for `no-grow`.
pub fn find<T>(groups: &[&Group<T>], key: &str) -> Option<(&'static Setting<T>, bool)> {
    let exact = all(groups)
        .find(|setting| setting.name == key)
        .map(|setting| (setting, false));
    exact.or_else(|| {
        all(groups)
            .find(|setting| setting.name.strip_prefix("no-") == Some(key))
            .map(|setting| (setting, true))
    })
}

pub fn unknown<T>(groups: &[&Group<T>], entry: &Entry) -> Error {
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
    groups: &[&Group<T>],
    target: &mut T,
    entries: &[Entry],
    overrides: &[Entry],
) -> Result<()> {
    let name = |entry: &Entry| find(groups, &entry.key).map(|(setting, _)| setting.name);
    let replaced: Vec<_> = overrides.iter().filter_map(name).collect();
    let kept = entries
        .iter()
        .filter(|entry| name(entry).is_none_or(|name| !replaced.contains(&name)));
    let mut seen = Vec::new();
    for entry in kept.chain(overrides) {
        let (setting, opposite) = find(groups, &entry.key).ok_or_else(|| unknown(groups, entry))?;
        match (
            setting.takes,
            seen.iter().filter(|name| **name == setting.name).count(),
        ) {
            (Takes::Many(_), MAX_REPEATS) => {
                return Err(entry.error(format!("takes at most {MAX_REPEATS} values")));
            }
            (Takes::One(_) | Takes::Nothing, 1) => {
                return Err(entry.error("takes one value, and was given more"));
            }
            _ => seen.push(setting.name),
        }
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
        let applied = match opposite {
            true => values::switch(value)
                .and_then(|on| (setting.apply)(target, if on { "false" } else { "true" })),
            false => (setting.apply)(target, value),
        };
        applied.map_err(|why| entry.error(format!("cannot be \"{value}\": {why}")))?;
    }
    Ok(())
}
