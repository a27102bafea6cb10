//! The statements for taking, locking, copying and pruning a selector's own sets.

use super::statement::{Statement, arn};
use super::{PolicyWriter, REQUEST_TAG, RESOURCE_TAG, on_key_through_ebs};
use crate::cloud::TagFilter;
use crate::cloud::aws::region;
use crate::cloud::needs::{SnapshotNeeds, VolumeNeeds};
use crate::error::Result;

const TAKE: [&str; 2] = ["ec2:CreateSnapshot", "ec2:CreateSnapshots"];
const COPY: [&str; 1] = ["ec2:CopySnapshot"];

impl PolicyWriter<'_> {
    pub(super) fn allow_sets(&mut self, needs: &VolumeNeeds, sets: &SnapshotNeeds) -> Result<()> {
        self.allow_taking(needs, sets);
        for own in self.on_own_snapshots(needs) {
            let of_a_set = own.when_present(format!("{RESOURCE_TAG}/{}", sets.set_key));
            let seal = of_a_set.with_actions(&["ec2:CreateTags"]);
            self.policy.add(seal.with_only_tag_keys([sets.seal_key]));
            self.allow_keeping(&self.also_on_copies(of_a_set, needs, sets), sets);
        }
        if let Some(other) = &sets.copy_to {
            region::check(other)?;
            self.allow_copying(needs, sets, other);
        }
        Ok(())
    }

    /// Statements without actions, on the snapshots of the volumes that the selector can match.
    pub(super) fn on_own_snapshots(&self, needs: &VolumeNeeds) -> Vec<Statement> {
        let mut any = self.on(&[], "snapshot/*");
        if let Some(id) = &needs.id {
            let volume = arn(self.region, "ec2", &format!("volume/{id}"));
            any = any.when("ArnLike", "ec2:ParentVolume", volume);
        }
        let choices = needs.tag_choices().into_iter();
        choices
            .map(|tags| any.clone().when_tagged(RESOURCE_TAG, &tags))
            .collect()
    }

    fn allow_taking(&mut self, needs: &VolumeNeeds, sets: &SnapshotNeeds) {
        self.on_matches(needs, &TAKE, |statement| statement);
        // A joint call names only the set's tags, and EC2 adds each volume's own.
        let new = self
            .on(&TAKE, "snapshot/*")
            .when_present(format!("{REQUEST_TAG}/{}", sets.set_key))
            .unless_tagged_otherwise(REQUEST_TAG, &needs.tags);
        self.policy.add(with_member_mark(new, REQUEST_TAG, needs));
        let instance = self.on(&["ec2:CreateSnapshots"], "instance/*");
        self.policy
            .add(instance.when_tagged(RESOURCE_TAG, &needs.instance_tags));
        self.policy
            .add(self.on(&["ec2:CreateTags"], "snapshot/*").when(
                "StringEquals",
                "ec2:CreateAction",
                ["CreateSnapshot", "CreateSnapshots"],
            ));
    }

    fn allow_keeping(&mut self, own: &Statement, sets: &SnapshotNeeds) {
        if sets.deletes {
            self.policy.add(own.with_actions(&["ec2:DeleteSnapshot"]));
        }
        if let Some(days) = sets.lock_days {
            self.allow_reading(&["ec2:DescribeLockedSnapshots"]);
            // The same call could shorten a lock, or set one of a century. IAM has no key for the mode.
            let lock = own.with_actions(&["ec2:LockSnapshot"]);
            self.policy.add(lock.when(
                "NumericEquals",
                "ec2:SnapshotLockDuration",
                days.to_string(),
            ));
        }
    }

    /// The copy and its source are both resources of the call. The copy's ID is a plain `*`.
    fn allow_copying(&mut self, needs: &VolumeNeeds, sets: &SnapshotNeeds, other: &str) {
        self.allow_reading(&["ec2:DescribeRegions"]);
        let new = arn(Some(other), "ec2", "snapshot/${*}");
        for mut tags in needs.tag_choices() {
            tags.push(TagFilter::any_value(sets.set_key));
            let copy = Statement::allow(&COPY, &new).when_tagged(REQUEST_TAG, &tags);
            self.policy.add(with_member_mark(copy, REQUEST_TAG, needs));
        }
        let tagging = Statement::allow(&["ec2:CreateTags"], new);
        self.policy
            .add(tagging.when("StringEquals", "ec2:CreateAction", "CopySnapshot"));
        // AWS does not promise to show IAM the tags of a source, nor say in which region it names it.
        let mut source = Statement::allow(&COPY, arn(None, "ec2", "snapshot/snap-*"));
        if let Some(id) = &needs.id {
            let volume = arn(None, "ec2", &format!("volume/{id}"));
            source = source.when("ArnLikeIfExists", "ec2:ParentVolume", volume);
        }
        self.policy
            .add(source.unless_tagged_otherwise(RESOURCE_TAG, &needs.tags));
        if needs.id.is_some() {
            let copies = Statement::allow(&[], arn(Some(other), "ec2", "snapshot/*"));
            self.allow_keeping(&with_member_mark(copies, RESOURCE_TAG, needs), sets);
        }
        if let Some(key) = &sets.copy_key {
            self.allow_key(Some(other), key);
            self.policy.add(on_key_through_ebs(
                &["kms:GenerateDataKey"],
                Some(other),
                key,
            ));
        }
    }

    /// The same tags tell whose a copy is, unless the selector is an ID.
    fn also_on_copies(
        &self,
        own: Statement,
        needs: &VolumeNeeds,
        sets: &SnapshotNeeds,
    ) -> Statement {
        match (&sets.copy_to, self.region, &needs.id) {
            (Some(other), Some(_), None) => own.also_on(arn(Some(other), "ec2", "snapshot/*")),
            _ => own,
        }
    }
}

/// A selector by ID has no tags, and a copy no parent volume. The set's own tags tell whose it is.
pub(super) fn with_member_mark(
    statement: Statement,
    prefix: &str,
    needs: &VolumeNeeds,
) -> Statement {
    match &needs.member_mark {
        Some((key, text)) => {
            statement.when("StringLike", format!("{prefix}/{key}"), format!("*{text}*"))
        }
        None => statement,
    }
}
