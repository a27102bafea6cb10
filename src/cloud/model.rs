//! What every cloud has in common, as plain data.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::{Duration, SystemTime};

use super::labels::LabelRules;
use super::{Address, Sighting};
use crate::error::{Error, Result};
use crate::identity::VolumeId;
use crate::text::is_alphanumeric_or;

/// How long a cloud's descriptions are taken to lag behind a change, at most.
pub(crate) const DESCRIPTION_LAG: Duration = Duration::from_secs(20);
/// `--from-snapshot` takes this in place of an ID.
pub(crate) const LATEST: &str = "latest";

pub type Tags = BTreeMap<String, String>;

/// Whether `id` can stand in a path or a URL as it is.
pub fn is_plain_id(id: &str) -> bool {
    (1..=64).contains(&id.len()) && is_alphanumeric_or(id, "-")
}

/// Reads `vol-` and hexadecimal digits, in either case.
pub(crate) fn parse_vol_id(text: &str) -> Option<VolumeId> {
    let id = text.to_lowercase();
    let digits = id.strip_prefix("vol-")?;
    let is_hex = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_hex && is_plain_id(&id)).then(|| VolumeId::new(id))
}

/// The machine that volinit runs on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub id: String,
    pub zone: String,
    pub private_ip: Option<String>,
}

/// A machine, as the cloud's API describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    /// The node name: the private DNS name on AWS, the server's name on OpenStack.
    pub name: String,
    pub zone: String,
    pub state: String,
    pub private_ip: Option<String>,
    pub public_ip: Option<String>,
    pub group: Option<String>,
    pub tags: Tags,
}

impl Instance {
    /// Its state, name and group, for someone who must find it in a console.
    pub fn introduction(&self) -> String {
        let mut facts = vec![self.state.clone()];
        let name = self.tags.get("Name").unwrap_or(&self.name);
        if !name.is_empty() {
            facts.push(format!("named {name}"));
        }
        facts.extend(
            self.group
                .as_ref()
                .map(|group| format!("in the group {group}")),
        );
        facts.join(", ")
    }

    /// Whether it has shut down. One that is suspended still has its mounts.
    pub fn is_off(&self) -> bool {
        matches!(self.state.as_str(), "off" | "stopped" | "terminated")
    }

    /// Whether `name` is its ID or its node name, with or without the domain.
    pub fn answers_to(&self, name: &str) -> bool {
        self.id.eq_ignore_ascii_case(name)
            || self.name == name
            || self.name.split('.').next() == Some(name)
    }
}

/// A set of instances that the cloud keeps at a size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceGroup {
    pub name: String,
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    pub zones: Vec<String>,
    pub members: Vec<GroupMember>,
    /// Whether it drains a member's traffic before it lets the member go.
    pub has_balancers: bool,
}

/// An instance, as its group describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMember {
    pub id: String,
    pub zone: String,
    pub state: String,
    pub health: String,
}

/// An instance's place in its group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupPlace {
    pub group: String,
    /// Its lifecycle state, such as `Pending:Wait`.
    pub state: String,
}

/// Why a machine is going out of service, or is being kept out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Termination,
    WarmPool,
    /// The cloud takes a Spot instance back.
    Interruption,
}

impl Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Termination => "Auto Scaling is terminating this instance",
            Self::WarmPool => "Auto Scaling wants this instance in its warm pool",
            Self::Interruption => "this Spot instance is about to be interrupted",
        })
    }
}

/// What one volume's or snapshot's tags may amount to.
#[derive(Clone, Copy, Debug)]
pub struct TagLimits {
    pub count: usize,
    pub key_chars: usize,
    /// Set if tags are labels, which have few letters.
    pub labels: Option<LabelRules>,
}

impl TagLimits {
    /// Refuses a tag that no volume of this cloud can have.
    pub fn check(self, tags: &[TagFilter]) -> Result<()> {
        for TagFilter { key, value } in tags {
            if let Some(labels) = self.labels {
                labels.check(key, value.as_deref())?;
            }
            if key.chars().count() > self.key_chars {
                let fix = format!("This cloud's limit is {} characters", self.key_chars);
                return Err(Error::usage(format!("the tag key {key} is too long")).fix(fix));
            }
        }
        Ok(())
    }
}

/// Which instances to look up. Instances that no longer exist are left out.
#[derive(Clone, Copy, Debug)]
pub enum InstanceQuery<'a> {
    /// Each is an ID or a node name.
    Named(&'a [String]),
    /// Running instances with all of these tags.
    Tagged(&'a [TagFilter]),
}

/// A tag that must be present, and have this value if one is given.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TagFilter {
    pub key: String,
    pub value: Option<String>,
}

impl TagFilter {
    pub fn equals(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            value: Some(value.into()),
        }
    }

    pub fn any_value(key: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            value: None,
        }
    }

    pub fn matches(&self, tags: &Tags) -> bool {
        tags.get(&self.key)
            .is_some_and(|found| self.value.as_ref().is_none_or(|wanted| wanted == found))
    }

    pub fn all_match(filters: &[Self], tags: &Tags) -> bool {
        filters.iter().all(|filter| filter.matches(tags))
    }
}

impl Display for TagFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}", self.key),
            None => f.write_str(&self.key),
        }
    }
}

/// A volume's state, in terms that all clouds share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeState {
    Creating,

    Available,
    InUse,
    /// Any other passing state, and any state that this release does not know.
    Busy,
    /// Being deleted, or deleted and still listed.
    Gone,
    Failed,
}

/// How far an attachment has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachmentState {
    Attaching,

    Attached,
    Detaching,
}

/// The tie between a volume and an instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// Empty when the cloud does not say who holds it.
    pub instance: String,
    /// The name that the cloud reports, which the guest's kernel need not use.
    pub device: Option<String>,
    pub state: AttachmentState,
    pub deleted_on_termination: bool,
    /// The instance's zone, if the cloud gives it. It matters for a volume with a standby zone.
    pub zone: Option<String>,
}

impl Attachment {
    /// One of which nothing more is known.
    pub fn new(instance: &str, state: AttachmentState) -> Self {
        Self {
            instance: instance.to_owned(),
            device: None,
            state,
            deleted_on_termination: false,
            zone: None,
        }
    }

    /// Where an ID is unique only in its zone, an instance also goes by `ZONE/ID`.
    fn is_to(&self, instance: &str) -> bool {
        let in_full = self.zone.as_deref().map(|zone| (zone, &*self.instance));
        self.instance == instance || (in_full.is_some() && instance.split_once('/') == in_full)
    }
}

/// One description of a volume. It may be out of date by [`DESCRIPTION_LAG`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub id: VolumeId,
    /// Its name, in a cloud that has names apart from tags.
    pub name: Option<String>,
    pub zone: String,
    pub size_gib: u64,
    pub state: VolumeState,
    /// The state in the cloud's own word.
    pub status: String,
    pub tags: Tags,
    pub attachments: Vec<Attachment>,
    pub volume_type: Option<String>,
    pub iops: Option<u64>,
    pub throughput: Option<u64>,
    pub encrypted: bool,
    pub kms_key: Option<String>,
    pub multi_attach: bool,
    /// It has a standby replica in another zone; `zone` is the active one.
    pub multi_zone: bool,
    /// The snapshot, image or volume that it was made from.
    pub source: Option<String>,
    /// That is not the one that was asked for, so it has other data.
    pub has_wrong_source: bool,
    /// It was made from a system's image, in a cloud that lists a root disk before and after its instance.
    pub may_be_root_disk: bool,
    pub created: Option<SystemTime>,
}

impl Volume {
    /// A volume of which only the ID is known. It is not free, and so is never chosen.
    pub fn undescribed(id: VolumeId) -> Self {
        Self {
            id,
            name: None,
            zone: String::new(),
            size_gib: 0,
            state: VolumeState::Busy,
            status: "unknown".into(),
            tags: Tags::new(),
            attachments: Vec::new(),
            volume_type: None,
            iops: None,
            throughput: None,
            encrypted: false,
            kms_key: None,
            multi_attach: false,
            multi_zone: false,
            source: None,
            has_wrong_source: false,
            may_be_root_disk: false,
            created: None,
        }
    }

    pub fn is_free(&self) -> bool {
        self.state == VolumeState::Available && self.attachments.is_empty()
    }

    pub fn is_gone(&self) -> bool {
        self.state == VolumeState::Gone
    }

    /// Corrects a description that is older than the device which `instance` has found.
    pub fn mark_attached_to(&mut self, instance: &str) {
        if self.attachment_to(instance).is_none() {
            self.attachments = vec![Attachment::new(instance, AttachmentState::Attached)];
            self.state = VolumeState::InUse;
            self.status = "in-use".into();
        }
    }

    pub fn is_deleted_on_termination(&self) -> bool {
        self.attachments
            .iter()
            .any(|attachment| attachment.deleted_on_termination)
    }

    /// The state of its attachment to `instance`, if there is one.
    pub fn state_on(&self, instance: &str) -> Option<AttachmentState> {
        self.attachment_to(instance)
            .map(|attachment| attachment.state)
    }

    /// Whether it is changing state with no holder named. Cinder shows an attachment or a detach
    /// that is under way like this, so the holder may be any instance.
    pub fn has_anonymous_holder(&self) -> bool {
        self.state == VolumeState::Busy && self.holders().is_empty()
    }
    pub fn attachment_to(&self, instance: &str) -> Option<&Attachment> {
        self.attachments
            .iter()
            .find(|attachment| attachment.is_to(instance))
    }

    pub fn holders(&self) -> Vec<&str> {
        let named = self
            .attachments
            .iter()
            .map(|attachment| attachment.instance.as_str());
        named.filter(|instance| !instance.is_empty()).collect()
    }
}

/// The part of a pool that a node needs to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Among<'a> {
    All,
    AttachedTo(&'a str),
    FreeIn(&'a str),
}

/// The start of a list of volumes.
#[derive(Clone, Debug)]
pub struct Page {
    pub volumes: Vec<Volume>,
    /// Whether these are all that there are.
    pub is_complete: bool,
}

/// What the user asked of a new volume. Unset means the cloud's default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeOptions {
    pub size_gib: Option<u64>,
    pub volume_type: Option<String>,
    pub iops: Option<u64>,
    pub iops_per_gib: Option<u64>,
    pub throughput: Option<u64>,
    pub encrypted: bool,
    pub kms_key: Option<String>,
    pub from_snapshot: Option<String>,
    pub from_volume: Option<VolumeId>,
    /// Each has a value.
    pub extra_tags: Vec<TagFilter>,
    /// In MiB/s, for a volume that is restored from a snapshot.
    pub initialization_rate: Option<u32>,
}

impl VolumeOptions {
    /// The snapshot or volume that the new one is made from.
    pub fn source(&self) -> Option<&str> {
        self.from_snapshot
            .as_deref()
            .or(self.from_volume.as_ref().map(VolumeId::as_str))
    }

    /// Makes it from this snapshot, which needs a volume of at least its own size.
    pub fn restore(&mut self, snapshot: &Snapshot) {
        self.from_snapshot = Some(snapshot.id.clone());
        self.size_gib = self.size_gib.max(Some(snapshot.size_gib));
    }

    pub fn has_source(&self) -> bool {
        self.source().is_some()
    }
}

/// A request to create a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewVolume {
    /// `None` leaves the zone to the cloud, where it has a default.
    pub zone: Option<String>,
    /// Its name, in a cloud that has names. `None` makes one from the tags.
    pub name: Option<String>,
    pub tags: Tags,
    /// Where the cloud has idempotency tokens, one token makes one volume. At most 64 bytes.
    pub token: String,
    pub options: VolumeOptions,
}

/// A snapshot's state, in terms that all clouds share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotState {
    Pending,
    Completed,
    Failed,
}

/// How a snapshot came to be. Its tags cannot tell, since tools copy those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotOrigin {
    Volume,
    OwnCopy,
    OtherCopy,
}

/// One description of a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub id: String,
    pub volume_id: VolumeId,
    pub size_gib: u64,
    pub state: SnapshotState,
    /// The state in the cloud's own word.
    pub status: String,
    /// How far it has come, or why it failed.
    pub progress: Option<String>,
    /// It is complete, but must be brought back from an archive before it can be used.
    pub is_archived: bool,
    /// Its volume was outside `--region`. Only a cloud whose snapshots are global shows such a one.
    pub is_from_afar: bool,
    pub origin: SnapshotOrigin,
    pub tags: Tags,
    pub created: Option<SystemTime>,
}

impl Snapshot {
    /// Whether a volume can be made from it now.
    pub fn is_usable(&self) -> bool {
        self.state == SnapshotState::Completed && !self.is_archived
    }

    /// Its state, as a clause.
    pub fn condition(&self) -> String {
        let Self { id, status, .. } = self;
        match &self.progress {
            _ if self.is_archived => format!("{id} is archived"),
            Some(progress) => format!("{id} is {status} ({progress})"),
            None => format!("{id} is {status}"),
        }
    }
}

/// A request to copy a completed snapshot from another region.
#[derive(Clone, Copy, Debug)]
pub struct NewCopy<'a> {
    pub source: &'a Snapshot,
    pub source_region: &'a str,
    pub tags: &'a Tags,
    /// A key of the copy's region.
    pub kms_key: Option<&'a str>,
}

/// A limit on what an account's snapshots may take up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    /// In the cloud's own word.
    pub name: String,
    pub unit: QuotaUnit,
    /// Set if it covers only the volumes of this type, and their snapshots.
    pub volume_type: Option<String>,
    pub limit: u64,
    pub used: u64,
}

impl Quota {
    /// How much of it a snapshot takes.
    pub fn share_of(&self, size_gib: u64, volume_type: Option<&str>) -> u64 {
        if self.volume_type.is_some() && self.volume_type.as_deref() != volume_type {
            return 0;
        }
        match self.unit {
            QuotaUnit::Snapshots => 1,
            QuotaUnit::Gib => size_gib,
        }
    }
}

/// What a quota counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaUnit {
    Snapshots,
    /// The sizes of volumes and snapshots together. A snapshot counts as much as its volume.
    Gib,
}

/// What signing in showed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignIn {
    /// Where the credentials came from. `None` where none are needed.
    pub origin: Option<String>,
    /// Whether the cloud can say if a [`Change`] is allowed, without making it.
    pub has_dry_run: bool,
}

/// A change that a dry run can try.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    Attach {
        volume: &'a VolumeId,
        instance: &'a str,
    },
    Detach {
        volume: &'a VolumeId,
        instance: &'a str,
    },
    RemoveTag {
        volume: &'a VolumeId,
        key: &'a str,
    },
    Create(&'a NewVolume),
    Snapshot {
        volume: &'a VolumeId,
        tags: &'a Tags,
    },
    SnapshotTogether {
        instance: &'a str,
        excluded: &'a [VolumeId],
        tags: &'a Tags,
    },
    TagSnapshot {
        id: &'a str,
        tags: &'a Tags,
    },
    LockSnapshot {
        id: &'a str,
        days: u32,
    },
    DeleteSnapshot(&'a str),
    CopySnapshot(&'a NewCopy<'a>),
    /// A cloud may be unable to try some kinds, which is a fault of usage.
    PointHere {
        address: &'a Address,
        seen: &'a Sighting,
    },
    Release {
        address: &'a Address,
        seen: &'a Sighting,
    },
}

/// Reads a cloud's timestamp, which is in UTC whether or not it says so.
pub(crate) fn parse_time(text: &str) -> Option<SystemTime> {
    humantime::parse_rfc3339_weak(text.trim().trim_end_matches("+00:00")).ok()
}
