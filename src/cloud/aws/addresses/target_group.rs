//! A load balancer's target group. Other volumes' nodes may be in it too, so no other target is touched.

use std::net::IpAddr;

use crate::clock::Deadline;
use crate::cloud::aws::client::Client;
use crate::cloud::aws::query::Query;
use crate::cloud::aws::service::LOAD_BALANCING;
use crate::cloud::{CloudResult, Fault, Node, Sighting, Standing};
use crate::error::Error;

/// `ip` is the target if the group takes addresses. The sighting then has it.
pub(super) fn look(
    client: &Client,
    node: &Node,
    group: &str,
    ip: IpAddr,
    deadline: Deadline,
) -> CloudResult<Sighting> {
    let mut seen = describe(client, group, ip, deadline)?;
    if seen.standing != Standing::Free {
        return Ok(seen);
    }
    let query = Query::new(LOAD_BALANCING, "DescribeTargetHealth").with("TargetGroupArn", &seen.id);
    let reply = match client.query(&query, deadline) {
        Err(error) if error.fault() == Fault::NotFound => {
            return Ok(Sighting::new(Standing::Missing, ""));
        }
        reply => reply?,
    };
    for target in reply.items("DescribeTargetHealthResult/TargetHealthDescriptions") {
        let is_own = match seen.ip {
            Some(ip) => target.parsed("Target/Id") == Some(ip),
            None => target.text("Target/Id") == node.id,
        };
        if is_own && target.text("TargetHealth/State") != "draining" {
            seen.standing = Standing::Here;
        }
    }
    Ok(seen)
}

/// The group as if it had no targets.
fn describe(client: &Client, group: &str, ip: IpAddr, deadline: Deadline) -> CloudResult<Sighting> {
    let is_arn = group.starts_with("arn:");
    let by = if is_arn {
        "TargetGroupArns.member.1"
    } else {
        "Names.member.1"
    };
    let query = Query::new(LOAD_BALANCING, "DescribeTargetGroups").with(by, group);
    let reply = match client.query_by_id(&query, deadline) {
        // A group of instances that is given by its ARN works without this permission.
        Err(error) if is_arn && error.fault() == Fault::Denied => {
            log::warn!("taking {group} for a group of instances: {error}");
            return Ok(Sighting::new(Standing::Free, group));
        }
        reply => reply?,
    };
    let Some(item) = reply.at("DescribeTargetGroupsResult/TargetGroups/member") else {
        return Ok(Sighting::new(Standing::Missing, ""));
    };
    let mut seen = Sighting::new(Standing::Free, item.text("TargetGroupArn").trim());
    let family = if ip.is_ipv4() { "ipv4" } else { "ipv6" };
    let what = match (item.text("TargetType"), item.text("IpAddressType")) {
        ("instance" | "", _) => return Ok(seen),
        ("ip", wanted) if wanted == family || wanted.is_empty() => {
            seen.ip = Some(ip);
            return Ok(seen);
        }
        ("ip", wanted) => format!("it takes {wanted} addresses, and the service's is {ip}"),
        (kind, _) => format!("it takes targets of the type {kind}"),
    };
    let fix = format!("Use a target group of instances, or of {family} addresses");
    seen.standing = Standing::Unusable(Error::refused(what).fix(fix));
    Ok(seen)
}

/// `action` registers or deregisters the node, or the address that was seen.
pub(super) fn call(action: &'static str, node: &Node, seen: &Sighting) -> Query {
    let target = match seen.ip {
        Some(ip) => ip.to_string(),
        None => node.id.clone(),
    };
    Query::new(LOAD_BALANCING, action)
        .with("TargetGroupArn", &seen.id)
        .with("Targets.member.1.Id", target)
}
