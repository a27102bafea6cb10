//! `--mount-options`: fstab's syntax, split into the flags and the text that mount(2) takes.

use std::fmt::{self, Display};
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use rustix::mount::MountFlags as F;

/// The kernel takes one page, and volinit adds an option of its own.
const MAX_BYTES: usize = 4000;
const I_VERSION: F = F::from_bits_retain(nix::mount::MsFlags::MS_I_VERSION.bits() as _);
const ATIME: F = F::NOATIME.union(F::RELATIME).union(F::STRICTATIME);

/// Each word, the flags that it sets and those that it clears.
const FLAGS: &[(&str, F, F)] = &[
    ("ro", F::RDONLY, F::empty()),
    ("rw", F::empty(), F::RDONLY),
    ("nosuid", F::NOSUID, F::empty()),
    ("suid", F::empty(), F::NOSUID),
    ("nodev", F::NODEV, F::empty()),
    ("dev", F::empty(), F::NODEV),
    ("noexec", F::NOEXEC, F::empty()),
    ("exec", F::empty(), F::NOEXEC),
    ("sync", F::SYNCHRONOUS, F::empty()),
    ("async", F::empty(), F::SYNCHRONOUS),
    ("dirsync", F::DIRSYNC, F::empty()),
    ("noatime", F::NOATIME, ATIME),
    ("atime", F::empty(), F::NOATIME),
    ("relatime", F::RELATIME, ATIME),
    ("norelatime", F::empty(), F::RELATIME),
    ("strictatime", F::STRICTATIME, ATIME),
    ("nostrictatime", F::empty(), F::STRICTATIME),
    ("nodiratime", F::NODIRATIME, F::empty()),
    ("diratime", F::empty(), F::NODIRATIME),
    ("lazytime", F::LAZYTIME, F::empty()),
    ("nolazytime", F::empty(), F::LAZYTIME),
    ("iversion", I_VERSION, F::empty()),
    ("noiversion", F::empty(), I_VERSION),
    ("nosymfollow", F::NOSYMFOLLOW, F::empty()),
    ("symfollow", F::empty(), F::NOSYMFOLLOW),
    ("silent", F::SILENT, F::empty()),
    ("loud", F::empty(), F::SILENT),
];

/// Words that come along when a line is copied from fstab, and mean nothing to the kernel.
const FSTAB_ONLY: &[&str] = &[
    "defaults", "auto", "noauto", "nofail", "_netdev", "nouser", "comment",
];

/// Words that ask mount(8) for something other than mounting a device.
const OTHER_OPERATIONS: &[&str] = &[
    "bind",
    "rbind",
    "move",
    "remount",
    "loop",
    "user",
    "users",
    "owner",
    "group",
    "shared",
    "rshared",
    "slave",
    "rslave",
    "private",
    "rprivate",
    "unbindable",
    "runbindable",
];

/// The words of `--mount-options`, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MountOptions(Vec<String>);

impl MountOptions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, word: &str) -> bool {
        self.0.iter().any(|option| option == word)
    }

    pub fn flags(&self) -> F {
        self.applied_to(F::empty())
    }

    /// What these options make of a mount that has `flags`.
    pub fn applied_to(&self, mut flags: F) -> F {
        for (set, clear) in self.0.iter().filter_map(|word| flag(word)) {
            flags = (flags - clear) | set;
        }
        flags
    }

    /// The options that ask for anything but these flags.
    pub fn other_than(&self, flags: F) -> Vec<&str> {
        let mut words: Vec<&str> = self.0.iter().map(String::as_str).collect();
        words.retain(|word| match flag(word) {
            Some((set, _)) => !flags.union(F::SILENT).contains(set),
            None => !is_for_fstab(word),
        });
        words
    }

    /// The btrfs subvolume that `subvol=` names, from the top.
    pub fn subvolume(&self) -> Option<PathBuf> {
        let path = self
            .0
            .iter()
            .rev()
            .find_map(|word| word.strip_prefix("subvol="))?;
        let names = Path::new(path).components();
        Some(
            names
                .filter(|part| matches!(part, Component::Normal(_)))
                .collect(),
        )
    }

    /// The options that the file system or the security module reads.
    pub fn data(&self) -> Vec<&str> {
        let words = self.0.iter().map(String::as_str);
        words
            .filter(|word| flag(word).is_none() && !is_for_fstab(word))
            .collect()
    }
}

fn flag(word: &str) -> Option<(F, F)> {
    FLAGS
        .iter()
        .find(|(name, ..)| *name == word)
        .map(|&(_, set, clear)| (set, clear))
}

fn key(word: &str) -> &str {
    word.split('=').next().unwrap_or(word)
}

fn is_for_fstab(word: &str) -> bool {
    FSTAB_ONLY.contains(&key(word)) || word.starts_with("x-")
}

/// Splits at the commas outside double quotes.
fn split_words(text: &str) -> Vec<&str> {
    let mut in_quotes = false;
    let words = text.split(|character: char| {
        in_quotes ^= character == '"';
        character == ',' && !in_quotes
    });
    words
        .map(str::trim)
        .filter(|word| !word.is_empty())
        .collect()
}

impl FromStr for MountOptions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!(
                "the mount options are longer than the limit of {MAX_BYTES} bytes"
            ));
        }
        let words = split_words(text);
        if text.matches('"').count() % 2 == 1 {
            return Err(format!("{text:?} has an unclosed quote; close it"));
        }
        for (index, word) in words.iter().enumerate() {
            if word.contains(char::is_control) || key(word).contains(char::is_whitespace) {
                return Err(format!(
                    "{word:?} is not one mount option; separate options with commas"
                ));
            }
            if OTHER_OPERATIONS.contains(&key(word)) || word.starts_with("X-") {
                return Err(format!(
                    "{word:?} is an instruction to mount(8), which volinit does not run; remove it"
                ));
            }
            if index > 0 && is_category(word) && key(words[index - 1]).ends_with("context") {
                return Err("an SELinux context with a comma needs double quotes that reach volinit, as in \
                            'context=\"system_u:object_r:container_file_t:s0:c1,c2\"'"
                    .into());
            }
        }
        Ok(Self(words.into_iter().map(str::to_owned).collect()))
    }
}

/// An SELinux category, such as `c12`.
fn is_category(word: &str) -> bool {
    word.strip_prefix('c')
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

impl Display for MountOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_told_from_data_and_later_words_win() {
        let options: MountOptions = "defaults, noatime,nodev,,commit=5,nofail,x-a.b=1,dev,relatime"
            .parse()
            .unwrap();
        assert_eq!(options.flags(), F::RELATIME);
        assert_eq!(options.data(), ["commit=5"]);
    }

    #[test]
    fn a_quoted_context_stays_whole() {
        let options: MountOptions = r#"context="u:r:t:s0:c1,ro,c2",noexec"#.parse().unwrap();
        assert_eq!(options.flags(), F::NOEXEC);
        assert_eq!(options.data(), [r#"context="u:r:t:s0:c1,ro,c2""#]);
    }

    #[test]
    fn doubtful_options_are_refused() {
        for text in [
            "bind",
            "remount,ro",
            "a b",
            "a\0",
            "context=\"a",
            "context=u:r:t:s0:c1,c2",
            "X-mount.subdir=a",
        ] {
            assert!(text.parse::<MountOptions>().is_err(), "{text}");
        }
    }
}
