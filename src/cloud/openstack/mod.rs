//! OpenStack: Cinder holds the volumes, Nova attaches them, and Keystone lets us in.

mod api;
pub mod cinder;
mod cloud_conf;
mod config_drive;
mod disks;
mod identity;
pub(crate) mod keystone;
pub mod nova;
mod quotas;
pub(crate) mod settings;
mod snapshots;
mod volumes;
pub mod yaml;

use std::sync::{Arc, OnceLock};

use self::api::{Api, settings_error};
use self::cloud_conf::{CloudConf, IdentitySource};
use self::disks::CinderDisks;
use self::settings::Settings;
use super::{
    Account, Cached, CloudResult, CloudSettings, Disks, Instance, InstanceQuery, Metadata, Node,
    Permissions, Profile, Provider, ProviderKind, Provisioning, SignIn, Snapshots, Tags, Volumes,
};
use crate::clock::Deadline;
use crate::error::Result;

pub(crate) static KIND: ProviderKind = ProviderKind {
    name: "openstack",
    title: "OpenStack",
    open: |flags, _| Ok(Box::new(OpenStack::new(flags))),
    hosts_this_machine: identity::firmware_says_openstack,
    has_own_flag: |flags| flags.os_cloud.is_some(),
    has_api: true,
    has_distinct_ids: true,
    parse_id: disks::parse_id,
    id_forms: &["a Cinder UUID"],
    serials: disks::serials,
    ..super::platforms::BY_NAME
};

/// The provider. Bad API settings fail only the calls that need them, so a reboot does not depend on them.
struct OpenStack {
    flags: CloudSettings,
    /// `None` without `--k8s-cloud-config`.
    cloud_conf: Option<Result<CloudConf>>,
    profile: Profile,
    disks: CinderDisks,
    api: Cached<Arc<Api>>,
    node: Cached<Node>,
    /// The project of this server, once a command has asked which server it is.
    project: OnceLock<String>,
}

impl OpenStack {
    fn new(flags: &CloudSettings) -> Self {
        let cloud_conf = flags.k8s_cloud_config.as_deref().map(CloudConf::read);
        let ignores_zones = matches!(&cloud_conf, Some(Ok(conf)) if conf.ignore_volume_az);
        let always_trusts_device_path =
            matches!(&cloud_conf, Some(Ok(conf)) if conf.trust_device_path);
        Self {
            flags: flags.clone(),
            cloud_conf,
            profile: Profile {
                hosts_this_machine: KIND.hosts_this_machine,
                ignores_zones,
                unused_volume_id: "00000000-0000-0000-0000-000000000000",
                ..Profile::PLAIN
            },
            disks: CinderDisks {
                always_trusts_device_path,
            },
            api: Cached::default(),
            node: Cached::default(),
            project: OnceLock::new(),
        }
    }

    fn api(&self) -> CloudResult<Arc<Api>> {
        self.api.get(|| {
            self.load_api()
                .map(Arc::new)
                .map_err(|error| settings_error(&error))
        })
    }

    fn load_api(&self) -> Result<Api> {
        let cloud_conf = match &self.cloud_conf {
            Some(Ok(conf)) => Some(conf),
            Some(Err(error)) => return Err(error.clone()),
            None => None,
        };
        Api::new(Settings::load(&self.flags, cloud_conf)?)
    }
}

impl Provider for OpenStack {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn metadata(&self) -> CloudResult<&dyn Metadata> {
        Ok(self)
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
        Ok(self)
    }

    fn account(&self) -> CloudResult<&dyn Account> {
        Ok(self)
    }

    fn permissions(&self) -> CloudResult<&dyn Permissions> {
        Ok(self)
    }
}

impl Metadata for OpenStack {
    fn node(&self, deadline: Deadline) -> CloudResult<Node> {
        let order: &[IdentitySource] = match &self.cloud_conf {
            Some(Ok(conf)) => &conf.search_order,
            _ => &IdentitySource::DEFAULT_ORDER,
        };
        self.node.get(|| {
            let identity = identity::discover(order, deadline)?;
            if let Some(project) = identity.project {
                self.project.get_or_init(|| project);
            }
            Ok(identity.node)
        })
    }

    /// Asks Nova, because the copy on a config drive never changes.
    fn node_tags(&self, _: &[String], deadline: Deadline) -> CloudResult<Tags> {
        let id = self.node(deadline)?.id;
        let server = nova::server(&*self.api()?, &id, deadline)?;
        Ok(Instance::from(server.ok_or_else(|| nova::unknown_server(&id))?).tags)
    }

    /// Nova has no warm pools, so a running server is always in service.
    fn standby_reason(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }
}

impl Account for OpenStack {
    fn region(&self, deadline: Deadline) -> CloudResult<Option<String>> {
        self.api()?.region(deadline)
    }

    fn zones(&self, _: Deadline) -> CloudResult<Vec<String>> {
        Ok(Vec::new())
    }

    fn instances(
        &self,
        query: InstanceQuery<'_>,
        deadline: Deadline,
    ) -> CloudResult<Vec<Instance>> {
        nova::instances(&*self.api()?, query, deadline)
    }
}

impl Permissions for OpenStack {
    fn sign_in(&self, deadline: Deadline) -> CloudResult<SignIn> {
        Ok(SignIn {
            origin: Some(self.api()?.sign_in(deadline)?),
            has_dry_run: false,
        })
    }
}
