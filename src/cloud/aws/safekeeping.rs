//! Locking snapshots, and copying them to another region.

use super::query::{Query, ec2};
use super::{Amazon, Aws, keys, region};
use crate::clock::Deadline;
use crate::cloud::{CloudError, CloudResult, CloudSettings, Fault, NewCopy, Provider, Safekeeping};

const COPY_TO: &str = "copy-to";

impl Safekeeping for Aws {
    fn lock(&self, id: &str, days: u32, deadline: Deadline) -> CloudResult<()> {
        // EC2 would put a shorter lock in place of a longer one.
        if self.has_lock(id, deadline)? {
            return Ok(());
        }
        self.client.act(&lock_query(id, days), deadline)
    }

    fn in_region(&self, region: &str, deadline: Deadline) -> CloudResult<Box<dyn Provider>> {
        self.check_other_region(region, deadline)?;
        let other = Amazon::new(&CloudSettings {
            region: Some(region.into()),
            ..self.client.sender.settings.flags.clone()
        });
        let credentials = self.client.own_credentials(deadline)?;
        other.api()?.client.start_with(credentials);
        Ok(Box::new(other))
    }

    fn check_key(&self, key: &str, deadline: Deadline) -> CloudResult<()> {
        keys::check(&self.client, key, deadline)
    }

    fn copy(&self, copy: &NewCopy<'_>, deadline: Deadline) -> CloudResult<String> {
        let query = self.copy_query(copy, deadline)?;
        match self.client.query(&query, deadline) {
            Ok(reply) => super::replies::id(&reply, "snapshotId"),
            // A region takes only so many copies at once, and they end by themselves.
            Err(error) if error.code() == "ResourceLimitExceeded" => Err(error
                .with_fault(Fault::Throttled)
                .with_fix("Wait for the other copies to complete")),
            // EC2 gives this the code of a bad signature.
            Err(error) if error.message().contains("to use key") => Err(error
                .with_fix("Allow that key in the IAM policy, and this role in the key's policy")),
            Err(error) => Err(error),
        }
    }
}

impl Aws {
    /// A lock that has expired counts too.
    pub(super) fn has_lock(&self, id: &str, deadline: Deadline) -> CloudResult<bool> {
        let query = ec2("DescribeLockedSnapshots").with("SnapshotId.1", id);
        let locks = self.client.query_by_id(&query, deadline)?;
        Ok(!locks.items("snapshotSet").is_empty())
    }

    /// A region that does not exist has no host to say so, and would pass for an outage.
    fn check_other_region(&self, region: &str, deadline: Deadline) -> CloudResult<()> {
        region::check(region).map_err(|error| CloudError::from_settings(COPY_TO, error))?;
        if region == self.client.sender.region(deadline)? {
            let what = format!("{region} is the region that the volumes are in");
            return Err(CloudError::usage(COPY_TO, what).with_fix("Name another region"));
        }
        let reply = self.client.query(&ec2("DescribeRegions"), deadline)?;
        let regions = reply.items("regionInfo").iter();
        let enabled = Vec::from_iter(regions.map(|item| item.text("regionName").trim()));
        if enabled.contains(&region) {
            return Ok(());
        }
        let what =
            format!("the region {region} does not exist, or this account has not enabled it");
        Err(CloudError::usage(COPY_TO, what)
            .with_fix(format!("The account has {}", enabled.join(", "))))
    }

    pub(super) fn copy_query(&self, copy: &NewCopy<'_>, deadline: Deadline) -> CloudResult<Query> {
        let mut query = ec2("CopySnapshot")
            .with("SourceRegion", copy.source_region)
            .with("SourceSnapshotId", &copy.source.id)
            .with("Description", super::replies::OWN_COPY);
        if let Some(key) = copy.kms_key {
            self.check_key(key, deadline)?;
            query = query.with("Encrypted", true).with("KmsKeyId", key);
        }
        Ok(query.tagging("snapshot", copy.tags))
    }
}

pub(super) fn lock_query(id: &str, days: u32) -> Query {
    ec2("LockSnapshot")
        .with("SnapshotId", id)
        .with("LockMode", "governance")
        .with("LockDuration", days)
}
