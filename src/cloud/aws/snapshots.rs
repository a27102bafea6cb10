//! EBS snapshots.

use super::client::{Client, PAGE_SIZE};
use super::query::{Query, ec2};
use super::{faults, replies, volumes};
use crate::clock::Deadline;
use crate::cloud::{CloudResult, Snapshot, Snapshots, TagFilter, Tags};
use crate::identity::VolumeId;

const MOST_FILTER_VALUES: usize = 200;

fn taken_of(
    client: &Client,
    volumes: &[VolumeId],
    tags: &[TagFilter],
    deadline: Deadline,
) -> CloudResult<Vec<Snapshot>> {
    let mut snapshots = Vec::new();
    for batch in volumes.chunks(MOST_FILTER_VALUES - tags.len()) {
        let query = ec2("DescribeSnapshots")
            .with("Owner.1", "self")
            .with_tag_filters(tags)
            .with_filter(
                "volume-id",
                &Vec::from_iter(batch.iter().map(VolumeId::as_str)),
            );
        snapshots.extend(client.pages(query, PAGE_SIZE, deadline, replies::snapshots)?);
    }
    Ok(snapshots)
}

impl Snapshots for Client {
    fn create(&self, volume: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<Snapshot> {
        let query = create_query(volume, tags);
        replies::snapshot(&self.query(&query, deadline)?)
    }

    fn most_exclusions(&self) -> Option<usize> {
        Some(40)
    }

    fn create_together(
        &self,
        instance: &str,
        excluded: &[VolumeId],
        tags: &Tags,
        deadline: Deadline,
    ) -> CloudResult<Vec<Snapshot>> {
        let query = create_together_query(instance, excluded, tags);
        replies::snapshots(&self.query(&query, deadline)?)
    }

    fn set_tags(&self, id: &str, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
        self.act(&volumes::set_tags_query(id, tags), deadline)
    }

    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        let query = ec2("DescribeSnapshots")
            .with("Owner.1", "self")
            .with_tag_filters(tags);
        let mut snapshots = self.pages(query, PAGE_SIZE, deadline, replies::snapshots)?;
        snapshots.retain(|snapshot| TagFilter::all_match(tags, &snapshot.tags));
        Ok(snapshots)
    }

    fn of_volumes(&self, volumes: &[VolumeId], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        taken_of(self, volumes, &[], deadline)
    }

    fn of_volumes_with(
        &self,
        volumes: &[VolumeId],
        tag: &TagFilter,
        deadline: Deadline,
    ) -> CloudResult<Vec<Snapshot>> {
        taken_of(self, volumes, std::slice::from_ref(tag), deadline)
    }

    fn describe(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Snapshot>> {
        let page =
            self.query_by_id(&ec2("DescribeSnapshots").with("SnapshotId.1", id), deadline)?;
        Ok(replies::snapshots(&page)?.into_iter().next())
    }

    fn delete(&self, id: &str, deadline: Deadline) -> CloudResult<()> {
        let is_gone = || Ok(self.describe(id, deadline)?.is_none());
        self.act(&delete_query(id), deadline)
            .map_err(|error| faults::unless_gone(error, &is_gone))
    }
}

pub(super) fn create_query(volume: &VolumeId, tags: &Tags) -> Query {
    ec2("CreateSnapshot")
        .with("VolumeId", volume)
        .tagging("snapshot", tags)
}

pub(super) fn create_together_query(instance: &str, excluded: &[VolumeId], tags: &Tags) -> Query {
    ec2("CreateSnapshots")
        .with("InstanceSpecification.InstanceId", instance)
        .with("InstanceSpecification.ExcludeBootVolume", true)
        .with_list("InstanceSpecification.ExcludeDataVolumeId", excluded)
        .with("CopyTagsFromSource", "volume")
        .tagging("snapshot", tags)
}

pub(super) fn delete_query(id: &str) -> Query {
    ec2("DeleteSnapshot").with("SnapshotId", id)
}
