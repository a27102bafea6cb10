//! `volinit watch`: one look at the mounted volumes, which a timer repeats. It stops the services of
//! a volume that is dead, and never takes that back: a person may have moved it on purpose.

use std::process::Command;

use super::shared::machine::require_root;
use super::shared::report::Outcome;
use super::shared::vigil::{self, Sighting};
use crate::config::{Config, unit_of};
use crate::disk::Ailment;
use crate::error::{Error, Result};
use crate::units::is_installed;
use crate::{logging, metrics, programs};

pub(crate) fn watch(config: &Config) -> Outcome {
    require_root()?;
    let (mut sightings, mut failure) = (Vec::new(), None);
    for (watched, names) in vigil::all_watched(config) {
        let mount = watched
            .mount
            .as_ref()
            .map(|path| path.display().to_string());
        logging::set_subject(&watched.name.clone().or(mount).unwrap_or_default());
        let mut fail = |error: Error| {
            log::error!("{error}");
            failure = failure.or(Some(error.exit));
        };
        let sighting = match Sighting::of(watched, names) {
            Ok(Some(sighting)) => sighting,
            Ok(None) => continue,
            Err(error) => {
                fail(error);
                continue;
            }
        };
        if let Some(trouble) = &sighting.trouble {
            fail(trouble.ailment.at(&trouble.path));
            if trouble.ailment.is_fatal() {
                // The stop ends with a `down`, after which the metrics would take no note of this.
                vigil::note_in_metrics(std::slice::from_ref(&sighting));
                let mut units = sighting.names.iter().map(|name| unit_of(name));
                match units.try_for_each(|unit| stop_services(&unit)) {
                    // No `down` will find a mount to take away.
                    Ok(()) if trouble.ailment == Ailment::Unmounted => sighting.watched.end(),
                    stopped => stopped.unwrap_or_else(fail),
                }
            }
        }
        sightings.push(sighting);
    }
    vigil::note_in_metrics(&sightings);
    metrics::publish_beside_latest_run();
    Ok(failure)
}

/// They require the volume's unit, whose stop also clears the mount. So starting one of them starts afresh.
fn stop_services(unit: &str) -> Result<()> {
    let show = ["show", "--property=ActiveState", unit];
    let Ok(state) = programs::output_of(Command::new("systemctl").args(show)) else {
        log::debug!("systemd does not run {unit}");
        return Ok(());
    };
    // A unit that was installed after the mount is inactive, but its stop still reaches the services.
    let is_unknown = state.ends_with("=inactive\n") && !is_installed(unit);
    if is_unknown || state.contains("activating") {
        return Ok(());
    }
    programs::run(Command::new("systemctl").args(["stop", "--no-block", unit]))?;
    log::warn!("stopping {unit} and its services; starting one of those mounts the volume again");
    Ok(())
}
