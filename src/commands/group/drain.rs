//! Letting load balancers finish their requests before the service stops. No failure here keeps a volume.

use std::time::Duration;

use super::allowance::{self, Allowance};
use crate::acquire::{self, with_grace};
use crate::address;
use crate::cloud::{Address, Cloud, CloudResult, DESCRIPTION_LAG, GroupPlace, Notice};
use crate::commands::down::{releasable, unpublish};
use crate::commands::shared::hooks::{self, Passage};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::error::{Exit, Result};
use crate::wait::{Polling, Wait};

/// The longest deregistration delay that AWS allows.
const LONGEST_GROUP_DRAIN: Duration = Duration::from_secs(3600);
/// A target drains for its whole delay even if it is idle, and nobody serves the volume meanwhile.
const LONGEST_OWN_DRAIN: Duration = Duration::from_secs(60);

/// A group drains its own balancers before its hook is pending, so this costs none of the heartbeat.
/// Returns the instance's place in its group, if that could be had.
pub(super) fn await_group(cloud: Cloud<'_>, hook: &str, notice: Notice) -> Option<GroupPlace> {
    let first = place(cloud)
        .inspect_err(|error| log::warn!("not waiting for the group's load balancers: {error}"));
    let first = first.ok()??;
    let began = cloud.now();
    let is_draining = |place: &GroupPlace| match place.state.as_str() {
        // That is no drain, but a description from before the notice.
        "InService" => cloud.now() - began < DESCRIPTION_LAG,
        state => Passage::OutOfService.is_ahead_of(state),
    };
    if !is_draining(&first) || !is_worth_waiting(cloud, &first.group, hook) {
        return Some(first);
    }
    let limit = LONGEST_GROUP_DRAIN.min(cloud.time_left() / 2);
    wait_while(
        cloud.within(limit),
        notice,
        "the group's load balancers",
        &|| {
            let has_ended =
                place(cloud).is_ok_and(|place| !place.as_ref().is_some_and(is_draining));
            !has_ended && !allowance::is_interrupted(cloud)
        },
    );
    Some(first)
}

fn place(cloud: Cloud<'_>) -> CloudResult<Option<GroupPlace>> {
    let cloud = with_grace(cloud);
    let instance = cloud.node()?.id;
    cloud.call(|provider, deadline| provider.groups()?.place_of(&instance, deadline))
}

/// Not if the group is known to have no balancer, or to lack the hook: the instance would end with the drain.
fn is_worth_waiting(cloud: Cloud<'_>, group: &str, hook: &str) -> bool {
    let described =
        cloud.try_once(|provider, deadline| provider.groups()?.describe(group, deadline));
    described.flatten().is_none_or(|group| group.has_balancers)
        && !matches!(allowance::heartbeat(cloud, group, hook), Ok(None))
}

/// Takes this node out of the volumes' target groups, and waits for at most a third of the time.
pub(super) fn leave_target_groups(
    context: &Context,
    specs: &[VolumeSpec],
    notice: Notice,
    allowance: &Allowance<'_>,
) {
    if specs
        .iter()
        .all(|spec| spec.addresses.target_groups.is_empty())
    {
        return;
    }
    let cloud = context
        .cloud()
        .within(LONGEST_OWN_DRAIN.min(allowance.left() / 3));
    let mut targets = Vec::new();
    for spec in specs {
        if !spec.addresses.target_groups.is_empty()
            && let Err(error) = deregister(context, with_grace(cloud), spec, &mut targets)
        {
            log::warn!("not waiting for a target group: {error}");
        }
    }
    wait_while(cloud, notice, "the target groups", &|| {
        targets.iter().any(|Target { group, name }| {
            let is_draining = with_grace(cloud)
                .call(|provider, deadline| provider.groups()?.is_draining(group, name, deadline));
            is_draining.unwrap_or(false)
        })
    });
}

/// This node, in one target group.
struct Target {
    group: String,
    /// The group knows it by its instance's ID or by its address.
    name: String,
}

fn deregister(
    context: &Context,
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    targets: &mut Vec<Target>,
) -> Result<()> {
    for held in acquire::remembered(context, spec, None) {
        let mut all = releasable(cloud, &spec.addresses, &held.record.to_volume())?;
        all.retain(|(address, _)| matches!(address, Address::TargetGroup(_)));
        unpublish(context, &held.record.volume);
        address::release(cloud, &all)?;
        for (_, seen) in all {
            let ip = seen.ip.map(|ip| ip.to_string());
            targets.push(Target {
                group: seen.id,
                name: ip.unwrap_or_else(|| held.record.instance.clone()),
            });
        }
    }
    Ok(())
}

/// It also ends if the instance is back in service.
fn wait_while(cloud: Cloud<'_>, notice: Notice, balancers: &str, are_draining: &dyn Fn() -> bool) {
    let mut waiter = cloud.waiter(Polling::Command);
    while hooks::renewed(cloud, notice).is_some() && are_draining() {
        let reason = format!("{balancers} are still draining");
        if waiter
            .wait(Wait::new(Exit::Unavailable, reason, ""))
            .is_err()
        {
            log::info!("{balancers} have had their time to drain");
            return;
        }
    }
}
