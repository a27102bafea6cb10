//! The interface to a cloud. A default only says that something is lacking, and never that it is safe.
//!
//! A method that takes a deadline makes one attempt. [`super::Cloud`] retries and waits. Within
//! an attempt, a provider may send again only what had no effect, such as under another device name.

use super::{
    Activity, Addresses, Among, Attachment, Change, CloudError, CloudResult, GroupPlace, Instance,
    InstanceGroup, InstanceQuery, NewCopy, NewVolume, Node, Notice, Operation, Page, Progress,
    Quota, SignIn, Snapshot, TagFilter, TagLimits, Tags, Volume, VolumeOptions,
};
use crate::budget::Budget;
use crate::clock::Deadline;
use crate::identity::{DiskLabels, Locator, VolumeId};
use std::time::Duration;

/// A cloud, as a set of parts. Asking for a part that it lacks is an error that says so.
pub trait Provider: Send + Sync {
    fn profile(&self) -> &Profile;
    fn metadata(&self) -> CloudResult<&dyn Metadata>;
    fn disks(&self) -> &dyn Disks;

    /// What serves `--no-attach`, where that names a disk as this machine sees it and makes no call.
    fn without_api(&self) -> Option<&dyn Provider> {
        None
    }

    fn volumes(&self) -> CloudResult<&dyn Volumes> {
        Err(CloudError::no_api())
    }

    fn provisioning(&self) -> CloudResult<&dyn Provisioning> {
        Err(CloudError::no_api())
    }

    fn snapshots(&self) -> CloudResult<&dyn Snapshots> {
        Err(CloudError::no_api())
    }

    fn safekeeping(&self) -> CloudResult<&dyn Safekeeping> {
        Err(CloudError::no_safekeeping())
    }

    fn addresses(&self) -> CloudResult<&dyn Addresses> {
        Err(CloudError::no_addresses())
    }

    fn account(&self) -> CloudResult<&dyn Account> {
        Err(CloudError::no_api())
    }

    fn groups(&self) -> CloudResult<&dyn Groups> {
        Err(CloudError::no_groups())
    }

    fn permissions(&self) -> CloudResult<&dyn Permissions> {
        Err(CloudError::no_api())
    }
}

/// The plain facts about a cloud, with its settings applied.
#[derive(Clone, Debug)]
pub struct Profile {
    /// Whether the firmware says that this machine is one of the cloud's, so that its metadata is worth a wait.
    pub hosts_this_machine: fn() -> bool,
    pub tag_limits: TagLimits,
    pub create_safety: CreateSafety,
    /// False if a detach takes the volume from whoever has it. [`Volumes::activity`] must then work.
    pub detach_names_holder: bool,
    /// No description shows that an attach or a detach is under way, and a detach does not wait for the guest.
    pub hides_changes: bool,
    /// Set if the cloud allows so few calls that waiting nodes could use them up.
    pub budget: Option<Budget>,
    /// How long a new volume may be missing from lists, unless the user says otherwise.
    pub list_lag: std::time::Duration,
    /// A list fails while any zone is silent, and [`Volumes::list_in_reach`] does better.
    pub lists_can_miss_zones: bool,
    /// Whether an ID is only a volume's name, which can pass to another. [`Volumes::describe`] takes either.
    pub is_name: fn(&str) -> bool,
    /// An instance's ID is its name, which can be changed.
    pub renames_instances: bool,
    /// Every volume is encrypted, whatever [`Volume::encrypted`] says.
    pub encrypts_all: bool,
    /// What an attach needs and no dry run can try, as it follows "whether it may".
    pub untried_right: Option<&'static str>,
    /// The account can encrypt a new volume with a key that the request did not name.
    pub has_account_key: bool,
    /// A node's credentials are often good for reading only, so even a single detach is tried first.
    pub is_often_read_only: bool,
    /// The cloud itself has no snapshots, whatever the settings.
    pub lacks_snapshots: bool,
    /// [`Provider::addresses`] works, once the settings do.
    pub has_addresses: bool,
    /// An instance can use a volume of any zone.
    pub ignores_zones: bool,
    /// The zone for a command that is given none.
    pub default_zone: Option<String>,
    /// The Kubernetes cluster that the settings name, which overrides the instance's tags.
    pub cluster_name: Option<String>,
    /// Kubernetes calls a volume `SCHEME://ZONE/ID`.
    pub kubernetes_scheme: Option<&'static str>,
    /// A well-formed ID that no volume has, for a dry run.
    pub unused_volume_id: &'static str,
}

/// What keeps a repeated create from making a second volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateSafety {
    /// The cloud remembers [`NewVolume::token`], even once its volume is deleted.
    Token,
    /// The token is the volume's name, which a delete frees. The provider returns the volume that has it.
    UniqueName,
    None,
}

impl Profile {
    /// Whether racing creates with one token, or repeated ones, all lead to one volume.
    pub fn has_create_tokens(&self) -> bool {
        self.create_safety != CreateSafety::None
    }

    /// A cloud that has none of what is optional.
    pub const PLAIN: Self = Self {
        hosts_this_machine: || false,
        tag_limits: TagLimits {
            count: usize::MAX,
            key_chars: 255,
            labels: None,
        },
        create_safety: CreateSafety::None,
        detach_names_holder: true,
        budget: None,
        list_lag: super::DESCRIPTION_LAG,
        lists_can_miss_zones: false,
        is_name: |_| false,
        renames_instances: false,
        encrypts_all: false,
        untried_right: None,
        has_account_key: false,
        is_often_read_only: false,
        lacks_snapshots: false,
        hides_changes: false,
        has_addresses: false,
        ignores_zones: false,
        default_zone: None,
        cluster_name: None,
        kubernetes_scheme: None,
        unused_volume_id: "vol-0",
    };
}

/// What the cloud says of this machine.
pub trait Metadata {
    /// Asked often, so the answer is kept.
    fn node(&self, deadline: Deadline) -> CloudResult<Node>;

    /// This machine's tags as they are now. It may return more than those `wanted`.
    fn node_tags(&self, wanted: &[String], deadline: Deadline) -> CloudResult<Tags>;

    /// Why this machine must not claim a volume yet, such as being in a warm pool.
    fn standby_reason(&self, deadline: Deadline) -> CloudResult<Option<String>>;
}

/// How the cloud's volumes show among this machine's disks. Nothing here makes a call.
pub trait Disks {
    /// How to recognise a volume. `attachment` is its attachment to this machine, if one is known.
    fn locator(
        &self,
        volume: &VolumeId,
        attachment: Option<&Attachment>,
        device_path: DevicePath,
    ) -> Locator;

    /// The volume that a disk is, if its labels give the whole ID.
    fn identify(&self, labels: &DiskLabels) -> Option<VolumeId>;
}

/// Whether the user vouches for the device name that the cloud reports, where that is only a guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DevicePath {
    Trusted,
    Untrusted,
}

/// Finding, attaching and tagging the volumes that exist.
pub trait Volumes {
    /// The volumes of every zone whose tags match exactly, from all pages.
    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>>;

    /// As [`Self::list`], but zones that do not answer are left out if some match `is_enough`.
    fn list_in_reach(
        &self,
        tags: &[TagFilter],
        _is_enough: &dyn Fn(&Volume) -> bool,
        deadline: Deadline,
    ) -> CloudResult<Vec<Volume>> {
        self.list(tags, deadline)
    }

    /// The first page of [`Self::list`]. A cloud that can answer [`Among::All`] only in part must
    /// also narrow the list as `among` says.
    fn first_page(
        &self,
        tags: &[TagFilter],
        _among: Among<'_>,
        deadline: Deadline,
    ) -> CloudResult<Page> {
        Ok(Page {
            volumes: self.list(tags, deadline)?,
            is_complete: true,
        })
    }

    fn describe(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<Volume>>;

    /// Every volume that has this name. See [`Profile::is_name`].
    fn named(&self, name: &VolumeId, deadline: Deadline) -> CloudResult<Vec<Volume>> {
        Ok(Vec::from_iter(self.describe(name, deadline)?))
    }

    /// Why a volume is in an error state, where the cloud says so apart from the volume.
    fn failure_reason(&self, _: &VolumeId, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }

    /// Whether `volume` is some instance's root disk. Makes a call only when in doubt.
    fn is_root_disk(&self, volume: &Volume, deadline: Deadline) -> CloudResult<bool>;

    /// Asks for the attachment. A volume that is held, even by `instance`, is a conflict.
    /// A cloud in which an accepted request can still fail returns its operation.
    fn attach(
        &self,
        id: &VolumeId,
        instance: &str,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>>;

    /// Asks for the detachment. A volume that `instance` does not hold is a conflict, if
    /// [`Profile::detach_names_holder`]. Only `acquire/detach.rs` calls this, and it allows for the others.
    fn detach(
        &self,
        id: &VolumeId,
        instance: &str,
        mode: DetachMode,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>>;

    /// An error here is a look that failed, and says nothing of the operation.
    fn progress(&self, _: &Operation, _: Deadline) -> CloudResult<Progress> {
        Err(CloudError::no_operations())
    }

    /// Anyone's operation on the volume that is under way.
    fn activity(&self, _: &VolumeId, _: Deadline) -> CloudResult<Option<Activity>> {
        Err(CloudError::no_operations())
    }

    /// Adds or overwrites these tags, and leaves the others.
    fn set_tags(&self, id: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<()>;

    fn remove_tags(&self, id: &VolumeId, keys: &[String], deadline: Deadline) -> CloudResult<()>;
}

/// Whether a detach waits for the instance to let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DetachMode {
    Orderly,
    /// What the instance has not written yet is lost.
    Forced,
}

/// Making, enlarging and deleting volumes.
pub trait Provisioning {
    /// Refuses, without a call, options that this cloud cannot honour.
    fn check_options(&self, options: &VolumeOptions) -> CloudResult<()>;

    /// Fills in what depends on the source, and refuses what the cloud would ignore or fail at without a word.
    fn prepare(&self, _: &mut NewVolume, _: Deadline) -> CloudResult<()> {
        Ok(())
    }

    fn create(&self, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume>;

    /// A volume in use is a conflict.
    fn delete(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<()>;

    /// Asks for the new size; [`Volume::size_gib`] shows it later.
    fn resize(&self, id: &VolumeId, size_gib: u64, deadline: Deadline) -> CloudResult<()>;

    /// How far a resize to this many GiB has come.
    fn resize_progress(&self, _: &VolumeId, _: u64, _: Deadline) -> CloudResult<ResizeProgress> {
        Ok(ResizeProgress::AsDescribed)
    }
}

/// What a cloud says of a resize, apart from the volume's description.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResizeProgress {
    /// The description says it all.
    AsDescribed,
    /// It has not taken effect, even if the description shows the new size.
    UnderWay,
    Failed(String),
}

/// The snapshots of volumes.
pub trait Snapshots {
    /// Returns once the snapshot's point in time is fixed.
    fn create(&self, volume: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<Snapshot>;

    /// How many other data volumes an instance may have, for [`Self::create_together`]. `None` if
    /// the cloud lacks that call.
    fn most_exclusions(&self) -> Option<usize> {
        None
    }

    /// Takes all of an instance's data volumes but the `excluded` at one point in time. Each
    /// snapshot gets its volume's tags as well as `tags`.
    fn create_together(
        &self,
        _instance: &str,
        _excluded: &[VolumeId],
        _tags: &Tags,
        _: Deadline,
    ) -> CloudResult<Vec<Snapshot>> {
        let why = "this provider takes one at a time";
        Err(CloudError::unsupported("snapshot", why))
    }

    /// Adds or overwrites these tags, and leaves the others.
    fn set_tags(&self, id: &str, tags: &Tags, deadline: Deadline) -> CloudResult<()>;

    /// This account's snapshots whose tags match exactly.
    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>>;

    /// This account's snapshots that were taken of these volumes.
    fn of_volumes(&self, volumes: &[VolumeId], deadline: Deadline) -> CloudResult<Vec<Snapshot>>;

    /// Those of [`Self::of_volumes`] that have this tag.
    fn of_volumes_with(
        &self,
        volumes: &[VolumeId],
        tag: &TagFilter,
        deadline: Deadline,
    ) -> CloudResult<Vec<Snapshot>> {
        let mut snapshots = self.of_volumes(volumes, deadline)?;
        snapshots.retain(|snapshot| tag.matches(&snapshot.tags));
        Ok(snapshots)
    }

    /// Those of [`Self::list`] whose volumes had this name in `zone`, which is this node's by default.
    /// See [`Profile::is_name`].
    fn of_name(
        &self,
        _name: &VolumeId,
        _zone: Option<&str>,
        _tags: &[TagFilter],
        _: Deadline,
    ) -> CloudResult<Vec<Snapshot>> {
        Ok(Vec::new())
    }

    fn describe(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Snapshot>>;

    /// A snapshot that is locked, or that something depends on, is a conflict.
    fn delete(&self, id: &str, deadline: Deadline) -> CloudResult<()>;

    /// The limits that snapshots count against, where they are low enough for a schedule to reach.
    fn quotas(&self, _: Deadline) -> CloudResult<Vec<Quota>> {
        Ok(Vec::new())
    }
}

/// What keeps snapshots from a careless hand, and from the loss of a region.
pub trait Safekeeping {
    /// Keeps a snapshot from being deleted for this many days, counted from its completion if it is
    /// pending. A lock that it has is left as it is, even one that has expired.
    fn lock(&self, id: &str, days: u32, deadline: Deadline) -> CloudResult<()>;

    /// The same account in another region. Only this region is asked whether that one exists.
    fn in_region(&self, region: &str, deadline: Deadline) -> CloudResult<Box<dyn Provider>>;

    /// Refuses a key that this region says is missing or unusable. [`Self::copy`] does that too.
    fn check_key(&self, _key: &str, _: Deadline) -> CloudResult<()> {
        Ok(())
    }

    /// Starts a copy in this provider's region, and returns its ID. A repeated call makes another copy.
    fn copy(&self, copy: &NewCopy<'_>, deadline: Deadline) -> CloudResult<String>;
}

/// Where the account is, and which instances it has.
pub trait Account {
    fn region(&self, deadline: Deadline) -> CloudResult<Option<String>>;

    /// The zones that a volume can be made in. Empty where that is left to the cloud to judge.
    fn zones(&self, deadline: Deadline) -> CloudResult<Vec<String>>;

    fn instances(&self, query: InstanceQuery<'_>, deadline: Deadline)
    -> CloudResult<Vec<Instance>>;
}

/// Sets of instances that the cloud keeps at a size.
pub trait Groups {
    fn place_of(&self, instance: &str, deadline: Deadline) -> CloudResult<Option<GroupPlace>>;

    /// Whether this machine is in a group. Only the metadata is asked.
    fn is_member(&self, deadline: Deadline) -> CloudResult<bool>;

    /// What this machine's group has in mind for it. Only the metadata is asked.
    fn notice(&self, deadline: Deadline) -> CloudResult<Option<Notice>>;

    /// Whether the cloud is about to take this machine back. Only the metadata is asked.
    fn is_interrupted(&self, deadline: Deadline) -> CloudResult<bool>;

    /// The names of the group's lifecycle hooks.
    fn hooks(&self, group: &str, deadline: Deadline) -> CloudResult<Vec<String>>;

    /// How long the hook holds an instance. `None` if the group has no such hook.
    fn heartbeat(
        &self,
        group: &str,
        hook: &str,
        deadline: Deadline,
    ) -> CloudResult<Option<Duration>>;

    /// Whether the target group with this ID may still have requests for a target that was deregistered.
    fn is_draining(
        &self,
        target_group: &str,
        target: &str,
        deadline: Deadline,
    ) -> CloudResult<bool>;

    /// Lets the instance go on. A hook that is not waiting for it is a conflict.
    fn complete_hook(
        &self,
        group: &str,
        hook: &str,
        instance: &str,
        deadline: Deadline,
    ) -> CloudResult<()>;

    fn describe(&self, name: &str, deadline: Deadline) -> CloudResult<Option<InstanceGroup>>;

    fn resize(&self, name: &str, size: u32, deadline: Deadline) -> CloudResult<()>;
}

/// Finding out what the credentials allow, without changing anything.
pub trait Permissions {
    /// Proves that the cloud accepts the credentials.
    fn sign_in(&self, deadline: Deadline) -> CloudResult<SignIn>;

    /// Succeeds if `change` would be allowed. Only for use where [`SignIn::has_dry_run`].
    fn dry_run(&self, _change: Change<'_>, _: Deadline) -> CloudResult<()> {
        Err(CloudError::no_dry_run())
    }
}
