//! What the account may do. Google has no dry run, but says which rights one has on a resource.

use serde_json::json;

use super::api::TOKEN_VARIABLE;
use super::faults::{SCOPE_FIX, has_code};
use super::names::{is_name, last_part, scope_of};
use super::replies::{items, text};
use super::{Gce, snapshots};
use crate::clock::Deadline;
use crate::cloud::transport::rest::if_found;
use crate::cloud::{Change, CloudError, CloudResult, Fault, Permissions, Provisioning, SignIn};

const TEST: &str = "testIamPermissions";
const SCOPES: [&str; 2] = ["cloud-platform", "compute"];

impl Permissions for Gce {
    /// A read-only scope would pass a call that only reads, so the scopes themselves are read.
    fn sign_in(&self, deadline: Deadline) -> CloudResult<SignIn> {
        let mut origin = TOKEN_VARIABLE.to_owned();
        if self.api.given_token.is_none() {
            let scopes = self.api.metadata.of_account("scopes", deadline)?;
            if !scopes
                .lines()
                .any(|scope| SCOPES.contains(&last_part(scope.trim())))
            {
                let what = "this instance has neither the scope cloud-platform nor compute";
                return Err(CloudError::new(Fault::Denied, "sign in", what)
                    .lasting()
                    .with_fix(SCOPE_FIX));
            }
            origin = format!(
                "the service account {}",
                self.api.metadata.of_account("email", deadline)?
            );
        }
        match self.api.get(
            "disks.aggregatedList",
            "aggregated/disks?maxResults=1&returnPartialSuccess=true",
            deadline,
        ) {
            Err(error) if !has_code(&error, "forbidden") => Err(error),
            _ => Ok(SignIn {
                origin: Some(origin),
                has_dry_run: true,
            }),
        }
    }

    fn dry_run(&self, change: Change<'_>, deadline: Deadline) -> CloudResult<()> {
        // Google may refuse to judge a right of the project on one resource, so those are asked for last.
        let (path, rights, of_project) = match change {
            Change::Attach { volume, instance } | Change::Detach { volume, instance } => {
                let disk = if_found(self.disk_path(volume, deadline))?;
                let instance =
                    self.instance_path(instance, disk.as_deref().unwrap_or_default(), deadline)?;
                if matches!(change, Change::Detach { .. }) {
                    return self.require(&instance, "instances.detachDisk", deadline);
                }
                if let Some(disk) = disk {
                    self.require(&disk, "disks.use disks.get", deadline)?;
                }
                (instance, "instances.attachDisk", "")
            }
            Change::RemoveTag { volume, .. } => {
                (self.disk_path(volume, deadline)?, "disks.setLabels", "")
            }
            Change::Create(new) => {
                self.check_options(&new.options)?;
                if let Some(id) = &new.options.from_snapshot {
                    self.require(&snapshots::path(id)?, "snapshots.useReadOnly", deadline)?;
                } else if let Some(id) = &new.options.from_volume {
                    self.require(
                        &self.disk_path(id, deadline)?,
                        "disks.useReadOnly",
                        deadline,
                    )?;
                }
                (
                    self.boot_disk_path(deadline)?,
                    "disks.setLabels disks.get disks.use",
                    "disks.create",
                )
            }
            Change::Snapshot { volume, .. } => {
                let of_project = "snapshots.create snapshots.setLabels snapshots.get";
                (
                    self.disk_path(volume, deadline)?,
                    "disks.createSnapshot",
                    of_project,
                )
            }
            Change::TagSnapshot { id, .. } => (snapshots::path(id)?, "snapshots.setLabels", ""),
            Change::DeleteSnapshot(id) => (snapshots::path(id)?, "snapshots.delete", ""),
            _ => return Err(CloudError::no_dry_run()),
        };
        self.require(&path, rights, deadline)?;
        let is_global = matches!(change, Change::Snapshot { .. });
        self.try_operations(&scope_of(if is_global { "" } else { &path }), deadline)?;
        if of_project.is_empty() {
            return Ok(());
        }
        self.require(&path, of_project, deadline)
    }
}

impl Gce {
    /// `rights` are without their `compute.`, and have spaces between them.
    fn require(&self, path: &str, rights: &str, deadline: Deadline) -> CloudResult<()> {
        let mut rights = Vec::from_iter(rights.split(' ').map(|right| format!("compute.{right}")));
        let body = json!({"permissions": rights});
        let reply = match self
            .api
            .post(TEST, &format!("{path}/{TEST}"), &body, deadline)
        {
            // Asking takes a right of its own, and its lack says nothing of the others.
            Err(error) if !error.may_pass() && !error.is_lasting() => {
                return Err(CloudError::untried(error.summary()));
            }
            reply => reply?,
        };
        rights.retain(|right| {
            !items(&reply, "permissions")
                .iter()
                .any(|granted| granted == right)
        });
        if rights.is_empty() {
            return Ok(());
        }
        let what = format!("the account lacks {}", rights.join(" and "));
        Err(CloudError::new(Fault::Denied, TEST, what)
            .with_fix("Compare its role with `volinit iam-policy`"))
    }

    /// Only an account that may read operations is told that one does not exist.
    fn try_operations(&self, scope: &str, deadline: Deadline) -> CloudResult<()> {
        let path = format!("{scope}/operations/volinit-check");
        if_found(self.api.get("operations.get", &path, deadline)).map(drop)
    }

    /// A disk that exists, and inherits the rights that the account has in the project.
    fn boot_disk_path(&self, deadline: Deadline) -> CloudResult<String> {
        let node = self.api.node(deadline)?;
        let instance = self.instance(&node.zone, &node.id, deadline)?;
        let source = text(&instance["disks"][0], "source");
        if !is_name(last_part(source)) {
            return Err(CloudError::untried("there is no disk to ask about"));
        }
        Ok(format!("{}/disks/{}", scope_of(source), last_part(source)))
    }
}
