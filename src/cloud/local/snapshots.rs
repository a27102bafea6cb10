//! The local provider's snapshots, which are copies of images.

use super::store::Description;
use super::{GIB, Local, new_id, not_found};
use crate::clock::Deadline;
use crate::cloud::{
    CloudResult, Snapshot, SnapshotOrigin, SnapshotState, Snapshots, TagFilter, Tags,
};
use crate::identity::VolumeId;

const PREFIX: &str = "snap-";

impl Snapshots for Local {
    fn create(&self, volume: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<Snapshot> {
        let volume = volume.as_str();
        let id = new_id(PREFIX);
        let description = Description::new(tags.clone(), Some(volume.into()));
        self.locked(volume, |_| {
            self.io(self
                .store
                .add(&id, &description, self.size_gib(volume)? * GIB))
        })?;
        self.describe(&id, deadline)?.ok_or_else(|| not_found(&id))
    }

    fn set_tags(&self, id: &str, tags: &Tags, _: Deadline) -> CloudResult<()> {
        self.locked(id, |mut description| {
            description.tags.extend(tags.clone());
            self.io(self.store.write(id, &description))
        })
    }

    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        let mut snapshots = Vec::new();
        for id in self.io(self.store.ids(PREFIX))? {
            snapshots.extend(self.describe(&id, deadline)?);
        }
        snapshots.retain(|snapshot| TagFilter::all_match(tags, &snapshot.tags));
        Ok(snapshots)
    }

    fn of_volumes(&self, volumes: &[VolumeId], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        let mut snapshots = Snapshots::list(self, &[], deadline)?;
        snapshots.retain(|snapshot| volumes.contains(&snapshot.volume_id));
        Ok(snapshots)
    }

    fn describe(&self, id: &str, _: Deadline) -> CloudResult<Option<Snapshot>> {
        let Some(description) = self.io(self.store.read(id))? else {
            return Ok(None);
        };
        Ok(Some(Snapshot {
            id: id.into(),
            size_gib: self.size_gib(id)?,
            state: SnapshotState::Completed,
            status: "completed".into(),
            progress: None,
            is_archived: false,
            is_from_afar: false,
            origin: SnapshotOrigin::Volume,
            created: description.created(),
            volume_id: VolumeId::new(description.source.unwrap_or_default()),
            tags: description.tags,
        }))
    }

    fn delete(&self, id: &str, _: Deadline) -> CloudResult<()> {
        self.locked(id, |_| self.io(self.store.remove(id)))
    }
}
