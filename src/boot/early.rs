//! `up` before the real init runs: from an initramfs, or as PID 1.

use std::path::{Path, PathBuf};
use std::slice;

use super::writable::Writable;
use crate::commands::up::{HandOff, Persistence, Successor, preflight};
use crate::config::cmdline::Cmdline;
use crate::config::{Config, Globals, VolumeSpec};
use crate::context::Context;
use crate::disk::fstab;
use crate::error::{Error, Exit, OrExit, Result};
use crate::metrics::Metrics;
use crate::state::backups;
use crate::{commands, files, units};

/// An initramfs hands this directory over to the real root.
const RUN: &str = "/run";

/// Brings up the volumes of `config` and of the kernel command line. Only an optional one may fail.
pub(crate) fn up(mut config: Config, cmdline: &Cmdline, root: Option<&Path>) -> Result<()> {
    cmdline.add_to(&mut config)?;
    units::ran_early().write(&());
    // Dropped last, so that the metrics can still be written to the new root.
    let _writable = root.and_then(Writable::make);
    let mut metrics = Metrics::start(
        config
            .globals
            .metrics_file
            .clone()
            .map(|file| lasting(file, root)),
    );
    backups::show_in_metrics(&config, root);
    let result = volumes(&config, root)
        .and_then(|specs| bring_up(&config.globals, specs, root, &mut metrics));
    metrics.write(result.as_ref().err().map(|error| error.exit));
    result
}

/// Where `file` must be written for the booted system to find it.
fn lasting(file: PathBuf, root: Option<&Path>) -> PathBuf {
    if file.starts_with(RUN) {
        file
    } else {
        files::under(root, &file)
    }
}

fn volumes(config: &Config, root: Option<&Path>) -> Result<Vec<VolumeSpec>> {
    let mut specs = config.volumes()?;
    if specs.is_empty() {
        let fix = format!(
            "Describe one in {}, or with volinit.tag=KEY=VALUE volinit.mount=DIR for the kernel",
            config.first_file()
        );
        return Err(Error::usage("no volume is configured").fix(fix));
    }
    for spec in &mut specs {
        spec.env_file = spec.env_file.take().map(|file| lasting(file, root));
    }
    Ok(specs)
}

fn bring_up(
    globals: &Globals,
    specs: Vec<VolumeSpec>,
    root: Option<&Path>,
    metrics: &mut Metrics,
) -> Result<()> {
    for spec in &specs {
        guard_dependants(spec, root)?;
    }
    let context = match Context::new(globals, root) {
        Ok(context) => context,
        Err(error) => {
            return specs
                .iter()
                .try_for_each(|spec| excuse(spec, error.clone()));
        }
    };
    let mut ready = Vec::new();
    for spec in specs {
        match check_settings(&context, &spec) {
            Ok(()) => ready.push(spec),
            Err(error) => excuse(&spec, error)?,
        }
    }
    commands::up::up(
        &context,
        &ready,
        Persistence::Fail,
        HandOff {
            successor: Successor::Init,
            metrics,
            print: &|_| {},
        },
    )?;
    Ok(())
}

/// Nothing would configure the new link, and the boot would stop with the volume held.
pub(super) fn refuse_interface(spec: &VolumeSpec) -> Result<()> {
    if spec.addresses.interface_tags.is_empty() {
        return Ok(());
    }
    Err(
        Error::usage("interface-tag cannot work before init has started")
            .fix("Bring this volume up from a unit made by `volinit install`"),
    )
}

fn check_settings(context: &Context, spec: &VolumeSpec) -> Result<()> {
    refuse_interface(spec)?;
    for mount_point in spec.mount_points() {
        fstab::check_not_covered_later(mount_point, context.site().root)?;
    }
    preflight(context, slice::from_ref(spec))
}

/// Lets the boot go on after a bad setting, if the volume is optional.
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
fn guard_dependants(spec: &VolumeSpec, root: Option<&Path>) -> Result<()> {
    if spec.optional && spec.selector.kops && !spec.before.is_empty() {
        return Err(Error::usage(
            "an optional kops volume has no mount point by which to hold back its `before` units",
        )
        .fix("Remove `optional`"));
    }
    let mut held = spec.before.clone();
    for unit in &spec.before {
        held.extend(
            units::System::below(root)
                .held_with(unit)
                .unwrap_or_default(),
        );
    }
    for unit in &held {
        let path = Path::new(units::RUNTIME_UNIT_DIR).join(units::drop_in_path(
            unit,
            spec.name.as_deref().unwrap_or_default(),
        ));
        files::write_atomically(&path, units::drop_in(None, spec.mount_points())?.as_bytes())
            .or_exit(Exit::Other, || format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
