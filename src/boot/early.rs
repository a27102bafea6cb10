//! `up` before the real init runs: from an initramfs, or as PID 1.

use std::path::{Path, PathBuf};
use std::slice;

use super::writable::Writable;
use super::{handoff, units};
use crate::config::cmdline::Cmdline;
use crate::config::{Config, VolumeSpec};
use crate::disk::fstab;
use crate::error::{Error, Exit, OrExit, Result};
use crate::steps::{self, Context};
use crate::{files, metrics};

/// An initramfs hands this directory over to the real root.
const RUN: &str = "/run";
const RUNTIME_UNIT_DIR: &str = "/run/systemd/system";

/// Brings up the volumes of `config` and of the kernel command line. Only an optional one may fail.
pub fn up(mut config: Config, cmdline: &Cmdline, root: Option<&Path>) -> Result<()> {
    cmdline.add_to(&mut config)?;
    let mut specs = config.volumes()?;
    if specs.is_empty() {
        return Err(Error::usage("no volume is configured")
            .fix("Describe one in /etc/volinit.toml, or with volinit.tag=KEY=VALUE volinit.mount=DIR for the kernel"));
    }
    let lasting = |file: PathBuf| {
        if file.starts_with(RUN) {
            file
        } else {
            files::under(root, &file)
        }
    };
    for spec in &mut specs {
        guard_dependants(spec)?;
        spec.env_file = spec.env_file.take().map(lasting);
    }
    metrics::start(config.globals.metrics_file.clone().map(lasting).as_deref());

    let _writable = root.and_then(Writable::make);
    let context = match Context::new(&config.globals, root) {
        Ok(context) => context,
        Err(error) => {
            return specs
                .iter()
                .try_for_each(|spec| excuse(spec, error.clone()));
        }
    };
    let mut ready = Vec::new();
    for spec in specs {
        let uncovered = spec
            .targets()
            .try_for_each(|target| fstab::check_not_covered_later(target, root));
        match uncovered.and_then(|()| steps::preflight(&context, slice::from_ref(&spec))) {
            Ok(()) => ready.push(spec),
            Err(error) => excuse(&spec, error)?,
        }
    }
    let reports = steps::up(&context, &ready)?;
    // Now, while the new root can still be written.
    metrics::finish(
        reports
            .iter()
            .filter(|it| !it.optional)
            .find_map(|it| Some(it.error.as_ref()?.exit)),
    );
    metrics::start(None);
    handoff::write_env_files(&reports)?;

    // Each cause is in the log already.
    for report in &reports {
        let (Some(error), name) = (&report.error, report.name.as_deref().unwrap_or_default())
        else {
            continue;
        };
        if !report.optional {
            return Err(Error::new(
                error.exit,
                format!("the boot cannot go on without the volume {name}"),
            ));
        }
        log::warn!("booting without the optional volume {name}");
    }
    Ok(())
}

fn excuse(spec: &VolumeSpec, error: Error) -> Result<()> {
    if !spec.optional {
        return Err(error);
    }
    log::warn!(
        "booting without the optional volume {}: {error}",
        spec.name.as_deref().unwrap_or_default()
    );
    Ok(())
}

/// Keeps the units in `before` from starting without the mount, even if `install` never ran.
fn guard_dependants(spec: &VolumeSpec) -> Result<()> {
    if spec.optional && spec.selector.kops && !spec.before.is_empty() {
        return Err(Error::usage(
            "an optional kops volume has no mount point by which to hold back its `before` units",
        )
        .fix("Remove `optional`"));
    }
    for unit in &spec.before {
        let path = Path::new(RUNTIME_UNIT_DIR).join(units::drop_in_path(
            unit,
            spec.name.as_deref().unwrap_or_default(),
        ));
        files::write_atomically(&path, units::drop_in(None, spec.targets())?.as_bytes())
            .or_exit(Exit::Other, || format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
