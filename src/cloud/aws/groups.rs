//! Auto Scaling groups.

use super::client::Client;
use super::query::Query;
use super::service::AUTO_SCALING;
use super::xml::Element;
use crate::clock::Deadline;
use crate::cloud::{CloudError, CloudResult, Fault, GroupMember, Groups, InstanceGroup};

const DESCRIBE_GROUPS: &str = "DescribeAutoScalingGroups";

impl Groups for Client {
    fn name_of(&self, instance: &str, deadline: Deadline) -> CloudResult<Option<String>> {
        let query = Query::new(AUTO_SCALING, "DescribeAutoScalingInstances")
            .with("InstanceIds.member.1", instance);
        let reply = self.query(&query, deadline)?;
        let members = reply.items("DescribeAutoScalingInstancesResult/AutoScalingInstances");
        let member = members
            .iter()
            .find(|member| member.text("InstanceId") == instance);
        Ok(member.and_then(|member| member.string("AutoScalingGroupName")))
    }

    fn describe(&self, name: &str, deadline: Deadline) -> CloudResult<Option<InstanceGroup>> {
        let query =
            Query::new(AUTO_SCALING, DESCRIBE_GROUPS).with("AutoScalingGroupNames.member.1", name);
        let reply = self.query(&query, deadline)?;
        let groups = reply.items("DescribeAutoScalingGroupsResult/AutoScalingGroups");
        let Some(item) = groups
            .iter()
            .find(|group| group.text("AutoScalingGroupName") == name)
        else {
            return Ok(None);
        };
        Ok(Some(InstanceGroup {
            name: name.into(),
            min: number(item, "MinSize")?,
            max: number(item, "MaxSize")?,
            desired: number(item, "DesiredCapacity")?,
            zones: item
                .items("AvailabilityZones")
                .iter()
                .map(|zone| zone.own_text().into())
                .collect(),
            members: item.items("Instances").iter().map(member).collect(),
        }))
    }

    fn resize(&self, name: &str, size: u32, deadline: Deadline) -> CloudResult<()> {
        let query =
            Query::new(AUTO_SCALING, "SetDesiredCapacity").with("AutoScalingGroupName", name);
        self.act(&query.with("DesiredCapacity", size), deadline)
    }
}

fn number(group: &Element, field: &str) -> CloudResult<u32> {
    group.parsed(field).ok_or_else(|| {
        CloudError::new(
            Fault::Transient,
            DESCRIBE_GROUPS,
            format!("the reply has no {field}"),
        )
    })
}

fn member(item: &Element) -> GroupMember {
    GroupMember {
        id: item.string("InstanceId").unwrap_or_default(),
        zone: item.string("AvailabilityZone").unwrap_or_default(),
        state: item.string("LifecycleState").unwrap_or_default(),
        health: item.string("HealthStatus").unwrap_or_default(),
    }
}
