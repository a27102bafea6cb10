//! The statements for addresses and lifecycle hooks.

use super::statement::{Statement, arn, without_wildcards};
use super::{PolicyWriter, RESOURCE_TAG};
use crate::cloud::TagFilter;
use crate::cloud::aws::region::partition_of;
use crate::cloud::needs::{AddressNeeds, VolumeNeeds};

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
            self.policy.add(self.on_address(
                &actions,
                "network-interface/*",
                &addresses.interface_tags,
                addresses,
            ));
            self.policy.add(
                self.on(&actions, "instance/*")
                    .when_tagged(RESOURCE_TAG, &needs.instance_tags),
            );
        }
        if !addresses.elastic_ip_tags.is_empty() {
            let actions = both_ways(needs, "ec2:AssociateAddress", "ec2:DisassociateAddress");
            self.allow_reading(&["ec2:DescribeAddresses", "ec2:DescribeNetworkInterfaces"]);
            self.policy.add(self.on_address(
                &actions,
                "elastic-ip/*",
                &addresses.elastic_ip_tags,
                addresses,
            ));
            // Otherwise it goes on the node's first interface, whose tags are the launch template's.
            let mut place = self.on(&actions, "network-interface/*");
            if !addresses.interface_tags.is_empty() {
                let tags = &addresses.interface_tags;
                place = self.on_address(&actions, "network-interface/*", tags, addresses);
            }
            self.policy.add(place);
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
            self.allow_reading(&[
                "elasticloadbalancing:DescribeTargetGroups",
                "elasticloadbalancing:DescribeTargetHealth",
            ]);
            let mut resource = without_wildcards(group);
            if !group.starts_with("arn:") {
                resource = arn(
                    self.region,
                    "elasticloadbalancing",
                    &format!("targetgroup/{group}/*"),
                );
            }
            self.policy.add(Statement::allow(&actions, resource));
        }
    }

    /// Those that have `tags`, and do not contradict the selector.
    fn on_address(
        &self,
        actions: &[&'static str],
        resource: &str,
        tags: &[TagFilter],
        needs: &AddressNeeds,
    ) -> Statement {
        let mut others = needs.selector_tags.clone();
        others.retain(|other| {
            let is_fixed = |tag: &TagFilter| tag.key == other.key && tag.value.is_some();
            !tags.iter().any(is_fixed)
        });
        self.on(actions, resource)
            .when_tagged(RESOURCE_TAG, tags)
            .unless_tagged_otherwise(RESOURCE_TAG, &others)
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
        let names = format!("{KEY}NormalizedRecordNames");
        let mut change = Statement::allow(&[KEY], zone)
            .when("ForAllValues:StringLike", &names, [name])
            .when(
                "ForAllValues:StringEquals",
                format!("{KEY}RecordTypes"),
                ["A", "AAAA"],
            )
            .when(
                "ForAllValues:StringEquals",
                format!("{KEY}Actions"),
                ["UPSERT"],
            );
        // A tag fills one label, but IAM's `*` also stands for dots.
        if name.contains('*') {
            let deeper = "*.".repeat(name.split('.').count()) + "*";
            change = change.when("ForAllValues:StringNotLike", names, [deeper]);
        }
        self.policy.add(change);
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
