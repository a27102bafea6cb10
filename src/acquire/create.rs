//! `--create`: making the volume once, however many nodes ask and however often.

use std::time::{Duration, Instant};

use super::before_create::{Clearance, is_current};
use super::created::{CreatedVolume, LISTING_TIME};
use super::refusals::unfinished_move;
use super::search::{Matches, Search};
use super::{duplicates, near_miss, new_volume};
use crate::clock::Took;
use crate::cloud::{
    Cloud, CloudError, CreateSafety, Fault, NewVolume, TagFilter, Volume, VolumeState,
};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::{self, CREATE_TAG, MoveStage, SLOT_TAG};
use crate::text::fingerprint;
use crate::wait::{CREATION_POLL, Polling, Wait};

/// How often one selector's volume can be deleted and made again while the cloud remembers tokens.
const MAX_GENERATIONS: u32 = 200;

/// A race can undo a creation or two. After more than this, something keeps undoing them.
const MAX_UNPACED_CREATIONS: u32 = 8;

const REPLAY_PAUSE: Duration = Duration::from_millis(200);

/// What one run knows of its attempts to create a selector's volume.
#[derive(Default)]
pub(crate) struct Creation {
    created: Option<CreatedVolume>,
    /// The place in a pool that `generation` counts for.
    slot: Option<u32>,
    /// How many of the slot's tokens are spent.
    generation: u32,
    /// Since when a volume may exist that is not listed yet.
    in_doubt_since: Option<Instant>,
    has_seen_one_vanish: bool,
    times_created: u32,
}

/// How one attempt ended. Either way, the caller searches again before the next.
pub(crate) enum CreateAttempt {
    Created,
    Wait(Wait),
}

/// Whether an earlier request may have made a volume that no list has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Doubt {
    None,
    /// It is too early to tell.
    Fresh,
    /// Such a volume would be listed by now.
    Expired,
}

impl Creation {
    pub(crate) fn volume_id(&self) -> Option<&VolumeId> {
        self.created.as_ref().map(|created| &created.id)
    }

    /// When the cloud confirmed `id`, if this run made it.
    pub(crate) fn made_at(&self, id: &VolumeId) -> Option<Instant> {
        let created = self.created.as_ref()?;
        (created.id == *id && created.is_new).then_some(created.answered_at)
    }

    /// While the volume that this run made is unlisted, nothing else is made or taken.
    pub(crate) fn awaited(&self, matches: &Matches) -> Option<Wait> {
        let created = self.created.as_ref()?;
        if matches.find(&created.id).is_some() {
            return None;
        }
        Some(created.not_listed_yet())
    }

    pub(crate) fn attempt(
        &mut self,
        cloud: Cloud<'_>,
        spec: &VolumeSpec,
        search: &Search<'_>,
        slot: Option<u32>,
        clearance: Clearance,
    ) -> Result<CreateAttempt> {
        let (options, given_up) = match clearance {
            Clearance::Clear { options, given_up } => (options, given_up),
            Clearance::Wait(wait) => return Ok(CreateAttempt::Wait(wait)),
        };
        let mut doubt = self.doubt(cloud.now());
        if doubt == Doubt::Fresh && !cloud.profile().has_create_tokens() {
            let reason = "a request to create the volume got no answer";
            return Ok(CreateAttempt::Wait(Wait::new(
                Exit::Cloud,
                reason,
                "Run it again",
            )));
        }
        if self.slot != slot {
            self.slot = slot;
            self.generation = 0;
        }

        let mut request = new_volume::request_with(cloud, spec, search, slot, options)?;
        let purpose = search.race().purpose(slot);
        let token_stem = fingerprint(&[&purpose, request.zone.as_deref().unwrap_or_default()]);
        while self.generation < MAX_GENERATIONS {
            request.token = format!("volinit-{token_stem}-{}", self.generation);
            let began = cloud.now();
            match cloud
                .at_most_once()
                .call(|provider, deadline| provider.provisioning()?.create(&request, deadline))
            {
                Ok(volume) if self.has_left_its_place(&volume) || given_up.contains(&volume.id) => {
                }
                Ok(volume) if has_only_the_name(cloud, search, &volume) => {
                    near_miss::pass_over(spec, search, &volume)?;
                }
                Ok(volume) => return Ok(self.accept(cloud, &volume, request, began)),
                Err(error) if error.fault() == Fault::TokenSpent => {}
                // A live volume with this token would be listed by now, unless it has lost its tags.
                // A name that is taken proves that its volume exists, so that one is only awaited.
                Err(error)
                    if error.fault() == Fault::TokenMismatch
                        && doubt == Doubt::Expired
                        && cloud.profile().create_safety == CreateSafety::Token =>
                {
                    refuse_untagged_duplicate(cloud, search, &purpose, &given_up)?;
                    self.in_doubt_since = None;
                    doubt = Doubt::None;
                }
                Err(error) => return self.judge_failure(error, doubt, cloud.now()),
            }
            self.generation += 1;
            // All of an account's nodes share one allowance of these calls.
            if self.generation > MAX_UNPACED_CREATIONS {
                cloud.waiter(Polling::Every(REPLAY_PAUSE)).pause();
            }
        }
        let what = format!(
            "this volume was created and deleted {MAX_GENERATIONS} times, which uses up its tokens"
        );
        Err(Error::new(Exit::Cloud, what).fix(
            "A KMS key that this role may not use is the likely cause. Mend that, and wait: each token expires after about 12 hours",
        ))
    }

    fn doubt(&self, now: Instant) -> Doubt {
        match self.in_doubt_since {
            None => Doubt::None,
            Some(since) if now - since < LISTING_TIME => Doubt::Fresh,
            Some(_) => Doubt::Expired,
        }
    }

    /// Whether the token led to a volume that is deleted, or to a pool's member that moved to another zone.
    fn has_left_its_place(&self, volume: &Volume) -> bool {
        let has_moved = matches!(MoveStage::of(&volume.tags), Some(MoveStage::To(_)));
        volume.is_gone() || (self.slot.is_some() && has_moved)
    }

    fn accept(
        &mut self,
        cloud: Cloud<'_>,
        volume: &Volume,
        request: NewVolume,
        began: Instant,
    ) -> CreateAttempt {
        if let Some(wait) = unfinished_move(volume) {
            return CreateAttempt::Wait(wait);
        }
        let took = Took(cloud.now() - began);
        let source = request.options.source().map(str::to_owned);
        let created = CreatedVolume::new(cloud, volume, request);
        match source {
            _ if !created.is_new => {
                log::info!("{} was created earlier ({took})", volume.id);
            }
            Some(source) => log::info!("created {} from {source} ({took})", volume.id),
            None => log::info!("created {} ({took})", volume.id),
        }
        self.in_doubt_since = None;
        self.created = Some(created);
        self.times_created += 1;
        if self.times_created > MAX_UNPACED_CREATIONS {
            let reason = "each volume that is created turns out to be a duplicate, or is taken";
            let fix = format!(
                "Compare the tags {CREATE_TAG} and {SLOT_TAG} of the volumes that match; they may have been edited"
            );
            return CreateAttempt::Wait(Wait::new(Exit::Unavailable, reason, fix));
        }
        // No list shows a volume that is still being made as ready.
        let pause = if volume.state == VolumeState::Creating {
            CREATION_POLL
        } else {
            Duration::ZERO
        };
        cloud.waiter(Polling::Every(pause)).pause();
        CreateAttempt::Created
    }

    fn judge_failure(
        &mut self,
        error: CloudError,
        doubt: Doubt,
        now: Instant,
    ) -> Result<CreateAttempt> {
        match error.fault() {
            Fault::Transient => self.in_doubt_since = Some(now),
            Fault::TokenMismatch => self.in_doubt_since = self.in_doubt_since.or(Some(now)),
            // Near a quota, even a refusal can follow a create that worked.
            Fault::Rejected if doubt == Doubt::Fresh => {}
            _ => return Err(error.into()),
        }
        Ok(CreateAttempt::Wait(Wait::new(
            Exit::Cloud,
            error.to_string(),
            "Run it again; no second volume comes of that",
        )))
    }

    /// Runs the search, and keeps track of the volume that this run made: it may lose a race, fail or vanish.
    pub(crate) fn search_again(
        &mut self,
        cloud: Cloud<'_>,
        search: &mut Search<'_>,
    ) -> Result<Matches> {
        let mut matches = search.run_including(cloud, self.volume_id())?;
        let Some(created) = &mut self.created else {
            return Ok(matches);
        };
        if let Some(index) = matches
            .losers
            .iter()
            .position(|loser| loser.volume.id == created.id)
        {
            if created.is_new && duplicates::withdraw(cloud, &matches.losers[index]) {
                matches.losers.remove(index);
            }
            self.created = None;
        } else if let Some(volume) = matches.find(&created.id) {
            created.note_description(cloud, volume)?;
            let is_taken_by_another = !volume.attachments.is_empty() && !search.is_here(volume);
            if is_taken_by_another {
                self.created = None;
            }
        } else if created.has_vanished(cloud) {
            // The first time, a node that shares the token may have withdrawn it in favour of an older one.
            if created.names_a_key() || (self.has_seen_one_vanish && matches.volumes.is_empty()) {
                return Err(created.vanished());
            }
            self.has_seen_one_vanish = true;
            self.created = None;
        }
        Ok(matches)
    }
}

/// A token expires, but a name stays with its volume whatever becomes of the tags.
fn has_only_the_name(cloud: Cloud<'_>, search: &Search<'_>, volume: &Volume) -> bool {
    cloud.profile().create_safety == CreateSafety::UniqueName
        && is_current(volume)
        && !TagFilter::all_match(&search.tags, &volume.tags)
        && !TagFilter::all_match(&search.tags, &tags::put_back(&volume.tags))
}

/// A volume that has lost the selector's tags is not listed, but it still says what it was made for.
fn refuse_untagged_duplicate(
    cloud: Cloud<'_>,
    search: &Search<'_>,
    purpose: &str,
    given_up: &[VolumeId],
) -> Result<()> {
    for mark in [tags::pending(purpose), tags::settled(purpose)] {
        for duplicate in cloud.list(&[TagFilter::equals(CREATE_TAG, mark)])? {
            if search.is_in_zone(&duplicate) && !given_up.contains(&duplicate.id) {
                search.refuse_untagged(&duplicate)?;
            }
        }
    }
    Ok(())
}
