//! The commands that put volinit into the boot process.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::output::Output;
use crate::boot::{early, needs};
use crate::commands::install::{self, Installation};
use crate::config::cmdline::Cmdline;
use crate::config::{Config, Entry, values};
use crate::error::{Error, Result};

#[derive(Args)]
pub(crate) struct Install {
    /// Work on the system image in this directory, with its config and its volinit
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Print the units, and write nothing
    #[arg(long)]
    print: bool,
    /// Where the booted system has volinit [default: where this one is]
    #[arg(long, value_name = "FILE", value_parser = values::path)]
    binary: Option<PathBuf>,
}

impl Install {
    pub(crate) fn run(
        &self,
        config: &Config,
        config_file: Option<&Path>,
        flags: &[Entry],
        output: Output,
    ) -> Result<()> {
        if let Some(flag) = flags.first() {
            return Err(
                Error::usage(format!("the units would not get --{}", flag.key)).fix(format!(
                    "Put {} = \"{}\" at the top of the config file instead",
                    flag.key, flag.value
                )),
            );
        }
        if self
            .binary
            .as_ref()
            .is_some_and(|binary| binary.is_relative())
        {
            return Err(Error::usage("--binary must be an absolute path"));
        }
        let installation = Installation {
            config_file,
            root: self.root.as_deref(),
            binary: self.binary.as_deref(),
        };
        if !self.print {
            return install::run(config, &installation);
        }
        let shown = install::print(config, &installation)?;
        output.never_quiet().print(&shown.json, &shown.text);
        Ok(())
    }
}

#[derive(Subcommand)]
pub(crate) enum Initramfs {
    /// List the files, programs and kernel modules that an initramfs needs for this config
    Needs {
        /// More to provide for: ext4, xfs, btrfs or luks
        #[arg(value_name = "FS")]
        more: Vec<String>,
    },
    /// Bring up the volumes of the config and of the kernel command line, and log to the kernel
    Up {
        /// The new root
        #[arg(long, value_name = "DIR")]
        root: PathBuf,
    },
}

impl Initramfs {
    pub(crate) fn run(&self, config: Config, output: Output) -> Result<()> {
        match self {
            Self::Needs { more } => {
                let lines = Vec::from_iter(needs::lines(&config, more)?);
                output
                    .never_quiet()
                    .print(&lines.as_slice().into(), &lines.join("\n"));
                Ok(())
            }
            Self::Up { root } => early::up(config, &Cmdline::read()?, Some(root)),
        }
    }
}
