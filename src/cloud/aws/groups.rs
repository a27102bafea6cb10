//! Auto Scaling groups.

use super::client::Client;
use super::endpoint::AUTO_SCALING;
use super::query::Query;
use super::xml::Element;
use crate::clock::Deadline;
use crate::cloud::{CloudError, CloudResult, Fault, GroupMember, InstanceGroup};

pub fn name_of(client: &Client, instance: &str, deadline: Deadline) -> CloudResult<Option<String>> {
    let query = Query::new(AUTO_SCALING, "DescribeAutoScalingInstances")
        .with("InstanceIds.member.1", instance);
    let reply = client.query(&query, deadline)?;
    let members = reply.items("DescribeAutoScalingInstancesResult/AutoScalingInstances");
    Ok(members
        .iter()
        .find(|it| it.text("InstanceId") == instance)
        .and_then(|it| it.string("AutoScalingGroupName")))
}

pub fn describe(
    client: &Client,
    name: &str,
    deadline: Deadline,
) -> CloudResult<Option<InstanceGroup>> {
    let query = Query::new(AUTO_SCALING, "DescribeAutoScalingGroups")
        .with("AutoScalingGroupNames.member.1", name);
    let reply = client.query(&query, deadline)?;
    let groups = reply.items("DescribeAutoScalingGroupsResult/AutoScalingGroups");
    let Some(item) = groups
        .iter()
        .find(|it| it.text("AutoScalingGroupName") == name)
    else {
        return Ok(None);
    };
    let number = |field| {
        let missing = || {
            CloudError::new(
                Fault::Transient,
                query.action,
                format!("the reply has no {field}"),
            )
        };
        item.parsed(field).ok_or_else(missing)
    };
    Ok(Some(InstanceGroup {
        name: name.into(),
        min: number("MinSize")?,
        max: number("MaxSize")?,
        desired: number("DesiredCapacity")?,
        zones: item
            .items("AvailabilityZones")
            .iter()
            .map(|zone| zone.own_text().into())
            .collect(),
        members: item.items("Instances").iter().map(member).collect(),
    }))
}

fn member(item: &Element) -> GroupMember {
    let text = |field| item.string(field).unwrap_or_default();
    GroupMember {
        id: text("InstanceId"),
        zone: text("AvailabilityZone"),
        state: text("LifecycleState"),
        health: text("HealthStatus"),
    }
}

pub fn resize(client: &Client, name: &str, size: u32, deadline: Deadline) -> CloudResult<()> {
    let query = Query::new(AUTO_SCALING, "SetDesiredCapacity").with("AutoScalingGroupName", name);
    client
        .query(&query.with("DesiredCapacity", size), deadline)
        .map(drop)
}
