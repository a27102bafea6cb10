//! The arguments of `volinit snapshot`.

use std::time::SystemTime;

use clap::{Args, Subcommand};

use super::flags::{Flags, OfABackup, OfASelector, VolumeArgs};
use super::output::{self, Output};
use super::volume::{NodeArg, context_with_snapshots, print};
use crate::accept::Token;
use crate::acquire::unasked;
use crate::backup::{self, SetRequest, SnapshotWait};
use crate::commands::shared::report::Outcome;
use crate::commands::shared::view::Shown;
use crate::commands::volume::sets;
use crate::config::{BackupSettings, Config, Keep, VolumeSpec, values};
use crate::context::Context;
use crate::error::Result;
use crate::state::backups;

const KEEP_FLAGS: [&str; 4] = ["keep", "keep-daily", "keep-weekly", "keep-monthly"];

#[derive(Subcommand)]
pub(crate) enum SnapshotCommand {
    /// Take one set: the volumes at one point in time. Prints the set's name
    Create(Create),
    /// List the volumes' snapshots, oldest first; with no config, all of the account's
    List {
        #[command(flatten)]
        volumes: VolumeArgs<OfASelector>,
        #[command(flatten)]
        node: NodeArg,
    },
    /// Delete a snapshot or a whole set; on a terminal, ask first
    Delete {
        /// A snapshot's ID or a set's name
        #[arg(value_name = "ID|SET", value_parser = snapshot_or_set)]
        name: String,
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Args)]
#[command(mut_arg("freeze-timeout", |flag| flag.conflicts_with("no-freeze")))]
pub(crate) struct Create {
    /// Take a set that stays until you delete it, and delete none, whatever [backup] says
    #[arg(long, conflicts_with_all = KEEP_FLAGS)]
    no_keep: bool,
    /// Return once the point in time is fixed; a later run makes the copy and deletes old sets
    #[arg(long, conflicts_with_all = KEEP_FLAGS, conflicts_with = "copy-to")]
    no_wait: bool,
    /// Go on despite the one finding that printed this token; repeatable
    #[arg(long, value_name = "TOKEN")]
    accept: Vec<Token>,
    #[command(flatten)]
    backup: Flags<OfABackup>,
    #[command(flatten)]
    volumes: VolumeArgs<OfASelector>,
    #[command(flatten)]
    node: NodeArg,
}

impl SnapshotCommand {
    pub(crate) fn run(&self, config: &Config, output: Output) -> Outcome {
        let context = context_with_snapshots(&config.globals);
        let shown = match self {
            Self::Create(create) => create.run(context, config),
            Self::List { volumes, node } => {
                let mut specs = if volumes.is_empty() {
                    config.volumes()?
                } else {
                    volumes.select(config)?
                };
                let context = context?;
                // A volume of which the cloud is never asked has no snapshots to show.
                let is_asked =
                    |spec: &VolumeSpec| unasked(context.cloud(), &spec.selector).is_none();
                if volumes.is_empty() && specs.iter().any(is_asked) {
                    specs.retain(is_asked);
                }
                sets::list(
                    context.for_query(&config.globals),
                    &node.fill_in(&context, specs)?,
                )
            }
            Self::Delete { name, yes } => {
                let context = context?;
                let snapshots = sets::named(context.cloud(), name)?;
                if !yes && !snapshots.is_empty() && output::can_ask() {
                    output::confirm(&format!(
                        "these would be deleted:\n{}",
                        sets::table(&snapshots)
                    ))?;
                }
                sets::delete(context.cloud(), name, &snapshots)
            }
        };
        print(output, &shown?)
    }
}

impl Create {
    /// A cloud that cannot be opened, or a bad `[backup]`, is a failed backup too. A mistyped flag is not.
    fn run(&self, context: Result<Context>, config: &Config) -> Result<Shown> {
        let began = SystemTime::now();
        let mut specs = self.volumes.select(config)?;
        specs[0].accepted.0.extend(&self.accept);
        let settings = match self.settings(config) {
            Err(error) if !self.backup.entries.is_empty() => return Err(error),
            settings => settings,
        };
        let mut members = Vec::new();
        let result = settings.and_then(|settings| {
            let request = SetRequest {
                settings: &settings,
                wait: self.wait(),
            };
            let context = context?;
            members = self.node.fill_in(&context, specs.clone())?;
            if self.volumes.is_empty() {
                backup::leave_out_absent(context.cloud(), &context, &mut members)?;
            }
            sets::create(&context, &members, &request)
        });
        // Without the wait, nobody knows that the set was completed.
        let has_outcome = result.is_err() || !self.no_wait;
        if has_outcome && self.node.is_this_node() {
            let outcome = result.as_ref().map(|_| &members[..]);
            backups::note_run(config, &specs, began, outcome);
        }
        result
    }

    fn settings(&self, config: &Config) -> Result<BackupSettings> {
        let flags = &self.backup.entries;
        let mut settings = config.backup_with(flags)?;
        if self.no_keep {
            settings.keep = Keep::default();
        }
        // This flag asks for a freeze, and so beats `freeze = false`.
        if flags.iter().any(|flag| flag.key == "freeze-timeout") {
            settings.no_freeze = false;
        }
        Ok(settings)
    }

    fn wait(&self) -> SnapshotWait {
        if self.no_wait {
            SnapshotWait::UntilStarted
        } else {
            SnapshotWait::UntilComplete
        }
    }
}

pub(super) fn snapshot_or_set(text: &str) -> Result<String, String> {
    values::snapshot_id(text.trim())
        .map_err(|_| "use a name or an ID from `volinit snapshot list`".into())
}
