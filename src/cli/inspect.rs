//! The commands that judge a config: `volinit check` and `volinit iam-policy`.

use super::output::Output;
use super::{Outcome, Volumes};
use crate::config::Config;
use crate::steps;

pub fn check(volumes: &Volumes, config: &Config, output: Output) -> Outcome {
    let findings = steps::check(
        &config.globals,
        &config.select(&volumes.names, &volumes.flags.entries)?,
    )?;
    Output {
        quiet: false,
        ..output
    }
    .print(&findings.to_json(), &findings.to_text(output.quiet));
    Ok(findings.failure())
}

#[cfg(feature = "aws")]
#[derive(clap::Args)]
pub struct IamPolicy {
    /// Also allow detaching: for `down`, and for cancelling a stuck attachment
    #[arg(long)]
    allow_detach: bool,
    /// Also allow the KMS key of an existing volume or snapshot: an ID, alias or ARN; repeatable
    #[arg(long, value_name = "KEY", value_parser = super::volume::name)]
    allow_key: Vec<String>,
    #[command(flatten)]
    volumes: Volumes,
}

#[cfg(feature = "aws")]
impl IamPolicy {
    pub fn run(&self, config: &Config) -> Outcome {
        let specs = config.select(&self.volumes.names, &self.volumes.flags.entries)?;
        let extras = steps::iam_policy::Extras {
            detach: self.allow_detach,
            keys: &self.allow_key,
        };
        let policy = steps::iam_policy::iam_policy(&config.globals, &specs, &extras)?;
        Output {
            json: false,
            quiet: false,
        }
        .print(&serde_json::Value::Null, &policy);
        Ok(None)
    }
}
