//! The statements for addresses and lifecycle hooks.

use super::statement::{Statement, arn, without_wildcards};
use super::{PolicyWriter, RESOURCE_TAG};
use crate::cloud::aws::region::partition_of;
use crate::cloud::needs::VolumeNeeds;

impl PolicyWriter<'_> {
    pub(super) fn allow_addresses(&mut self, needs: &VolumeNeeds) {
        let addresses = &needs.addresses;
        if let Some((zone, name)) = &addresses.name {
            self.allow_name(zone, name);
        }
        if !addresses.interface_tags.is_empty() {
            let actions = both_ways(
                needs,
                "ec2:AttachNetworkInterface",
                "ec2:DetachNetworkInterface",
            );
            self.allow_reading(&["ec2:DescribeNetworkInterfaces"]);
            self.policy.add(
                self.on(&actions, "network-interface/*")
                    .when_tagged(RESOURCE_TAG, &addresses.interface_tags),
            );
            self.policy.add(
                self.on(&actions, "instance/*")
                    .when_tagged(RESOURCE_TAG, &needs.instance_tags),
            );
        }
        if !addresses.elastic_ip_tags.is_empty() {
            let actions = both_ways(needs, "ec2:AssociateAddress", "ec2:DisassociateAddress");
            self.allow_reading(&["ec2:DescribeAddresses", "ec2:DescribeNetworkInterfaces"]);
            self.policy.add(
                self.on(&actions, "elastic-ip/*")
                    .when_tagged(RESOURCE_TAG, &addresses.elastic_ip_tags),
            );
            self.policy.add(
                self.on(&actions, "network-interface/*")
                    .when_tagged(RESOURCE_TAG, &addresses.interface_tags),
            );
            self.policy.add(
                self.on(&actions[..1], "instance/*")
                    .when_tagged(RESOURCE_TAG, &needs.instance_tags),
            );
        }
        for group in &addresses.target_groups {
            let actions = both_ways(
                needs,
                "elasticloadbalancing:RegisterTargets",
                "elasticloadbalancing:DeregisterTargets",
            );
            self.allow_reading(&["elasticloadbalancing:DescribeTargetHealth"]);
            let mut resource = without_wildcards(group);
            if !group.starts_with("arn:") {
                self.allow_reading(&["elasticloadbalancing:DescribeTargetGroups"]);
                resource = arn(
                    self.region,
                    "elasticloadbalancing",
                    &format!("targetgroup/{group}/*"),
                );
            }
            self.policy.add(Statement::allow(&actions, resource));
        }
    }

    fn allow_name(&mut self, zone: &str, name: &str) {
        const KEY: &str = "route53:ChangeResourceRecordSets";
        let partition = self
            .region
            .map(|region| partition_of(region).name)
            .unwrap_or("*");
        let zone = format!("arn:{partition}:route53:::hostedzone/{zone}");
        self.policy
            .add(Statement::allow(&["route53:ListResourceRecordSets"], &zone));
        self.policy.add(
            Statement::allow(&[KEY], zone)
                .when(
                    "ForAllValues:StringLike",
                    format!("{KEY}NormalizedRecordNames"),
                    [name],
                )
                .when(
                    "ForAllValues:StringEquals",
                    format!("{KEY}RecordTypes"),
                    ["A", "AAAA"],
                )
                .when(
                    "ForAllValues:StringEquals",
                    format!("{KEY}Actions"),
                    ["UPSERT"],
                ),
        );
    }

    /// The config does not name the group.
    pub(super) fn allow_hooks(&mut self) {
        self.allow_reading(&[
            "autoscaling:DescribeAutoScalingInstances",
            "autoscaling:DescribeLifecycleHooks",
        ]);
        let any_group = arn(
            self.region,
            "autoscaling",
            "autoScalingGroup:*:autoScalingGroupName/*",
        );
        self.policy.add(Statement::allow(
            &["autoscaling:CompleteLifecycleAction"],
            any_group,
        ));
    }
}

fn both_ways(needs: &VolumeNeeds, point: &'static str, release: &'static str) -> Vec<&'static str> {
    if needs.detach {
        vec![point, release]
    } else {
        vec![point]
    }
}
