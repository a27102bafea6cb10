//! A network interface. EC2 refuses to attach one that is held.

use super::choose;
use crate::clock::Deadline;
use crate::cloud::aws::client::Client;
use crate::cloud::aws::query::{Query, ec2};
use crate::cloud::aws::replies;
use crate::cloud::aws::xml::Element;
use crate::cloud::transport::listing::Listed;
use crate::cloud::{CloudResult, Node, Sighting, Standing, TagFilter, Tagged, Tags};
use crate::error::{Error, Exit};

const DESCRIBE: &str = "DescribeNetworkInterfaces";
const LARGEST_PAGE: u32 = 1000;

/// An interface, as EC2 describes it to this node.
#[derive(Debug)]
pub(super) struct Interface {
    pub seen: Sighting,
    /// The one on its own address.
    pub elastic_ip: Option<String>,
    zone: String,
    tags: Tags,
    device_index: Option<u32>,
    /// Each further network card has a device index 0 too.
    is_first: bool,
}

impl Listed for Interface {
    fn tags(&self) -> &Tags {
        &self.tags
    }
}

pub(super) fn look(
    client: &Client,
    node: &Node,
    tagged: &Tagged,
    deadline: Deadline,
) -> CloudResult<Sighting> {
    let query = ec2(DESCRIBE).with_tag_filters(&tagged.tags);
    let (mut near, mut distant) = (Vec::new(), None);
    for item in list(client, node, query, deadline)? {
        // A launch template's tags land on first interfaces too, and those cannot move.
        if item.is_first || !TagFilter::all_match(&tagged.tags, &item.tags) {
            continue;
        }
        if item.zone == node.zone {
            near.push((item.seen, item.tags));
        } else if tagged.contradicted_by(&item.tags).is_none() {
            distant = Some(item);
        }
    }
    let Some(Interface { seen, zone, .. }) = distant.filter(|_| near.is_empty()) else {
        return Ok(choose(tagged, near));
    };
    let what = format!(
        "{} is in {zone}, and this instance is in {}",
        seen.id, node.zone
    );
    let error = Error::new(Exit::NoMatch, what).fix("Make the interface in the volume's zone");
    Ok(Sighting::new(Standing::Unusable(error), seen.id))
}

/// In a large account, EC2 refuses a search by tags that is not paged.
fn list(
    client: &Client,
    node: &Node,
    query: Query,
    deadline: Deadline,
) -> CloudResult<Vec<Interface>> {
    client.pages(query, LARGEST_PAGE, deadline, |page| {
        let items = page.items("networkInterfaceSet").iter();
        Ok(items.map(|item| read(item, node)).collect())
    })
}

fn read(item: &Element, node: &Node) -> Interface {
    let device_index = item.parsed("attachment/deviceIndex");
    let card: u32 = item.parsed("attachment/networkCardIndex").unwrap_or(0);
    Interface {
        seen: sighting(item, node),
        elastic_ip: item.string("association/allocationId"),
        zone: item.text("availabilityZone").into(),
        tags: replies::tags(item),
        device_index,
        is_first: device_index == Some(0) && card == 0,
    }
}

fn sighting(item: &Element, node: &Node) -> Sighting {
    let holder = item.string("attachment/instanceId");
    let standing = match item.text("attachment/status") {
        "" | "detached" if item.text("status") == "available" => Standing::Free,
        "attaching" | "attached" if holder.as_ref() == Some(&node.id) => Standing::Here,
        _ => Standing::HeldBy(holder.unwrap_or_else(|| "a service of AWS".into())),
    };
    Sighting {
        ip: item
            .parsed("privateIpAddress")
            .or(item.parsed("ipv6AddressesSet/item/ipv6Address")),
        mac: item
            .string("macAddress")
            .filter(|mac| is_mac(mac))
            .map(|mac| mac.to_lowercase()),
        attachment: item.string("attachment/attachmentId"),
        ..Sighting::new(standing, item.text("networkInterfaceId").trim())
    }
}

/// Under the lowest device index that is free.
pub(super) fn attach(
    client: &Client,
    node: &Node,
    id: &str,
    deadline: Deadline,
) -> CloudResult<Query> {
    let own = of_node(client, node, deadline)?;
    let is_free = |index: &u32| own.iter().all(|item| item.device_index != Some(*index));
    Ok(ec2("AttachNetworkInterface")
        .with("NetworkInterfaceId", id)
        .with("InstanceId", &node.id)
        .with_optional("DeviceIndex", (1..).find(is_free)))
}

pub(super) fn detach(attachment: &str) -> Query {
    ec2("DetachNetworkInterface").with("AttachmentId", attachment)
}

/// The interface with this ID, or else this node's first. `None` while the descriptions lag.
pub(super) fn named_or_first(
    client: &Client,
    node: &Node,
    id: Option<&str>,
    deadline: Deadline,
) -> CloudResult<Option<Interface>> {
    let Some(id) = id else {
        let own = of_node(client, node, deadline)?;
        return Ok(own.into_iter().find(|item| item.is_first));
    };
    // It may not be described as attached yet.
    let query = ec2(DESCRIBE).with_filter("network-interface-id", &[id]);
    Ok(list(client, node, query, deadline)?.pop())
}

fn of_node(client: &Client, node: &Node, deadline: Deadline) -> CloudResult<Vec<Interface>> {
    let query = ec2(DESCRIBE).with_filter("attachment.instance-id", &[&node.id]);
    list(client, node, query, deadline)
}

/// It goes into a path, a file's name and a network's settings.
fn is_mac(text: &str) -> bool {
    text.len() == 17
        && text
            .chars()
            .all(|digit| digit == ':' || digit.is_ascii_hexdigit())
}
