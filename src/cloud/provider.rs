//! The one interface to a cloud.

use super::{
    Among, Change, CloudError, CloudResult, DeviceHint, Fault, Instance, InstanceGroup,
    InstanceQuery, NewVolume, Node, Page, SignIn, Snapshot, TagFilter, TagLimits, Tags, Volume,
    VolumeOptions,
};
use crate::clock::Deadline;

/// Each method makes one attempt and gives up at `deadline`; [`super::Cloud`] retries and waits.
/// Making a provider contacts nothing.
pub trait Provider: Send + Sync {
    /// This machine, from its metadata. Asked often, so the answer is kept.
    fn node(&self, deadline: Deadline) -> CloudResult<Node>;

    /// This machine's tags as they are now. It may return more than those `wanted`.
    fn node_tags(&self, wanted: &[String], deadline: Deadline) -> CloudResult<Tags>;

    /// Why this machine must not claim a volume yet, such as being in a warm pool.
    fn standby_reason(&self, _by: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }

    /// Proves that the cloud accepts the credentials.
    fn sign_in(&self, _by: Deadline) -> CloudResult<SignIn> {
        Ok(SignIn::default())
    }

    /// Succeeds if `change` would be allowed, and does not make it. Only where [`SignIn::rehearses`].
    fn rehearse(&self, _change: Change<'_>, _by: Deadline) -> CloudResult<()> {
        Err(CloudError::new(
            Fault::Usage,
            "dry run",
            "this provider has none",
        ))
    }

    fn region(&self, deadline: Deadline) -> CloudResult<Option<String>>;

    /// Whether the cloud's own settings say that an instance can use a volume of any zone.
    fn ignores_zones(&self) -> bool {
        false
    }

    /// The Kubernetes cluster that the settings name, which then overrides the instance's tags.
    fn cluster_name(&self) -> Option<String> {
        None
    }

    /// The zone that the settings name, for a command that is given none.
    fn default_zone(&self) -> Option<String> {
        None
    }

    fn instances(&self, query: InstanceQuery<'_>, deadline: Deadline)
    -> CloudResult<Vec<Instance>>;

    /// The volumes of every zone whose tags match exactly, from all pages.
    fn volumes(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>>;

    /// The first page of [`Self::volumes`]. A cloud that can answer [`Among::All`] only in part must
    /// also narrow the list as `among` says.
    fn first_page(
        &self,
        tags: &[TagFilter],
        _among: Among<'_>,
        deadline: Deadline,
    ) -> CloudResult<Page> {
        Ok(Page {
            volumes: self.volumes(tags, deadline)?,
            complete: true,
        })
    }

    fn volume(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Volume>>;

    /// Why `volume` is in an error state, where the cloud says so apart from the volume.
    fn failure_reason(&self, _volume: &str, _by: Deadline) -> Option<String> {
        None
    }

    /// Whether `volume` is some instance's root disk. Makes a call only when in doubt.
    fn is_root_disk(&self, volume: &Volume, deadline: Deadline) -> CloudResult<bool>;

    /// Asks for the attachment. A volume that is held, even by `instance`, is a conflict.
    fn attach(&self, volume: &str, instance: &str, deadline: Deadline) -> CloudResult<()>;

    /// Asks for the detachment. A volume that `instance` does not hold is a conflict.
    fn detach(
        &self,
        volume: &str,
        instance: &str,
        force: bool,
        deadline: Deadline,
    ) -> CloudResult<()>;

    /// False where only [`Self::device_hint`] finds a device, so that the API must be polled for it.
    fn shows_serials(&self) -> bool {
        true
    }

    /// How to find `volume`, attached to `instance` (this machine), other than by serial.
    /// `trust_name` is the user's word that the reported name is right, for a cloud that leaves this open.
    fn device_hint(&self, volume: &Volume, instance: &str, trust_name: bool) -> DeviceHint;

    /// Refuses, without a call, options that this cloud cannot honour.
    fn check_options(&self, options: &VolumeOptions) -> CloudResult<()>;

    /// Fills in what depends on the source, and refuses what the cloud would ignore or fail at without a word.
    fn prepare_create(&self, _new: &mut NewVolume, _by: Deadline) -> CloudResult<()> {
        Ok(())
    }

    /// The zones that a volume can be made in. Empty where that is left to the cloud to judge.
    fn zones(&self, _by: Deadline) -> CloudResult<Vec<String>> {
        Ok(Vec::new())
    }

    /// Whether [`NewVolume::token`] makes a repeated create harmless.
    fn has_create_tokens(&self) -> bool;

    fn create(&self, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume>;

    /// A volume in use is a conflict.
    fn delete(&self, volume: &str, deadline: Deadline) -> CloudResult<()>;

    /// Asks for the new size; [`Volume::size_gib`] shows it later.
    fn resize(&self, volume: &str, size_gib: u64, deadline: Deadline) -> CloudResult<()>;

    /// Why a resize to this size failed, where the volume's state does not show that it did.
    fn resize_failure(
        &self,
        _volume: &str,
        _size_gib: u64,
        _by: Deadline,
    ) -> CloudResult<Option<String>> {
        Ok(None)
    }

    fn tag_limits(&self) -> TagLimits {
        TagLimits {
            count: usize::MAX,
            key_chars: 255,
        }
    }

    /// Adds or overwrites these tags, and leaves the others.
    fn set_tags(&self, volume: &str, tags: &Tags, deadline: Deadline) -> CloudResult<()>;

    fn remove_tags(&self, volume: &str, keys: &[String], deadline: Deadline) -> CloudResult<()>;

    /// Returns once the snapshot's point in time is fixed.
    fn create_snapshot(
        &self,
        volume: &str,
        tags: &Tags,
        deadline: Deadline,
    ) -> CloudResult<Snapshot>;

    /// This account's snapshots whose tags match exactly.
    fn snapshots(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>>;

    fn snapshot(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Snapshot>>;

    fn delete_snapshot(&self, id: &str, deadline: Deadline) -> CloudResult<()>;

    /// The name of the group that `instance` is in.
    fn group_of(&self, _instance: &str, _by: Deadline) -> CloudResult<Option<String>> {
        Err(no_groups())
    }

    fn group(&self, _name: &str, _by: Deadline) -> CloudResult<Option<InstanceGroup>> {
        Err(no_groups())
    }

    fn resize_group(&self, _name: &str, _size: u32, _by: Deadline) -> CloudResult<()> {
        Err(no_groups())
    }
}

fn no_groups() -> CloudError {
    CloudError::new(Fault::Usage, "group", "only AWS has Auto Scaling groups")
}
