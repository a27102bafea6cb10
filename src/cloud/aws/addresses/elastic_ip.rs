//! An Elastic IP. By default EC2 takes one from its holder, and pushes out the one that was there.

use super::{choose, interface};
use crate::clock::Deadline;
use crate::cloud::aws::client::Client;
use crate::cloud::aws::query::{Query, ec2};
use crate::cloud::aws::replies;
use crate::cloud::aws::xml::Element;
use crate::cloud::{CloudError, CloudResult, Node, Sighting, Standing, TagFilter, Tagged};
use crate::error::Error;

const ASSOCIATE: &str = "AssociateAddress";

pub(super) fn look(
    client: &Client,
    node: &Node,
    tagged: &Tagged,
    interface: Option<&str>,
    deadline: Deadline,
) -> CloudResult<Sighting> {
    let query = ec2("DescribeAddresses").with_tag_filters(&tagged.tags);
    let mut matches = Vec::new();
    for item in client.query(&query, deadline)?.items("addressesSet") {
        let tags = replies::tags(item);
        if TagFilter::all_match(&tagged.tags, &tags) {
            matches.push((sighting(item, node, interface), tags));
        }
    }
    let mut seen = choose(tagged, matches);
    if seen.standing == Standing::Free
        && let Some(place) = interface::named_or_first(client, node, interface, deadline)?
        && let Some(other) = place.elastic_ip.filter(|other| *other != seen.id)
    {
        let error = Error::refused(format!("it would push {other} off this instance"))
            .fix("Disassociate that one, or give the volume an interface of its own");
        seen.standing = Standing::Unusable(error);
    }
    Ok(seen)
}

fn sighting(item: &Element, node: &Node, interface: Option<&str>) -> Sighting {
    let (holder, its_interface) = (item.string("instanceId"), item.string("networkInterfaceId"));
    let is_here = match interface {
        Some(interface) => its_interface.as_deref() == Some(interface),
        None => holder.as_ref() == Some(&node.id),
    };
    let standing = match holder.or(its_interface) {
        _ if is_here => Standing::Here,
        Some(holder) => Standing::HeldBy(holder),
        None => Standing::Free,
    };
    Sighting {
        ip: item.parsed("publicIp"),
        attachment: item.string("associationId"),
        ..Sighting::new(standing, item.text("allocationId").trim())
    }
}

pub(super) fn associate(
    client: &Client,
    node: &Node,
    id: &str,
    interface: Option<&str>,
    deadline: Deadline,
) -> CloudResult<Query> {
    // An instance's ID will not do once it has two interfaces.
    let interface = match interface {
        Some(id) => id.to_owned(),
        None => {
            interface::named_or_first(client, node, None, deadline)?
                .ok_or_else(|| {
                    CloudError::transient(
                        ASSOCIATE,
                        "EC2 does not show this instance's interface yet",
                    )
                })?
                .seen
                .id
        }
    };
    Ok(ec2(ASSOCIATE)
        .with("AllocationId", id)
        .with("NetworkInterfaceId", interface)
        .with("AllowReassociation", false))
}

pub(super) fn disassociate(association: &str) -> Query {
    ec2("DisassociateAddress").with("AssociationId", association)
}
