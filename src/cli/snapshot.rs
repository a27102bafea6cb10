//! The arguments of `volinit snapshot`.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::flags::{OfASelector, VolumeArgs};
use super::output::{self, Output};
use super::volume::{context, print};
use crate::commands::shared::report::Outcome;
use crate::commands::volume::SnapshotWait;
use crate::commands::volume::sets::{self, SetRequest};
use crate::config::{Config, values};
use crate::disk::DEFAULT_FREEZE_LIMIT;

const LONGEST_FREEZE_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Subcommand)]
pub(crate) enum SnapshotCommand {
    /// Take one set: the volumes at one point in time. Prints the set's name
    Create(Create),
    /// List the volumes' snapshots, oldest first; with no config, all of the account's
    List(VolumeArgs<OfASelector>),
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
pub(crate) struct Create {
    /// Once this set is complete, delete all but the newest N sets of these volumes
    #[arg(long, value_name = "N", conflicts_with = "no_wait")]
    keep: Option<NonZeroUsize>,
    /// Do not freeze the file systems
    #[arg(long)]
    no_freeze: bool,
    /// Thaw them after this long in any case [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = freeze_limit, conflicts_with = "no_freeze")]
    freeze_timeout: Option<Duration>,
    /// Return once the point in time is fixed, before the snapshots are complete
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    volumes: VolumeArgs<OfASelector>,
}

impl SnapshotCommand {
    pub(crate) fn run(&self, config: &Config, output: Output) -> Outcome {
        let context = context(&config.globals)?;
        let shown = match self {
            Self::Create(create) => {
                sets::create(&context, &create.volumes.select(config)?, &create.request())
            }
            Self::List(volumes) if volumes.is_empty() => {
                sets::list(context.for_query(&config.globals), &config.volumes()?)
            }
            Self::List(volumes) => {
                sets::list(context.for_query(&config.globals), &volumes.select(config)?)
            }
            Self::Delete { name, yes } => {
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
    fn request(&self) -> SetRequest {
        SetRequest {
            freeze_limit: if self.no_freeze {
                None
            } else {
                Some(self.freeze_timeout.unwrap_or(DEFAULT_FREEZE_LIMIT))
            },
            wait: if self.no_wait {
                SnapshotWait::UntilStarted
            } else {
                SnapshotWait::UntilComplete
            },
            keep: self.keep,
        }
    }
}

pub(super) fn snapshot_or_set(text: &str) -> Result<String, String> {
    values::snapshot_id(text.trim())
        .map_err(|_| "use a name or an ID from `volinit snapshot list`".into())
}

fn freeze_limit(text: &str) -> Result<Duration, String> {
    match values::duration(text.trim()) {
        Ok(limit) if !limit.is_zero() && limit <= LONGEST_FREEZE_LIMIT => Ok(limit),
        _ => Err("use a duration such as 30s, up to 1h".into()),
    }
}
