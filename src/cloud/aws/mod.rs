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
mod policy;
mod provisioning;
pub(crate) mod query;
mod region;
pub mod replies;
mod sender;
pub mod service;
mod settings;
mod snapshots;
mod unusable;
mod volume_types;
mod volumes;
pub(crate) mod xml;

use std::sync::OnceLock;
use std::time::Instant;

use self::client::Client;
use self::cloud_config::CloudConfig;
use self::disks::EbsDisks;
use self::settings::AwsSettings;
use self::unusable::Unusable;
use super::{
    Account, Addresses, CloudError, CloudResult, CloudSettings, Disks, Groups, Metadata, NvmeDisks,
    Permissions, Profile, Provider, ProviderKind, Provisioning, Snapshots, TagLimits, Volumes, env,
};
use crate::error::Result;

pub(crate) static KIND: ProviderKind = ProviderKind {
    name: "aws",
    title: "AWS",
    open: |flags, _| Ok(open(flags)),
    hosts_this_machine: firmware::is_ec2,
    has_own_flag: |flags| flags.profile.is_some() || flags.role_arn.is_some(),
    is_set_up,
    has_api: true,
    parse_id: disks::parse_id,
    id_forms: &["vol-0123456789abcdef0", "aws://ZONE/vol-…"],
    serials: disks::serials,
    reserved_tag_prefix: Some("aws:"),
    nvme_disks: Some(NvmeDisks {
        service: "EBS",
        serial_prefix: "vol",
    }),
    write_policy: Some(policy::write),
};

/// The provider. Each of its traits is implemented in a file of its own.
struct Aws {
    client: Client,
    profile: Profile,
    disks: EbsDisks,
    device_names: device_names::HeldNames,
    /// When this instance's tags first showed that it is in an Auto Scaling group.
    seen_in_group: OnceLock<Instant>,
}

/// Bad settings fail only the calls that need them, so a reboot does not depend on them.
fn open(flags: &CloudSettings) -> Box<dyn Provider> {
    match Aws::new(flags) {
        Ok(aws) => Box::new(aws),
        Err(error) => Box::new(Unusable {
            cause: CloudError::from_settings("the AWS settings", error),
            profile: profile(&CloudConfig::default()),
            disks: EbsDisks::of_this_machine(),
        }),
    }
}

impl Aws {
    fn new(flags: &CloudSettings) -> Result<Self> {
        let settings = AwsSettings::load(flags)?;
        Ok(Self {
            profile: profile(&settings.kubernetes),
            client: Client::new(settings)?,
            disks: EbsDisks::of_this_machine(),
            device_names: device_names::HeldNames::default(),
            seen_in_group: OnceLock::new(),
        })
    }
}

fn profile(kubernetes: &CloudConfig) -> Profile {
    Profile {
        tag_limits: TagLimits {
            count: 50,
            key_chars: 128,
        },
        has_create_tokens: true,
        has_addresses: true,
        has_account_key: true,
        ignores_zones: false,
        default_zone: kubernetes.zone.clone(),
        cluster_name: kubernetes.cluster.clone(),
        kubernetes_scheme: Some("aws"),
        unused_volume_id: "vol-00000000000000000",
    }
}

impl Provider for Aws {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn metadata(&self) -> &dyn Metadata {
        self
    }

    fn disks(&self) -> &dyn Disks {
        &self.disks
    }

    fn volumes(&self) -> CloudResult<&dyn Volumes> {
        Ok(self)
    }

    fn provisioning(&self) -> CloudResult<&dyn Provisioning> {
        Ok(self)
    }

    fn snapshots(&self) -> CloudResult<&dyn Snapshots> {
        Ok(&self.client)
    }

    fn addresses(&self) -> CloudResult<&dyn Addresses> {
        Ok(self)
    }

    fn account(&self) -> CloudResult<&dyn Account> {
        Ok(self)
    }

    fn groups(&self) -> CloudResult<&dyn Groups> {
        Ok(&self.client)
    }

    fn permissions(&self) -> CloudResult<&dyn Permissions> {
        Ok(self)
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
