//! What must hold of the mount points before a volume goes there.

use std::path::Path;

use super::place::{Place, Places};
use crate::disk::plan::{Plan, Site};
use crate::disk::usage::table;
use crate::disk::usage::users::{self, Audience};
use crate::error::{Error, Exit, Result};
use crate::suspicion;

const ORDER_THE_SERVICE: &str = "Stop it, and make it wait for the volume: `before` must name the unit \
    that runs the process, such as postgresql@.service";

/// Refuses to cover a running service or another disk. It needs no volume.
pub(crate) fn check_bare_mount_points(plan: &Plan, site: Site<'_>) -> Result<()> {
    check_bare(&Places::of(plan, site.root)?)
}

pub(in crate::disk) fn check_bare(places: &Places) -> Result<()> {
    for place in places.all() {
        if table::visible_at(&place.target)?.is_none() {
            refuse_covering_mounts(place)?;
            refuse_covering_processes(place)?;
        }
    }
    Ok(())
}

fn refuse_covering_processes(place: &Place) -> Result<()> {
    let users = users::under(&place.target);
    if users.is_empty() {
        return Ok(());
    }
    let what = format!(
        "{} is in use by {}, which would go on without the volume if that were mounted now",
        place.target.display(),
        users.join(", ")
    );
    Err(Error::new(Exit::Refused, what).fix(ORDER_THE_SERVICE))
}

fn refuse_covering_mounts(place: &Place) -> Result<()> {
    for inner in table::mounts_below(&place.target)? {
        let what = format!(
            "{} is mounted on {}, which a mount on {} would hide",
            inner.source.display(),
            inner.target.display(),
            place.target.display()
        );
        let error =
            Error::new(Exit::Refused, what).fix("Unmount it, and mount it again after this volume");
        if inner.block_number().is_some() {
            return Err(error);
        }
        suspicion::warn_of(error);
    }
    Ok(())
}

/// For a mount that an earlier run, or a person, may have put over a running service.
pub(in crate::disk) fn refuse_hidden_processes(place: &Place) -> Result<()> {
    let hidden = users::hidden_under(&place.target);
    if !hidden.with_files.is_empty() {
        let error = cut_off(&hidden.with_files, "files open in", &place.target);
        return Err(error.fix(format!(
            "{ORDER_THE_SERVICE}. What it has written since it started is not on the volume"
        )));
    }
    if !hidden.without_files.is_empty() {
        let error = cut_off(
            &hidden.without_files,
            "its working directory in",
            &place.target,
        );
        suspicion::warn_of(error.fix("Restart it"));
    }
    Ok(())
}

fn cut_off(processes: &[String], how: &str, target: &Path) -> Error {
    let what = format!(
        "{} has {how} the directory under the mount on {}, and does not see the volume",
        processes.join(", "),
        target.display()
    );
    Error::new(Exit::Refused, what)
}

/// For a run with no command to hand off to, whose mounts are meant for other processes.
pub(crate) fn check_others_would_see(plan: &Plan, site: Site<'_>) -> Result<()> {
    const FIX: &str = "Use `volinit install`, or `ExecStartPre=+nsenter --target 1 --mount volinit …` in a \
        sandboxed unit; give a container its directory with shared propagation; or name the service after --";
    for place in Places::of(plan, site.root)?.all() {
        if table::visible_at(&place.target)?.is_some() {
            continue;
        }
        let target = place.target.display();
        match users::audience(&place.target) {
            Audience::TheMachine => {}
            Audience::Doubtful => suspicion::warn(
                format!(
                    "this run has a mount namespace of its own, so a service outside it will not see {target}"
                ),
                FIX,
            ),
            Audience::Nobody => {
                let what = format!(
                    "this run has a mount namespace of its own, so no other process would see a mount on {target}"
                );
                return Err(Error::new(Exit::Refused, what).fix(FIX));
            }
        }
    }
    Ok(())
}
