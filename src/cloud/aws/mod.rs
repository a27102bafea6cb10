//! Amazon EBS, through the EC2 API.

mod addresses;
mod client;
mod cloud_config;
mod credentials;
mod device_names;
mod disks;
mod dry_run;
pub(crate) mod endpoint;
pub mod faults;
mod firmware;
mod groups;
mod imds;
mod instances;
mod keys;
mod policy;
mod provisioning;
pub(crate) mod query;
mod region;
pub mod replies;
mod safekeeping;
mod sender;
pub mod service;
mod settings;
mod snapshots;
mod volume_types;
mod volumes;
pub(crate) mod xml;

use std::sync::OnceLock;
use std::time::Instant;

use self::client::Client;
use self::cloud_config::CloudConfig;
use self::disks::EbsDisks;
use self::settings::AwsSettings;
use super::{
    Account, Addresses, CloudError, CloudResult, CloudSettings, CreateSafety, Disks, Groups,
    Metadata, NvmeDisks, Permissions, Profile, Provider, ProviderKind, Provisioning, Safekeeping,
    Snapshots, TagLimits, Volumes, env,
};

pub(crate) static KIND: ProviderKind = ProviderKind {
    name: "aws",
    title: "AWS",
    open: |flags, _| Ok(Box::new(Amazon::new(flags))),
    hosts_this_machine: firmware::is_ec2,
    has_own_flag: |flags| flags.profile.is_some() || flags.role_arn.is_some(),
    hide_secrets: || {},
    is_set_up,
    is_own_region: |_| false,
    has_api: true,
    has_distinct_ids: true,
    parse_id: super::parse_vol_id,
    id_forms: &["vol-0123456789abcdef0", "aws://ZONE/vol-…"],
    serials: disks::serials,
    reserved_tag_prefix: Some("aws:"),
    nvme_disks: Some(NvmeDisks {
        service: "EBS",
        serial_prefix: "vol",
    }),
    policies_see_tags: true,
    write_policy: Some(policy::write),
};

/// The provider. Bad settings fail only the calls that need them, so a reboot does not depend on them.
struct Amazon {
    profile: Profile,
    disks: EbsDisks,
    api: CloudResult<Aws>,
}

/// The parts that make calls. Each of its traits is implemented in a file of its own.
struct Aws {
    client: Client,
    device_names: device_names::HeldNames,
    /// When this instance's tags first showed that it is in an Auto Scaling group.
    seen_in_group: OnceLock<Instant>,
}

impl Amazon {
    fn new(flags: &CloudSettings) -> Self {
        let settings = AwsSettings::load(flags);
        let profile = match &settings {
            Ok(settings) => profile(&settings.kubernetes),
            Err(_) => profile(&CloudConfig::default()),
        };
        let api = settings.and_then(Client::new).map(|client| Aws {
            client,
            device_names: device_names::HeldNames::default(),
            seen_in_group: OnceLock::new(),
        });
        Self {
            profile,
            disks: EbsDisks::of_this_machine(),
            api: api.map_err(|error| CloudError::from_settings("the AWS settings", error)),
        }
    }

    fn api(&self) -> CloudResult<&Aws> {
        self.api.as_ref().map_err(CloudError::clone)
    }
}

fn profile(kubernetes: &CloudConfig) -> Profile {
    Profile {
        hosts_this_machine: KIND.hosts_this_machine,
        tag_limits: TagLimits {
            count: 50,
            key_chars: 128,
            labels: None,
        },
        create_safety: CreateSafety::Token,
        detach_names_holder: true,
        budget: None,
        list_lag: super::DESCRIPTION_LAG,
        is_often_read_only: false,
        lacks_snapshots: false,
        hides_changes: false,
        renames_instances: false,
        has_addresses: true,
        has_account_key: true,
        ignores_zones: false,
        default_zone: kubernetes.zone.clone(),
        cluster_name: kubernetes.cluster.clone(),
        kubernetes_scheme: Some("aws"),
        unused_volume_id: "vol-00000000000000000",
        ..Profile::PLAIN
    }
}

impl Provider for Amazon {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn metadata(&self) -> CloudResult<&dyn Metadata> {
        Ok(self.api()?)
    }

    fn disks(&self) -> &dyn Disks {
        &self.disks
    }

    fn volumes(&self) -> CloudResult<&dyn Volumes> {
        Ok(self.api()?)
    }

    fn provisioning(&self) -> CloudResult<&dyn Provisioning> {
        Ok(self.api()?)
    }

    fn snapshots(&self) -> CloudResult<&dyn Snapshots> {
        Ok(&self.api()?.client)
    }

    fn safekeeping(&self) -> CloudResult<&dyn Safekeeping> {
        Ok(self.api()?)
    }

    fn addresses(&self) -> CloudResult<&dyn Addresses> {
        Ok(self.api()?)
    }

    fn account(&self) -> CloudResult<&dyn Account> {
        Ok(self.api()?)
    }

    fn groups(&self) -> CloudResult<&dyn Groups> {
        Ok(&self.api()?.client)
    }

    fn permissions(&self) -> CloudResult<&dyn Permissions> {
        Ok(self.api()?)
    }
}

/// A region in AWS's style is enough, unless the environment also names an OpenStack cloud.
fn is_set_up(flags: &CloudSettings) -> bool {
    if env("OS_CLOUD").is_some() || env("OS_AUTH_URL").is_some() {
        return false;
    }
    let Ok(settings) = AwsSettings::load(flags) else {
        return false;
    };
    settings
        .region()
        .is_some_and(|name| region::is_in_aws_style(&name))
}
