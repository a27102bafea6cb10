//! The record of what this node last mounted: one small file for each instance and selector.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::cloud::{Attachment, Tags, Volume, VolumeState, dmi};
use crate::disk::FileSystem;
use crate::files;

const VERSION: u32 = 1;

/// Later releases may add fields, but keep these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub instance: String,
    /// From the firmware, to tell whose record this is while the metadata service is down.
    pub machine: Option<String>,
    /// The selector's key.
    pub selector: String,
    /// The etcd cluster, where one selector stands for several volumes.
    pub part: Option<String>,
    /// Every part that the selector stood for.
    #[serde(default)]
    pub all_parts: Vec<String>,
    pub volume: String,
    volume_name: Option<String>,
    zone: String,
    size_gib: u64,
    tags: Tags,
    /// The cloud's name for the attachment, for hypervisors that show no serial.
    attached_as: Option<String>,
    pub fs_uuid: String,
    pub private_ip: Option<String>,
    pub kops_cluster: Option<String>,
}

impl Record {
    pub fn new(instance: &str, selector: &str, part: Option<&str>) -> Self {
        let (instance, selector, part) = (
            instance.to_owned(),
            selector.to_owned(),
            part.map(str::to_owned),
        );
        Self {
            version: VERSION,
            instance,
            machine: dmi::machine_id(),
            selector,
            part,
            ..Self::default()
        }
    }

    #[must_use]
    pub fn of(self, volume: &Volume, file_system: &FileSystem) -> Self {
        Self {
            volume: volume.id.clone(),
            volume_name: volume.name.clone(),
            zone: volume.zone.clone(),
            size_gib: volume.size_gib,
            tags: volume.tags.clone(),
            attached_as: volume
                .attachment_to(&self.instance)
                .and_then(|attachment| attachment.device.clone()),
            fs_uuid: file_system.uuid.clone(),
            ..self
        }
    }

    /// The volume as it was when it was mounted.
    pub fn to_volume(&self) -> Volume {
        let attachment = Attachment {
            instance: self.instance.clone(),
            device: self.attached_as.clone(),
            ..Attachment::default()
        };
        Volume {
            id: self.volume.clone(),
            name: self.volume_name.clone(),
            zone: self.zone.clone(),
            size_gib: self.size_gib,
            state: VolumeState::InUse,
            status: "in-use".into(),
            tags: self.tags.clone(),
            attachments: vec![attachment],
            ..Volume::default()
        }
    }

    /// False for a record that came with an image or a cloned root disk, where the firmware can tell.
    pub fn may_be_this_machines(&self) -> bool {
        self.machine
            .as_ref()
            .zip(dmi::machine_id())
            .is_none_or(|(recorded, actual)| *recorded == actual)
    }
}

pub struct Records {
    directory: PathBuf,
}

impl Records {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            directory: state_dir.join("records"),
        }
    }

    /// The file of the record that has this instance, selector and part.
    pub fn path(&self, key: &Record) -> PathBuf {
        let name = crate::text::fingerprint(&[
            &key.instance,
            &key.selector,
            key.part.as_deref().unwrap_or_default(),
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

    /// The volume that `key` last mounted, and the file that says so. A damaged file still says that there was one.
    pub fn volume_of(&self, key: &Record) -> Option<(String, String)> {
        let path = self.path(key);
        let unknown = || {
            path.exists()
                .then(|| "a volume whose record is unreadable".to_owned())
        };
        Some((
            read(&path).map(|record| record.volume).or_else(unknown)?,
            path.display().to_string(),
        ))
    }

    /// A state directory that cannot be written costs only the record.
    pub fn save(&self, record: &Record) {
        let path = self.path(record);
        if read(&path).as_ref() == Some(record) {
            return;
        }
        let content = serde_json::to_vec_pretty(record).map_err(std::io::Error::from);
        match content.and_then(|content| files::write_atomically(&path, &content)) {
            Ok(()) => {}
            // An initramfs finds the new root read-only; the host's own run writes the record later.
            Err(cause) if cause.kind() == std::io::ErrorKind::ReadOnlyFilesystem => {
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

    pub fn forget(&self, instance: &str, volume: &str) {
        for record in self
            .all()
            .iter()
            .filter(|record| record.instance == instance && record.volume == volume)
        {
            if let Err(cause) = std::fs::remove_file(self.path(record)) {
                log::warn!("cannot remove {}: {cause}", self.path(record).display());
            }
        }
    }
}

fn read(path: &Path) -> Option<Record> {
    let record: Record = serde_json::from_str(&files::read_utf8(path).ok()?).ok()?;
    (record.version == VERSION && crate::cloud::is_plain_id(&record.volume)).then_some(record)
}
