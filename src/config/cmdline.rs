//! `volinit.KEY=VALUE` words on the kernel command line.

use std::path::{Path, PathBuf};

use super::file::Table;
use super::{Config, Entry, globals, setting};
use crate::error::{Error, Exit, OrExit, Result};
use crate::files;

const PLACE: &str = "the kernel command line";
/// What the volume that it describes is called.
const VOLUME_NAME: &str = "cmdline";
const PREFIX: &str = "volinit.";
/// x86 and Arm kernels keep this many bytes and drop the rest without a word.
const KERNEL_LIMIT: usize = 2047;

/// volinit's words on the kernel command line.
#[derive(Debug, Default)]
pub struct Cmdline {
    /// What volinit as PID 1 hands over to.
    pub init: Option<PathBuf>,
    /// What volinit as PID 1 runs first.
    pub setup: Option<PathBuf>,
    globals: Vec<Entry>,
    volume: Vec<Entry>,
}

impl Cmdline {
    pub fn read() -> Result<Self> {
        Self::parse(
            &files::read_utf8(Path::new("/proc/cmdline"))
                .or_exit(Exit::Usage, || format!("cannot read {PLACE}"))?,
        )
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut cmdline = Self::default();
        for (key, value) in settings(text).map_err(|error| error.at(PLACE))? {
            let entry = Entry {
                key,
                value,
                place: Some(PLACE.into()),
            };
            match entry.key.as_str() {
                "init" | "setup" if !entry.value.starts_with('/') => {
                    return Err(entry.error("needs the absolute path of a program"));
                }
                "init" => cmdline.init = Some(entry.value.into()),
                "setup" => cmdline.setup = Some(entry.value.into()),
                key if setting::is_known(globals::GROUPS, key) => cmdline.globals.push(entry),
                _ => cmdline.volume.push(entry),
            }
        }
        Ok(cmdline)
    }

    /// Its global settings replace the file's. Its volume settings describe one more volume.
    pub fn add_to(&self, config: &mut Config) -> Result<()> {
        config.set_globals(&self.globals)?;
        if self.volume.is_empty() {
            return Ok(());
        }
        config.add_volume(
            PLACE,
            Table {
                name: VOLUME_NAME.into(),
                place: PLACE.into(),
                entries: self.volume.clone(),
            },
        )
    }
}

/// The keys and values in order. A key alone means `true`, and `_` in a key means `-`.
fn settings(cmdline: &str) -> Result<Vec<(String, String)>> {
    let cmdline = cmdline.strip_suffix('\n').unwrap_or(cmdline);
    let mut settings = Vec::new();
    // What follows `--` belongs to init.
    for word in words(cmdline).take_while(|word| *word != "--") {
        if !word.contains(PREFIX) {
            continue;
        }
        if word.matches('"').count() % 2 == 1 {
            return Err(Error::usage(format!("a quote is not closed in {word:?}"))
                .fix("Add the missing \""));
        }
        let Some(setting) = unquote(word).strip_prefix(PREFIX) else {
            continue;
        };
        let (key, value) = setting.split_once('=').unwrap_or((setting, "true"));
        settings.push((key.replace('_', "-"), unquote(value).to_owned()));
    }
    // A lost tag would select more volumes than was meant.
    if cmdline.len() == KERNEL_LIMIT && !settings.is_empty() {
        return Err(Error::usage(format!(
            "it fills the kernel's {KERNEL_LIMIT} bytes, so its end may be lost"
        ))
        .fix("Shorten it, or move the settings to /etc/volinit.toml"));
    }
    Ok(settings)
}

/// Splits as the kernel does: at white space outside double quotes.
fn words(cmdline: &str) -> impl Iterator<Item = &str> {
    let mut in_quotes = false;
    cmdline.split(move |character: char| {
        in_quotes ^= character == '"';
        character.is_ascii_whitespace() && !in_quotes
    })
}

fn unquote(text: &str) -> &str {
    text.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(cmdline: &str) -> Vec<String> {
        settings(cmdline)
            .unwrap()
            .into_iter()
            .map(|(key, value)| format!("{key}: {value}"))
            .collect()
    }

    #[test]
    fn only_volinits_words_are_taken() {
        let cmdline = "ro  volinit.tag=a=b\tvolinit.node_tag=m x=volinit.id=1 volinit.create -- volinit.fs=xfs\n";
        assert_eq!(parsed(cmdline), ["tag: a=b", "node-tag: m", "create: true"]);
        assert_eq!(parsed("x=\"a volinit.id=1\" odd=\"quote"), [""; 0]);
    }

    fn config(file: &str, cmdline: &str) -> Result<Config> {
        let mut config = Config::default();
        config.add_text(PLACE, file)?;
        Cmdline::parse(cmdline)?
            .add_to(&mut config)
            .map(|()| config)
    }

    #[test]
    fn it_means_what_the_file_would() {
        let file = "timeout = '5s'\n[volume.cmdline]\ntag = ['a=b', 'c']\nmount = '/m'\ngrow = false\noptional = true";
        let line = "volinit.timeout=5s volinit.tag=a=b volinit.tag=c volinit.mount=/m volinit.grow=false volinit.optional";
        let (from_file, from_line) = (
            config(file, "").unwrap(),
            config("timeout = '1h'", line).unwrap(),
        );
        assert_eq!(from_line.globals, from_file.globals);
        assert_eq!(from_line.volumes(), from_file.volumes());
        assert_eq!(
            config("", "volinit.timeout=5s volinit.init=/bin/sh")
                .unwrap()
                .volumes(),
            Ok(vec![])
        );
    }

    #[test]
    fn a_mistake_names_the_place_and_the_fix() {
        let error = config("", "volinit.mout=/m").unwrap_err().to_string();
        assert_eq!(
            error,
            "the kernel command line: mout is not a known key. Did you mean mount?"
        );
        assert!(config("", "volinit.init").is_err());
    }

    #[test]
    fn quotes_work_as_for_the_kernel_and_as_grub_rewrites_them() {
        assert_eq!(
            parsed(r#"volinit.tag="Name=a b" "volinit.tag=Name=a b""#),
            ["tag: Name=a b"; 2]
        );
        assert_eq!(
            parsed(r#"volinit.mount-options=context="a,b""#),
            [r#"mount-options: context="a,b""#]
        );
    }

    #[test]
    fn a_line_that_may_have_lost_a_setting_is_refused() {
        assert!(settings("volinit.tag=\"a volinit.tag=b").is_err());
        assert!(settings("x=\"a volinit.tag=b").is_err());
        assert!(settings(&format!("{:x<2047}\n", "volinit.tag=a ")).is_err());
        assert!(settings(&format!("{:x<2046}\n", "volinit.tag=a ")).is_ok());
    }
}
