//! The command line: arguments in, exit code out.

mod boot;
mod examples;
pub mod flags;
mod inspect;
pub mod output;
mod volume;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use log::LevelFilter;

use self::flags::{Flags, OfAVolume, OfEveryCommand, OfFormat};
use self::output::{Output, first_failure};
use crate::boot::handoff;
use crate::config::{self, Config};
use crate::error::{Error, Exit, Result};
use crate::steps::report::Shape;
use crate::steps::{self, Context};
use crate::{logging, metrics};

const COMMON: &str = "Options of every command";

/// Gives a cloud machine its data volume at boot
#[derive(Parser)]
#[command(name = "volinit", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The config file [default: /etc/volinit.toml, then /etc/volinit.d/*.toml]
    #[arg(long, global = true, value_name = "FILE", help_heading = COMMON)]
    config: Option<PathBuf>,
    #[command(flatten)]
    globals: Flags<OfEveryCommand>,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = COMMON)]
    json: bool,
    /// Log each request, with its ID
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = COMMON)]
    verbose: u8,
    /// Log only warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose", help_heading = COMMON)]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Find the volume, attach it, format it if it is blank, and mount it
    Up(Up),
    /// Unmount the volume and detach it
    Down(Down),
    /// Show whether the volume is attached and mounted as configured
    Status(Volumes),
    /// Say whether the next boot will work, and how to fix what will not; changes nothing
    Check(Volumes),
    /// Print the least-privilege IAM policy for this config
    #[cfg(feature = "aws")]
    IamPolicy(inspect::IamPolicy),
    /// Erase an attached volume and give it a new file system
    Format(Format),
    /// List, create, delete, attach, detach, resize, snapshot or move volumes
    #[command(subcommand)]
    Volume(volume::VolumeCommand),
    /// Show or resize an Auto Scaling group
    #[command(subcommand)]
    Group(volume::GroupCommand),
    /// Write a systemd unit for each configured volume, and make its services wait for it
    Install(boot::Install),
    /// What the initramfs-tools and dracut hooks run
    #[command(subcommand)]
    Initramfs(boot::Initramfs),
}

#[derive(Args)]
struct Volumes {
    /// Volumes of the config file [default: all of them, or the one that the flags describe]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    flags: Flags<OfAVolume>,
}

#[derive(Args)]
struct Up {
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Mount under this directory, and take owners and the record from it: an initramfs's new root
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    #[command(flatten)]
    volumes: Volumes,
    /// Become this command once every mount is verified
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Args)]
struct Down {
    /// Only unmount; this needs no cloud
    #[arg(long)]
    keep_attached: bool,
    #[command(flatten)]
    volumes: Volumes,
}

#[derive(Args)]
struct Format {
    /// Confirm that everything on the volume is to be lost
    #[arg(long)]
    erase: bool,
    #[command(flatten)]
    flags: Flags<OfFormat>,
}

/// `Some` is a failure that is in the log already.
type Outcome = Result<Option<Exit>>;

pub fn command() -> clap::Command {
    examples::add_to(Cli::command())
}

/// Whether the arguments are a command line of volinit's, rather than words that the kernel passes to init.
pub fn names_a_command() -> bool {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let is_command = |word: &OsString| word.to_str().is_some_and(Command::has_subcommand);
    let may_begin = |word: &OsString| is_command(word) || word.as_encoded_bytes().starts_with(b"-");
    arguments.first().is_some_and(may_begin) && arguments.iter().any(is_command)
}

/// Never exits by itself, since PID 1 may be the caller.
pub fn main() -> ExitCode {
    let cli = match command()
        .try_get_matches()
        .and_then(|matches| Cli::from_arg_matches(&matches))
    {
        Ok(cli) => cli,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() {
                ExitCode::from(Exit::Usage as u8)
            } else {
                ExitCode::SUCCESS
            };
        }
    };
    if matches!(cli.command, Command::Initramfs(boot::Initramfs::Up { .. })) {
        logging::log_to_kernel();
    }
    logging::init(match (cli.quiet, cli.verbose) {
        (true, _) => Some(LevelFilter::Warn),
        (false, 0) => None,
        (false, _) => Some(LevelFilter::Debug),
    });
    let failure = cli.run().unwrap_or_else(|error| {
        log::error!("{error}");
        Some(error.exit)
    });
    metrics::finish(failure);
    failure.map_or(ExitCode::SUCCESS, |exit| ExitCode::from(exit as u8))
}

impl Command {
    fn changes_nothing(&self) -> bool {
        #[cfg(feature = "aws")]
        if let Self::IamPolicy(_) = self {
            return true;
        }
        matches!(self, Self::Check(_))
    }
}

impl Cli {
    fn run(&self) -> Outcome {
        let image = match &self.command {
            Command::Install(install) => install.root.as_deref(),
            _ => None,
        };
        let mut config = Config::load(self.config.as_deref(), image)?;
        if self.command.changes_nothing() {
            // The file in the config holds the last boot's figures.
            config.globals.metrics_file = None;
        }
        config.set_globals(&self.globals.entries)?;
        metrics::start(config.globals.metrics_file.as_deref());
        let output = Output {
            json: self.json,
            quiet: self.quiet,
        };
        match &self.command {
            Command::Up(up) => up.run(&config, output),
            Command::Down(down) => down.run(&config, output),
            Command::Status(volumes) => {
                let specs = config.select(&volumes.names, &volumes.flags.entries)?;
                let reports = steps::status(&Context::new(&config.globals, None)?, &specs)?;
                Output {
                    quiet: false,
                    ..output
                }
                .reports(&reports, Shape::Other);
                Ok(first_failure(&reports))
            }
            Command::Check(volumes) => inspect::check(volumes, &config, output),
            #[cfg(feature = "aws")]
            Command::IamPolicy(policy) => policy.run(&config),
            Command::Format(format) => format.run(&config, output),
            Command::Volume(command) => command.run(&config.globals, output),
            Command::Group(command) => command.run(&config.globals, output),
            Command::Install(install) => install
                .run(&config, self.config.as_deref(), &self.globals.entries)
                .map(|()| None),
            Command::Initramfs(initramfs) => initramfs.run(config, output).map(|()| None),
        }
    }
}

impl Up {
    fn run(&self, config: &Config, output: Output) -> Outcome {
        let specs = config.select(&self.volumes.names, &self.volumes.flags.entries)?;
        let context = Context::new(&config.globals, self.root.as_deref())?;
        if self.dry_run {
            let reports = steps::preview(&context, &specs)?;
            output.reports(&reports, Shape::DryRun);
            return Ok(first_failure(&reports));
        }
        let reports = steps::up(&context, &specs)?;
        let written = handoff::write_env_files(&reports);
        // The command's own output should not start with ours.
        Output {
            quiet: output.quiet || !self.command.is_empty(),
            ..output
        }
        .reports(&reports, Shape::Up);
        written?;
        match (first_failure(&reports), self.command.split_first()) {
            (None, Some((program, arguments))) => {
                metrics::finish(None);
                Err(handoff::exec(program, arguments, &reports))
            }
            (failure, _) => Ok(failure),
        }
    }
}

impl Down {
    fn run(&self, config: &Config, output: Output) -> Outcome {
        let Volumes { names, flags } = &self.volumes;
        let described = config::from_flags(&flags.entries)?;
        let only_a_directory = names.is_empty() && described.selector.is_empty();
        let context = || Context::new(&config.globals, None);
        let reports = match described.disk.mount.as_deref() {
            Some(directory)
                if only_a_directory && config.mounted_at(Some(directory))?.is_none() =>
            {
                steps::down_directory(&context()?, directory, self.keep_attached)?
            }
            _ => {
                let specs = config.select(names, &flags.entries)?;
                steps::down(&context()?, &specs, self.keep_attached)?
            }
        };
        output.reports(&reports, Shape::Other);
        Ok(first_failure(&reports))
    }
}

impl Format {
    fn run(&self, config: &Config, output: Output) -> Outcome {
        let spec = config::from_flags(&self.flags.entries)?;
        let id = spec
            .selector
            .id
            .as_deref()
            .ok_or_else(|| Error::usage("format needs --id, to name the volume exactly"))?;
        if !self.erase {
            return Err(Error::usage(format!("format destroys everything on {id}"))
                .fix("Add --erase if that is what you want"));
        }
        spec.disk.validate()?;
        let report = steps::format(Context::new(&config.globals, None).ok().as_ref(), id, &spec)?;
        output.print(&report.to_json(Shape::Up), &report.to_line(Shape::Up));
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definition_is_consistent() {
        super::command().debug_assert();
    }
}
