//! Disks as volumes, and the labels that they and snapshots have.

use serde_json::json;

use super::faults::{OUTDATED, has_code};
use super::names::LABELS;
use super::{Gce, replies};
use crate::clock::Deadline;
use crate::cloud::transport::rest::Call;
use crate::cloud::{
    Among, CloudResult, DetachMode, Fault, Operation, Page, Progress, TagFilter, Tags, Volume,
    Volumes,
};
use crate::identity::VolumeId;

/// How often labels are merged again at once, after another writer came first.
const QUICK_MERGES: u32 = 3;

impl Volumes for Gce {
    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>> {
        self.list_in_reach(tags, &|_| false, deadline)
    }

    fn list_in_reach(
        &self,
        tags: &[TagFilter],
        is_enough: &dyn Fn(&Volume) -> bool,
        deadline: Deadline,
    ) -> CloudResult<Vec<Volume>> {
        let (mut volumes, silence) = self.disks_with(tags, deadline)?;
        if let Err(error) = silence.refuse() {
            if !volumes.iter().any(is_enough) {
                return Err(error);
            }
            self.warned_of_silence
                .get_or_init(|| log::warn!("{error}; going on without it"));
        }
        self.confirm_attachments(&mut volumes, deadline)?;
        Ok(volumes)
    }

    fn first_page(
        &self,
        tags: &[TagFilter],
        among: Among<'_>,
        deadline: Deadline,
    ) -> CloudResult<Page> {
        if among != Among::All {
            let mut volumes = self.list(tags, deadline)?;
            volumes.retain(|volume| match among {
                Among::AttachedTo(instance) => volume.attachment_to(instance).is_some(),
                Among::FreeIn(zone) => volume.is_free() && volume.zone == zone,
                Among::All => true,
            });
            return Ok(Page {
                volumes,
                is_complete: true,
            });
        }
        let mut page = self.first_disks_with(tags, deadline)?;
        self.confirm_attachments(&mut page.volumes, deadline)?;
        Ok(page)
    }

    fn describe(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<Volume>> {
        let mut volume = self.find_disk(id, deadline)?;
        self.confirm_attachments(volume.as_mut_slice(), deadline)?;
        Ok(volume)
    }

    fn named(&self, name: &VolumeId, deadline: Deadline) -> CloudResult<Vec<Volume>> {
        let mut volumes = self.disks_called(name.as_str(), deadline)?;
        self.confirm_attachments(&mut volumes, deadline)?;
        Ok(volumes)
    }

    fn is_root_disk(&self, volume: &Volume, deadline: Deadline) -> CloudResult<bool> {
        self.is_boot_disk(volume, deadline)
    }

    fn attach(
        &self,
        id: &VolumeId,
        instance: &str,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>> {
        self.attach_disk(id, instance, deadline).map(Some)
    }

    /// Google's detach never waits for the guest, so there is nothing more to force.
    fn detach(
        &self,
        id: &VolumeId,
        instance: &str,
        _: DetachMode,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>> {
        self.detach_disk(id, instance, deadline).map(Some)
    }

    fn progress(&self, operation: &Operation, deadline: Deadline) -> CloudResult<Progress> {
        self.api.progress(operation, deadline)
    }

    fn set_tags(&self, id: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
        self.relabel("disks", &self.disk_path(id, deadline)?, tags, &[], deadline)
    }

    fn remove_tags(&self, id: &VolumeId, keys: &[String], deadline: Deadline) -> CloudResult<()> {
        self.relabel(
            "disks",
            &self.disk_path(id, deadline)?,
            &Tags::new(),
            keys,
            deadline,
        )
    }
}

impl Gce {
    /// The call replaces all labels, but only if they are still as they were read. It is made even if
    /// nothing changes, since callers try the permission so.
    pub(super) fn relabel(
        &self,
        kind: &str,
        path: &str,
        added: &Tags,
        removed: &[String],
        deadline: Deadline,
    ) -> CloudResult<()> {
        let (action, target) = (format!("{kind}.setLabels"), format!("{path}/setLabels"));
        let mut merges = 0;
        loop {
            let current = self.api.get(&format!("{kind}.get"), path, deadline)?;
            let labels = LABELS.change(&replies::labels(&current)?, added, removed)?;
            let mut body = json!({ "labels": labels });
            body["labelFingerprint"] = current["labelFingerprint"].clone();
            match self
                .api
                .change(Call::new(&action, "POST", &target).body(&body), deadline)
            {
                Err(error) if has_code(&error, OUTDATED) && merges == QUICK_MERGES => {
                    return Err(error.with_fault(Fault::Throttled));
                }
                Err(error) if has_code(&error, OUTDATED) => merges += 1,
                answer => return answer,
            }
        }
    }
}
