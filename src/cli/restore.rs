//! The arguments of `volinit restore`.

use clap::Args;

use super::flags::{Flags, OfARestore, OfASelector, VolumeArgs, name};
use super::output::Output;
use super::snapshot::snapshot_or_set;
use super::volume::{context, print};
use crate::commands::shared::report::Outcome;
use crate::commands::volume::{self, RestoreRequest};
use crate::config::{self, Config};

#[derive(Args)]
pub(crate) struct Restore {
    /// The newest whole set, a set, or one snapshot
    #[arg(long, value_name = "latest|SET|ID", value_parser = snapshot_or_set)]
    from_snapshot: String,
    /// The zone of the new volumes [default: that of each old one, or else this instance's]
    #[arg(long, value_parser = name)]
    zone: Option<String>,
    /// Say what would be restored, and change nothing
    #[arg(long)]
    dry_run: bool,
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
            spec.validate()?;
        }
        let request = RestoreRequest {
            source: &self.from_snapshot,
            zone: self.zone.as_deref(),
            is_dry_run: self.dry_run,
        };
        print(
            output,
            &volume::restore(context(&config.globals)?.cloud(), &specs, &request)?,
        )
    }
}
