//! Amazon EBS, through the EC2 API.

mod client;
mod cloud_config;
mod credentials;
mod device_names;
mod dry_run;
pub mod endpoint;
pub mod faults;
mod groups;
mod imds;
mod new_volume;
pub mod query;
pub mod replies;
mod settings;
mod volume_types;
pub mod xml;

use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use self::client::Client;
use self::endpoint::EC2;
pub use self::endpoint::{check_region, is_meant};
use self::query::Query;
use self::settings::AwsSettings;
use self::xml::Element;
use super::{
    Among, AttachmentState, Change, CloudError, CloudResult, CloudSettings, DeviceHint, Fault,
    Instance, InstanceGroup, InstanceQuery, NewVolume, Node, Page, Provider, SignIn, Snapshot,
    TagFilter, TagLimits, Tags, Volume, VolumeOptions, dmi,
};
use crate::clock::Deadline;
use crate::error::Result;
use crate::files::Lock;

/// EC2 takes 200 filter values in one call.
const NAMES_PER_CALL: usize = 150;
/// How long a member of a group is given to learn its lifecycle state.
const LIFECYCLE_GRACE: Duration = Duration::from_secs(10);

pub struct Aws {
    client: Client,
    /// Held to the end of the run, so that other runs, and a retry of a stuck attachment, use other names.
    device_names: Mutex<Vec<Lock>>,
    /// When this instance's tags first showed that it is in an Auto Scaling group.
    seen_in_group: OnceLock<Instant>,
}

fn ec2(action: &'static str) -> Query {
    Query::new(EC2, action)
}

fn unless_missing<T>(result: CloudResult<T>) -> CloudResult<Option<T>> {
    match result {
        Err(error) if error.fault() == Fault::NotFound => Ok(None),
        Err(error) if error.code().ends_with(".Malformed") => Err(error.with_fault(Fault::Usage)),
        other => other.map(Some),
    }
}

/// A node name is often the private DNS name without its domain.
fn private_dns_name(host: &str, region: &str) -> String {
    match region {
        _ if host.contains('.') => host.into(),
        "us-east-1" => format!("{host}.ec2.internal"),
        _ => format!("{host}.{region}.compute.internal"),
    }
}

impl Aws {
    pub fn new(flags: &CloudSettings) -> Result<Self> {
        Ok(Self {
            client: Client::new(AwsSettings::load(flags)?)?,
            device_names: Mutex::default(),
            seen_in_group: OnceLock::new(),
        })
    }

    fn act(&self, query: Query, deadline: Deadline) -> CloudResult<()> {
        self.client.query(&query, deadline).map(drop)
    }

    fn read_instance<T>(
        &self,
        id: &str,
        deadline: Deadline,
        read: impl Fn(&Element) -> T,
    ) -> CloudResult<Option<T>> {
        let page = unless_missing(
            self.client
                .query(&ec2("DescribeInstances").with("InstanceId.1", id), deadline),
        )?;
        Ok(page.and_then(|page| {
            replies::instance_items(&page)
                .find(|item| item.text("instanceId") == id)
                .map(read)
        }))
    }

    fn list_instances(&self, query: Query, deadline: Deadline) -> CloudResult<Vec<Instance>> {
        self.client.pages(query, deadline, |page| {
            replies::instance_items(page)
                .map(replies::instance)
                .collect()
        })
    }
}

impl Provider for Aws {
    fn node(&self, deadline: Deadline) -> CloudResult<Node> {
        let identity = self.client.imds.identity(deadline)?;
        Ok(Node {
            id: identity.instance_id,
            zone: identity.availability_zone,
            private_ip: identity.private_ip,
        })
    }

    fn node_tags(&self, _wanted: &[String], deadline: Deadline) -> CloudResult<Tags> {
        // A new instance can be unknown to the API for a while, which is as good as untagged.
        let tags = self
            .read_instance(&self.node(deadline)?.id, deadline, replies::tags)?
            .unwrap_or_default();
        if tags.contains_key("aws:autoscaling:groupName") {
            self.seen_in_group.get_or_init(Instant::now);
        }
        Ok(tags)
    }

    fn standby_reason(&self, deadline: Deadline) -> CloudResult<Option<String>> {
        let state = self
            .client
            .imds
            .get("meta-data/autoscaling/target-lifecycle-state", deadline)?;
        if state.is_none()
            && self
                .seen_in_group
                .get()
                .is_some_and(|since| since.elapsed() < LIFECYCLE_GRACE)
        {
            return Ok(Some(
                "Auto Scaling has not said yet whether this instance is in service".into(),
            ));
        }
        let held_back =
            state.filter(|state| state.starts_with("Warmed:") || state.starts_with("Terminated"));
        Ok(held_back.map(|state| {
            format!(
                "Auto Scaling has this instance in {}, not InService",
                state.trim()
            )
        }))
    }

    fn sign_in(&self, deadline: Deadline) -> CloudResult<SignIn> {
        dry_run::sign_in(self, deadline)
    }

    fn rehearse(&self, change: Change<'_>, deadline: Deadline) -> CloudResult<()> {
        dry_run::rehearse(self, change, deadline)
    }

    fn region(&self, deadline: Deadline) -> CloudResult<Option<String>> {
        self.client.region(deadline).map(Some)
    }

    fn cluster_name(&self) -> Option<String> {
        self.client.settings.kubernetes.cluster.clone()
    }

    fn default_zone(&self) -> Option<String> {
        self.client.settings.kubernetes.zone.clone()
    }

    fn instances(
        &self,
        query: InstanceQuery<'_>,
        deadline: Deadline,
    ) -> CloudResult<Vec<Instance>> {
        let describe = || ec2("DescribeInstances");
        let mut found = Vec::new();
        match query {
            InstanceQuery::Tagged(tags) => {
                let running = describe()
                    .with_tag_filters(tags)
                    .with_filter("instance-state-name", &["running"]);
                found = self.list_instances(running, deadline)?;
                found.retain(|instance| TagFilter::all_match(tags, &instance.tags));
            }
            // Filters, unlike a list of IDs, pass over instances that do not exist.
            InstanceQuery::Named(names) => {
                let (ids, hosts): (Vec<_>, Vec<_>) = names
                    .iter()
                    .partition(|name| name.starts_with("i-") && !name.contains('.'));
                let region = self.client.region(deadline)?;
                let hosts = hosts
                    .into_iter()
                    .map(|host| private_dns_name(host, &region))
                    .collect();
                let ids: Vec<String> = ids.into_iter().cloned().collect();
                for (filter, values) in [("instance-id", ids), ("private-dns-name", hosts)] {
                    for some in values.chunks(NAMES_PER_CALL) {
                        found.extend(
                            self.list_instances(describe().with_filter(filter, some), deadline)?,
                        );
                    }
                }
                found.retain(|instance| instance.state != "terminated");
            }
        }
        Ok(found)
    }

    fn volumes(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>> {
        let query = ec2("DescribeVolumes").with_tag_filters(tags);
        let mut volumes = self
            .client
            .pages(query, deadline, |page| replies::volumes_tagged(page, tags))?;
        // Pages are no snapshot: one volume can turn up on two of them.
        volumes.sort_unstable_by(|a, b| a.id.cmp(&b.id));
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
            .with("MaxResults", client::PAGE_SIZE);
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
            complete: page.string("nextToken").is_none(),
        })
    }

    fn volume(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Volume>> {
        let page = unless_missing(
            self.client
                .query(&ec2("DescribeVolumes").with("VolumeId.1", id), deadline),
        )?;
        let page = page.unwrap_or_default();
        page.items("volumeSet")
            .iter()
            .find(|item| item.text("volumeId") == id)
            .map(replies::volume)
            .transpose()
    }

    fn is_root_disk(&self, volume: &Volume, deadline: Deadline) -> CloudResult<bool> {
        let Some(attachment) = volume.attachments.first() else {
            return Ok(false);
        };
        let Some(device) = &attachment.device else {
            return Ok(false);
        };
        let named_like_root = device_names::is_root_name(device);
        // Only when the two signs of a root disk disagree is the instance asked.
        if named_like_root == attachment.deleted_on_termination {
            return Ok(named_like_root);
        }
        let root = self
            .read_instance(&attachment.instance, deadline, |item| {
                item.string("rootDeviceName")
            })?
            .flatten();
        Ok(root.map_or(named_like_root, |root| {
            device.trim_end_matches('1') == root.trim_end_matches('1')
        }))
    }

    fn attach(&self, volume: &str, instance: &str, deadline: Deadline) -> CloudResult<()> {
        let attach = ec2("AttachVolume")
            .with("VolumeId", volume)
            .with("InstanceId", instance);
        let mut refusal = CloudError::new(
            Fault::Rejected,
            "AttachVolume",
            "every device name is in use",
        );
        for name in device_names::candidates(volume) {
            // Xen's driver can hold on to a name that EC2 counts as free.
            if Path::new("/sys/block").join(&name).exists() {
                continue;
            }
            // Without a lock directory, as on a laptop, EC2's refusal is enough.
            let lock = match Lock::try_take(&format!("device-{name}")) {
                Ok(None) => continue,
                taken => taken.ok().flatten(),
            };
            let result = self.act(
                attach.clone().with("Device", format!("/dev/{name}")),
                deadline,
            );
            let name_refused = result
                .as_ref()
                .is_err_and(|error| device_names::is_refusal(error.code(), error.message()));
            if result.is_ok() || name_refused {
                self.device_names
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .extend(lock);
            }
            match result {
                Err(error) if name_refused => refusal = error,
                done => return done,
            }
            log::debug!("the device name /dev/{name} is taken; trying the next");
        }
        Err(refusal.with_fix("Detach a volume from this instance"))
    }

    fn detach(
        &self,
        volume: &str,
        instance: &str,
        force: bool,
        deadline: Deadline,
    ) -> CloudResult<()> {
        let detach = ec2("DetachVolume")
            .with("VolumeId", volume)
            .with("InstanceId", instance);
        self.act(
            detach.with_optional("Force", force.then_some(true)),
            deadline,
        )
    }

    fn shows_serials(&self) -> bool {
        !dmi::is_ec2_on_xen()
    }

    fn device_hint(&self, volume: &Volume, instance: &str, _trust_name: bool) -> DeviceHint {
        // Until EC2 says "attached", a device of that name may be a leftover of another volume.
        let attachment = volume
            .attachment_to(instance)
            .filter(|found| found.state == AttachmentState::Attached);
        let path = attachment.and_then(|found| device_names::on_xen(found.device.as_ref()?));
        path.filter(|_| !self.shows_serials())
            .map_or(DeviceHint::None, |path| DeviceHint::Name {
                path,
                may_format: true,
            })
    }

    fn check_options(&self, options: &VolumeOptions) -> CloudResult<()> {
        volume_types::check(options)
            .map_err(|what| CloudError::new(Fault::Usage, "the new volume", what))
    }

    fn prepare_create(&self, new: &mut NewVolume, deadline: Deadline) -> CloudResult<()> {
        new_volume::prepare(self, new, deadline)
    }

    fn zones(&self, deadline: Deadline) -> CloudResult<Vec<String>> {
        let reply = self
            .client
            .query(&ec2("DescribeAvailabilityZones"), deadline)?;
        Ok(reply
            .items("availabilityZoneInfo")
            .iter()
            .filter_map(|zone| zone.string("zoneName"))
            .collect())
    }

    fn has_create_tokens(&self) -> bool {
        true
    }

    fn create(&self, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
        new_volume::create(self, new, deadline)
    }

    fn delete(&self, volume: &str, deadline: Deadline) -> CloudResult<()> {
        self.act(ec2("DeleteVolume").with("VolumeId", volume), deadline)
    }

    fn resize(&self, volume: &str, size_gib: u64, deadline: Deadline) -> CloudResult<()> {
        self.act(
            ec2("ModifyVolume")
                .with("VolumeId", volume)
                .with("Size", size_gib),
            deadline,
        )
    }

    fn resize_failure(
        &self,
        volume: &str,
        size_gib: u64,
        deadline: Deadline,
    ) -> CloudResult<Option<String>> {
        let reply = self.client.query(
            &ec2("DescribeVolumesModifications").with("VolumeId.1", volume),
            deadline,
        )?;
        let latest = reply
            .items("volumeModificationSet")
            .iter()
            .max_by_key(|change| change.time("startTime"));
        let failed = latest.filter(|it| {
            it.text("modificationState") == "failed" && it.parsed("targetSize") == Some(size_gib)
        });
        Ok(failed.map(|change| {
            change
                .string("statusMessage")
                .unwrap_or_else(|| "EC2 gives no reason".into())
        }))
    }

    fn tag_limits(&self) -> TagLimits {
        TagLimits {
            count: 50,
            key_chars: 128,
        }
    }

    fn set_tags(&self, volume: &str, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
        self.act(
            ec2("CreateTags")
                .with("ResourceId.1", volume)
                .with_tags("Tag", tags),
            deadline,
        )
    }

    fn remove_tags(&self, volume: &str, keys: &[String], deadline: Deadline) -> CloudResult<()> {
        let delete = ec2("DeleteTags").with("ResourceId.1", volume);
        // With no key at all, EC2 would delete every tag.
        if keys.is_empty() {
            return Ok(());
        }
        self.act(
            keys.iter().zip(1..).fold(delete, |query, (key, number)| {
                query.with(format!("Tag.{number}.Key"), key)
            }),
            deadline,
        )
    }

    fn create_snapshot(
        &self,
        volume: &str,
        tags: &Tags,
        deadline: Deadline,
    ) -> CloudResult<Snapshot> {
        replies::snapshot(
            &self.client.query(
                &ec2("CreateSnapshot")
                    .with("VolumeId", volume)
                    .tagging("snapshot", tags),
                deadline,
            )?,
        )
    }

    fn snapshots(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Snapshot>> {
        let own = ec2("DescribeSnapshots")
            .with("Owner.1", "self")
            .with_tag_filters(tags);
        let mut snapshots: Vec<Snapshot> = self.client.pages(own, deadline, |page| {
            page.items("snapshotSet")
                .iter()
                .map(replies::snapshot)
                .collect()
        })?;
        snapshots.retain(|snapshot| TagFilter::all_match(tags, &snapshot.tags));
        Ok(snapshots)
    }

    fn snapshot(&self, id: &str, deadline: Deadline) -> CloudResult<Option<Snapshot>> {
        let page = unless_missing(
            self.client
                .query(&ec2("DescribeSnapshots").with("SnapshotId.1", id), deadline),
        )?;
        page.unwrap_or_default()
            .items("snapshotSet")
            .first()
            .map(replies::snapshot)
            .transpose()
    }

    fn delete_snapshot(&self, id: &str, deadline: Deadline) -> CloudResult<()> {
        self.act(ec2("DeleteSnapshot").with("SnapshotId", id), deadline)
    }

    fn group_of(&self, instance: &str, deadline: Deadline) -> CloudResult<Option<String>> {
        groups::name_of(&self.client, instance, deadline)
    }

    fn group(&self, name: &str, deadline: Deadline) -> CloudResult<Option<InstanceGroup>> {
        groups::describe(&self.client, name, deadline)
    }

    fn resize_group(&self, name: &str, size: u32, deadline: Deadline) -> CloudResult<()> {
        groups::resize(&self.client, name, size, deadline)
    }
}
