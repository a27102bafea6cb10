//! The statements for `restore`, which moves a selector's tags from old volumes to new ones.

use super::sets::with_member_mark;
use super::{PolicyWriter, REQUEST_TAG, RESOURCE_TAG};
use crate::cloud::needs::{RestoreNeeds, VolumeNeeds};

const CREATE: [&str; 1] = ["ec2:CreateVolume"];

impl PolicyWriter<'_> {
    pub(super) fn allow_restore(&mut self, needs: &VolumeNeeds, restore: &RestoreNeeds) {
        self.allow_reading(&["ec2:DescribeAvailabilityZones", "ec2:DescribeInstances"]);
        self.allow_drafts(needs, restore);
        self.allow_marking(needs, restore);
        self.allow_hand_over(needs, restore);
    }

    fn allow_drafts(&mut self, needs: &VolumeNeeds, restore: &RestoreNeeds) {
        let draft = self
            .on(&CREATE, "volume/*")
            .when(
                "StringLike",
                format!("{REQUEST_TAG}/{}", restore.mark_key),
                &*restore.mark_pattern,
            )
            .with_only_tag_keys(restore.first_keys.iter().map(String::as_str));
        self.policy.add(draft);
        let tag_new = self.on(&["ec2:CreateTags"], "volume/*");
        self.policy
            .add(tag_new.when("StringEquals", "ec2:CreateAction", "CreateVolume"));
        for own in self.on_own_snapshots(needs) {
            self.policy.add(own.with_actions(&CREATE));
        }
        if needs.id.is_some() {
            let copies = with_member_mark(self.on(&CREATE, "snapshot/*"), RESOURCE_TAG, needs);
            self.policy.add(copies);
        }
    }

    /// A call that removes the mark names it with no value.
    fn allow_marking(&mut self, needs: &VolumeNeeds, restore: &RestoreNeeds) {
        let new_mark = format!("{REQUEST_TAG}/{}", restore.mark_key);
        self.on_matches(needs, &["ec2:CreateTags", "ec2:DeleteTags"], |statement| {
            statement
                .when("StringLikeIfExists", &new_mark, [&restore.mark_pattern, ""])
                .with_only_tag_keys(restore.first_keys.iter().map(String::as_str))
                .when_present("aws:TagKeys")
        });
    }

    /// A volume's other tags go with the selector's, so any key must pass.
    fn allow_hand_over(&mut self, needs: &VolumeNeeds, restore: &RestoreNeeds) {
        let RestoreNeeds {
            mark_key,
            mark_pattern,
            ..
        } = restore;
        let marked = self
            .on(&["ec2:DeleteTags", "ec2:DetachVolume"], "volume/*")
            .when(
                "StringLike",
                format!("{RESOURCE_TAG}/{mark_key}"),
                mark_pattern.as_str(),
            );
        let tag = marked
            .with_actions(&["ec2:CreateTags"])
            .when(
                "StringLikeIfExists",
                format!("{REQUEST_TAG}/{mark_key}"),
                mark_pattern.as_str(),
            )
            .unless_tagged_otherwise(REQUEST_TAG, &needs.tags);
        self.policy.add(marked);
        self.policy.add(tag);
        let holder = self.on(&["ec2:DetachVolume"], "instance/*");
        self.policy
            .add(holder.when_tagged(RESOURCE_TAG, &needs.instance_tags));
    }
}
