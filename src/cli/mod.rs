//! The command line: arguments in, exit code out.

mod boot;
mod examples;
mod flags;
mod inspect;
mod mounting;
mod output;
mod restore;
mod snapshot;
mod volume;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use log::LevelFilter;

use self::flags::{Flags, OfEveryCommand, VolumeArgs};
use self::mounting::{Down, Format, Up};
use self::output::Output;
use crate::commands::shared::report::Outcome;
use crate::commands::watch::watch;
use crate::config::Config;
use crate::error::{Error, Exit, Result};
use crate::logging;
use crate::metrics::Metrics;
use crate::state::backups;

const COMMON: &str = "Options of every command";

/// Gives a cloud machine its data volume at boot
#[derive(Parser)]
#[command(name = "volinit", version)]
struct Cli {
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
    Status(VolumeArgs),
    /// Look once at what `up` has mounted, update the metrics, and stop the services of a dead volume
    Watch,
    /// Say whether the next boot will work, and how to fix what will not; changes nothing
    Check(VolumeArgs),
    /// Print the least-privilege IAM policy or role for this config
    IamPolicy(inspect::IamPolicy),

    /// Erase an attached volume and give it a new file system
    Format(Format),
    /// List, create, delete, tag, attach, detach, resize, snapshot or move volumes
    #[command(subcommand)]
    Volume(volume::VolumeCommand),
    /// Take, list or delete snapshots of the volumes, all at one point in time
    #[command(subcommand)]
    Snapshot(snapshot::SnapshotCommand),
    /// Replace the volumes with new ones from a set of snapshots; deletes nothing
    Restore(restore::Restore),
    /// Show or resize an Auto Scaling group, or answer its lifecycle hooks
    #[command(subcommand)]
    Group(volume::GroupCommand),
    /// Write a systemd unit for each configured volume, and make its services wait for it
    Install(boot::Install),
    /// What the initramfs-tools and dracut hooks run
    #[command(subcommand)]
    Initramfs(boot::Initramfs),
}

/// The whole command line, with its help.
pub fn command() -> clap::Command {
    examples::add_to(Cli::command())
}

/// Whether the arguments are a command line of volinit's, rather than words that the kernel passes to init.
pub(crate) fn names_a_command() -> bool {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let Some(first) = arguments.first() else {
        return false;
    };
    let starts_with_flag = first.as_encoded_bytes().starts_with(b"-");
    is_command(first) || (starts_with_flag && arguments.iter().any(is_command))
}

fn is_command(word: &OsString) -> bool {
    word.to_str().is_some_and(Command::has_subcommand)
}

/// Never exits by itself, since PID 1 may be the caller.
pub(crate) fn main() -> ExitCode {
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
    logging::init(cli.log_level());
    match cli.run() {
        Some(failure) => ExitCode::from(failure as u8),
        None => ExitCode::SUCCESS,
    }
}

fn log_failure(error: &Error) -> Exit {
    log::error!("{error}");
    error.exit
}

impl Cli {
    fn log_level(&self) -> Option<LevelFilter> {
        if self.quiet {
            Some(LevelFilter::Warn)
        } else if self.verbose > 0 {
            Some(LevelFilter::Debug)
        } else {
            None
        }
    }

    /// Returns the failure, if there is one, once it is in the log and in the metrics.
    fn run(&self) -> Option<Exit> {
        let config = match self.load_config() {
            Ok(config) => config,
            // A config that is being edited must not leave a service on a dead volume.
            Err(error) if matches!(self.command, Command::Watch) => {
                log::warn!("no metrics are written: {error}");
                Config::default()
            }
            Err(error) => return Some(log_failure(&error)),
        };
        let mut metrics = Metrics::start(match self.command {
            // Early boot keeps its own, in the new root.
            Command::Initramfs(boot::Initramfs::Up { .. }) => None,
            _ => {
                backups::show_in_metrics(&config, None);
                config.globals.metrics_file.clone()
            }
        });
        let mut failure = self
            .dispatch(config, &mut metrics)
            .unwrap_or_else(|error| Some(log_failure(&error)));
        // A full log disk must not keep a service from a volume that is mounted.
        if self.json || !matches!(self.command, Command::Up(_)) {
            failure = failure.or(output::failure());
        }
        if !matches!(self.command, Command::Watch) {
            metrics.write(failure);
        }
        failure
    }

    fn load_config(&self) -> Result<Config> {
        let image = match &self.command {
            Command::Install(install) => install.root.as_deref(),
            _ => None,
        };
        let mut config = Config::load(self.config.as_deref(), image)?;
        if matches!(self.command, Command::Check(_) | Command::IamPolicy(_)) {
            // These change nothing, and the file in the config holds the last boot's figures.
            config.globals.metrics_file = None;
        }
        config.set_globals(&self.globals.entries)?;
        Ok(config)
    }

    fn dispatch(&self, config: Config, metrics: &mut Metrics) -> Outcome {
        let output = Output {
            json: self.json,
            quiet: self.quiet,
        };
        match &self.command {
            Command::Up(up) => up.run(&config, output, metrics),
            Command::Down(down) => down.run(&config, output),
            Command::Status(volumes) => inspect::status(volumes, &config, output),
            Command::Watch => watch(&config),
            Command::Check(volumes) => {
                inspect::check(volumes, &config, self.config.as_deref(), output)
            }
            Command::IamPolicy(policy) => policy.run(&config),
            Command::Format(format) => format.run(&config, output),
            Command::Volume(command) => command.run(&config, output),
            Command::Snapshot(command) => command.run(&config, output),
            Command::Restore(restore) => restore.run(&config, output),
            Command::Group(command) => command.run(&config, output),
            Command::Install(install) => install
                .run(
                    &config,
                    self.config.as_deref(),
                    &self.globals.entries,
                    output,
                )
                .map(|()| None),
            Command::Initramfs(initramfs) => initramfs.run(config, output).map(|()| None),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definition_is_consistent() {
        super::command().debug_assert();
    }
}
