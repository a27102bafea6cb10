//! What must hold of each parser for any input. `scripts/fuzz` and `cargo test` run the same checks.

mod cmdline;
mod config;
pub(crate) mod gce;
pub(crate) mod hetzner;
mod labels;
mod mounts;
mod replies;
mod superblocks;
mod tags;

/// Panics on a fault. Otherwise says whether the input was understood, which shows that a run got somewhere.
pub(crate) type Check = fn(&[u8]) -> bool;

pub(crate) fn named(target: &str) -> Check {
    match target {
        "superblocks" => superblocks::check,
        "mounts" => mounts::check,
        "tags" => |input| tags::check(&String::from_utf8_lossy(input)),
        "labels" => |input| labels::check(&String::from_utf8_lossy(input)),
        "cmdline" => |input| cmdline::check(&String::from_utf8_lossy(input)),
        "config" => |input| config::check(&String::from_utf8_lossy(input)),
        "replies" => |input| replies::check(&String::from_utf8_lossy(input)),
        _ => panic!("there is no target named {target}"),
    }
}

/// A string that TOML and YAML both read back as `text`.
fn quoted(text: &str) -> String {
    let escape = |character: char| match character {
        ' '..='~' if !matches!(character, '"' | '\\') => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
