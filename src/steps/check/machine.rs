//! Whether this machine has what it takes to format and mount the volume.

use std::time::Duration;

use super::findings::{Findings, Status, Topic};
use crate::config::{Globals, VolumeSpec};
use crate::disk::{self, Device, ExistingFiles, FormatPolicy, FsKind, FsckPolicy, Plan, readiness};
use crate::error::{Error, Exit};
use crate::steps::locate::{Located, Next};

/// The most that old kernels allow.
const SAFE_NVME_TIMEOUT: Duration = Duration::from_secs(255);

/// What is known of the volume that `up` would mount.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    device: Option<&'a Device>,
    /// Whether it is certain which volume that is.
    is_known: bool,
    /// `None` if only a look at the device could tell.
    is_blank: Option<bool>,
}

impl<'a> Expected<'a> {
    pub fn of(spec: &VolumeSpec, located: &'a Located) -> Self {
        let is_restore = spec.options.from_snapshot.is_some() || spec.options.from_volume.is_some();
        let is_blank = match &located.report.volume {
            _ if matches!(located.next, Next::Create(_)) => Some(!is_restore),
            volume => volume
                .as_ref()
                .and_then(|volume| volume.source.as_ref())
                .map(|_| false),
        };
        Self {
            device: located.device.as_ref(),
            is_known: true,
            is_blank,
        }
    }

    /// `recorded` is the device of what this node last mounted.
    pub fn unknown(recorded: Option<&'a Device>) -> Self {
        Self {
            device: recorded,
            is_known: recorded.is_some(),
            is_blank: None,
        }
    }
}

pub fn check(spec: &VolumeSpec, plan: &Plan, expected: Expected<'_>, findings: &mut Findings) {
    let found = expected
        .device
        .and_then(|device| disk::peek(device, plan).ok()?)
        .map(|found| found.kind);
    let is_blank = found.map(|_| false).or(expected.is_blank);
    let kind = found.unwrap_or_else(|| plan.new_fs());
    check_tools(plan, kind, is_blank, findings);
    match readiness::has_driver(kind) {
        Some(true) => findings.ok(Topic::Kernel, format!("it can mount {kind}")),
        Some(false) => findings.fail(
            Topic::Kernel,
            Error::new(Exit::Disk, format!("this kernel has no {kind} driver"))
                .fix("Install its module, or change --fs"),
        ),
        None => findings.unchecked(
            Topic::Kernel,
            format!("{kind} is not loaded, and /lib/modules has no list"),
        ),
    }
    if plan.owner.is_some() || plan.fs_group.is_some() {
        findings.judge(
            Topic::Owner,
            readiness::check_owner(plan).map(|()| "the user and group exist".into()),
        );
    }
    check_mount_point(
        plan,
        Expected {
            is_blank,
            ..expected
        },
        findings,
    );
    if let Some(file) = &spec.env_file {
        let writable = readiness::check_writable(file.parent().unwrap_or(file));
        let writable = writable
            .map_err(|error| error.fix("Choose another --env-file, such as one under /run"));
        findings.judge(
            Topic::Files,
            writable.map(|()| format!("{} can be written", file.display())),
        );
    }
}

fn may_format(plan: &Plan) -> bool {
    plan.format != FormatPolicy::Never && !plan.is_read_only()
}

fn check_tools(plan: &Plan, kind: FsKind, is_blank: Option<bool>, findings: &mut Findings) {
    let mkfs = may_format(plan).then(|| (readiness::mkfs(plan.new_fs()), is_blank != Some(false)));
    let may_check = kind == FsKind::Ext4 && plan.fsck != FsckPolicy::Never && !plan.is_read_only();
    let fsck = may_check.then(|| (readiness::e2fsck(), plan.fsck == FsckPolicy::Always));
    for (tool, is_needed) in mkfs.into_iter().chain(fsck) {
        match tool {
            Ok(path) => findings.ok(Topic::Tools, format!("found {}", path.display())),
            Err(error) => findings.problem(
                Topic::Tools,
                if is_needed {
                    Status::Failed
                } else {
                    Status::Warning
                },
                error,
            ),
        }
    }
}

fn check_mount_point(plan: &Plan, expected: Expected<'_>, findings: &mut Findings) {
    let Some(mount) = plan.mount.as_ref().map(|mount| mount.display()) else {
        return findings.unchecked(Topic::MountPoint, "it is not known yet");
    };
    if let Some(rival) = plan
        .mount
        .as_deref()
        .and_then(|target| disk::fstab::rival(target, None))
    {
        findings.problem(Topic::MountPoint, Status::Warning, rival);
    }
    match disk::check_mount_point(plan, expected.device)
        .and_then(|()| readiness::bare_mount_points(plan))
    {
        Err(error) if error.exit == Exit::Refused && !expected.is_known => {
            findings.unchecked(
                Topic::MountPoint,
                format!("whether what is mounted on {mount} is the right volume"),
            );
        }
        Err(error) => findings.fail(Topic::MountPoint, error),
        Ok(None) => findings.ok(Topic::MountPoint, format!("{mount} is usable")),
        Ok(Some(file)) if plan.existing_files == ExistingFiles::Hide => {
            findings.ok(
                Topic::MountPoint,
                format!(
                    "{mount} is usable; files such as {} will be hidden",
                    file.display()
                ),
            );
        }
        Ok(Some(file)) => {
            let what = format!("the mount point holds files, such as {}", file.display());
            let (status, outcome) = match expected.is_blank.or((!may_format(plan)).then_some(false))
            {
                Some(true) => (Status::Failed, "so the new, blank volume would be refused"),
                Some(false) => (Status::Warning, "which the volume would hide"),
                None => (
                    Status::Warning,
                    "so the volume would be refused if it is blank",
                ),
            };
            let error = Error::new(Exit::Refused, format!("{what}, {outcome}"));
            findings.problem(
                Topic::MountPoint,
                status,
                error.fix("Move them away, or use --existing-files hide"),
            );
        }
    }
}

/// What holds for all volumes.
pub fn check_host(globals: &Globals, findings: &mut Findings) {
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
    match readiness::ebs_io_timeout() {
        None => findings.ok(
            Topic::NvmeTimeout,
            "it does not apply: there is no EBS disk on NVMe",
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
                "{disk} gives up on I/O after {} s, so a stall of EBS becomes a disk error",
                limit.as_secs()
            ),
            "Add nvme_core.io_timeout=4294967295 to the kernel command line",
        ),
    }
}
