//! The record of what this node last mounted: one small file for each instance and selector.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::locks;
use super::publication::Publication;
use crate::clock::Deadline;
use crate::cloud::{Attachment, AttachmentState, Tags, Volume, VolumeState, dmi};
use crate::config::{Selector, VolumeSpec};
use crate::files;
use crate::identity::VolumeId;
use crate::text::fingerprint;

const VERSION: u32 = 1;
const LOCK_WAIT: Duration = Duration::from_secs(5);

/// Stands for this instance where neither its metadata nor its firmware names it.
pub(crate) const UNKNOWN_INSTANCE: &str = "unknown";

/// Which record is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordKey {
    pub instance: String,
    /// The selector's key.
    pub selector: String,
    /// Set with `--kops`, where one selector stands for a volume for each etcd cluster.
    pub etcd_cluster: Option<String>,
}

impl RecordKey {
    pub fn new(instance: &str, selector: &Selector, etcd_cluster: Option<String>) -> Self {
        Self {
            instance: instance.to_owned(),
            selector: selector.key(),
            etcd_cluster,
        }
    }
}

/// One mount, as its file holds it. Later releases may add fields, but keep these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub instance: String,
    /// From the firmware, to tell whose record this is while the metadata service is down.
    machine: Option<String>,
    pub selector: String,
    #[serde(rename = "part")]
    pub etcd_cluster: Option<String>,
    /// Every etcd cluster that the selector stood for.
    #[serde(rename = "all_parts", default)]
    pub all_etcd_clusters: Vec<String>,
    pub volume: VolumeId,
    volume_name: Option<String>,
    zone: String,
    size_gib: u64,
    tags: Tags,
    /// The cloud's name for the attachment, for hypervisors that show no serial.
    attached_as: Option<String>,
    pub fs_uuid: String,
    pub private_ip: Option<String>,
    pub kops_cluster: Option<String>,
    /// Where it showed. A path belongs to the latest record that has it. The first release wrote none.
    #[serde(default)]
    pub mount_points: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<Publication>,
}

impl Record {
    pub fn new(key: &RecordKey, volume: &Volume, fs_uuid: &str) -> Self {
        Self {
            version: VERSION,
            instance: key.instance.clone(),
            machine: dmi::machine_id(),
            selector: key.selector.clone(),
            etcd_cluster: key.etcd_cluster.clone(),
            all_etcd_clusters: Vec::new(),
            volume: volume.id.clone(),
            volume_name: volume.name.clone(),
            zone: volume.zone.clone(),
            size_gib: volume.size_gib,
            tags: volume.tags.clone(),
            attached_as: volume
                .attachment_to(&key.instance)
                .and_then(|attachment| attachment.device.clone()),
            fs_uuid: fs_uuid.to_owned(),
            private_ip: None,
            kops_cluster: None,
            mount_points: Vec::new(),
            published: None,
        }
    }

    pub fn key(&self) -> RecordKey {
        RecordKey {
            instance: self.instance.clone(),
            selector: self.selector.clone(),
            etcd_cluster: self.etcd_cluster.clone(),
        }
    }

    /// Whether nothing is left to publish. `private_ip` is the instance's, if it is known.
    pub fn is_published(&self, spec: &VolumeSpec, private_ip: Option<&str>) -> bool {
        spec.addresses.is_empty()
            || self
                .published
                .as_ref()
                .is_some_and(|published| published.still_holds(&spec.addresses, private_ip))
    }

    /// The volume as it was when it was mounted.
    pub fn to_volume(&self) -> Volume {
        let attachment = Attachment {
            device: self.attached_as.clone(),
            ..Attachment::new(&self.instance, AttachmentState::Attached)
        };
        Volume {
            name: self.volume_name.clone(),
            zone: self.zone.clone(),
            size_gib: self.size_gib,
            state: VolumeState::InUse,
            status: "in-use".into(),
            tags: self.tags.clone(),
            attachments: vec![attachment],
            ..Volume::undescribed(self.volume.clone())
        }
    }

    /// Whether `instance`, which is this machine, wrote it. With `--no-attach` and no metadata, the
    /// firmware's name stands in for the instance's.
    pub fn is_of(&self, instance: &str) -> bool {
        let is_unnamed = instance == UNKNOWN_INSTANCE
            || self.instance == UNKNOWN_INSTANCE
            || dmi::machine_id()
                .is_some_and(|machine| machine == instance || machine == self.instance);
        self.instance == instance || (is_unnamed && self.may_be_this_machines())
    }

    /// False for a record that came with an image or a cloned root disk, where the firmware can tell.
    pub fn may_be_this_machines(&self) -> bool {
        match (&self.machine, dmi::machine_id()) {
            (Some(recorded), Some(actual)) => *recorded == actual,
            _ => true,
        }
    }
}

/// What a record says was last mounted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LastMount {
    None,
    Volume {
        id: VolumeId,
        file: PathBuf,
    },
    /// The record is another selector's, for the same mount point. So the selector was edited.
    AtMountPoint {
        id: VolumeId,
        file: PathBuf,
        mount_point: PathBuf,
    },
    /// A damaged file still shows that there was a volume, so it forbids a create and a format.
    Unreadable {
        file: PathBuf,
    },
}

impl LastMount {
    pub fn is(&self, volume: &VolumeId) -> bool {
        self.volume() == Some(volume)
    }

    pub fn volume(&self) -> Option<&VolumeId> {
        match self {
            Self::Volume { id, .. } | Self::AtMountPoint { id, .. } => Some(id),
            Self::None | Self::Unreadable { .. } => None,
        }
    }

    /// For messages: what to call the volume, and the record's file.
    pub fn describe(&self) -> Option<(&str, std::path::Display<'_>)> {
        match self {
            Self::None => None,
            Self::Volume { id, file } | Self::AtMountPoint { id, file, .. } => {
                Some((id.as_str(), file.display()))
            }
            Self::Unreadable { file } => {
                Some(("a volume whose record is unreadable", file.display()))
            }
        }
    }
}

/// The directory of records.
pub struct Records {
    directory: PathBuf,
}

impl Records {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            directory: state_dir.join("records"),
        }
    }

    /// The file that has, or would have, this record.
    fn path(&self, key: &RecordKey) -> PathBuf {
        let name = fingerprint(&[
            &key.instance,
            &key.selector,
            key.etcd_cluster.as_deref().unwrap_or_default(),
        ]);
        self.directory.join(format!("{name}.json"))
    }

    /// Every readable record, of any instance.
    pub fn all(&self) -> Vec<Record> {
        let names = files::names_in(&self.directory).unwrap_or_default();
        let names = names.iter().filter(|name| name.ends_with(".json"));
        names
            .filter_map(|name| read(&self.directory.join(name)))
            .collect()
    }

    /// What the record under this key says.
    pub fn last_mount(&self, key: &RecordKey) -> LastMount {
        let file = self.path(key);
        match read(&file) {
            Some(record) => LastMount::Volume {
                id: record.volume,
                file,
            },
            None if file.exists() => LastMount::Unreadable { file },
            None => LastMount::None,
        }
    }

    /// What was last mounted for this selector or, after an edit of that, on one of the spec's mount points.
    pub fn last_mount_for(&self, key: &RecordKey, spec: &VolumeSpec) -> LastMount {
        let own = self.last_mount(key);
        if own != LastMount::None {
            return own;
        }
        self.last_mount_at(&key.instance, spec)
            .into_iter()
            .next()
            .unwrap_or(LastMount::None)
    }

    /// What each of the spec's mount points last showed, under whatever selector.
    pub fn last_mount_at(&self, instance: &str, spec: &VolumeSpec) -> Vec<LastMount> {
        let mut records = self.all();
        records.retain(|record| record.is_of(instance));
        let mut found = Vec::new();
        for mount_point in spec.mount_points() {
            for record in records
                .iter()
                .filter(|record| record.mount_points.contains(mount_point))
            {
                found.push(LastMount::AtMountPoint {
                    id: record.volume.clone(),
                    file: self.path(&record.key()),
                    mount_point: mount_point.clone(),
                });
            }
        }
        found
    }

    /// A state directory that cannot be written costs only the record, so a failure is only logged.
    pub fn save(&self, record: &Record) {
        let path = self.path(&record.key());
        let earlier = read(&path);
        if earlier.as_ref() == Some(record) {
            return;
        }
        // Each run also rewrites the records of others, whose mount points it has taken over.
        let _lock = locks::wait_for("records", Deadline::after(Instant::now(), LOCK_WAIT));
        match write(&path, record) {
            Ok(()) => self.take_mount_points(record),
            Err(cause) if earlier.is_some_and(|earlier| earlier.volume != record.volume) => {
                void(&path, &cause);
            }
            // An initramfs finds the new root read-only; the host's own run writes the record later.
            Err(cause) if cause.kind() == ErrorKind::ReadOnlyFilesystem => {
                log::info!(
                    "{} is read-only, so this mount is not recorded",
                    self.directory.display()
                );
            }
            Err(cause) => log::warn!(
                "cannot write {}, so a reboot will need the cloud: {cause}",
                path.display()
            ),
        }
    }

    /// The other records stay, since each still shows that its volume has held data.
    fn take_mount_points(&self, new: &Record) {
        for mut other in self.all() {
            let before = other.mount_points.len();
            other
                .mount_points
                .retain(|path| !new.mount_points.contains(path));
            if other.key() == new.key()
                || !other.is_of(&new.instance)
                || other.mount_points.len() == before
            {
                continue;
            }
            let path = self.path(&other.key());
            if let Err(cause) = write(&path, &other) {
                log::warn!("cannot write {}: {cause}", path.display());
            }
        }
    }

    /// Removes each record that says that `instance` mounted `volume`.
    pub fn forget(&self, instance: &str, volume: &VolumeId) {
        for record in self
            .all()
            .iter()
            .filter(|record| record.instance == instance && record.volume == *volume)
        {
            let path = self.path(&record.key());
            if let Err(cause) = std::fs::remove_file(&path) {
                log::warn!("cannot remove {}: {cause}", path.display());
            }
        }
    }
}

/// Empties a record that names a replaced volume, which needs no room on a full disk. It then still
/// forbids a format, but cannot bring the old volume back.
fn void(path: &Path, why: &io::Error) {
    let file = path.display();
    match File::create(path).and_then(|emptied| emptied.sync_all()) {
        Ok(()) => log::warn!("cannot write {file}, so a reboot will need the cloud: {why}"),
        Err(cause) => log::warn!(
            "{file} names the volume that was replaced, which a reboot without the cloud would mount. \
             Delete that file; volinit cannot change it: {cause}"
        ),
    }
}

fn read(path: &Path) -> Option<Record> {
    let record: Record = serde_json::from_str(&files::read_edited(path).ok()?).ok()?;
    if record.version != VERSION || !crate::cloud::is_plain_id(record.volume.as_str()) {
        return None;
    }
    Some(record)
}

fn write(path: &Path, record: &Record) -> io::Result<()> {
    files::write_atomically(path, &serde_json::to_vec_pretty(record)?)
}
