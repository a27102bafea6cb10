//! The guards of the mount points, which hold whatever is on the volume.

use std::path::Path;

use super::{Finding, Scene};
use crate::disk::{Audience, Standing};
use crate::error::Error;

const ORDER_THE_SERVICE: &str = "Stop it, and make it wait for the volume: `before` must name the unit \
    that runs the process, such as postgresql@.service";

pub(super) fn hidden_record(scene: &Scene<'_>) -> Vec<Finding> {
    let Some((state_dir, mount_point)) = &scene.machine.hidden_state_dir else {
        return Vec::new();
    };
    let what = format!(
        "the state directory {} lies under {}, so the record is missing at boot: a reboot needs the \
         cloud, and a blank volume could be formatted in this one's place",
        state_dir.display(),
        mount_point.display()
    );
    vec![Finding::Warn(
        Error::usage(what).fix("Give a --state-dir on the root disk"),
    )]
}

pub(super) fn unusable_path(scene: &Scene<'_>) -> Vec<Finding> {
    super::refusals(scene.machine.fault.clone())
}

pub(super) fn fstab_line(scene: &Scene<'_>) -> Vec<Finding> {
    let lines = scene.machine.fstab_lines.iter().cloned();
    lines.map(Finding::Warn).collect()
}

pub(super) fn no_audience(scene: &Scene<'_>) -> Vec<Finding> {
    const FIX: &str = "Use `volinit install`, or `ExecStartPre=+nsenter --target 1 --mount volinit …` in a \
        sandboxed unit; give a container its directory with shared propagation; or name the service after --";
    let mut findings = Vec::new();
    for (target, audience) in &scene.machine.audiences {
        let error = |outcome| {
            let target = target.display();
            let what = format!("this run has a mount namespace of its own, so {outcome} {target}");
            Error::refused(what).fix(FIX)
        };
        findings.extend(match audience {
            Audience::TheMachine => None,
            Audience::Doubtful => Some(Finding::Warn(error("a service outside it will not see"))),
            Audience::Nobody => Some(Finding::Refuse(error(
                "no other process would see a mount on",
            ))),
        });
    }
    findings
}

pub(super) fn taken(scene: &Scene<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for point in &scene.machine.mount_points {
        match &point.standing {
            Standing::Taken(refusal) => findings.push(Finding::Refuse(refusal.clone())),
            Standing::Occupied => findings.push(Finding::Unknown(format!(
                "whether what is mounted on {} is the right volume",
                point.place.configured.display()
            ))),
            Standing::Bare(_) | Standing::Planned(_) => {}
        }
    }
    findings
}

pub(super) fn unfit_mount(scene: &Scene<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for point in &scene.machine.mount_points {
        if let Standing::Planned(planned) = &point.standing {
            findings.extend(planned.fault.clone().map(Finding::Refuse));
            findings.extend(planned.differences.iter().cloned().map(Finding::Warn));
        }
    }
    findings
}

pub(super) fn covered_mounts(scene: &Scene<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (_, place, bare) in scene.bare() {
        for inner in &bare.covered {
            let what = format!(
                "{} is mounted on {}, which a mount on {} would hide",
                inner.source.display(),
                inner.target.display(),
                place.target.display()
            );
            let error =
                Error::refused(what).fix("Unmount it, and mount it again after this volume");
            findings.push(if inner.is_disk {
                Finding::Refuse(error)
            } else if inner.is_empty {
                Finding::Warn(error)
            } else {
                let path = inner.target.to_string_lossy();
                Finding::Refuse(error.unless_accepted("covered-mount", &[&path]))
            });
        }
    }
    findings
}

/// A process that is in the directory under a mount goes on writing to the root disk.
pub(super) fn cut_off_processes(scene: &Scene<'_>) -> Vec<Finding> {
    let mut errors = Vec::new();
    for point in &scene.machine.mount_points {
        let target = &point.place.target;
        match &point.standing {
            Standing::Bare(bare) => errors.extend(in_use(target, &bare.users)),
            Standing::Planned(planned) => {
                let hidden = &planned.hidden;
                errors.extend(cut_off(&hidden.with_files, "files open in", target));
                errors.extend(cut_off(
                    &hidden.without_files,
                    "its working directory in",
                    target,
                ));
            }
            Standing::Occupied | Standing::Taken(_) => {}
        }
    }
    super::refusals(errors)
}

pub(super) fn in_use(target: &Path, users: &[String]) -> Option<Error> {
    users.first()?;
    let what = format!(
        "{} is in use by {}, which would go on without the volume if that were mounted now",
        target.display(),
        users.join(", ")
    );
    Some(Error::refused(what).fix(ORDER_THE_SERVICE))
}

fn cut_off(processes: &[String], how: &str, target: &Path) -> Option<Error> {
    processes.first()?;
    let what = format!(
        "{} has {how} the directory under the mount on {}, and does not see the volume",
        processes.join(", "),
        target.display()
    );
    Some(Error::refused(what).fix(format!(
        "{ORDER_THE_SERVICE}. What it has written since it started is not on the volume"
    )))
}
