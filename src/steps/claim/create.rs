//! `--create`: making the volume once, however many nodes ask and however often.

use std::time::{Duration, Instant};

use super::move_tags::{self, ASIDE_PREFIX, STAGE_TAG, Stage};
use super::search::still_tagged;
use super::{Look, Search, Wait, race};
use crate::cloud::{
    Cloud, CloudError, Fault, NewVolume, SnapshotState, TagFilter, Tags, Volume, VolumeState,
};
use crate::config::{LATEST, VolumeSpec};
use crate::error::{Error, Exit, Result};

/// How often one selector's volume can be deleted and made again while the cloud remembers tokens.
const MAX_GENERATIONS: u32 = 200;
/// How long a volume that may exist is given to be listed.
const LISTING_TIME: Duration = Duration::from_secs(10);
const TIDYING_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Creation {
    made: Option<Made>,
    /// Counts the tokens of one slot that are spent.
    generation: (Option<u32>, u32),
    /// Since when a volume may exist that is not listed yet.
    in_doubt_since: Option<Instant>,
    has_lost_one: bool,
}

/// A volume that this run asked for.
pub struct Made {
    id: String,
    request: NewVolume,
    /// What to look at if it fails.
    advice: String,
    last_heard_of: Instant,
    was_listed: bool,
    /// False if a token may have led back to an older volume, which may hold data.
    is_new: bool,
}

impl Creation {
    pub fn volume_id(&self) -> Option<&str> {
        self.made.as_ref().map(|made| made.id.as_str())
    }

    /// While the volume that this run made is unlisted, nothing else is made or taken.
    pub fn awaited(&self, look: &Look) -> Option<Wait> {
        let made = self
            .made
            .as_ref()
            .filter(|made| look.matches.iter().all(|volume| volume.id != made.id))?;
        Some(
            Wait::new(
                Exit::Cloud,
                format!("the new volume {} is not listed yet", made.id),
                &made.advice,
            )
            .brief(),
        )
    }

    /// Makes one attempt. Whatever comes of it, the caller lists again before the next.
    pub fn create(
        &mut self,
        cloud: Cloud<'_>,
        spec: &VolumeSpec,
        search: &Search<'_>,
        slot: Option<u32>,
    ) -> Result<Option<Wait>> {
        if slot.is_none()
            && let Some(wait) = set_aside(cloud, &search.tags)?
        {
            return Ok(Some(wait));
        }
        let mut doubt_over = self
            .in_doubt_since
            .map(|since| cloud.now() - since >= LISTING_TIME);
        if doubt_over == Some(false) && !cloud.provider.has_create_tokens() {
            return Ok(Some(Wait::new(
                Exit::Cloud,
                "a request to create the volume got no answer",
                "Run it again",
            )));
        }
        if self.generation.0 != slot {
            self.generation = (slot, 0);
        }
        let mut request = request(cloud, spec, search, slot)?;
        let purpose = race::purpose(&search.tags, slot);
        while self.generation.1 < MAX_GENERATIONS {
            let zone = request.zone.as_deref().unwrap_or_default();
            request.token = format!(
                "volinit-{}-{}",
                crate::text::fingerprint(&[&purpose, zone]),
                self.generation.1
            );
            let began = cloud.now();
            match cloud
                .at_most_once()
                .call(|provider, deadline| provider.create(&request, deadline))
            {
                Ok(volume) if volume.state == VolumeState::Gone => {}
                // A member that moves to another zone leaves its place in the pool open.
                Ok(volume)
                    if slot.is_some() && matches!(Stage::of(&volume.tags), Some(Stage::To(_))) => {}
                Ok(volume) if let Some(wait) = move_tags::unfinished(&volume) => {
                    return Ok(Some(wait));
                }
                Ok(volume) => {
                    let source = request
                        .options
                        .from_snapshot
                        .as_ref()
                        .or(request.options.from_volume.as_ref());
                    let from = source
                        .map(|source| format!(" from {source}"))
                        .unwrap_or_default();
                    log::info!(
                        "created {}{from} ({})",
                        volume.id,
                        crate::clock::Took(cloud.now() - began)
                    );
                    self.in_doubt_since = None;
                    self.made = Some(Made::new(cloud, &volume, request));
                    // No list shows a volume that is still being made as ready.
                    cloud.pause(if volume.state == VolumeState::Creating {
                        super::CREATION_POLL
                    } else {
                        Duration::ZERO
                    });
                    return Ok(None);
                }
                Err(error) if error.fault() == Fault::TokenSpent => {}
                // Long enough has passed for a live volume with this token to be listed.
                Err(error) if error.fault() == Fault::TokenMismatch && doubt_over == Some(true) => {
                    refuse_untagged_twin(cloud, search, &purpose)?;
                    (self.in_doubt_since, doubt_over) = (None, None);
                }
                Err(error) => return self.doubt(cloud, error, doubt_over).map(Some),
            }
            self.generation.1 += 1;
        }
        let what = format!(
            "this volume was created and deleted {MAX_GENERATIONS} times, which uses up its tokens"
        );
        Err(Error::new(Exit::Cloud, what).fix("Select it by another tag"))
    }

    /// Near a quota, even a refusal can follow a create that worked.
    fn doubt(
        &mut self,
        cloud: Cloud<'_>,
        error: CloudError,
        doubt_over: Option<bool>,
    ) -> Result<Wait> {
        match error.fault() {
            Fault::Transient => self.in_doubt_since = Some(cloud.now()),
            Fault::TokenMismatch => self.in_doubt_since = self.in_doubt_since.or(Some(cloud.now())),
            Fault::Rejected if doubt_over == Some(false) => {}
            _ => return Err(error.into()),
        }
        Ok(Wait::new(
            Exit::Cloud,
            error.to_string(),
            "Run it again; no second volume comes of that",
        ))
    }

    /// Keeps track of the volume that this run made: it may lose a race, fail or vanish.
    pub fn follow(&mut self, cloud: Cloud<'_>, search: &Search<'_>, look: &mut Look) -> Result<()> {
        let Some(made) = &mut self.made else {
            return Ok(());
        };
        if let Some(at) = look
            .losers
            .iter()
            .position(|(loser, _)| loser.id == made.id)
        {
            if made.is_new && withdraw(cloud, &look.losers[at]) {
                look.losers.remove(at);
            }
            self.made = None;
        } else if let Some(volume) = look.matches.iter().find(|volume| volume.id == made.id) {
            made.seen_as(cloud, volume)?;
            if !volume.attachments.is_empty() && !search.is_here(volume) {
                self.made = None;
            }
        } else if made.has_vanished(cloud) {
            // A node that shares the token may have withdrawn it, in favour of an older one.
            let is_again = std::mem::replace(&mut self.has_lost_one, true);
            if (is_again && look.matches.is_empty()) || made.request.options.kms_key.is_some() {
                return Err(made.vanished());
            }
            self.made = None;
        }
        Ok(())
    }
}

impl Made {
    /// `reply` is the cloud's answer to `request`.
    pub fn new(cloud: Cloud<'_>, reply: &Volume, request: NewVolume) -> Self {
        // The account can encrypt by default, so the reply counts as well as the request.
        let key = request
            .options
            .kms_key
            .as_deref()
            .or(reply.kms_key.as_deref());
        let advice = match key
            .or((reply.encrypted && cloud.provider.has_create_tokens()).then_some("of the account"))
        {
            Some(key) => format!(
                "Check that the KMS key {key} exists and is enabled, and that this role may use it"
            ),
            None => "See the cloud's events for it".into(),
        };
        let is_new = !cloud.provider.has_create_tokens() || reply.state == VolumeState::Creating;
        Self {
            id: reply.id.clone(),
            request,
            advice,
            last_heard_of: cloud.now(),
            was_listed: false,
            is_new,
        }
    }

    /// Notes a description of it. An error if the cloud failed to create it.
    pub fn seen_as(&mut self, cloud: Cloud<'_>, volume: &Volume) -> Result<()> {
        (self.last_heard_of, self.was_listed) = (cloud.now(), true);
        if volume.state != VolumeState::Failed {
            return Ok(());
        }
        let what = format!(
            "the cloud failed to create {}: its state is {}",
            volume.id, volume.status
        );
        let error = Error::new(Exit::Cloud, what)
            .fix(format!("Delete it before trying again. {}", self.advice));
        Err(super::with_failure_reason(cloud, volume, error))
    }

    /// "Not found" may only be lag. A token that is spent is proof.
    pub fn has_vanished(&mut self, cloud: Cloud<'_>) -> bool {
        if !cloud.provider.has_create_tokens() {
            return cloud.now() - self.last_heard_of >= LISTING_TIME;
        }
        if !self.was_listed && cloud.now() - self.last_heard_of < super::EAGER_POLL {
            return false;
        }
        (self.last_heard_of, self.was_listed) = (cloud.now(), false);
        let spent =
            cloud.try_once(
                |provider, deadline| match provider.create(&self.request, deadline) {
                    Err(error)
                        if matches!(error.fault(), Fault::TokenSpent | Fault::TokenMismatch) =>
                    {
                        Ok(true)
                    }
                    answer => answer.map(|volume| volume.state == VolumeState::Gone),
                },
            );
        spent == Some(true)
    }

    pub fn vanished(&self) -> Error {
        Error::new(
            Exit::Cloud,
            format!("{} vanished after it was created", self.id),
        )
        .fix(&self.advice)
    }
}

/// A volume that has lost the selector's tags is not listed either, but it still says what it was made for.
fn refuse_untagged_twin(cloud: Cloud<'_>, search: &Search<'_>, purpose: &str) -> Result<()> {
    for stage in ["pending", "settled"] {
        let mark = [TagFilter::equals(
            race::CREATE_TAG,
            format!("{stage}:{purpose}"),
        )];
        let twins = cloud
            .call(|provider, deadline| provider.volumes(&mark, deadline))?
            .into_iter();
        twins
            .filter(|twin| search.is_in_zone(twin))
            .try_for_each(|twin| still_tagged(&search.tags)(twin).map(drop))?;
    }
    Ok(())
}

/// Deletes this run's own volume, which lost. The cloud refuses if some node has attached it after all.
fn withdraw(cloud: Cloud<'_>, (loser, winner): &(Volume, String)) -> bool {
    let cloud = cloud.without_denial_retry().within(TIDYING_TIME);
    loop {
        // The list that showed it unused may be old, and it cannot be deleted while it is being made.
        let Ok(Some(volume)) =
            cloud.call(|provider, deadline| provider.volume(&loser.id, deadline))
        else {
            return false;
        };
        if volume.tags.get(race::CREATE_TAG) != loser.tags.get(race::CREATE_TAG)
            || !volume.attachments.is_empty()
        {
            return false;
        }
        if volume.state != VolumeState::Creating || !cloud.pause(super::CREATION_POLL) {
            break;
        }
    }
    let deleted = cloud
        .at_most_once()
        .call(|provider, deadline| provider.delete(&loser.id, deadline));
    match &deleted {
        Ok(()) => log::info!(
            "deleted the new, unused {}, because {winner} came first",
            loser.id
        ),
        Err(error) => log::warn!("could not delete the unused {}: {error}", loser.id),
    }
    deleted.is_ok()
}

/// Marks an attached volume as the winner. Says why it must not be formatted, if it could still lose.
pub fn settle(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    volume: &mut Volume,
    look: &Look,
) -> Option<String> {
    let purpose = race::pending(volume, &search.tags, spec.selector.pool)?;
    let mark = Tags::from([(race::CREATE_TAG.into(), format!("settled:{purpose}"))]);
    if spec.create {
        match cloud
            .without_denial_retry()
            .within(TIDYING_TIME)
            .call(|provider, deadline| provider.set_tags(&volume.id, &mark, deadline))
        {
            Ok(()) => {
                volume.tags.extend(mark);
                return None;
            }
            Err(error) => log::warn!("could not mark {} as in use: {error}", volume.id),
        }
    }
    // Unmarked, it wins later only by its age.
    let is_older_twin = |twin: &&Volume| {
        race::slot(twin) == race::slot(volume)
            && (twin.created, &twin.id) < (volume.created, &volume.id)
    };
    let twin = look
        .losers
        .iter()
        .map(|(twin, _)| twin)
        .find(is_older_twin)?;
    Some(format!(
        "a later boot could prefer its unused twin {0}; run volinit volume delete {0}",
        twin.id
    ))
}

/// A volume that `volume move` is carrying has no tags for a while, but it does exist.
pub fn set_aside(cloud: Cloud<'_>, tags: &[TagFilter]) -> Result<Option<Wait>> {
    let aside: Vec<_> = tags
        .iter()
        .map(|tag| TagFilter {
            key: format!("{ASIDE_PREFIX}{}", tag.key),
            ..tag.clone()
        })
        .collect();
    let mut volumes = cloud.call(|provider, deadline| provider.volumes(&aside, deadline))?;
    // Where the cloud limits their number, tags go aside a few at a time.
    if tags.len() > 1 {
        let started = [TagFilter::equals(STAGE_TAG, Stage::Started.value())];
        let moving = cloud
            .call(|provider, deadline| provider.volumes(&started, deadline))?
            .into_iter();
        volumes.extend(
            moving.filter(|volume| TagFilter::all_match(tags, &move_tags::put_back(&volume.tags))),
        );
    }
    Ok(volumes.iter().find(|volume| volume.state != VolumeState::Gone).map(|Volume { id, .. }| {
        let reason = format!("no volume matches, and none is created, because {id} had its tags set aside for a move");
        Wait::new(Exit::NoMatch, reason, format!("Finish with volinit volume move {id}, or delete {id}"))
    }))
}

pub fn request(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    slot: Option<u32>,
) -> Result<NewVolume> {
    let mut options = spec.options.clone();
    if options.from_snapshot.as_deref() == Some(LATEST) {
        options.from_snapshot = Some(latest_snapshot(cloud, &search.tags)?);
    }
    let mut tags: Tags = search
        .tags
        .iter()
        .map(|tag| (tag.key.clone(), String::new()))
        .collect();
    tags.extend(
        search
            .tags
            .iter()
            .filter_map(|tag| Some((tag.key.clone(), tag.value.clone()?))),
    );
    tags.insert(
        race::CREATE_TAG.into(),
        format!("pending:{}", race::purpose(&search.tags, slot)),
    );
    tags.extend(slot.map(|slot| (race::SLOT_TAG.into(), slot.to_string())));
    if spec.disk.format == crate::disk::FormatPolicy::Tagged
        && options.from_snapshot.is_none()
        && options.from_volume.is_none()
    {
        tags.insert(
            crate::steps::FORMAT_TAG.0.into(),
            crate::steps::FORMAT_TAG.1.into(),
        );
    }
    let mut request = NewVolume {
        zone: search.zone().map(str::to_owned),
        tags,
        options,
        ..NewVolume::default()
    };
    cloud.call(|provider, deadline| provider.prepare_create(&mut request, deadline))?;
    Ok(request)
}

/// This account's newest completed snapshot with these tags.
pub fn latest_snapshot(cloud: Cloud<'_>, tags: &[TagFilter]) -> Result<String> {
    let snapshots = cloud.call(|provider, deadline| provider.snapshots(tags, deadline))?;
    let completed = snapshots
        .into_iter()
        .filter(|snapshot| snapshot.state == SnapshotState::Completed);
    completed
        .max_by_key(|snapshot| snapshot.created)
        .map(|snapshot| snapshot.id)
        .ok_or_else(|| {
            let tags: Vec<_> = tags.iter().map(TagFilter::to_string).collect();
            Error::new(
                Exit::NoMatch,
                format!(
                    "this account has no completed snapshot tagged {}",
                    tags.join(" and ")
                ),
            )
            .fix("Give a snapshot's ID, or drop --from-snapshot to start with an empty volume")
        })
}
