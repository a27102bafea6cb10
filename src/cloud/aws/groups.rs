//! Auto Scaling groups.

use std::time::Duration;

use super::client::Client;
use super::query::Query;
use super::service::{AUTO_SCALING, LOAD_BALANCING};
use super::xml::Element;
use crate::clock::Deadline;
use crate::cloud::{
    CloudError, CloudResult, GroupMember, GroupPlace, Groups, InstanceGroup, Notice,
};

/// Where the group wants this instance, and not where it is now.
pub(super) const TARGET_STATE: &str = "meta-data/autoscaling/target-lifecycle-state";
const DESCRIBE_GROUPS: &str = "DescribeAutoScalingGroups";
const DESCRIBE_HOOKS: &str = "DescribeLifecycleHooks";
const HOOKS: &str = "DescribeLifecycleHooksResult/LifecycleHooks";
const BALANCERS: [&str; 3] = ["LoadBalancerNames", "TargetGroupARNs", "TrafficSources"];

impl Groups for Client {
    fn place_of(&self, instance: &str, deadline: Deadline) -> CloudResult<Option<GroupPlace>> {
        let query = Query::new(AUTO_SCALING, "DescribeAutoScalingInstances")
            .with("InstanceIds.member.1", instance);
        let reply = self.query(&query, deadline)?;
        let members = reply.items("DescribeAutoScalingInstancesResult/AutoScalingInstances");
        let member = members
            .iter()
            .find(|member| member.text("InstanceId") == instance);
        Ok(member.map(|member| GroupPlace {
            group: member.text("AutoScalingGroupName").into(),
            state: member.text("LifecycleState").trim().into(),
        }))
    }

    fn is_member(&self, deadline: Deadline) -> CloudResult<bool> {
        let state = self.sender.imds.get(TARGET_STATE, deadline)?;
        // A group forgets a member that it has detached or terminated.
        Ok(state.is_some_and(|state| !state.contains("Detached") && !state.contains("Terminated")))
    }

    fn notice(&self, deadline: Deadline) -> CloudResult<Option<Notice>> {
        Ok(self
            .sender
            .imds
            .get(TARGET_STATE, deadline)?
            .as_deref()
            .and_then(notice_in))
    }

    fn is_interrupted(&self, deadline: Deadline) -> CloudResult<bool> {
        Ok(self
            .sender
            .imds
            .get("meta-data/spot/instance-action", deadline)?
            .is_some())
    }

    fn hooks(&self, group: &str, deadline: Deadline) -> CloudResult<Vec<String>> {
        let query = Query::new(AUTO_SCALING, DESCRIBE_HOOKS).with("AutoScalingGroupName", group);
        let reply = self.query(&query, deadline)?;
        let hooks = reply.items(HOOKS);
        Ok(hooks
            .iter()
            .filter_map(|hook| hook.string("LifecycleHookName"))
            .collect())
    }

    fn heartbeat(
        &self,
        group: &str,
        hook: &str,
        deadline: Deadline,
    ) -> CloudResult<Option<Duration>> {
        let query = Query::new(AUTO_SCALING, DESCRIBE_HOOKS).with("AutoScalingGroupName", group);
        let reply = self.query(&query, deadline)?;
        let mut hooks = reply.items(HOOKS).iter();
        let Some(item) = hooks.find(|item| item.text("LifecycleHookName") == hook) else {
            return Ok(None);
        };
        let seconds = number(DESCRIBE_HOOKS, item, "HeartbeatTimeout")?;
        Ok(Some(Duration::from_secs(seconds.into())))
    }

    fn is_draining(
        &self,
        target_group: &str,
        target: &str,
        deadline: Deadline,
    ) -> CloudResult<bool> {
        let query =
            Query::new(LOAD_BALANCING, "DescribeTargetHealth").with("TargetGroupArn", target_group);
        let reply = self.query(&query, deadline)?;
        let all = reply.items("DescribeTargetHealthResult/TargetHealthDescriptions");
        // An old description may still call the target healthy.
        Ok(all.iter().any(|item| {
            item.text("Target/Id") == target && item.text("TargetHealth/State") != "unused"
        }))
    }

    fn complete_hook(
        &self,
        group: &str,
        hook: &str,
        instance: &str,
        deadline: Deadline,
    ) -> CloudResult<()> {
        let query = Query::new(AUTO_SCALING, "CompleteLifecycleAction")
            .with("AutoScalingGroupName", group)
            .with("LifecycleHookName", hook)
            .with("InstanceId", instance)
            .with("LifecycleActionResult", "CONTINUE");
        self.act(&query, deadline)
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
            min: number(DESCRIBE_GROUPS, item, "MinSize")?,
            max: number(DESCRIBE_GROUPS, item, "MaxSize")?,
            desired: number(DESCRIBE_GROUPS, item, "DesiredCapacity")?,
            zones: item
                .items("AvailabilityZones")
                .iter()
                .map(|zone| zone.own_text().into())
                .collect(),
            members: item.items("Instances").iter().map(member).collect(),
            has_balancers: BALANCERS.iter().any(|kind| !item.items(kind).is_empty()),
        }))
    }

    fn resize(&self, name: &str, size: u32, deadline: Deadline) -> CloudResult<()> {
        let query =
            Query::new(AUTO_SCALING, "SetDesiredCapacity").with("AutoScalingGroupName", name);
        self.act(&query.with("DesiredCapacity", size), deadline)
    }
}

pub(super) fn notice_in(target_state: &str) -> Option<Notice> {
    if target_state.contains("Terminated") {
        Some(Notice::Termination)
    } else if target_state.starts_with("Warmed:") {
        Some(Notice::WarmPool)
    } else {
        None
    }
}

fn number(action: &str, item: &Element, field: &str) -> CloudResult<u32> {
    item.parsed(field)
        .ok_or_else(|| CloudError::transient(action, format!("the reply has no {field}")))
}

fn member(item: &Element) -> GroupMember {
    GroupMember {
        id: item.string("InstanceId").unwrap_or_default(),
        zone: item.string("AvailabilityZone").unwrap_or_default(),
        state: item.string("LifecycleState").unwrap_or_default(),
        health: item.string("HealthStatus").unwrap_or_default(),
    }
}
