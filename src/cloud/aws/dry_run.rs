//! EC2's `DryRun`: it checks a call's signature and permissions, and does nothing.

use super::query::{Query, ec2};
use super::{Aws, addresses, device_names, faults, provisioning, safekeeping, snapshots, volumes};
use crate::clock::Deadline;
use crate::cloud::{Change, CloudError, CloudResult, Permissions, SignIn};

const WOULD_SUCCEED: &str = "DryRunOperation";
const DENIED: &str = "UnauthorizedOperation";

impl Permissions for Aws {
    fn sign_in(&self, deadline: Deadline) -> CloudResult<SignIn> {
        let origin = Some(self.client.own_credentials(deadline)?.origin);
        // An endpoint that merely resembles EC2 may ignore the flag. A read finds that out without harm.
        let read = ec2("DescribeVolumes")
            .with("MaxResults", 5)
            .with("DryRun", true);
        let has_dry_run = match self.client.act(&read, deadline) {
            Ok(()) => false,
            // A denial, too, shows that the signature was good.
            Err(error) if matches!(error.code(), WOULD_SUCCEED | DENIED) => true,
            Err(error) => return Err(error),
        };
        Ok(SignIn {
            origin,
            has_dry_run,
        })
    }

    fn dry_run(&self, change: Change<'_>, deadline: Deadline) -> CloudResult<()> {
        // Locking takes the permission to look first.
        if let Change::LockSnapshot { id, .. } = change {
            self.has_lock(id, deadline)?;
        }
        let query = query(self, change, deadline)?.with("DryRun", true);
        let action = query.action;
        match self.client.act(&query, deadline) {
            Err(error) if error.code() == WOULD_SUCCEED => Ok(()),
            Err(error) if error.code() == DENIED => {
                let tagging = if query.tags_at_creation() {
                    " and ec2:CreateTags"
                } else {
                    ""
                };
                let allow = format!(
                    "Allow ec2:{action}{tagging}; volinit iam-policy prints the whole policy"
                );
                Err(faults::advise_on_denial(error, allow))
            }
            Err(error) => Err(error),
            Ok(()) => Err(CloudError::transient(
                action,
                "the endpoint ignored DryRun, and may have acted",
            )
            .with_fix("Check that the endpoint is AWS's")),
        }
    }
}

fn query(aws: &Aws, change: Change<'_>, deadline: Deadline) -> CloudResult<Query> {
    Ok(match change {
        Change::Attach { volume, instance } => {
            let names = device_names::candidates(volume.as_str());
            volumes::attach_query(volume, instance, &names[0])
        }
        Change::Detach { volume, instance } => volumes::detach_query(volume, instance),
        Change::RemoveTag { volume, key } => volumes::remove_tags_query(volume, &[key.into()]),
        Change::PointHere { address, seen } => addresses::ec2_change(aws, address, seen, deadline)?,
        Change::Release { address, seen } => addresses::ec2_release(address, seen)?,
        Change::Create(new) => provisioning::create_query(aws, new, deadline)?,
        Change::Snapshot { volume, tags } => snapshots::create_query(volume, tags),
        Change::SnapshotTogether {
            instance,
            excluded,
            tags,
        } => snapshots::create_together_query(instance, excluded, tags),
        Change::TagSnapshot { id, tags } => volumes::set_tags_query(id, tags),
        Change::LockSnapshot { id, days } => safekeeping::lock_query(id, days),
        Change::DeleteSnapshot(id) => snapshots::delete_query(id),
        Change::CopySnapshot(copy) => aws.copy_query(copy, deadline)?,
    })
}
