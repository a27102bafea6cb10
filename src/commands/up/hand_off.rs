//! The one hand-off, for every way of starting `up`: it tells the service about its volumes, and
//! decides whether the service may start.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::commands::shared::report::{Outcome, Report, first_failed, first_failure};
use crate::commands::shared::variables;
use crate::error::{Error, Exit, OrExit, Result};
use crate::metrics::Metrics;
use crate::{files, inherited};

/// What runs once the volumes are up.
#[derive(Clone, Copy)]
pub(crate) enum Successor<'a> {
    /// Whatever started volinit, such as systemd or cloud-init. It goes by the exit code.
    Caller,
    /// A command that volinit becomes.
    Command {
        program: &'a OsString,
        arguments: &'a [OsString],
    },
    /// The real init, which boots without a volume that is optional.
    Init,
}

/// Where the results of `up` go.
pub(crate) struct HandOff<'a> {
    pub successor: Successor<'a>,
    pub metrics: &'a mut Metrics,
    pub print: &'a dyn Fn(&[Report]),
}

impl HandOff<'_> {
    /// Does not return if the successor is a command that starts.
    pub(super) fn run(self, reports: &[Report]) -> Outcome {
        for report in reports {
            self.metrics
                .add_steps(report.name.as_deref().unwrap_or_default(), &report.timings);
        }
        let entered = enter_working_directory(self.successor);
        let written = write_env_files(reports);
        (self.print)(reports);
        written?;

        let failure = first_failure(reports);
        match self.successor {
            Successor::Command { program, arguments } if failure.is_none() => {
                entered?;
                self.metrics.write(None);
                Err(exec(program, arguments, reports))
            }
            Successor::Command { .. } | Successor::Caller => Ok(failure),
            Successor::Init => {
                refuse_boot_without_required(reports)?;
                Ok(None)
            }
        }
    }
}

/// A mount does not move a process that is in the directory under it, so the path is walked again.
fn enter_working_directory(successor: Successor<'_>) -> Result<()> {
    let Ok(path) = std::env::current_dir() else {
        return Ok(());
    };
    if identity(&path) == identity(Path::new(".")) {
        return Ok(());
    }
    let directory = path.display();
    if matches!(successor, Successor::Caller) {
        log::warn!(
            "the caller's working directory {directory} is now under the volume; run `cd` again before the service starts"
        );
    }
    std::env::set_current_dir(&path).map_err(|cause| {
        let what = format!("the working directory {directory} is hidden by the volume, which does not have it: {cause}");
        Error::new(Exit::Refused, what).fix("Start in the mount point itself, or outside it")
    })
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    let directory = path.metadata().ok()?;
    Some((directory.dev(), directory.ino()))
}

/// Writes each `env-file` with the variables of the volumes that name it, unless one of them failed.
fn write_env_files(reports: &[Report]) -> Result<()> {
    let mut by_file = BTreeMap::<&Path, Vec<&Report>>::new();
    for report in reports {
        if let Some(path) = &report.env_file {
            by_file.entry(path).or_default().push(report);
        }
    }
    for (path, reports) in by_file {
        if reports.iter().all(|report| report.error.is_none()) {
            files::write_output(path, variables::env_file(&reports).as_bytes())
                .or_exit(Exit::Other, || format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

/// Becomes `program`, and so returns only if that fails.
fn exec(program: &OsString, arguments: &[OsString], reports: &[Report]) -> Error {
    log::info!("handing off to {}", program.display());
    inherited::restore_umask();
    let cause = Command::new(program)
        .args(arguments)
        .envs(variables::of(&Vec::from_iter(reports)))
        .exec();
    let exit = match cause.kind() {
        ErrorKind::NotFound => Exit::CommandNotFound,
        _ => Exit::CommandNotRunnable,
    };
    Error::new(exit, format!("cannot run {}: {cause}", program.display()))
        .fix("Check its path and mode; the volumes stay mounted")
}

/// Each cause is in the log already.
fn refuse_boot_without_required(reports: &[Report]) -> Result<()> {
    if let Some(report) = first_failed(reports.iter().filter(|report| !report.optional))
        && let Some(exit) = report.exit()
    {
        let name = report.name.as_deref().unwrap_or_default();
        return Err(Error::new(
            exit,
            format!("the boot cannot go on without the volume {name}"),
        ));
    }
    for report in reports.iter().filter(|report| report.error.is_some()) {
        log::warn!(
            "booting without the optional volume {}",
            report.name.as_deref().unwrap_or_default()
        );
    }
    Ok(())
}
