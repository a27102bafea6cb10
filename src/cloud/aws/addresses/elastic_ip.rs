//! An Elastic IP. By default EC2 takes one from its holder, and pushes out the one that was there.

use super::{interface, several_match};
use crate::clock::Deadline;
use crate::cloud::aws::client::Client;
use crate::cloud::aws::query::{Query, ec2};
use crate::cloud::aws::replies;
use crate::cloud::{CloudError, CloudResult, Node, Sighting, Standing, TagFilter};
use crate::error::{Error, Exit};

const ASSOCIATE: &str = "AssociateAddress";

pub(super) fn look(
    client: &Client,
    node: &Node,
    tags: &[TagFilter],
    interface: Option<&str>,
    deadline: Deadline,
) -> CloudResult<Sighting> {
    let reply = client.query(&ec2("DescribeAddresses").with_tag_filters(tags), deadline)?;
    let mut matches = Vec::from_iter(reply.items("addressesSet"));
    matches.retain(|item| TagFilter::all_match(tags, &replies::tags(item)));
    let item = match matches[..] {
        [item] => item,
        [] => return Ok(Sighting::new(Standing::Missing, "")),
        _ => {
            return Ok(several_match(&Vec::from_iter(
                matches.iter().map(|item| item.text("allocationId")),
            )));
        }
    };
    let id = item.text("allocationId").trim();
    let (holder, its_interface) = (item.string("instanceId"), item.string("networkInterfaceId"));
    let is_here = match interface {
        Some(interface) => its_interface.as_deref() == Some(interface),
        None => holder.as_ref() == Some(&node.id),
    };
    let standing = match holder.or(its_interface) {
        _ if is_here => Standing::Here,
        Some(holder) => Standing::HeldBy(holder),
        None => match interface::own(client, node, interface, deadline)?
            .and_then(|own| own.elastic_ip)
        {
            Some(other) if other != id => Standing::Unusable(
                Error::new(
                    Exit::Refused,
                    format!("it would push {other} off this instance"),
                )
                .fix("Disassociate that one, or give the volume an interface of its own"),
            ),
            _ => Standing::Free,
        },
    };
    Ok(Sighting {
        ip: item.parsed("publicIp"),
        attachment: item.string("associationId"),
        ..Sighting::new(standing, id)
    })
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
            interface::own(client, node, None, deadline)?
                .ok_or_else(|| {
                    CloudError::transient(
                        ASSOCIATE,
                        "EC2 does not show this instance's interface yet",
                    )
                })?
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
