//! The commands that put volinit into the boot process.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::output::Output;
use crate::boot::{early, install, needs};
use crate::config::cmdline::Cmdline;
use crate::config::{Config, Entry};
use crate::disk::FsKind;
use crate::error::{Error, Result};

#[derive(Args)]
pub(crate) struct Install {
    /// Work on the system image in this directory, with its config and its volinit
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
}

impl Install {
    pub(crate) fn run(
        &self,
        config: &Config,
        config_file: Option<&Path>,
        flags: &[Entry],
    ) -> Result<()> {
        if let Some(flag) = flags.first() {
            return Err(
                Error::usage(format!("the units would not get --{}", flag.key)).fix(format!(
                    "Put {} = \"{}\" at the top of the config file instead",
                    flag.key, flag.value
                )),
            );
        }
        install::run(config, config_file, self.root.as_deref())
    }
}

#[derive(Subcommand)]
pub(crate) enum Initramfs {
    /// List the files, programs and kernel modules that an initramfs needs for this config
    Needs {
        /// More file systems to provide for: ext4, xfs or btrfs
        #[arg(value_name = "FS")]
        more: Vec<FsKind>,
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
