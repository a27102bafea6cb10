//! Whether this machine has what it takes to format and mount the volume.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::findings::{Findings, Status, Topic};
use crate::acquire::{Located, Next};
use crate::clock::Deadline;
use crate::cloud::{NvmeDisks, registry};
use crate::config::{Globals, VolumeSpec};
use crate::disk::readiness::{self, Driver};
use crate::disk::{self, Device, ExistingFiles, FsKind, FsckPolicy, Plan, Site};
use crate::error::{Error, Exit, Result};

/// The most that old kernels allow.
const SAFE_NVME_TIMEOUT: Duration = Duration::from_secs(255);
/// `check` speaks of the running system, and nothing here waits.
const HERE: Site<'static> = Site {
    root: None,
    deadline: Deadline::NEVER,
};

/// What is known of the volume that `up` would mount.
#[derive(Clone, Copy)]
pub(crate) struct Expected<'a> {
    device: Option<&'a Device>,
    /// Whether it is certain which volume that is.
    is_known: bool,
    holds: Holds,
}

/// What a volume holds, as far as `check` can tell.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holds {
    Nothing,
    Data,
    Unknown,
}

impl<'a> Expected<'a> {
    pub(crate) fn of(spec: &VolumeSpec, located: &'a Located) -> Self {
        let holds = match (&located.next, &located.volume) {
            (Next::Create, _) if spec.options.has_source() => Holds::Data,
            (Next::Create, _) => Holds::Nothing,
            (_, Some(volume)) if volume.source.is_some() => Holds::Data,
            _ => Holds::Unknown,
        };
        Self {
            device: located.device.as_ref(),
            is_known: true,
            holds,
        }
    }

    /// `recorded` is the device of what this node last mounted.
    pub(crate) fn unknown(recorded: Option<&'a Device>) -> Self {
        Self {
            device: recorded,
            is_known: recorded.is_some(),
            holds: Holds::Unknown,
        }
    }
}

pub(crate) fn check(
    spec: &VolumeSpec,
    plan: &Plan,
    mut expected: Expected<'_>,
    findings: &mut Findings,
) {
    let mut kind = plan.new_fs();
    if let Some(device) = expected.device
        && let Ok(Some(found)) = disk::peek(device, plan)
    {
        kind = found.kind;
        expected.holds = Holds::Data;
    }
    check_tools(plan, kind, expected.holds, findings);
    check_driver(kind, findings);
    if plan.owner.is_some() || plan.fs_group.is_some() {
        findings.judge(
            Topic::Owner,
            readiness::check_owner(plan, HERE).map(|()| "the user and group exist".into()),
        );
    }
    check_mount_point(plan, expected, findings);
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

fn check_tools(plan: &Plan, kind: FsKind, holds: Holds, findings: &mut Findings) {
    if plan.may_format() {
        let if_missing = if holds == Holds::Data {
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

fn check_mount_point(plan: &Plan, expected: Expected<'_>, findings: &mut Findings) {
    let Some(mount) = &plan.mount else {
        return findings.unchecked(Topic::MountPoint, "it is not known yet");
    };
    if let Some(rival) = disk::fstab::rival(mount, None) {
        findings.problem(Topic::MountPoint, Status::Warning, rival);
    }
    let mount = mount.display();
    if let Err(error) = findings.with_warnings(Topic::MountPoint, |_| {
        disk::check_bare_mount_points(plan, HERE)
    }) {
        return findings.fail(Topic::MountPoint, error);
    }
    match disk::check_mount_point(expected.device, plan, HERE)
        .and_then(|()| readiness::bare_mount_points(plan, HERE))
    {
        Err(error) if error.exit == Exit::Refused && !expected.is_known => {
            findings.unchecked(
                Topic::MountPoint,
                format!("whether what is mounted on {mount} is the right volume"),
            );
        }
        Err(error) => findings.fail(Topic::MountPoint, error),
        Ok(None) => findings.ok(Topic::MountPoint, format!("{mount} is usable")),
        Ok(Some(file)) if plan.existing_files == Some(ExistingFiles::Hide) => {
            findings.ok(
                Topic::MountPoint,
                format!(
                    "{mount} is usable; files such as {} will be hidden",
                    file.display()
                ),
            );
        }
        Ok(Some(file)) if plan.copies_files() => {
            let what = format!(
                "{mount} is usable; files such as {} are copied to a volume that is new",
                file.display()
            );
            findings.ok(Topic::MountPoint, what);
        }
        Ok(Some(file)) => judge_existing_file(plan, &file, expected.holds, findings),
    }
}

fn judge_existing_file(plan: &Plan, file: &Path, holds: Holds, findings: &mut Findings) {
    let (status, outcome) = match holds {
        Holds::Nothing => (Status::Failed, "so the new, blank volume would be refused"),
        Holds::Unknown if plan.may_format() => (
            Status::Warning,
            "so the volume would be refused if it is blank",
        ),
        Holds::Data | Holds::Unknown => (Status::Warning, "which the volume would hide"),
    };
    let error = Error::new(
        Exit::Refused,
        format!(
            "the mount point holds files, such as {}, {outcome}",
            file.display()
        ),
    );
    findings.problem(
        Topic::MountPoint,
        status,
        error.fix("Use --existing-files copy, move them away, or use --existing-files hide"),
    );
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
