//! No cloud: volumes are tagged image files, attached as loop devices.

mod loop_device;
mod store;

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use self::store::{Description, Store};
use super::{
    Attachment, CloudError, CloudResult, DeviceHint, Fault, Instance, InstanceQuery, NewVolume,
    Node, Provider, Snapshot, SnapshotState, TagFilter, Tags, Volume, VolumeOptions, VolumeState,
    env,
};
use crate::clock::Deadline;

/// The one node, its zone, and the value of any node tag that is not set.
const HERE: &str = "local";
const GIB: u64 = 1 << 30;

pub struct Local {
    store: Store,
}

fn fault(fault: Fault, what: String) -> CloudError {
    CloudError::new(fault, "local provider", what)
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}0{:016x}", fastrand::u64(..))
}

fn created(description: &Description) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(description.created).ok()?)
}

impl Local {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            store: Store::new(state_dir.join("local")),
        }
    }

    fn io<T>(&self, result: io::Result<T>) -> CloudResult<T> {
        result.map_err(|cause| {
            fault(
                Fault::Rejected,
                format!("{}: {cause}", self.store.directory().display()),
            )
            .with_fix("It needs root, loop devices and a writable --state-dir")
        })
    }

    fn size_gib(&self, id: &str) -> CloudResult<u64> {
        Ok(self
            .io(self.store.image(id).metadata())?
            .len()
            .div_ceil(GIB))
    }

    /// Changes an existing volume, with other runs kept out.
    fn change<T>(
        &self,
        id: &str,
        change: impl FnOnce(Description) -> CloudResult<T>,
    ) -> CloudResult<T> {
        let _lock = self.io(self.store.lock())?;
        change(
            self.io(self.store.read(id))?
                .ok_or_else(|| fault(Fault::NotFound, format!("{id} does not exist")))?,
        )
    }

    fn require_free(&self, id: &str) -> CloudResult<()> {
        match loop_device::of(&self.store.image(id)) {
            Some(device) => Err(fault(
                Fault::Conflict,
                format!("{id} is attached as {}", device.display()),
            )),
            None => Ok(()),
        }
    }

    fn retag(&self, id: &str, edit: impl FnOnce(&mut Tags)) -> CloudResult<()> {
        self.change(id, |mut description| {
            edit(&mut description.tags);
            self.io(self.store.write(id, &description))
        })
    }

    fn all<T>(
        &self,
        prefix: &str,
        read: impl Fn(&str) -> CloudResult<Option<T>>,
    ) -> CloudResult<Vec<T>> {
        self.io(self.store.ids(prefix))?
            .iter()
            .filter_map(|id| read(id).transpose())
            .collect()
    }
}

impl Provider for Local {
    fn node(&self, _: Deadline) -> CloudResult<Node> {
        Ok(Node {
            id: HERE.into(),
            zone: HERE.into(),
            private_ip: Some("127.0.0.1".into()),
        })
    }

    fn node_tags(&self, wanted: &[String], _: Deadline) -> CloudResult<Tags> {
        let set = env("VOLINIT_LOCAL_NODE_TAGS").unwrap_or_default();
        let set = set.split(',').filter_map(|pair| pair.split_once('='));
        let defaults = wanted.iter().map(|key| (key.as_str(), HERE));
        Ok(defaults
            .chain(set)
            .map(|(key, value)| (key.trim().into(), value.trim().into()))
            .collect())
    }

    fn region(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }

    fn instances(&self, query: InstanceQuery<'_>, _: Deadline) -> CloudResult<Vec<Instance>> {
        let wanted = match query {
            InstanceQuery::Named(names) => names.iter().any(|name| name == HERE),
            InstanceQuery::Tagged(_) => true,
        };
        let here = || HERE.to_owned();
        let only = Instance {
            id: here(),
            name: here(),
            zone: here(),
            state: "running".into(),
            ..Instance::default()
        };
        Ok(wanted.then_some(only).into_iter().collect())
    }

    fn volumes(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>> {
        self.all("vol-", |id| {
            Ok(self
                .volume(id, deadline)?
                .filter(|volume| TagFilter::all_match(tags, &volume.tags)))
        })
    }

    fn volume(&self, id: &str, _: Deadline) -> CloudResult<Option<Volume>> {
        let Some(description) = self.io(self.store.read(id))? else {
            return Ok(None);
        };
        let attachment = loop_device::of(&self.store.image(id)).map(|device| Attachment {
            instance: HERE.into(),
            device: Some(device.display().to_string()),
            ..Attachment::default()
        });
        let (state, status) = if attachment.is_some() {
            (VolumeState::InUse, "in-use")
        } else {
            (VolumeState::Available, "available")
        };
        Ok(Some(Volume {
            id: id.into(),
            zone: HERE.into(),
            size_gib: self.size_gib(id)?,
            state,
            status: status.into(),
            attachments: attachment.into_iter().collect(),
            created: created(&description),
            tags: description.tags,
            source: description.source,
            ..Volume::default()
        }))
    }

    fn is_root_disk(&self, _: &Volume, _: Deadline) -> CloudResult<bool> {
        Ok(false)
    }

    fn attach(&self, volume: &str, _instance: &str, _: Deadline) -> CloudResult<()> {
        self.change(volume, |_| {
            self.require_free(volume)?;
            self.io(loop_device::attach(&self.store.image(volume)))
        })
    }

    fn detach(&self, volume: &str, _instance: &str, _force: bool, _: Deadline) -> CloudResult<()> {
        self.change(volume, |_| {
            match loop_device::of(&self.store.image(volume)) {
                Some(device) => self.io(loop_device::detach(&device)),
                None => Err(fault(Fault::Conflict, format!("{volume} is not attached"))),
            }
        })
    }

    fn device_hint(&self, volume: &Volume, _instance: &str, _trust_name: bool) -> DeviceHint {
        DeviceHint::BackingFile(self.store.image(&volume.id))
    }

    /// Type, speed and encryption are accepted and mean nothing, so that a cloud's config runs unchanged.
    fn check_options(&self, _: &VolumeOptions) -> CloudResult<()> {
        Ok(())
    }

    fn zones(&self, _: Deadline) -> CloudResult<Vec<String>> {
        Ok(vec![HERE.into()])
    }

    fn has_create_tokens(&self) -> bool {
        false
    }

    fn create(&self, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
        if let Some(zone) = new.zone.as_ref().filter(|zone| *zone != HERE) {
            return Err(fault(
                Fault::Usage,
                format!("there is no zone {zone}, only {HERE}"),
            ));
        }
        let source = new
            .options
            .from_snapshot
            .clone()
            .or_else(|| new.options.from_volume.clone());
        let least = source.as_ref().map_or(Ok(1), |source| {
            self.change(source, |_| self.size_gib(source))
        })?;
        let size_gib = new.options.size_gib.unwrap_or(least);
        if size_gib < least {
            return Err(fault(
                Fault::Usage,
                format!("--size must be at least the source's {least} GiB"),
            ));
        }
        let id = new_id("vol-");
        let _lock = self.io(self.store.lock())?;
        self.io(self.store.add(
            &id,
            &Description::new(new.tags.clone(), source),
            size_gib * GIB,
        ))?;
        self.volume(&id, deadline)?
            .ok_or_else(|| fault(Fault::NotFound, format!("{id} does not exist")))
    }

    fn delete(&self, volume: &str, _: Deadline) -> CloudResult<()> {
        self.change(volume, |_| {
            self.require_free(volume)?;
            self.io(self.store.remove(volume))
        })
    }

    fn resize(&self, volume: &str, size_gib: u64, _: Deadline) -> CloudResult<()> {
        self.change(volume, |_| {
            let image = self.store.image(volume);
            let bytes = size_gib.max(self.size_gib(volume)?) * GIB;
            self.io(std::fs::File::options()
                .write(true)
                .open(&image)
                .and_then(|file| file.set_len(bytes)))?;
            loop_device::of(&image).map_or(Ok(()), |device| {
                self.io(loop_device::adopt_new_size(&device))
            })
        })
    }

    fn set_tags(&self, volume: &str, tags: &Tags, _: Deadline) -> CloudResult<()> {
        self.retag(volume, |all| all.extend(tags.clone()))
    }

    fn remove_tags(&self, volume: &str, keys: &[String], _: Deadline) -> CloudResult<()> {
        self.retag(volume, |all| all.retain(|key, _| !keys.contains(key)))
    }

    fn create_snapshot(
        &self,
        volume: &str,
        tags: &Tags,
        deadline: Deadline,
    ) -> CloudResult<Snapshot> {
        let id = new_id("snap-");
        let description = Description::new(tags.clone(), Some(volume.into()));
        self.change(volume, |_| {
            self.io(self
                .store
                .add(&id, &description, self.size_gib(volume)? * GIB))
        })?;
        self.snapshot(&id, deadline)?
            .ok_or_else(|| fault(Fault::NotFound, format!("{id} does not exist")))
    }

    fn snapshots(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        self.all("snap-", |id| {
            Ok(self
                .snapshot(id, deadline)?
                .filter(|snapshot| TagFilter::all_match(tags, &snapshot.tags)))
        })
    }

    fn snapshot(&self, id: &str, _: Deadline) -> CloudResult<Option<Snapshot>> {
        let Some(description) = self.io(self.store.read(id))? else {
            return Ok(None);
        };
        Ok(Some(Snapshot {
            id: id.into(),
            size_gib: self.size_gib(id)?,
            state: SnapshotState::Completed,
            status: "completed".into(),
            progress: None,
            created: created(&description),
            volume_id: description.source.unwrap_or_default(),
            tags: description.tags,
        }))
    }

    fn delete_snapshot(&self, id: &str, _: Deadline) -> CloudResult<()> {
        self.change(id, |_| self.io(self.store.remove(id)))
    }
}
