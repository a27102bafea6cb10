//! `volinit watch`: one look at the mounted volumes, which a timer repeats. It stops the services of
//! a volume that is dead, and never takes that back: a person may have moved it on purpose.

use std::process::Command;

use super::shared::machine::require_root;
use super::shared::report::Outcome;
use super::shared::vigil::{self, Sighting};
use crate::config::unit_of;
use crate::disk::{Ailment, Watched};
use crate::error::{Error, Result};
use crate::{logging, metrics, programs};

pub(crate) fn watch() -> Outcome {
    require_root()?;
    let (mut sightings, mut failure) = (Vec::new(), None);
    for watched in Watched::all() {
        let mount = watched
            .mount
            .as_ref()
            .map(|path| path.display().to_string());
        logging::set_subject(&watched.name.clone().or(mount).unwrap_or_default());
        let mut fail = |error: Error| {
            log::error!("{error}");
            failure = failure.or(Some(error.exit));
        };
        let sighting = match Sighting::of(watched) {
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
                stop_services(&sighting.watched, trouble.ailment).unwrap_or_else(fail);
            }
        }
        sightings.push(sighting);
    }
    vigil::note_in_metrics(&sightings);
    metrics::publish_beside_latest_run();
    Ok(failure)
}

/// They require the volume's unit, whose stop also clears the mount. So starting one of them starts afresh.
fn stop_services(watched: &Watched, ailment: Ailment) -> Result<()> {
    if let Some(unit) = watched.name.as_deref().map(unit_of)
        && programs::run(Command::new("systemctl").args(["is-active", &unit])).is_ok()
    {
        programs::run(Command::new("systemctl").args(["stop", "--no-block", &unit]))?;
        log::warn!(
            "stopping {unit} and its services; starting one of those mounts the volume again"
        );
    }
    // No `down` will find a mount to take away.
    if ailment == Ailment::Unmounted {
        watched.end();
    }
    Ok(())
}
