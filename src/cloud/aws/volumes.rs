//! Finding, attaching and tagging EBS volumes.

use std::path::Path;

use super::client::PAGE_SIZE;
use super::query::{Query, ec2};
use super::{Aws, device_names, instances, replies};
use crate::clock::Deadline;
use crate::cloud::{
    Among, CloudError, CloudResult, DetachMode, Operation, Page, TagFilter, Tags, Volume, Volumes,
};
use crate::files::{Lock, LockError};
use crate::identity::VolumeId;
use crate::order::Order;

impl Volumes for Aws {
    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>> {
        let query = ec2("DescribeVolumes").with_tag_filters(tags);
        let mut volumes = self.client.pages(query, PAGE_SIZE, deadline, |page| {
            replies::volumes_tagged(page, tags)
        })?;
        // The list can change between two pages, so one volume can turn up on both.
        volumes.order_by(|a, b| a.id.cmp(&b.id));
        volumes.dedup_by(|a, b| a.id == b.id);
        Ok(volumes)
    }

    fn first_page(
        &self,
        tags: &[TagFilter],
        among: Among<'_>,
        deadline: Deadline,
    ) -> CloudResult<Page> {
        let query = ec2("DescribeVolumes")
            .with_tag_filters(tags)
            .with("MaxResults", PAGE_SIZE);
        let query = match among {
            Among::All => query,
            Among::AttachedTo(instance) => query.with_filter("attachment.instance-id", &[instance]),
            Among::FreeIn(zone) => query
                .with_filter("availability-zone", &[zone])
                .with_filter("status", &["available"]),
        };
        let page = self.client.query(&query, deadline)?;
        Ok(Page {
            volumes: replies::volumes_tagged(&page, tags)?,
            is_complete: page.string("nextToken").is_none(),
        })
    }

    fn describe(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<Volume>> {
        let page = self
            .client
            .query_by_id(&ec2("DescribeVolumes").with("VolumeId.1", id), deadline)?;
        match page
            .items("volumeSet")
            .iter()
            .find(|item| item.text("volumeId") == id.as_str())
        {
            Some(item) => replies::volume(item).map(Some),
            None => Ok(None),
        }
    }

    fn is_root_disk(&self, volume: &Volume, deadline: Deadline) -> CloudResult<bool> {
        let Some(attachment) = volume.attachments.first() else {
            return Ok(false);
        };
        let Some(device) = &attachment.device else {
            return Ok(false);
        };
        let is_named_like_root = device_names::is_root_name(device);
        // The instance is asked only when the two signs of a root disk disagree.
        if is_named_like_root == attachment.deleted_on_termination {
            return Ok(is_named_like_root);
        }
        let root = instances::read_one(&self.client, &attachment.instance, deadline, |item| {
            item.string("rootDeviceName")
        })?;
        match root.flatten() {
            Some(root) => Ok(device.trim_end_matches('1') == root.trim_end_matches('1')),
            None => Ok(is_named_like_root),
        }
    }

    /// Tries one device name after another, until EC2 takes one or refuses for another reason.
    fn attach(
        &self,
        id: &VolumeId,
        instance: &str,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>> {
        let mut refusal = CloudError::rejected("AttachVolume", "every device name is in use");
        for name in device_names::candidates(id.as_str()) {
            // Xen's driver can hold on to a name that EC2 counts as free.
            if Path::new("/sys/block").join(&name).exists() {
                continue;
            }
            let lock = match Lock::try_take(&format!("device-{name}")) {
                Ok(lock) => Some(lock),
                Err(LockError::Held) => continue,
                // The lock only saves calls: EC2 refuses a name that is in use.
                Err(LockError::Unusable(_)) => None,
            };
            match self
                .client
                .act(&attach_query(id, instance, &name), deadline)
            {
                Ok(()) => {
                    self.device_names.note_accepted(id, lock);
                    return Ok(None);
                }
                Err(error) if device_names::is_refusal(error.code(), error.message()) => {
                    log::debug!("the device name /dev/{name} is taken; trying the next");
                    self.device_names.note_refused(lock);
                    refusal = error;
                }
                Err(error) => return Err(error),
            }
        }
        Err(refusal.with_fix("Detach a volume from this instance"))
    }

    fn detach(
        &self,
        id: &VolumeId,
        instance: &str,
        mode: DetachMode,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>> {
        self.device_names.note_cancelled(id);
        let mut query = detach_query(id, instance);
        if mode == DetachMode::Forced {
            query = query.with("Force", true);
        }
        self.client.act(&query, deadline)?;
        Ok(None)
    }

    fn set_tags(&self, id: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
        self.client
            .act(&set_tags_query(id.as_str(), tags), deadline)
    }

    fn remove_tags(&self, id: &VolumeId, keys: &[String], deadline: Deadline) -> CloudResult<()> {
        // With no key at all, EC2 would delete every tag.
        if keys.is_empty() {
            return Ok(());
        }
        self.client.act(&remove_tags_query(id, keys), deadline)
    }
}

pub(super) fn attach_query(id: &VolumeId, instance: &str, device_name: &str) -> Query {
    ec2("AttachVolume")
        .with("VolumeId", id)
        .with("InstanceId", instance)
        .with("Device", format!("/dev/{device_name}"))
}

pub(super) fn detach_query(id: &VolumeId, instance: &str) -> Query {
    ec2("DetachVolume")
        .with("VolumeId", id)
        .with("InstanceId", instance)
}

pub(super) fn set_tags_query(resource: &str, tags: &Tags) -> Query {
    ec2("CreateTags")
        .with("ResourceId.1", resource)
        .with_tags("Tag", tags)
}

pub(super) fn remove_tags_query(id: &VolumeId, keys: &[String]) -> Query {
    let mut query = ec2("DeleteTags").with("ResourceId.1", id);
    for (number, key) in (1..).zip(keys) {
        query = query.with(format!("Tag.{number}.Key"), key);
    }
    query
}
