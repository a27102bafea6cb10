//! A detach that outlives its run. Where no description shows it, `up` would mount a disk that is about to be pulled.

use std::path::Path;
use std::time::Duration;

use super::with_grace;
use crate::cloud::Cloud;
use crate::error::{Exit, Result};
use crate::files::{self, RUN_DIR};
use crate::identity::VolumeId;
use crate::note::Note;
use crate::wait::{Polling, Wait};

const DIRECTORY: &str = "detaching";
/// A detach that has had no effect after this long is taken to have failed.
const LONGEST_DETACH: Duration = Duration::from_secs(60);

/// Names the instance that the volume is leaving.
fn note_of(id: &VolumeId) -> Note<String> {
    Note::named(Path::new(DIRECTORY).join(id.as_str()))
}

/// For the moment before the request.
pub(super) fn begin(cloud: Cloud<'_>, id: &VolumeId, instance: &str) {
    if cloud.profile().hides_detaches {
        note_of(id).write(&instance.to_owned());
    }
}

/// The detach has happened, or has failed.
pub(super) fn end(cloud: Cloud<'_>, id: &VolumeId) {
    if cloud.profile().hides_detaches {
        note_of(id).clear();
    }
}

/// How long ago a run on this machine asked for a detach that it has not seen through, and that may yet happen.
pub(super) fn age(cloud: Cloud<'_>, id: &VolumeId) -> Option<Duration> {
    let age = note_of(id).age()?;
    (cloud.profile().hides_detaches && age < LONGEST_DETACH).then_some(age)
}

/// Set while the cloud says that it is changing a volume that is here, which another machine may be detaching.
pub(super) fn change_under_way(cloud: Cloud<'_>, id: &VolumeId) -> Option<Wait> {
    let is_changing = with_grace(cloud)
        .try_once(|provider, deadline| provider.volumes()?.is_changing(id, deadline))?;
    let reason = format!("the cloud is changing {id}, and may be detaching it");
    is_changing.then(|| {
        Wait::new(
            Exit::Unavailable,
            reason,
            "Run it again once that has ended",
        )
        .brief()
    })
}

/// Waits for the end of each detach that a run on this machine has asked for, and has not seen through.
pub(super) fn await_all(cloud: Cloud<'_>) -> Result<()> {
    if !cloud.profile().hides_detaches {
        return Ok(());
    }
    for name in files::names_in(&Path::new(RUN_DIR).join(DIRECTORY)).unwrap_or_default() {
        let id = VolumeId::new(name);
        let mut waiter = cloud.waiter(Polling::Detach);
        while may_be_under_way(cloud, &id) {
            let reason =
                format!("an earlier run has asked for {id} to be detached, which may still happen");
            waiter.wait(Wait::new(
                Exit::Unavailable,
                reason,
                "Run it again in a minute",
            ))?;
        }
    }
    Ok(())
}

fn may_be_under_way(cloud: Cloud<'_>, id: &VolumeId) -> bool {
    let note = note_of(id);
    let Some(instance) = age(cloud, id).and(note.read()) else {
        return false;
    };
    let has_left = cloud.try_once(|provider, deadline| {
        // A restore may have asked on behalf of a dead node.
        if provider.metadata()?.node(deadline)?.id != instance {
            return Ok(true);
        }
        let volume = provider.volumes()?.describe(id, deadline)?;
        Ok(volume.is_none_or(|volume| volume.state_on(&instance).is_none()))
    });
    if has_left == Some(true) {
        note.clear();
    }
    has_left != Some(true)
}
