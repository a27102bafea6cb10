//! This instance, and the account's other ones.

use std::time::{Duration, Instant};

use super::client::Client;
use super::query::{Query, ec2};
use super::service::EC2;
use super::settings::AwsSettings;
use super::xml::Element;
use super::{Aws, endpoint, groups, replies};
use crate::clock::Deadline;
use crate::cloud::{
    Account, CloudError, CloudResult, Groups, Instance, InstanceQuery, Metadata, Node, Notice,
    TagFilter, Tags,
};

/// EC2 takes 200 filter values in one call.
const NAMES_PER_CALL: usize = 150;
/// An instance with many addresses takes 16 KiB, and 500 of them would pass the limit of a reply.
const PAGE_SIZE: u32 = 100;
/// How long a member of a group is given to learn its lifecycle state.
const LIFECYCLE_GRACE: Duration = Duration::from_secs(10);

impl Metadata for Aws {
    fn node(&self, deadline: Deadline) -> CloudResult<Node> {
        let identity = self.client.sender.imds.identity(deadline)?;
        refuse_other_region(&self.client.sender.settings, &identity.region)?;
        Ok(Node {
            id: identity.instance_id,
            zone: identity.availability_zone,
            private_ip: identity.private_ip,
        })
    }

    fn node_tags(&self, _: &[String], deadline: Deadline) -> CloudResult<Tags> {
        let id = self.node(deadline)?.id;
        // A new instance can be unknown to the API for a while.
        let Some(tags) = read_one(&self.client, &id, deadline, replies::tags)? else {
            let region = self.client.sender.region(deadline)?;
            let what = format!("EC2 in {region} does not know this instance ({id})");
            return Err(CloudError::transient("DescribeInstances", what).with_fix(
                "Check the region, the endpoint, and the account that the credentials are for",
            ));
        };
        if tags.contains_key("aws:autoscaling:groupName") {
            self.seen_in_group.get_or_init(Instant::now);
        }
        Ok(tags)
    }

    fn standby_reason(&self, deadline: Deadline) -> CloudResult<Option<String>> {
        let imds = &self.client.sender.imds;
        let is_new_member = self
            .seen_in_group
            .get()
            .is_some_and(|since| since.elapsed() < LIFECYCLE_GRACE);
        match imds.get(groups::TARGET_STATE, deadline)? {
            None if is_new_member => Ok(Some(
                "Auto Scaling has not said yet whether this instance is in service".into(),
            )),
            Some(state) if groups::notice_in(&state).is_some() => Ok(Some(format!(
                "Auto Scaling has this instance in {}, not InService",
                state.trim()
            ))),
            _ if Groups::is_interrupted(&self.client, deadline)? => {
                Ok(Some(Notice::Interruption.to_string()))
            }
            _ => Ok(None),
        }
    }
}

impl Account for Aws {
    fn region(&self, deadline: Deadline) -> CloudResult<Option<String>> {
        self.client.sender.region(deadline).map(Some)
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

    fn instances(
        &self,
        query: InstanceQuery<'_>,
        deadline: Deadline,
    ) -> CloudResult<Vec<Instance>> {
        match query {
            InstanceQuery::Tagged(tags) => running_with(&self.client, tags, deadline),
            InstanceQuery::Named(names) => named(&self.client, names, deadline),
        }
    }
}

/// A volume attaches only in its own zone, so no other region can serve this node.
fn refuse_other_region(settings: &AwsSettings, own: &str) -> CloudResult<()> {
    let Some((region, origin)) = settings.region_and_origin() else {
        return Ok(());
    };
    if region == own || !matches!(endpoint::configured_url(settings, EC2), Ok(None)) {
        return Ok(());
    }
    let what = format!("{origin} says {region}, but this instance is in {own}");
    Err(CloudError::usage("the region", what)
        .with_fix(format!("Remove that setting, or give --region {own}")))
}

/// What `read` takes from one instance's description, if the instance exists.
pub(crate) fn read_one<T>(
    client: &Client,
    id: &str,
    deadline: Deadline,
    read: impl Fn(&Element) -> T,
) -> CloudResult<Option<T>> {
    let page = client.query_by_id(&ec2("DescribeInstances").with("InstanceId.1", id), deadline)?;
    Ok(replies::instance_items(&page)
        .find(|item| item.text("instanceId") == id)
        .map(read))
}

fn running_with(
    client: &Client,
    tags: &[TagFilter],
    deadline: Deadline,
) -> CloudResult<Vec<Instance>> {
    let query = ec2("DescribeInstances")
        .with_tag_filters(tags)
        .with_filter("instance-state-name", &["running"]);
    let mut found = list(client, query, deadline)?;
    found.retain(|instance| TagFilter::all_match(tags, &instance.tags));
    Ok(found)
}

fn named(client: &Client, names: &[String], deadline: Deadline) -> CloudResult<Vec<Instance>> {
    let region = client.sender.region(deadline)?;
    let mut ids = Vec::new();
    let mut hosts = Vec::new();
    for name in names {
        if name.starts_with("i-") && !name.contains('.') {
            ids.push(name.clone());
        } else {
            hosts.push(private_dns_name(name, &region));
        }
    }
    let mut found = Vec::new();
    // Filters, unlike a list of IDs, pass over instances that do not exist.
    for (filter, values) in [("instance-id", ids), ("private-dns-name", hosts)] {
        for some in values.chunks(NAMES_PER_CALL) {
            found.extend(list(
                client,
                ec2("DescribeInstances").with_filter(filter, some),
                deadline,
            )?);
        }
    }
    found.retain(|instance| instance.state != "terminated");
    Ok(found)
}

fn list(client: &Client, query: Query, deadline: Deadline) -> CloudResult<Vec<Instance>> {
    client.pages(query, PAGE_SIZE, deadline, |page| {
        replies::instance_items(page)
            .map(replies::instance)
            .collect()
    })
}

/// A node name is often the private DNS name without its domain.
fn private_dns_name(host: &str, region: &str) -> String {
    if host.contains('.') {
        host.into()
    } else if region == "us-east-1" {
        format!("{host}.ec2.internal")
    } else {
        format!("{host}.{region}.compute.internal")
    }
}
