//! The addresses that follow a volume on AWS, one file for each kind.

mod elastic_ip;
mod interface;
mod name;
mod target_group;

use std::net::IpAddr;

use ipnet::IpNet;

use super::Aws;
use super::query::Query;
use crate::clock::Deadline;
use crate::cloud::{
    Address, Addresses, CloudError, CloudResult, Fault, Metadata, Sighting, Standing,
};
use crate::error::{Error, Exit};

impl Addresses for Aws {
    fn own_ip(&self, deadline: Deadline) -> CloudResult<IpAddr> {
        // In a subnet with only IPv6, an instance can have a link-local address in place of none.
        if let Some(Ok(IpAddr::V4(ip))) = self.node(deadline)?.private_ip.map(|ip| ip.parse())
            && !ip.is_link_local()
        {
            return Ok(ip.into());
        }
        let ipv6 = self.client.sender.imds.get("meta-data/ipv6", deadline)?;
        ipv6.and_then(|ip| ip.trim().parse().ok())
            .ok_or_else(|| CloudError::transient("instance metadata", "it has no private address"))
    }

    fn subnet(&self, mac: &str, deadline: Deadline) -> CloudResult<Option<IpNet>> {
        let path = format!("meta-data/network/interfaces/macs/{mac}/subnet-ipv4-cidr-block");
        Ok(self
            .client
            .sender
            .imds
            .get(&path, deadline)?
            .and_then(|block| block.trim().parse().ok()))
    }

    fn look(&self, address: &Address, deadline: Deadline) -> CloudResult<Sighting> {
        let (client, node) = (&self.client, &self.node(deadline)?);
        match address {
            Address::Interface(tags) => interface::look(client, node, tags, deadline),
            Address::ElasticIp { tags, interface } => {
                elastic_ip::look(client, node, tags, interface.as_deref(), deadline)
            }
            Address::Name { zone, name, ip } => name::look(client, zone, name, *ip, deadline),
            Address::TargetGroup(group) => target_group::look(client, node, group, deadline),
        }
    }

    fn point_here(
        &self,
        address: &Address,
        seen: &Sighting,
        deadline: Deadline,
    ) -> CloudResult<()> {
        let query = match address {
            Address::Name { zone, name, ip } => {
                return name::point(&self.client, zone, name, *ip, deadline);
            }
            Address::TargetGroup(_) => {
                target_group::call("RegisterTargets", &self.node(deadline)?, &seen.id)
            }
            Address::Interface(_) | Address::ElasticIp { .. } => {
                ec2_change(self, address, seen, deadline)?
            }
        };
        self.client.act(&query, deadline)
    }

    /// An attachment's ID is never used again, so a late call cannot reach the next holder's.
    fn release(&self, address: &Address, seen: &Sighting, deadline: Deadline) -> CloudResult<()> {
        let attachment = seen.attachment.as_deref().unwrap_or_default();
        let query = match address {
            // Resolvers would remember a missing name for minutes.
            Address::Name { .. } => return Ok(()),
            Address::TargetGroup(_) => {
                target_group::call("DeregisterTargets", &self.node(deadline)?, &seen.id)
            }
            Address::Interface(_) => interface::detach(attachment),
            Address::ElasticIp { .. } => elastic_ip::disassociate(attachment),
        };
        match self.client.act(&query, deadline) {
            Err(error) if error.fault() == Fault::NotFound => Ok(()),
            released => released,
        }
    }
}

/// The call that points one of EC2's own addresses here. Only those have a dry run.
pub(super) fn ec2_change(
    aws: &Aws,
    address: &Address,
    seen: &Sighting,
    deadline: Deadline,
) -> CloudResult<Query> {
    let node = &aws.node(deadline)?;
    match address {
        Address::Interface(_) => interface::attach(&aws.client, node, &seen.id, deadline),
        Address::ElasticIp { interface, .. } => {
            elastic_ip::associate(&aws.client, node, &seen.id, interface.as_deref(), deadline)
        }
        Address::Name { .. } | Address::TargetGroup(_) => {
            Err(CloudError::unsupported("dry run", "AWS has none for that"))
        }
    }
}

fn several_match(ids: &[&str]) -> Sighting {
    let error = Error::new(
        Exit::Ambiguous,
        format!("several match: {}", ids.join(", ")),
    )
    .fix("Take the tags off all but one, or name more of the volume's tags");
    Sighting::new(Standing::Unusable(error), "")
}
