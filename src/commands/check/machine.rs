//! Whether this machine has what it takes to format and mount the volume.

use std::path::PathBuf;
use std::time::Duration;

use super::findings::{Findings, Status, Topic};
use crate::cloud::{NvmeDisks, registry};
use crate::config::{Globals, VolumeSpec};
use crate::disk::readiness::{self, Driver};
use crate::disk::{self, FsKind, FsckPolicy, Plan, Site};
use crate::error::{Error, Exit, Result};

/// The most that old kernels allow.
const SAFE_NVME_TIMEOUT: Duration = Duration::from_secs(255);

/// `found` is the kind of file system that the volume holds. `has_data` may be known without it.
pub(crate) fn check(
    spec: &VolumeSpec,
    plan: &Plan,
    found: Option<FsKind>,
    has_data: bool,
    findings: &mut Findings,
) {
    let kind = found.unwrap_or(plan.new_fs());
    check_tools(plan, kind, has_data || found.is_some(), findings);
    check_driver(kind, findings);
    super::luks::check_machine(plan, findings);
    if plan.owner.is_some() || plan.fs_group.is_some() {
        findings.judge(
            Topic::Owner,
            readiness::check_owner(plan, Site::HERE).map(|()| "the user and group exist".into()),
        );
    }
    if let Some(file) = &spec.env_file {
        match readiness::check_writable(file.parent().unwrap_or(file)) {
            Ok(()) => findings.ok(Topic::Files, format!("{} can be written", file.display())),
            Err(error) => findings.fail(
                Topic::Files,
                error.fix("Choose another --env-file, such as one under /run"),
            ),
        }
    }
}

fn check_tools(plan: &Plan, kind: FsKind, has_data: bool, findings: &mut Findings) {
    if plan.may_format() {
        let if_missing = if has_data {
            Status::Warning
        } else {
            Status::Failed
        };
        check_tool(readiness::mkfs(plan.new_fs()), if_missing, findings);
    }
    if kind == FsKind::Ext4 && plan.may_fsck() {
        let if_missing = if plan.fsck == FsckPolicy::Always {
            Status::Failed
        } else {
            Status::Warning
        };
        check_tool(readiness::e2fsck(), if_missing, findings);
    }
}

fn check_tool(tool: Result<PathBuf>, if_missing: Status, findings: &mut Findings) {
    match tool {
        Ok(path) => findings.ok(Topic::Tools, format!("found {}", path.display())),
        Err(error) => findings.problem(Topic::Tools, if_missing, error),
    }
}

fn check_driver(kind: FsKind, findings: &mut Findings) {
    match readiness::driver(kind) {
        Driver::Available => findings.ok(Topic::Kernel, format!("it can mount {kind}")),
        Driver::Missing => {
            let error = Error::new(Exit::Disk, format!("this kernel has no {kind} driver"));
            findings.fail(
                Topic::Kernel,
                error.fix("Install its module, or change --fs"),
            );
        }
        Driver::Unknown => findings.unchecked(
            Topic::Kernel,
            format!("{kind} is not loaded, and /lib/modules has no list"),
        ),
    }
}

/// `is_clear` if the guards have nothing against the mount points, but for warnings.
pub(crate) fn check_mount_points(plan: &Plan, is_clear: bool, findings: &mut Findings) {
    let Some(mount) = &plan.mount else {
        return findings.unchecked(Topic::MountPoint, "it is not known yet");
    };
    let mut missing = plan
        .mount_points()
        .filter_map(|path| disk::resolve(None, path).ok());
    match missing.try_for_each(|path| {
        if path.exists() {
            Ok(())
        } else {
            readiness::check_writable(&path)
        }
    }) {
        Err(error) => findings.fail(
            Topic::MountPoint,
            error.fix("Create the directory, or choose another"),
        ),
        Ok(()) if is_clear => {
            findings.ok(Topic::MountPoint, format!("{} is usable", mount.display()))
        }
        Ok(()) => {}
    }
}

/// What holds for all volumes.
pub(crate) fn check_host(globals: &Globals, findings: &mut Findings) {
    let state_dir = globals.state_dir();
    match readiness::check_writable(&state_dir) {
        Ok(()) => findings.ok(
            Topic::Files,
            format!("the record can be kept in {}", state_dir.display()),
        ),
        Err(error) => findings.warn(
            Topic::Files,
            format!("{error}, so there is no record and a reboot needs the cloud"),
            "Give a --state-dir that is writable and survives a reboot",
        ),
    }
    for disks in registry::KINDS
        .iter()
        .filter_map(|kind| kind.nvme_disks.as_ref())
    {
        check_nvme_timeout(disks, findings);
    }
}

fn check_nvme_timeout(disks: &NvmeDisks, findings: &mut Findings) {
    let service = disks.service;
    match readiness::shortest_nvme_timeout(disks.serial_prefix) {
        None => findings.ok(
            Topic::NvmeTimeout,
            format!("it does not apply: there is no {service} disk on NVMe"),
        ),
        Some((disk, limit)) if limit >= SAFE_NVME_TIMEOUT => {
            findings.ok(
                Topic::NvmeTimeout,
                format!("{disk} waits {} s for I/O", limit.as_secs()),
            );
        }
        Some((disk, limit)) => findings.warn(
            Topic::NvmeTimeout,
            format!(
                "{disk} gives up on I/O after {} s, so a stall of {service} becomes a disk error",
                limit.as_secs()
            ),
            "Add nvme_core.io_timeout=4294967295 to the kernel command line",
        ),
    }
}
