//! The local provider's volumes.

use std::fs::File;
use std::path::PathBuf;

use super::store::Description;
use super::{GIB, HERE, Local, VOLUME_PREFIX, failure, loop_device, new_id, not_found};
use crate::clock::Deadline;
use crate::cloud::{
    CloudResult, DetachMode, Fault, NewVolume, Operation, Provisioning, TagFilter, Tags, Volume,
    VolumeOptions, VolumeState, Volumes,
};
use crate::identity::VolumeId;

impl Local {
    fn image(&self, id: &VolumeId) -> PathBuf {
        self.store.image(id.as_str())
    }

    fn require_free(&self, id: &VolumeId) -> CloudResult<()> {
        match loop_device::of(&self.image(id)) {
            Some(device) => Err(failure(
                Fault::Conflict,
                format!("{id} is attached as {}", device.display()),
            )),
            None => Ok(()),
        }
    }

    fn retag(&self, id: &VolumeId, edit: impl FnOnce(&mut Tags)) -> CloudResult<()> {
        self.locked(id.as_str(), |mut description| {
            edit(&mut description.tags);
            self.io(self.store.write(id.as_str(), &description))
        })
    }
}

impl Volumes for Local {
    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>> {
        let mut volumes = Vec::new();
        for id in self.io(self.store.ids(VOLUME_PREFIX))? {
            volumes.extend(self.describe(&VolumeId::new(id), deadline)?);
        }
        volumes.retain(|volume| TagFilter::all_match(tags, &volume.tags));
        Ok(volumes)
    }

    fn describe(&self, id: &VolumeId, _: Deadline) -> CloudResult<Option<Volume>> {
        let Some(description) = self.io(self.store.read(id.as_str()))? else {
            return Ok(None);
        };
        let mut volume = Volume {
            zone: HERE.into(),
            size_gib: self.size_gib(id.as_str())?,
            state: VolumeState::Available,
            status: "available".into(),
            created: description.created(),
            tags: description.tags,
            source: description.source,
            ..Volume::undescribed(id.clone())
        };
        if let Some(device) = loop_device::of(&self.image(id)) {
            volume.mark_attached_to(HERE);
            volume.attachments[0].device = Some(device.display().to_string());
        }
        Ok(Some(volume))
    }

    fn is_root_disk(&self, _: &Volume, _: Deadline) -> CloudResult<bool> {
        Ok(false)
    }

    fn attach(&self, id: &VolumeId, _: &str, _: Deadline) -> CloudResult<Option<Operation>> {
        self.locked(id.as_str(), |_| {
            self.require_free(id)?;
            self.io(loop_device::attach(&self.image(id)))
        })?;
        Ok(None)
    }

    fn detach(
        &self,
        id: &VolumeId,
        _: &str,
        _: DetachMode,
        _: Deadline,
    ) -> CloudResult<Option<Operation>> {
        self.locked(id.as_str(), |_| match loop_device::of(&self.image(id)) {
            Some(device) => self.io(loop_device::detach(&device)),
            None => Err(failure(Fault::Conflict, format!("{id} is not attached"))),
        })?;
        Ok(None)
    }

    fn set_tags(&self, id: &VolumeId, tags: &Tags, _: Deadline) -> CloudResult<()> {
        self.retag(id, |all| all.extend(tags.clone()))
    }

    fn remove_tags(&self, id: &VolumeId, keys: &[String], _: Deadline) -> CloudResult<()> {
        self.retag(id, |all| all.retain(|key, _| !keys.contains(key)))
    }
}

impl Provisioning for Local {
    /// Type, speed and encryption are accepted and mean nothing, so that a cloud's config runs unchanged.
    fn check_options(&self, _: &VolumeOptions) -> CloudResult<()> {
        Ok(())
    }

    fn create(&self, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
        if let Some(zone) = &new.zone
            && zone != HERE
        {
            return Err(failure(
                Fault::Usage,
                format!("there is no zone {zone}, only {HERE}"),
            ));
        }
        let source = new.options.source();
        let least = match source {
            Some(source) => self.locked(source, |_| self.size_gib(source))?,
            None => 1,
        };
        let size_gib = new.options.size_gib.unwrap_or(least);
        if size_gib < least {
            return Err(failure(
                Fault::Usage,
                format!("--size must be at least the source's {least} GiB"),
            ));
        }
        let id = new_id(VOLUME_PREFIX);
        let description = Description::new(new.tags.clone(), source.map(str::to_owned));
        let _lock = self.io(self.store.lock())?;
        self.io(self.store.add(&id, &description, size_gib * GIB))?;
        self.describe(&VolumeId::new(&id), deadline)?
            .ok_or_else(|| not_found(&id))
    }

    fn delete(&self, id: &VolumeId, _: Deadline) -> CloudResult<()> {
        self.locked(id.as_str(), |_| {
            self.require_free(id)?;
            self.io(self.store.remove(id.as_str()))
        })
    }

    fn resize(&self, id: &VolumeId, size_gib: u64, _: Deadline) -> CloudResult<()> {
        self.locked(id.as_str(), |_| {
            let image = self.image(id);
            let bytes = size_gib.max(self.size_gib(id.as_str())?) * GIB;
            let file = self.io(File::options().write(true).open(&image))?;
            self.io(file.set_len(bytes))?;
            if let Some(device) = loop_device::of(&image) {
                self.io(loop_device::adopt_new_size(&device))?;
            }
            Ok(())
        })
    }
}
