//! Standard snapshots, which outlast their disk and its zone. As with a disk, the ID is the number.

use std::cell::RefCell;
use std::time::Duration;

use serde_json::{Value, json};

use super::faults::{NOT_READY, TOO_OFTEN, has_code};
use super::links::Link;
use super::lists::{Query, label_filter};
use super::names::{LABELS, is_in_region, is_name, is_number, last_part, region_of, scope_of};
use super::operations::{accepted, watch};
use super::replies::text;
use super::{Gce, replies};
use crate::clock::Deadline;
use crate::cloud::transport::rest::{Call, if_found};
use crate::cloud::{
    CloudError, CloudResult, Fault, Progress, Snapshot, Snapshots, TagFilter, Tags,
};
use crate::identity::VolumeId;
use crate::wait::Polling;

const COLLECTION: &str = "global/snapshots";
const INSERT: &str = "snapshots.insert";
const GET: &str = "snapshots.get";
const SOURCE: &str = "sourceDisk";
/// File systems may be frozen while a snapshot is awaited.
const POLLING: Polling = Polling::Every(Duration::from_millis(100));
/// The operation is looked at only to learn of a failure, and so less often than the snapshot.
const LOOKS_FOR_EACH_OPERATION: u32 = 4;

pub(super) fn path(id: &str) -> CloudResult<String> {
    if !is_number(id) && !is_name(id) {
        return Err(CloudError::new(
            Fault::NotFound,
            GET,
            format!("there is no snapshot {id}"),
        ));
    }
    Ok(format!("{COLLECTION}/{id}"))
}

impl Snapshots for Gce {
    fn create(&self, volume: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<Snapshot> {
        self.take(volume, tags, deadline).map_err(|error| {
            if !has_code(&error, TOO_OFTEN) {
                return error;
            }
            // Each try would freeze the service again, for up to an hour.
            let fix = "Google takes six snapshots of a disk in an hour. Try again later";
            error.with_fault(Fault::Rejected).with_fix(fix)
        })
    }

    fn set_tags(&self, id: &str, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
        self.relabel("snapshots", &path(id)?, tags, &[], deadline)
    }

    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        self.snapshots_where("", tags, &|_| true, deadline)
    }

    fn of_volumes(&self, volumes: &[VolumeId], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        self.snapshots_of(volumes, &[], deadline)
    }

    fn of_volumes_with(
        &self,
        volumes: &[VolumeId],
        tag: &TagFilter,
        deadline: Deadline,
    ) -> CloudResult<Vec<Snapshot>> {
        self.snapshots_of(volumes, std::slice::from_ref(tag), deadline)
    }

    fn of_name(
        &self,
        name: &VolumeId,
        zone: Option<&str>,
        tags: &[TagFilter],
        deadline: Deadline,
    ) -> CloudResult<Vec<Snapshot>> {
        let zone = zone.map(str::to_owned).or(self.zone_of_names(deadline)?);
        let places = RefCell::new(Vec::new());
        let is_source = |link: &str| {
            let place = scope_of(link);
            let is_meant = last_part(link) == name.as_str()
                && self.api.covers(&place)
                && zone
                    .as_ref()
                    .is_none_or(|zone| is_in_region(zone, last_part(&place)));
            if is_meant && !places.borrow().contains(&place) {
                places.borrow_mut().push(place);
            }
            is_meant
        };
        let found = self.snapshots_where("", tags, &is_source, deadline)?;
        if let (None, [one, other, ..]) = (&zone, &places.borrow()[..]) {
            let what = format!("{name} was the name of a disk in {one}, and of one in {other}");
            return Err(CloudError::usage(GET, what).with_fix("Give the zone of one as --region"));
        }
        Ok(found)
    }

    fn describe(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Snapshot>> {
        let found = self.find_snapshot(id, deadline)?;
        found.map(|raw| self.read_snapshot(&raw)).transpose()
    }

    /// One that is being uploaded or deleted is waited for. One that a disk is being made from is not.
    fn delete(&self, id: &str, deadline: Deadline) -> CloudResult<()> {
        match self.api.change(
            Call::new("snapshots.delete", "DELETE", &path(id)?),
            deadline,
        ) {
            Err(error) if has_code(&error, NOT_READY) => {
                match Snapshots::describe(self, id, deadline)? {
                    Some(snapshot) if snapshot.is_usable() => {
                        Err(error.with_fault(Fault::Conflict))
                    }
                    _ => Err(error),
                }
            }
            answer => answer,
        }
    }
}

impl Gce {
    pub(super) fn find_snapshot(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Value>> {
        if_found(path(id).and_then(|path| self.api.get(GET, &path, deadline)))
    }

    /// A zone as `--region` stands for its whole region here, since that is the way past a dead zone.
    fn read_snapshot(&self, raw: &Value) -> CloudResult<Snapshot> {
        let (mut snapshot, place) = (replies::snapshot(raw)?, scope_of(text(raw, SOURCE)));
        if let Some(kept) = &self.api.region {
            snapshot.is_from_afar = place != "global" && !is_in_region(&place, region_of(kept));
        }
        Ok(snapshot)
    }

    /// The point in time is fixed once the snapshot is `UPLOADING`. Its operation ends only after the upload.
    fn take(&self, volume: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<Snapshot> {
        let name = format!("volinit-{:016x}", fastrand::u64(..));
        let mut body = json!({ "labels": LABELS.spell(tags)? });
        body["name"] = name.as_str().into();
        let source = self.disk_path(volume, deadline)?;
        let reply = self.api.post_with_link(
            INSERT,
            COLLECTION,
            body,
            &Link::new(SOURCE, &source),
            deadline,
        )?;
        let operation = accepted(INSERT, &reply)?;

        let (mut seen, mut looks, mut has_failed) = (None, 0, false);
        let watched = watch(INSERT, POLLING, deadline, &mut |deadline| {
            seen = Snapshots::describe(self, &name, deadline)?;
            if seen
                .as_ref()
                .is_some_and(|snapshot| snapshot.status != "creating")
            {
                return Ok(Progress::Done);
            }
            looks += 1;
            if looks % LOOKS_FOR_EACH_OPERATION == 0
                && let Progress::Failed(error) = self.api.progress(&operation, deadline)?
            {
                has_failed = true;
                return Ok(Progress::Failed(error));
            }
            Ok(Progress::UnderWay)
        });
        match (watched, seen) {
            (Ok(()), Some(snapshot)) if snapshot.volume_id.as_str() == last_part(&source) => {
                Ok(snapshot)
            }
            (Ok(()), _) => Err(unusable(&name, "is of another disk")),
            (Err(error), _) if has_failed || error.fault() != Fault::Transient => Err(error),
            (Err(error), _) => {
                let why = format!(
                    "was not seen to be taken, and may be inconsistent: {}",
                    error.message()
                );
                Err(unusable(&name, &why))
            }
        }
    }

    fn snapshots_of(
        &self,
        volumes: &[VolumeId],
        tags: &[TagFilter],
        deadline: Deadline,
    ) -> CloudResult<Vec<Snapshot>> {
        let mut all = Vec::new();
        for id in volumes.iter().filter(|id| is_number(id.as_str())) {
            let mut found = self.snapshots_where(
                &format!("(sourceDiskId = \"{id}\")"),
                tags,
                &|_| true,
                deadline,
            )?;
            found.retain(|snapshot| snapshot.volume_id == *id);
            all.append(&mut found);
        }
        Ok(all)
    }

    /// `is_source` is asked about the link to each one's disk.
    fn snapshots_where(
        &self,
        term: &str,
        tags: &[TagFilter],
        is_source: &dyn Fn(&str) -> bool,
        deadline: Deadline,
    ) -> CloudResult<Vec<Snapshot>> {
        let Some(filter) = label_filter(tags)? else {
            return Ok(Vec::new());
        };
        let query = Query {
            action: "snapshots.list",
            collection: COLLECTION,
            filter: &(filter + term),
            page_size: 500,
        };
        let (snapshots, silence) = self.api.list(&query, deadline, &|raw| {
            Ok(Some(self.read_snapshot(raw)?).filter(|snapshot| {
                TagFilter::all_match(tags, &snapshot.tags) && is_source(text(raw, SOURCE))
            }))
        })?;
        silence.refuse().map(|()| snapshots)
    }
}

/// The fault is one that is never retried, since a retry would make a second snapshot.
fn unusable(name: &str, why: &str) -> CloudError {
    CloudError::rejected(INSERT, format!("snapshot {name} {why}")).with_fix("Delete it and retry")
}
