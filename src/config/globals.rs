//! The settings of every command: flags, or keys at the top of the file.

use std::path::PathBuf;
use std::time::Duration;

use super::setting::Takes::{Many, One};
use super::setting::{Setting, SettingGroup, add, set};
use super::{Selector, addresses, values};
use crate::accept::Token;
use crate::cloud::{CloudSettings, ProviderKind, env, registry};
use crate::error::{Error, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const LONGEST_LIST_LAG: Duration = Duration::from_secs(10 * 60);
const LIST_LAG_VARIABLE: &str = "VOLINIT_LIST_LAG";
const DEFAULT_STATE_DIR: &str = "/var/lib/volinit";

/// The settings that hold for all volumes. Unset means the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Globals {
    pub provider: Option<&'static ProviderKind>,
    /// `Duration::MAX` is never.
    pub timeout: Option<Duration>,
    pub list_lag: Option<Duration>,
    pub state_dir: Option<PathBuf>,
    pub metrics_file: Option<PathBuf>,
    pub launch_hook: Option<String>,
    pub terminate_hook: Option<String>,
    pub cloud: CloudSettings,
    pub tokens: Vec<Token>,
}

impl Globals {
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// `None` leaves it to the provider.
    pub fn list_lag(&self) -> Result<Option<Duration>> {
        let (None, Some(text)) = (self.list_lag, env(LIST_LAG_VARIABLE)) else {
            return Ok(self.list_lag);
        };
        let lag = list_lag(&text).map_err(|why| Error::usage(why).at(LIST_LAG_VARIABLE))?;
        Ok(Some(lag))
    }

    pub fn check_id(&self, selector: &Selector) -> Result<()> {
        let Some(id) = &selector.id else {
            return Ok(());
        };
        let kind = self.provider.or_else(|| registry::detect(&self.cloud).ok());
        // Some commands run outside the cloud that they are set up for.
        let from_afar = |forms| match registry::detect_from_afar(&self.cloud, &|| false) {
            Ok(afar) if kind.is_none() && registry::check_id(id, Some(afar)).is_ok() => Ok(()),
            _ => Err(forms),
        };
        registry::check_id(id, kind)
            .or_else(from_afar)
            .map_err(|forms| Error::usage(format!("--id cannot be \"{id}\": {forms}")))
    }

    pub fn state_dir(&self) -> PathBuf {
        self.state_dir
            .clone()
            .unwrap_or_else(|| DEFAULT_STATE_DIR.into())
    }
}

fn list_lag(text: &str) -> Result<Duration, String> {
    match values::duration(text) {
        Ok(lag) if lag <= LONGEST_LIST_LAG => Ok(lag),
        _ => Err("use a duration of at most 10m, such as 20s".into()),
    }
}

pub const GROUPS: &[&SettingGroup<Globals>] = &[
    &SettingGroup {
        heading: "Options of every command",
        has_flags: true,
        settings: &[
            Setting {
                name: "provider",
                takes: One("NAME"),
                help: "aws, openstack, gce, hetzner, digitalocean or local [default: from the firmware's DMI data]",
                apply: |globals, text| set(&mut globals.provider, registry::named(text)),
            },
            Setting {
                name: "timeout",
                takes: One("DURATION"),
                help: "One deadline for all waiting, or never; mkfs and fsck are never interrupted [default: 15m]",
                apply: |globals, text| set(&mut globals.timeout, values::duration(text)),
            },
            Setting {
                name: "list-lag",
                takes: One("DURATION"),
                help: "How long the cloud's lists may lack a new volume, whose first mount waits that long [default: 20s]",
                apply: |globals, text| set(&mut globals.list_lag, list_lag(text)),
            },
            Setting {
                name: "state-dir",
                takes: One("DIR"),
                help: "Where the record of this node's mounts is kept [default: /var/lib/volinit]",
                apply: |globals, text| set(&mut globals.state_dir, values::path(text)),
            },
            Setting {
                name: "metrics-file",
                takes: One("FILE"),
                help: "Write step times and API call counts here, in Prometheus' text format",
                apply: |globals, text| set(&mut globals.metrics_file, values::path(text)),
            },
            Setting {
                name: "launch-hook",
                takes: One("NAME"),
                help: "The Auto Scaling lifecycle hook that `group ready` completes",
                apply: |globals, text| set(&mut globals.launch_hook, addresses::hook(text)),
            },
            Setting {
                name: "terminate-hook",
                takes: One("NAME"),
                help: "The Auto Scaling lifecycle hook that `group leave` completes",
                apply: |globals, text| set(&mut globals.terminate_hook, addresses::hook(text)),
            },
            Setting {
                name: "region",
                takes: One("REGION"),
                help: "The cloud's region [default: from the cloud's usual settings, or this machine's]",
                apply: |globals, text| set(&mut globals.cloud.region, Ok(text.to_owned())),
            },
            Setting {
                name: "profile",
                takes: One("NAME"),
                help: "The profile in AWS's config and credentials files",
                apply: |globals, text| set(&mut globals.cloud.profile, Ok(text.to_owned())),
            },
            Setting {
                name: "role-arn",
                takes: One("ARN"),
                help: "Assume this AWS role, with the credentials that would be used otherwise",
                apply: |globals, text| set(&mut globals.cloud.role_arn, values::role_arn(text)),
            },
            Setting {
                name: "os-cloud",
                takes: One("NAME"),
                help: "The entry in OpenStack's clouds.yaml",
                apply: |globals, text| set(&mut globals.cloud.os_cloud, Ok(text.to_owned())),
            },
            Setting {
                name: "k8s-cloud-config",
                takes: One("FILE"),
                help: "Take the cloud's settings from Kubernetes' cloud config",
                apply: |globals, text| set(&mut globals.cloud.k8s_cloud_config, values::path(text)),
            },
        ],
    },
    &SettingGroup {
        heading: "Keys for every volume",
        has_flags: false,
        settings: &[Setting {
            name: "accept",
            takes: Many("TOKEN"),
            help: "As in a volume's table",
            apply: |globals, text| add(&mut globals.tokens, text.parse()),
        }],
    },
];
