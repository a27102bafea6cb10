//! A network interface. EC2 refuses to attach one that is held.

use super::several_match;
use crate::clock::Deadline;
use crate::cloud::aws::client::Client;
use crate::cloud::aws::query::{Query, ec2};
use crate::cloud::aws::replies;
use crate::cloud::aws::xml::Element;
use crate::cloud::{CloudResult, Node, Sighting, Standing, TagFilter};
use crate::error::{Error, Exit};

const DESCRIBE: &str = "DescribeNetworkInterfaces";
const LIST: &str = "networkInterfaceSet";

pub(super) fn look(
    client: &Client,
    node: &Node,
    tags: &[TagFilter],
    deadline: Deadline,
) -> CloudResult<Sighting> {
    let reply = client.query(&ec2(DESCRIBE).with_tag_filters(tags), deadline)?;
    let mut matches = Vec::from_iter(reply.items(LIST));
    // A launch template's tags land on first interfaces too, and those cannot move.
    matches.retain(|item| TagFilter::all_match(tags, &replies::tags(item)) && !is_first(item));
    let distant = matches.first().copied();
    matches.retain(|item| item.text("availabilityZone") == node.zone);
    Ok(match (&matches[..], distant) {
        ([item], _) => sighting(item, node),
        ([], None) => Sighting::new(Standing::Missing, ""),
        ([], Some(item)) => {
            let what = format!(
                "{} is in {}, and this instance is in {}",
                id_of(item),
                item.text("availabilityZone"),
                node.zone
            );
            let error =
                Error::new(Exit::NoMatch, what).fix("Make the interface in the volume's zone");
            Sighting::new(Standing::Unusable(error), id_of(item))
        }
        _ => several_match(&Vec::from_iter(matches.into_iter().map(id_of))),
    })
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
        ..Sighting::new(standing, id_of(item))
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
    let taken: Vec<u32> = own.items(LIST).iter().filter_map(device_index).collect();
    Ok(ec2("AttachNetworkInterface")
        .with("NetworkInterfaceId", id)
        .with("InstanceId", &node.id)
        .with_optional("DeviceIndex", (1..).find(|index| !taken.contains(index))))
}

pub(super) fn detach(attachment: &str) -> Query {
    ec2("DetachNetworkInterface").with("AttachmentId", attachment)
}

/// One of this node's interfaces, and the Elastic IP that its address has.
pub(super) struct OwnInterface {
    pub id: String,
    pub elastic_ip: Option<String>,
}

/// The interface with this ID, or else the first. `None` while the descriptions lag.
pub(super) fn own(
    client: &Client,
    node: &Node,
    id: Option<&str>,
    deadline: Deadline,
) -> CloudResult<Option<OwnInterface>> {
    let all = of_node(client, node, deadline)?;
    let found = all.items(LIST).iter().find(|item| match id {
        Some(id) => id == id_of(item),
        None => is_first(item),
    });
    Ok(found.map(|item| OwnInterface {
        id: id_of(item).into(),
        elastic_ip: item.string("association/allocationId"),
    }))
}

fn of_node(client: &Client, node: &Node, deadline: Deadline) -> CloudResult<Element> {
    client.query(
        &ec2(DESCRIBE).with_filter("attachment.instance-id", &[&node.id]),
        deadline,
    )
}

fn id_of(item: &Element) -> &str {
    item.text("networkInterfaceId").trim()
}

fn device_index(item: &Element) -> Option<u32> {
    item.parsed("attachment/deviceIndex")
}

fn is_first(item: &Element) -> bool {
    device_index(item) == Some(0)
}

/// It goes into a path, a file's name and a network's settings.
fn is_mac(text: &str) -> bool {
    text.len() == 17
        && text
            .chars()
            .all(|digit| digit == ':' || digit.is_ascii_hexdigit())
}
