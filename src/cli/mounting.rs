//! The arguments of `up`, `down` and `format`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

use super::flags::{Flags, OfFormat, VolumeArgs};
use super::output::Output;
use crate::commands::down::{Extent, down, down_directory};
use crate::commands::format::format;
use crate::commands::shared::report::{Outcome, Shape, first_failure};
use crate::commands::up::{HandOff, Persistence, Successor, dry_run, up};
use crate::config::{self, Config};
use crate::context::Context;
use crate::disk::EraseConsent;
use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::state::backups;

#[derive(Args)]
pub(crate) struct Up {
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Accept that a mount point shows another directory of the volume than before, even an empty one
    #[arg(long)]
    new_layout: bool,
    /// As the installed units do: replace a dead mount, and until the --timeout wait out a refusal by the cloud
    #[arg(long)]
    keep_trying: bool,
    /// Mount under this directory, and take owners and the record from it: an initramfs's new root
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    #[command(flatten)]
    volumes: VolumeArgs,
    /// Become this command once every mount is verified
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Up {
    pub(crate) fn run(
        &self,
        config: &Config,
        mut output: Output,
        metrics: &mut Metrics,
    ) -> Outcome {
        let mut specs = self.volumes.select(config)?;
        for spec in &mut specs {
            spec.disk.new_layout = self.new_layout;
        }
        if let Err(error) = config.backup() {
            log::warn!("no backup can be taken: {error}");
        }
        let context = Context::new(&config.globals, self.root.as_deref())?;
        let successor = match self.command.split_first() {
            Some((program, arguments)) => Successor::Command { program, arguments },
            None => Successor::Caller,
        };
        if self.dry_run {
            let reports = dry_run(&context, &specs, successor)?;
            output.reports(&reports, Shape::DryRun);
            return Ok(first_failure(&reports));
        }
        // The command's own output should not start with ours.
        output.quiet |= !self.command.is_empty();
        let persistence = if self.keep_trying {
            Persistence::KeepTrying
        } else {
            Persistence::Fail
        };
        let outcome = up(
            &context,
            &specs,
            persistence,
            HandOff {
                successor,
                metrics,
                print: &|reports| output.reports(reports, Shape::Up),
            },
        );
        if self.root.is_none() {
            follow_schedule(config);
        }
        outcome
    }
}

/// Scheduled backups are due for as long as this node has the volume.
fn follow_schedule(config: &Config) {
    if let Some(schedule) = config.backup().unwrap_or_default().schedule {
        backups::expect(config, Some(&schedule));
    }
}

#[derive(Args)]
pub(crate) struct Down {
    /// Only unmount; this needs no cloud
    #[arg(long)]
    keep_attached: bool,
    #[command(flatten)]
    volumes: VolumeArgs,
}

impl Down {
    pub(crate) fn run(&self, config: &Config, output: Output) -> Outcome {
        let extent = if self.keep_attached {
            Extent::Unmount
        } else {
            Extent::Detach
        };
        let reports = if let Some(directory) = self.bare_directory(config)? {
            down_directory(&Context::new(&config.globals, None)?, &directory, extent)?
        } else {
            let specs = self.volumes.select(config)?;
            down(&Context::new(&config.globals, None)?, &specs, extent)?
        };
        follow_schedule(config);
        output.reports(&reports, Shape::Other);
        Ok(first_failure(&reports))
    }

    /// The `--mount` directory, if nothing else says which volume is meant.
    fn bare_directory(&self, config: &Config) -> Result<Option<PathBuf>> {
        let described = config::from_flags(&self.volumes.flags.entries)?;
        if self.volumes.names.is_empty()
            && described.selector.is_empty()
            && let Some(directory) = described.disk.mount
            && config.mounted_at(&directory)?.is_none()
        {
            return Ok(Some(directory));
        }
        Ok(None)
    }
}

#[derive(Args)]
pub(crate) struct Format {
    /// Confirm that everything on the volume is to be lost
    #[arg(long)]
    erase: bool,
    #[command(flatten)]
    flags: Flags<OfFormat>,
}

impl Format {
    pub(crate) fn run(&self, config: &Config, output: Output) -> Outcome {
        let spec = config::from_flags(&self.flags.entries)?;
        let Some(id) = &spec.selector.id else {
            return Err(Error::usage(
                "format needs --id, to name the volume exactly",
            ));
        };
        config.globals.check_id(&spec.selector)?;
        let Some(consent) = EraseConsent::from_flag(self.erase) else {
            return Err(Error::usage(format!("format destroys everything on {id}"))
                .fix("Add --erase if that is what you want"));
        };
        spec.disk.validate()?;
        let context = Context::new(&config.globals, None).ok();
        let report = format(context.as_ref(), config, id, &spec, consent)?;
        output.print(&report.to_json(Shape::Up), &report.to_line(Shape::Up));
        Ok(None)
    }
}
