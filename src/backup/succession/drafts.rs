//! The new volumes, while they have none of the tags.

use super::fence::is_draft;
use super::{Kind, RESUME, Succession, aside};
use crate::acquire::created::CreatedVolume;
use crate::acquire::deletion::delete_when_free;
use crate::acquire::lookup::live;
use crate::acquire::refusals::condition;
use crate::cloud::{
    DESCRIPTION_LAG, NewVolume, TagFilter, Tags, Volume, VolumeOptions, VolumeState,
};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::{
    Ballot, MoveStage, RUN_TAG, RestoreMark, RestoreRole, STAGE_TAG, is_leaving, nonce,
};
use crate::wait::{Polling, Wait};

/// A volume like `old`, with none of its tags.
pub(in crate::backup) fn request_like(old: &Volume, zone: &str) -> NewVolume {
    // On Cinder, encryption comes with the type, and there is no key to name.
    let options = VolumeOptions {
        size_gib: Some(old.size_gib),
        volume_type: old.volume_type.clone(),
        iops: old.iops,
        throughput: old.throughput,
        kms_key: old.kms_key.clone(),
        ..VolumeOptions::default()
    };
    NewVolume {
        zone: Some(zone.into()),
        name: old.name.clone(),
        tags: Tags::new(),
        token: String::new(),
        options,
    }
}

impl Succession<'_> {
    /// Afterwards each place has an heir that is ready, and has this run's ballot.
    pub(in crate::backup) fn make_drafts(&mut self) -> Result<()> {
        let mut coming = Vec::new();
        for index in 0..self.places.len() {
            let (heir, created) = match self.places[index].heir.clone() {
                Some(listed) => (self.adopt(&listed)?, None),
                None => self.create(index)?,
            };
            self.places[index].heir = Some(heir.clone());
            coming.push((heir, created));
        }
        for (heir, created) in coming {
            self.await_ready(heir, created)?;
        }
        Ok(())
    }

    fn adopt(&mut self, listed: &Volume) -> Result<Volume> {
        let heir = aside::write_and_see(self.cloud, &listed.id, &self.ballot.tag(), RUN_TAG)?;
        let role = |volume: &Volume| RestoreMark::of(&volume.tags).map(|mark| mark.role);
        let has_left = is_leaving(&heir.tags);
        // Without its mark, it may have been written to.
        if has_left || (role(&heir) != role(listed) && role(&heir) != Some(RestoreRole::New)) {
            self.leave(&heir.id);
            return Err(self.overtaken(&heir.id));
        }
        if is_draft(&heir) {
            self.adopted.push(heir.clone());
        }
        Ok(heir)
    }

    /// Asks for one volume, however often a reply is lost.
    fn create(&self, index: usize) -> Result<(Volume, Option<CreatedVolume>)> {
        let (cloud, place) = (self.cloud, &self.places[index]);
        let mut request = place.request.clone();
        request.tags.extend(place.draft_mark());
        request.tags.extend(self.ballot.tag());
        // A rerun finds the draft by its mark. A token that it shared could lead back to a volume with newer data.
        request.token = format!("volinit-{}-{}", self.name(), nonce());
        let sender = if cloud.profile().has_create_tokens() {
            cloud
        } else {
            cloud.at_most_once()
        };
        let mut reply = sender
            .call(|provider, deadline| provider.provisioning()?.create(&request, deadline))?;
        log::info!(
            "created {} in {} from {}",
            reply.id,
            reply.zone,
            place.snapshot()
        );
        reply.tags.extend(request.tags.clone());
        reply.state = VolumeState::Creating;
        let created = CreatedVolume::new(cloud, &reply, request);
        Ok((reply, Some(created)))
    }

    fn await_ready(&mut self, mut heir: Volume, mut created: Option<CreatedVolume>) -> Result<()> {
        let cloud = self.cloud;
        let mut waiter = cloud.waiter(Polling::Command);
        while heir.state == VolumeState::Creating {
            let reason = format!("{} is being created in {}", heir.id, heir.zone);
            waiter.wait(Wait::new(Exit::Cloud, reason, RESUME))?;
            if self.kind == Kind::Move {
                self.watch()?;
            }
            match (live(cloud, &heir.id)?, &mut created) {
                (Some(seen), created) => {
                    created
                        .iter_mut()
                        .try_for_each(|created| created.note_description(cloud, &seen))?;
                    heir = Volume {
                        tags: heir.tags,
                        ..seen
                    };
                }
                (None, Some(created)) => {
                    if created.has_vanished(cloud) {
                        return Err(created.vanished());
                    }
                }
                (None, None) if waiter.elapsed() > DESCRIPTION_LAG * 3 => {
                    return Err(self.overtaken(&heir.id));
                }
                (None, None) => {}
            }
        }
        if heir.state == VolumeState::Failed {
            return Err(
                Error::new(Exit::Cloud, condition(&heir)).fix("Delete it, and run this again")
            );
        }
        for known in self.places.iter_mut().flat_map(|place| &mut place.heir) {
            if known.id == heir.id {
                known.clone_from(&heir);
            }
        }
        Ok(())
    }

    /// Deletes the drafts of this and earlier moves. No node can select one, so one that stays is only a cost.
    pub(in crate::backup) fn discard_drafts(&self, source: &VolumeId) {
        let cloud = self.cloud.for_tidying();
        let mark = TagFilter::equals(STAGE_TAG, MoveStage::DraftOf(source.clone()).value());
        for Volume { id, tags, .. } in cloud.list(&[mark]).unwrap_or_default() {
            // Lists lag the most, and a copy that has been given the tags may hold the newest data.
            if Ballot::of(&tags) > self.ballot
                || !matches!(self.make_void(&id), Ok(super::Successor::None))
            {
                continue;
            }
            match delete_when_free(cloud, &id) {
                Ok(_) => log::info!("deleted the unfinished copy {id}"),
                Err(error) => log::warn!("could not delete the unfinished copy {id}: {error}"),
            }
        }
    }
}
