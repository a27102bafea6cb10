//! An attach or a detach that no description shows yet, and that can outlive its run.
//!
//! `up` would mount a disk that is about to be pulled, and `down` would miss one that is about to come.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{host, with_grace};
use crate::cloud::{Activity, Cloud, CloudResult, Volume};
use crate::disk;
use crate::error::{Exit, Result};
use crate::files::{self, RUN_DIR};
use crate::identity::{Locator, VolumeId};
use crate::note::Note;
use crate::wait::{Polling, Wait};

const DIRECTORY: &str = "in-flight";
/// After a volume's ID, it marks the note of its departing disk's name.
const NAME_SUFFIX: &str = ".name";
/// A request that has had no effect after this long is taken to have failed.
const LONGEST_FLIGHT: Duration = Duration::from_secs(60);
/// A look at the kernel costs no call.
const DISK_INTERVAL: Duration = Duration::from_millis(250);

/// The latest thing that was asked for a volume.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Request {
    Attach,
    Detach,
}

/// A request can outlast a reboot, so its note is also in the state directory, unless that is read-only.
fn directories(cloud: Cloud<'_>) -> Vec<PathBuf> {
    let Some(state_dir) = cloud.state_dir.filter(|_| cloud.profile().hides_changes) else {
        return Vec::new();
    };
    let lasting = std::path::absolute(state_dir.join(DIRECTORY)).unwrap_or_default();
    vec![Path::new(RUN_DIR).join(DIRECTORY), lasting]
}

fn notes_called<T: Serialize + DeserializeOwned>(cloud: Cloud<'_>, file: &str) -> Vec<Note<T>> {
    let directories = directories(cloud).into_iter();
    directories.map(|one| Note::named(one.join(file))).collect()
}

fn notes_of(cloud: Cloud<'_>, id: &VolumeId) -> Vec<Note<Request>> {
    notes_called(cloud, id.as_str())
}

fn name_notes_of(cloud: Cloud<'_>, id: &VolumeId) -> Vec<Note<String>> {
    notes_called(cloud, &format!("{id}{NAME_SUFFIX}"))
}

/// For the moment before the request.
pub(super) fn begin(cloud: Cloud<'_>, id: &VolumeId, request: Request) {
    for note in notes_of(cloud, id) {
        match request {
            // A boot does not wait for a flush, since a forgotten attach harms no data.
            Request::Attach => note.write(&request),
            Request::Detach => note.write_durably(&request),
        }
    }
}

/// For before a detach: `--no-attach` may know the disk only by the name of its attachment.
pub(crate) fn note_departing_name(cloud: Cloud<'_>, volume: &Volume, instance: &str) {
    if let Some(name) = host::described_name(volume, instance) {
        for note in name_notes_of(cloud, &volume.id) {
            note.write_durably(&name.to_owned());
        }
    }
}

/// The request has had its effect, or has failed.
pub(super) fn end(cloud: Cloud<'_>, id: &VolumeId, request: Request) {
    for (note, name) in notes_of(cloud, id).iter().zip(name_notes_of(cloud, id)) {
        if note.read() == Some(request) {
            note.clear();
            name.clear();
        }
    }
}

/// How long ago it was made, if it may yet take effect.
pub(super) fn age(cloud: Cloud<'_>, id: &VolumeId, request: Request) -> Option<Duration> {
    let note = notes_of(cloud, id).into_iter().find(Note::exists)?;
    note.age()
        .filter(|age| *age < LONGEST_FLIGHT && note.read() == Some(request))
}

pub(super) fn has(cloud: Cloud<'_>, id: &VolumeId, request: Request) -> bool {
    age(cloud, id, request).is_some()
}

/// The one among these whose attach may yet take effect.
pub(super) fn arriving<'v>(cloud: Cloud<'_>, volumes: &'v [Volume]) -> Option<&'v VolumeId> {
    let mut ids = volumes.iter().map(|volume| &volume.id);
    ids.find(|id| has(cloud, id, Request::Attach))
}

/// The volume whose detach may yet take effect, and which has this ID or is attached under it as a name.
pub(super) fn departing(cloud: Cloud<'_>, id_or_name: &VolumeId) -> Option<VolumeId> {
    let mut ids = vec![id_or_name.clone()];
    for directory in directories(cloud) {
        for file in files::names_in(&directory).unwrap_or_default() {
            let name = || Note::<String>::named(directory.join(&file)).read();
            if let Some(id) = file.strip_suffix(NAME_SUFFIX)
                && name().as_deref() == Some(id_or_name.as_str())
            {
                ids.push(VolumeId::new(id));
            }
        }
    }
    ids.into_iter().find(|id| has(cloud, id, Request::Detach))
}

/// Whether the cloud says that anyone's detach is running. Few clouds can say.
pub(super) fn is_detach_running(cloud: Cloud<'_>, id: &VolumeId) -> CloudResult<bool> {
    if cloud.profile().detach_names_holder {
        return Ok(false);
    }
    let activity = cloud.call(|provider, deadline| provider.volumes()?.activity(id, deadline))?;
    Ok(activity == Some(Activity::Detach))
}

/// Makes another machine's detach count as this one's. A node that has its disk does not depend on the answer.
pub(super) fn note_others_detach(cloud: Cloud<'_>, id: &VolumeId) {
    match is_detach_running(with_grace(cloud), id) {
        Ok(true) => begin(cloud, id, Request::Detach),
        Ok(false) => {}
        Err(error) => log::debug!("{error}"),
    }
}

/// Waits until a detach has taken the disk away, since a description can show the volume as free before
/// that. Says whether there was one to wait for.
pub(crate) fn await_departure(cloud: Cloud<'_>, id: &VolumeId, locator: &Locator) -> Result<bool> {
    let is_in_flight = || has(cloud, id, Request::Detach);
    let was_in_flight = is_in_flight();
    let mut waiter = cloud
        .waiter(Polling::Every(DISK_INTERVAL))
        .within_budget(None, None);
    while is_in_flight() && disk::find(locator)?.is_some() {
        waiter.wait(Wait::new(
            Exit::Unavailable,
            format!("a detach of {id} may still take its disk away"),
            "Run it again in a minute",
        ))?;
    }
    end(cloud, id, Request::Detach);
    Ok(was_in_flight)
}

/// Waits until an attach shows, since a detach would miss it. Says whether there was one to wait for.
pub(crate) fn await_arrival(cloud: Cloud<'_>, id: &VolumeId) -> Result<bool> {
    let is_in_flight = || has(cloud, id, Request::Attach);
    let was_in_flight = is_in_flight();
    let mut waiter = cloud.waiter(Polling::Detach);
    while is_in_flight() && cloud.describe(id)?.is_some_and(|volume| volume.is_free()) {
        waiter.wait(Wait::new(
            Exit::Unavailable,
            format!("the request to attach {id} may still take effect"),
            "Run it again once it has",
        ))?;
    }
    Ok(was_in_flight)
}
