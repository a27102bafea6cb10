//! Finding disks: by label in every zone, by number and by name.

use std::sync::{MutexGuard, PoisonError};

use serde_json::Value;

use super::Gce;
use super::lists::{Query, Silence, identity_filter, label_filter};
use super::names::scope_of;
use super::replies::{self, text};
use crate::clock::Deadline;
use crate::cloud::transport::rest::if_found;
use crate::cloud::{CloudError, CloudResult, Fault, Node, Page, TagFilter, Tags, Volume};
use crate::identity::VolumeId;

pub(super) const GET: &str = "disks.get";

fn query(filter: &str) -> Query<'_> {
    Query {
        action: "disks.aggregatedList",
        collection: "aggregated/disks",
        filter,
        page_size: 500,
    }
}

impl Gce {
    /// The disks with these tags, as far as their zones answer. Their attachments are not confirmed yet.
    pub(super) fn disks_with(
        &self,
        tags: &[TagFilter],
        deadline: Deadline,
    ) -> CloudResult<(Vec<Volume>, Silence)> {
        let Some(filter) = label_filter(tags)? else {
            return Ok((Vec::new(), Silence::default()));
        };
        self.disks_where(
            &filter,
            &|volume| TagFilter::all_match(tags, &volume.tags),
            deadline,
        )
    }

    pub(super) fn first_disks_with(
        &self,
        tags: &[TagFilter],
        deadline: Deadline,
    ) -> CloudResult<Page> {
        let (mut volumes, mut is_complete) = (Vec::new(), true);
        if let Some(filter) = label_filter(tags)? {
            let node = self.api.node_if_any(deadline)?;
            let mut keep = |disk: &Value| {
                self.read_disk(disk, node.as_ref())
                    .map(|volume| volumes.push(volume))
            };
            is_complete = self.api.first_page(&query(&filter), &mut keep, deadline)?;
        }
        volumes.retain(|volume| TagFilter::all_match(tags, &volume.tags));
        Ok(Page {
            volumes,
            is_complete,
        })
    }

    fn disks_where(
        &self,
        filter: &str,
        is_wanted: &dyn Fn(&Volume) -> bool,
        deadline: Deadline,
    ) -> CloudResult<(Vec<Volume>, Silence)> {
        let node = self.api.node_if_any(deadline)?;
        self.api.list(&query(filter), deadline, &|disk| {
            Ok(Some(self.read_disk(disk, node.as_ref())?).filter(is_wanted))
        })
    }

    /// Also notes where the disk is, so that a later call needs no list.
    pub(super) fn read_disk(&self, disk: &Value, node: Option<&Node>) -> CloudResult<Volume> {
        let volume = replies::volume(disk, node)?;
        self.scopes()
            .insert(volume.id.to_string(), scope_of(text(disk, "selfLink")));
        Ok(volume)
    }

    /// `id` is a number or a name.
    pub(super) fn find_disk(
        &self,
        id: &VolumeId,
        deadline: Deadline,
    ) -> CloudResult<Option<Volume>> {
        let Some(path) = self.known_path(id) else {
            return self.search_for(id.as_str(), deadline);
        };
        match if_found(self.api.get(GET, &path, deadline))? {
            Some(disk) => self
                .read_disk(&disk, self.api.node_if_any(deadline)?.as_ref())
                .map(Some),
            None => Ok(None),
        }
    }

    /// The path of a disk, which ends in its number.
    pub(super) fn disk_path(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<String> {
        if let Some(path) = self.known_path(id) {
            return Ok(path);
        }
        self.search_for(id.as_str(), deadline)?
            .and_then(|volume| self.known_path(&volume.id))
            .ok_or_else(|| CloudError::new(Fault::NotFound, GET, format!("there is no disk {id}")))
    }

    pub(super) fn known_path(&self, id: &VolumeId) -> Option<String> {
        Some(format!("{}/disks/{id}", self.scopes().get(id.as_str())?))
    }

    fn scopes(&self) -> MutexGuard<'_, Tags> {
        self.scopes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn search_for(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Volume>> {
        let mut found = self.disks_called(id, deadline)?;
        if found.len() < 2 {
            return Ok(found.pop());
        }
        let all = Vec::from_iter(
            found
                .iter()
                .map(|disk| format!("{} in {}", disk.id, disk.zone)),
        );
        let what = format!("{id} is the name of {}", all.join(" and of "));
        Err(CloudError::usage(GET, what).with_fix("Give the number of one"))
    }

    /// A number is one disk's, but each zone can have a disk of one name.
    pub(super) fn disks_called(&self, id: &str, deadline: Deadline) -> CloudResult<Vec<Volume>> {
        let Some(filter) = identity_filter(id) else {
            return Ok(Vec::new());
        };
        let is_it =
            |volume: &Volume| volume.id.as_str() == id || volume.name.as_deref() == Some(id);
        let (mut found, silence) = self.disks_where(&filter, &is_it, deadline)?;
        // A zone that is silent may have the disk that is meant, unless there is one where the node is.
        let zone = self.zone_of_names(deadline)?;
        let is_sure = |disk: &Volume| disk.id.as_str() == id || zone.as_ref() == Some(&disk.zone);
        if !found.iter().any(is_sure) {
            silence.refuse()?;
            if let (Some(_), Some(other)) = (&zone, found.first()) {
                self.warned_of_namesake.get_or_init(|| {
                    log::warn!(
                        "on a node, a name means a disk in its zone; the {id} in {} goes by its number, {}",
                        other.zone,
                        other.id
                    );
                });
            }
        }
        found.retain(|disk| zone.is_none() || is_sure(disk));
        Ok(found)
    }

    /// On a node a name means a disk of its zone, unless `--region` leaves that out. Any other is another service's.
    pub(super) fn zone_of_names(&self, deadline: Deadline) -> CloudResult<Option<String>> {
        let zone = self.api.node_if_any(deadline)?.map(|node| node.zone);
        Ok(zone.filter(|zone| self.api.covers(zone)))
    }
}
