//! The commands that change nothing: `status`, `check` and `iam-policy`.

use std::path::Path;

use clap::Args;

use super::flags::VolumeArgs;
use super::output::{Output, print_line};
use crate::commands;
use crate::commands::iam_policy::{Extras, iam_policy};
use crate::commands::shared::report::{Outcome, Shape, first_failure};
use crate::config::Config;
use crate::context::Context;

pub(crate) fn status(volumes: &VolumeArgs, config: &Config, output: Output) -> Outcome {
    let specs = volumes.select(config)?;
    let reports = commands::status::status(&Context::new(&config.globals, None)?, config, &specs)?;
    output.never_quiet().reports(&reports, Shape::Other);
    Ok(first_failure(&reports))
}

pub(crate) fn check(
    volumes: &VolumeArgs,
    config: &Config,
    config_file: Option<&Path>,
    output: Output,
) -> Outcome {
    let specs = volumes.select(config)?;
    let mut findings = commands::check::check(config, &specs)?;
    commands::check::units::check(config, config_file, &specs, &mut findings);
    let text = if output.quiet {
        findings.problems_to_text()
    } else {
        findings.to_text()
    };
    output.never_quiet().print(&findings.to_json(), &text);
    Ok(findings.failure())
}

#[derive(Args)]
pub(crate) struct IamPolicy {
    /// Also allow detaching: for `down`, and for cancelling a stuck attachment
    #[arg(long)]
    allow_detach: bool,
    /// Also allow `snapshot create`, with --keep, and `snapshot list`
    #[arg(long)]
    allow_snapshot: bool,
    /// Also allow `restore`, with --abandon
    #[arg(long)]
    allow_restore: bool,
    /// Also allow the KMS key of an existing volume or snapshot: an ID, alias or ARN; repeatable
    #[arg(long, value_name = "KEY", value_parser = super::flags::name)]
    allow_key: Vec<String>,
    #[command(flatten)]
    volumes: VolumeArgs,
}

impl IamPolicy {
    pub(crate) fn run(&self, config: &Config) -> Outcome {
        let extras = Extras {
            detach: self.allow_detach,
            snapshot: self.allow_snapshot,
            restore: self.allow_restore,
            keys: &self.allow_key,
        };
        print_line(&iam_policy(config, &self.volumes.select(config)?, &extras)?);
        Ok(None)
    }
}
