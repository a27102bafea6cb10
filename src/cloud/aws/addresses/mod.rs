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
    Address, Addresses, CloudError, CloudResult, Fault, Metadata, Registration, Sighting, Standing,
    Tagged, Tags,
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
            Address::Interface(tagged) => interface::look(client, node, tagged, deadline),
            Address::ElasticIp { tagged, interface } => {
                elastic_ip::look(client, node, tagged, interface.as_deref(), deadline)
            }
            Address::Name { zone, name, ip } => name::look(client, zone, name, *ip, deadline),
            Address::TargetGroup(Registration { group, interface }) => {
                let ip = match interface {
                    Some(ip) => *ip,
                    None => self.own_ip(deadline)?,
                };
                target_group::look(client, node, group, ip, deadline)
            }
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
                target_group::call("RegisterTargets", &self.node(deadline)?, seen)
            }
            Address::Interface(_) | Address::ElasticIp { .. } => {
                ec2_change(self, address, seen, deadline)?
            }
        };
        self.client.act(&query, deadline)
    }

    /// An attachment's ID is never used again, so a late call cannot reach the next holder's.
    fn release(&self, address: &Address, seen: &Sighting, deadline: Deadline) -> CloudResult<()> {
        let query = match address {
            // Resolvers would remember a missing name for minutes.
            Address::Name { .. } => return Ok(()),
            Address::TargetGroup(_) => {
                target_group::call("DeregisterTargets", &self.node(deadline)?, seen)
            }
            Address::Interface(_) | Address::ElasticIp { .. } => ec2_release(address, seen)?,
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
        Address::Name { .. } | Address::TargetGroup(_) => Err(no_dry_run()),
    }
}

/// The reverse of [`ec2_change`].
pub(super) fn ec2_release(address: &Address, seen: &Sighting) -> CloudResult<Query> {
    let attachment = seen.attachment.as_deref().unwrap_or_default();
    match address {
        Address::Interface(_) => Ok(interface::detach(attachment)),
        Address::ElasticIp { .. } => Ok(elastic_ip::disassociate(attachment)),
        Address::Name { .. } | Address::TargetGroup(_) => Err(no_dry_run()),
    }
}

fn no_dry_run() -> CloudError {
    CloudError::unsupported("dry run", "AWS has none for that")
}

/// The one of the `matches` that is the volume's, each given with its tags.
fn choose(tagged: &Tagged, mut matches: Vec<(Sighting, Tags)>) -> Sighting {
    let is_own = |(_, tags): &(Sighting, Tags)| tagged.contradicted_by(tags).is_none();
    if matches.iter().any(is_own) {
        matches.retain(is_own);
    } else if let Some(here) = matches
        .iter()
        .position(|(seen, _)| seen.standing == Standing::Here)
    {
        matches = vec![matches.swap_remove(here)];
    }
    let Some((seen, tags)) = matches.first() else {
        return Sighting::new(Standing::Missing, "");
    };
    let error = match tagged.contradicted_by(tags) {
        Some(own) => {
            let what = format!(
                "{} is tagged {}={}, and the volume {own}, so it counts as another service's",
                seen.id, own.key, tags[&own.key]
            );
            let error = Error::refused(what)
                .fix("Make one for this volume, or correct that tag")
                .unless_accepted(Tagged::GUARD, &[&own.key]);
            let mut seen = seen.clone();
            // What a service is running on stays, and `down` releases it.
            if seen.standing == Standing::Here {
                log::warn!("no other node will take it: {error}");
            } else {
                seen = Sighting::new(Standing::Unusable(error.clone()), "");
            }
            seen.objection = Some(error);
            return seen;
        }
        None if matches.len() == 1 => return seen.clone(),
        None => {
            let ids = Vec::from_iter(matches.iter().map(|(seen, _)| seen.id.as_str()));
            Error::new(
                Exit::Ambiguous,
                format!("several match: {}", ids.join(", ")),
            )
            .fix("Take the tags off all but one, or name more of the volume's tags")
        }
    };
    Sighting::new(Standing::Unusable(error), "")
}
