//! The arguments of `volinit restore`.

use clap::Args;

use super::flags::{Flags, OfARestore, OfASelector, VolumeArgs, name};
use super::output::{self, Output};
use super::snapshot::snapshot_or_set;
use super::volume::{NodeArg, context_with_snapshots, print};
use crate::accept::Token;
use crate::backup::{self, Outlook, RestoreRequest};
use crate::commands::shared::report::Outcome;
use crate::commands::volume;
use crate::config::{self, Config};
use crate::error::Result;

#[derive(Args)]
pub(crate) struct Restore {
    /// The newest whole set, a set, or one snapshot
    #[arg(long, value_name = "latest|SET|ID", value_parser = snapshot_or_set)]
    from_snapshot: String,
    /// The zone of the new volumes [default: that of each old one; with none, or with --abandon, this instance's]
    #[arg(long, value_parser = name)]
    zone: Option<String>,
    /// Say what would be restored, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on although a node that cannot be reached holds the old volumes; on a terminal, ask first
    #[arg(long)]
    abandon: bool,
    /// Do not ask
    #[arg(long)]
    yes: bool,
    /// Go on despite the one finding that printed this token; repeatable
    #[arg(long, value_name = "TOKEN")]
    accept: Vec<Token>,
    #[command(flatten)]
    node: NodeArg,
    #[command(flatten)]
    volumes: VolumeArgs<OfASelector>,
    #[command(flatten)]
    options: Flags<OfARestore>,
}

impl Restore {
    pub(crate) fn run(&self, config: &Config, output: Output) -> Outcome {
        let given = config::from_flags(&self.options.entries)?.options;
        let mut specs = self.volumes.select(config)?;
        for spec in &mut specs {
            spec.options.initialization_rate = given
                .initialization_rate
                .or(spec.options.initialization_rate);
            if !given.extra_tags.is_empty() {
                spec.options.extra_tags.clone_from(&given.extra_tags);
            }
            spec.accepted.0.extend(&self.accept);
            spec.validate()?;
        }
        let request = RestoreRequest {
            source: &self.from_snapshot,
            zone: self.zone.as_deref(),
            is_dry_run: self.dry_run,
            abandons: self.abandon,
            approve: &|outlook| self.approve(outlook),
        };
        let context = context_with_snapshots(&config.globals)?;
        let mut specs = self.node.fill_in(&context, specs)?;
        if self.volumes.is_empty() {
            backup::leave_out_unsaved(context.cloud(), &context, &mut specs, &request)?;
        }
        print(output, &volume::restore(&context, &specs, &request)?)
    }

    fn approve(&self, outlook: &Outlook) -> Result<()> {
        if self.abandon && !self.yes && output::can_ask() {
            output::confirm(&volume::loss_of(outlook))?;
        } else if self.abandon {
            log::warn!("{}", volume::loss_of(outlook));
        }
        Ok(())
    }
}
