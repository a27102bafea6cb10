//! OpenStack: Cinder holds the volumes, Nova attaches them, and Keystone lets us in.

mod api;
pub mod cinder;
mod config_drive;
mod identity;
pub mod keystone;
pub mod nova;
pub mod settings;
mod snapshots;
pub mod yaml;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use self::api::{Api, settings_error};
use self::settings::{CloudConf, IdentitySource, Settings};
use super::{
    Cached, CloudError, CloudResult, CloudSettings, DeviceHint, Fault, Instance, InstanceQuery,
    NewVolume, Node, Provider, SignIn, Snapshot, TagFilter, Tags, Volume, VolumeOptions,
};
use crate::clock::Deadline;
use crate::error::Result;

pub struct OpenStack {
    flags: CloudSettings,
    cloud_conf: Option<Result<CloudConf>>,
    api: Cached<Arc<Api>>,
    node: Cached<Node>,
    /// The project of this server, once a command has asked which server it is.
    project: OnceLock<String>,
}

impl OpenStack {
    /// Contacts nothing. Bad API settings fail only the calls that need them, so a reboot does not depend on them.
    pub fn new(flags: &CloudSettings) -> Result<Self> {
        let cloud_conf = flags.k8s_cloud_config.as_deref().map(CloudConf::read);
        Ok(Self {
            flags: flags.clone(),
            cloud_conf,
            api: Cached::default(),
            node: Cached::default(),
            project: OnceLock::new(),
        })
    }

    fn cloud_conf(&self) -> Option<&CloudConf> {
        self.cloud_conf.as_ref()?.as_ref().ok()
    }

    fn api(&self) -> CloudResult<Arc<Api>> {
        self.api.get(|| {
            let api = match &self.cloud_conf {
                Some(Err(error)) => Err(error.clone()),
                _ => Settings::load(&self.flags, self.cloud_conf()).and_then(Api::new),
            };
            api.map(Arc::new).map_err(|error| settings_error(&error))
        })
    }
}

impl Provider for OpenStack {
    fn node(&self, deadline: Deadline) -> CloudResult<Node> {
        let order = self
            .cloud_conf()
            .map_or(&IdentitySource::DEFAULT_ORDER[..], |conf| {
                &conf.search_order
            });
        self.node.get(|| {
            let identity = identity::discover(order, deadline)?;
            if let Some(project) = identity.project {
                self.project.get_or_init(|| project);
            }
            Ok(identity.node)
        })
    }

    /// From Nova, because the copy on a config drive never changes.
    fn node_tags(&self, _wanted: &[String], deadline: Deadline) -> CloudResult<Tags> {
        let id = self.node(deadline)?.id;
        let server = nova::server(&*self.api()?, &id, deadline)?;
        Ok(Instance::from(server.ok_or_else(|| nova::unknown_server(&id))?).tags)
    }

    fn sign_in(&self, deadline: Deadline) -> CloudResult<SignIn> {
        Ok(SignIn {
            origin: Some(self.api()?.sign_in(deadline)?),
            rehearses: false,
        })
    }

    fn region(&self, deadline: Deadline) -> CloudResult<Option<String>> {
        self.api()?.region(deadline)
    }

    fn ignores_zones(&self) -> bool {
        self.cloud_conf().is_some_and(|conf| conf.ignore_volume_az)
    }

    fn instances(
        &self,
        query: InstanceQuery<'_>,
        deadline: Deadline,
    ) -> CloudResult<Vec<Instance>> {
        nova::instances(&*self.api()?, query, deadline)
    }

    fn volumes(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>> {
        cinder::volumes(&*self.api()?, tags, deadline)
    }

    fn volume(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Volume>> {
        cinder::volume(&*self.api()?, id, deadline)
    }

    fn failure_reason(&self, volume: &str, deadline: Deadline) -> Option<String> {
        cinder::last_message(&*self.api().ok()?, volume, deadline)
    }

    /// Only an administrator is told a server's root device, so three signs together stand for it.
    fn is_root_disk(&self, volume: &Volume, deadline: Deadline) -> CloudResult<bool> {
        let first = volume
            .attachments
            .iter()
            .find(|it| it.device.as_deref().is_some_and(nova::is_first_disk));
        let Some(attachment) = first.filter(|attachment| is_uuid(&attachment.instance)) else {
            return Ok(false);
        };
        let api = self.api()?;
        Ok(
            cinder::raw_volume(&api, &volume.id, deadline)?.is_some_and(|raw| raw.is_bootable())
                && nova::server(&api, &attachment.instance, deadline)?
                    .is_some_and(|server| server.boots_from_volume()),
        )
    }

    fn attach(&self, volume: &str, instance: &str, deadline: Deadline) -> CloudResult<()> {
        nova::attach(&*self.api()?, volume, instance, deadline)
    }

    fn detach(
        &self,
        volume: &str,
        instance: &str,
        force: bool,
        deadline: Deadline,
    ) -> CloudResult<()> {
        if force {
            return Err(CloudError::new(
                Fault::Usage,
                "detach volume",
                "Nova has no forced detach",
            )
            .with_fix(
                "Drop --force; if the server does not let go of the volume, stop the server first",
            ));
        }
        nova::detach(&*self.api()?, volume, instance, deadline)
    }

    fn shows_serials(&self) -> bool {
        !self.cloud_conf().is_some_and(|conf| conf.trust_device_path)
    }

    /// Nova's name is a guess at what the guest's kernel will choose, so it never permits a format.
    fn device_hint(&self, volume: &Volume, instance: &str, trust_name: bool) -> DeviceHint {
        let trusted = trust_name || !self.shows_serials();
        match volume
            .attachment_to(instance)
            .and_then(|attachment| attachment.device.as_deref())
        {
            Some(device) if trusted => DeviceHint::Name {
                path: PathBuf::from(device),
                may_format: false,
            },
            _ => DeviceHint::None,
        }
    }

    fn check_options(&self, options: &VolumeOptions) -> CloudResult<()> {
        let of_the_type = [
            ("--iops", options.iops.is_some()),
            ("--iops-per-gib", options.iops_per_gib.is_some()),
            ("--throughput", options.throughput.is_some()),
            ("--encrypted", options.encrypted),
            ("--kms-key", options.kms_key.is_some()),
        ];
        match of_the_type.iter().find(|(_, given)| *given) {
            Some((flag, _)) => {
                Err(
                    CloudError::new(Fault::Usage, *flag, "Cinder sets this by the volume's type")
                        .with_fix("Drop it, and give a --volume-type that has it"),
                )
            }
            None => Ok(()),
        }
    }

    fn has_create_tokens(&self) -> bool {
        false
    }

    fn create(&self, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
        let api = self.api()?;
        // Such credentials do not see the server's volumes, so the new one could be an empty stand-in.
        if let (Some(own), Some(other)) = (self.project.get(), api.project(deadline)?)
            && *own != other
        {
            let what = format!(
                "this server is in project {own}, but the credentials are for project {other}"
            );
            return Err(CloudError::new(Fault::Rejected, "create volume", what)
                .with_fix("Use credentials of the server's project, or `volinit volume create` with --zone"));
        }
        cinder::create(&api, new, deadline)
    }

    fn delete(&self, volume: &str, deadline: Deadline) -> CloudResult<()> {
        cinder::delete(&*self.api()?, volume, deadline)
    }

    fn resize(&self, volume: &str, size_gib: u64, deadline: Deadline) -> CloudResult<()> {
        cinder::extend(&*self.api()?, volume, size_gib, deadline)
    }

    fn set_tags(&self, volume: &str, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
        cinder::set_metadata(&*self.api()?, volume, tags, deadline)
    }

    fn remove_tags(&self, volume: &str, keys: &[String], deadline: Deadline) -> CloudResult<()> {
        cinder::remove_metadata(&*self.api()?, volume, keys, deadline)
    }

    fn create_snapshot(
        &self,
        volume: &str,
        tags: &Tags,
        deadline: Deadline,
    ) -> CloudResult<Snapshot> {
        snapshots::create(&*self.api()?, volume, tags, deadline)
    }

    fn snapshots(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        snapshots::list(&*self.api()?, tags, deadline)
    }

    fn snapshot(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Snapshot>> {
        snapshots::show(&*self.api()?, id, deadline)
    }

    fn delete_snapshot(&self, id: &str, deadline: Deadline) -> CloudResult<()> {
        snapshots::delete(&*self.api()?, id, deadline)
    }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|it| it == '-' || it.is_ascii_hexdigit())
}

/// An ID goes into a URL's path, where any other text could name something else.
fn checked_id(kind: &str, id: &str) -> CloudResult<String> {
    if is_uuid(id) {
        return Ok(id.to_lowercase());
    }
    Err(CloudError::new(
        Fault::Usage,
        "OpenStack",
        format!("{id} is not the ID of a {kind}"),
    )
    .with_fix("Give its UUID"))
}

/// Cinder and Nova answer 400 when a volume is in the wrong state.
fn conflict_on_400(error: CloudError) -> CloudError {
    if error.code() == "HTTP 400" {
        error.with_fault(Fault::Conflict)
    } else {
        error
    }
}
