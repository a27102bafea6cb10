//! A load balancer's target group. Other volumes' nodes may be in it too, so no other target is touched.

use crate::clock::Deadline;
use crate::cloud::aws::client::Client;
use crate::cloud::aws::query::Query;
use crate::cloud::aws::service::LOAD_BALANCING;
use crate::cloud::{CloudResult, Fault, Node, Sighting, Standing};

pub(super) fn look(
    client: &Client,
    node: &Node,
    group: &str,
    deadline: Deadline,
) -> CloudResult<Sighting> {
    let Some(arn) = arn_of(client, group, deadline)? else {
        return Ok(Sighting::new(Standing::Missing, ""));
    };
    let query = Query::new(LOAD_BALANCING, "DescribeTargetHealth").with("TargetGroupArn", &arn);
    let reply = match client.query(&query, deadline) {
        Err(error) if error.fault() == Fault::NotFound => {
            return Ok(Sighting::new(Standing::Missing, ""));
        }
        reply => reply?,
    };
    let mut targets = reply
        .items("DescribeTargetHealthResult/TargetHealthDescriptions")
        .iter();
    let is_registered = targets.any(|target| {
        target.text("Target/Id") == node.id && target.text("TargetHealth/State") != "draining"
    });
    Ok(Sighting::new(
        if is_registered {
            Standing::Here
        } else {
            Standing::Free
        },
        arn,
    ))
}

fn arn_of(client: &Client, group: &str, deadline: Deadline) -> CloudResult<Option<String>> {
    if group.starts_with("arn:") {
        return Ok(Some(group.into()));
    }
    let query = Query::new(LOAD_BALANCING, "DescribeTargetGroups").with("Names.member.1", group);
    Ok(client
        .query_by_id(&query, deadline)?
        .string("DescribeTargetGroupsResult/TargetGroups/member/TargetGroupArn"))
}

/// `action` registers or deregisters the node.
pub(super) fn call(action: &'static str, node: &Node, arn: &str) -> Query {
    Query::new(LOAD_BALANCING, action)
        .with("TargetGroupArn", arn)
        .with("Targets.member.1.Id", &node.id)
}
