//! `volume move`: a free volume's data and tags go to a new volume in another zone.
//!
//! No cloud says whether a free volume was attached a while ago. So a snapshot is trusted only by the run that
//! took it and has watched the source ever since; a rerun takes another and discards what it finds.

mod copy;
mod refusals;
mod tags;

use std::time::{Duration, SystemTime};

use serde_json::json;

use self::refusals::{check_movable, in_use, refuse_foreign_stage};
use super::view::{self, Shown};
use super::{condition, describe, existing, is_free, nonce, snapshot, zone};
use crate::cloud::{Cloud, TagFilter, Tags, Volume, VolumeState};
use crate::error::{Error, Exit, Result};
use crate::steps::claim::move_tags::{self, RUN_TAG, STAGE_TAG, Stage};

/// Time enough for a node to attach the source, write and detach it unseen.
const LONGEST_BLIND_SPELL: Duration = Duration::from_secs(30);
const UNDO_TIME: Duration = Duration::from_secs(60);
const RESUME: &str = "Run it again to resume, perhaps with --timeout never";

pub fn move_to(cloud: Cloud<'_>, id: &str, zone_flag: Option<&str>) -> Result<Shown> {
    let source = existing(cloud, id)?;
    let zone = zone::choose(cloud, zone_flag, &tags::carried(&source.tags))?;
    let volume = match Stage::of(&source.tags) {
        None | Some(Stage::From(_)) if source.zone == zone => {
            log::info!("{id} is in {zone} already");
            source
        }
        stage => {
            if !matches!(stage, Some(Stage::Started | Stage::To(_))) {
                check_movable(cloud, &source, &zone)?;
            }
            let marks_before = marks(&source.tags);
            Move {
                cloud,
                id,
                zone: &zone,
                run: nonce(),
                marks_before,
                last_look: None,
                may_undo: false,
            }
            .finish_or_undo()?
        }
    };
    let mut json = view::details(cloud, &volume);
    json["moved_from"] = json!(Some(id).filter(|id| *id != volume.id));
    Ok(Shown {
        json,
        text: volume.id,
    })
}

fn marks(tags: &Tags) -> [Option<String>; 2] {
    [STAGE_TAG, RUN_TAG].map(|key| tags.get(key).cloned())
}

struct Move<'a> {
    cloud: Cloud<'a>,
    id: &'a str,
    zone: &'a str,
    run: String,
    marks_before: [Option<String>; 2],
    /// By the wall clock, which counts the time that a laptop sleeps.
    last_look: Option<SystemTime>,
    /// True while it is certain that no copy has the tags, and that no other run has taken over.
    may_undo: bool,
}

impl Move<'_> {
    /// A move that cannot succeed gives the tags back, so that the service can start again.
    fn finish_or_undo(mut self) -> Result<Volume> {
        let error = match self.finish() {
            Ok(volume) => return Ok(volume),
            Err(error) => error,
        };
        let (id, is_out_of_time) = (
            self.id,
            self.cloud.deadline.left(self.cloud.now()) < Duration::from_secs(1),
        );
        if self.may_undo && is_out_of_time {
            log::warn!(
                "the tags of {id} stay aside, so no node can claim it until the move is resumed"
            );
        } else if self.may_undo {
            self.cloud = self
                .cloud
                .with_new_deadline(UNDO_TIME)
                .without_denial_retry();
            if let Err(cause) = self.undo_if_own() {
                log::warn!(
                    "the tags of {id} may still be aside; run this again, or with its own zone: {cause}"
                );
            }
        }
        Err(error)
    }

    fn finish(&mut self) -> Result<Volume> {
        let (cloud, id) = (self.cloud, self.id);
        let mut source = self.take_over(id)?;
        refuse_foreign_stage(&source)?;
        if let Some(copy) = self.finished_copy(&source)? {
            self.leave(id);
            return self.accept(&source, copy);
        }
        if source.zone == self.zone {
            return self.undo(source);
        }
        self.may_undo = true;
        if !is_free(&source) {
            return Err(in_use(&source));
        }
        self.start(&mut source)?;
        tags::set_aside(cloud, &source)?;
        log::info!("set the tags of {id} aside, so that no node claims it");
        copy::discard_drafts(cloud, id);
        let earlier = copy::snapshots(cloud, id)?;
        for snapshot in &earlier {
            // Once it is complete, the next one has only the changes to copy.
            if let Err(error) =
                snapshot::completed(cloud, snapshot.clone(), RESUME, &mut || self.watch())
                && (cloud.expired() || error.exit != Exit::Cloud)
            {
                return Err(error);
            }
        }
        self.check(&tags::seen_aside(cloud, id, &source.tags)?)?;
        let (snapshot, _) = snapshot::take(cloud, id, Stage::DraftOf(id.into()).tag(), None)?;
        self.last_look = Some(SystemTime::now());
        self.watch()?;
        let snapshot = snapshot::completed(cloud, snapshot, RESUME, &mut || self.watch())?;
        let mut copy = copy::make(cloud, &source, self.zone, &snapshot.id, &mut || {
            self.watch()
        })?;

        let source = tags::write_and_see(cloud, id, &Stage::To(copy.id.clone()).tag(), STAGE_TAG)?;
        self.check(&source)?;
        self.may_undo = false;
        let mut given = tags::carried(&source.tags);
        given.extend(Stage::From(id.into()).tag());
        cloud.call(|provider, deadline| provider.set_tags(&copy.id, &given, deadline))?;
        copy.tags.extend(given);
        log::info!(
            "{} in {} has the data and the tags; {id} and {} are kept",
            copy.id,
            copy.zone,
            snapshot.id
        );
        self.leave(id);
        copy::discard_snapshots(cloud, &earlier);
        match cloud
            .try_once(|provider, deadline| provider.volume(id, deadline))
            .flatten()
            .filter(|source| !is_free(source))
        {
            Some(source) => {
                let what = format!("{} just as {} took its tags", condition(&source), copy.id);
                Err(Error::new(Exit::Refused, what)
                    .fix("What is written there is not in the copy: stop one of them"))
            }
            None => Ok(copy),
        }
    }

    /// Marks the volume as this run's, which stops any other run, and describes it as it is now.
    fn take_over(&self, id: &str) -> Result<Volume> {
        tags::write_and_see(
            self.cloud,
            id,
            &Tags::from([(RUN_TAG.into(), self.run.clone())]),
            RUN_TAG,
        )
    }

    fn start(&self, source: &mut Volume) -> Result<()> {
        source.tags.extend(Stage::Started.tag());
        Ok(self.cloud.call(|provider, deadline| {
            provider.set_tags(self.id, &Stage::Started.tag(), deadline)
        })?)
    }

    fn leave(&self, id: &str) {
        let cloud = self
            .cloud
            .without_denial_retry()
            .with_new_deadline(UNDO_TIME / 4);
        if let Err(error) =
            cloud.call(|provider, deadline| provider.remove_tags(id, &[RUN_TAG.into()], deadline))
        {
            log::warn!("could not remove the tag {RUN_TAG} from {id}: {error}");
        }
    }

    /// The copy that an earlier run gave the tags to.
    fn finished_copy(&self, source: &Volume) -> Result<Option<Volume>> {
        let (cloud, id) = (self.cloud, self.id);
        let mut vanished = None;
        match Stage::of(&source.tags) {
            Some(Stage::To(copy_id)) => match self.current(&copy_id)? {
                Some(copy) if !self.is_draft(&copy) => return Ok(Some(copy)),
                Some(_) => {}
                None => vanished = Some(copy_id),
            },
            Some(Stage::Started) => {}
            _ => return Ok(None),
        }
        // Of two runs at once, the one that lost can still overwrite the stage that the other finished with.
        let mark = [TagFilter::equals(STAGE_TAG, Stage::From(id.into()).value())];
        let carried = tags::carried(&source.tags);
        let has_the_tags = |copy: &Volume| {
            copy.state != VolumeState::Gone && carried.keys().all(|key| copy.tags.contains_key(key))
        };
        let copy = cloud
            .call(|provider, deadline| provider.volumes(&mark, deadline))?
            .into_iter()
            .find(has_the_tags);
        if let Some(copy) = &copy {
            cloud.call(|provider, deadline| {
                provider.set_tags(id, &Stage::To(copy.id.clone()).tag(), deadline)
            })?;
        }
        if let Some(copy_id) = vanished.filter(|_| copy.is_none()) {
            self.leave(id);
            let what = format!(
                "{id} was moved to {copy_id}, which is gone, and lacks what was written there"
            );
            return Err(Error::new(Exit::Refused, what).fix(format!(
                "If no newer copy exists, remove the tag {STAGE_TAG} from {id} and run this again"
            )));
        }
        Ok(copy)
    }

    fn is_draft(&self, copy: &Volume) -> bool {
        Stage::of(&copy.tags) == Some(Stage::DraftOf(self.id.into()))
    }

    /// A draft is about to be discarded, so an old description of one is not good enough.
    fn current(&self, copy_id: &str) -> Result<Option<Volume>> {
        match describe(self.cloud, copy_id)? {
            Some(copy) if self.is_draft(&copy) => {
                let copy = self.take_over(copy_id)?;
                self.leave(copy_id);
                Ok(Some(copy))
            }
            other => Ok(other),
        }
    }

    fn accept(&self, source: &Volume, copy: Volume) -> Result<Volume> {
        let moved = format!("{} was moved to {} in {}", self.id, copy.id, copy.zone);
        match Stage::of(&copy.tags) {
            Some(Stage::To(next)) => Err(Error::new(
                Exit::Refused,
                format!("{moved}, and that to {next}"),
            )
            .fix("Move the newest copy")),
            stage if stage == Some(Stage::Started) || copy.zone != self.zone => {
                Err(Error::new(Exit::Refused, moved).fix(format!(
                    "That has the current data: volinit volume move {} --zone {}",
                    copy.id, self.zone
                )))
            }
            _ => {
                if !is_free(source) {
                    log::warn!(
                        "{}; what is written there is not in the copy",
                        condition(source)
                    );
                }
                log::info!("{moved} already");
                Ok(copy)
            }
        }
    }

    fn watch(&mut self) -> Result<()> {
        let source = self.look()?;
        self.check(&source)
    }

    /// The source, passing over descriptions from before this run took it over.
    fn look(&self) -> Result<Volume> {
        tags::see(self.cloud, self.id, &|seen| {
            marks(seen) != self.marks_before
        })
    }

    fn is_own(&self, source: &Volume) -> bool {
        source.tags.get(RUN_TAG) == Some(&self.run)
    }

    fn check(&mut self, source: &Volume) -> Result<()> {
        let id = self.id;
        if !self.is_own(source) {
            self.may_undo = false;
            let what = format!("another volume move has taken {id} over");
            return Err(Error::new(Exit::Unavailable, what).fix("Let that one finish"));
        }
        if !is_free(source) {
            let what = format!(
                "{} since the move began, so a copy would be out of date",
                condition(source)
            );
            return Err(
                Error::new(Exit::Unavailable, what).fix("Run volinit down there, then move it")
            );
        }
        if let Some(last_look) = &mut self.last_look {
            let unseen = std::mem::replace(last_look, SystemTime::now())
                .elapsed()
                .unwrap_or_default();
            if unseen > LONGEST_BLIND_SPELL {
                self.may_undo = false;
                let what = format!(
                    "{id} was out of sight for {} s, so it may have been written to",
                    unseen.as_secs()
                );
                return Err(Error::new(Exit::Cloud, what)
                    .fix(format!("Its tags are still aside. {RESUME}")));
            }
        }
        Ok(())
    }

    fn undo_if_own(&mut self) -> Result<()> {
        if self.is_own(&self.look()?) {
            // A new name for the run, so that no description from before now passes for a current one.
            self.run = nonce();
            let source = self.take_over(self.id)?;
            match self.finished_copy(&source)? {
                Some(_) => self.leave(self.id),
                None => drop(self.undo(source)?),
            }
        }
        Ok(())
    }

    /// `source` is from [`Self::take_over`], and has no finished copy.
    fn undo(&self, mut source: Volume) -> Result<Volume> {
        let (cloud, id) = (self.cloud, self.id);
        self.start(&mut source)?;
        tags::put_back(cloud, &source)?;
        copy::discard_drafts(cloud, id);
        copy::discard_snapshots(
            cloud,
            &copy::snapshots(cloud.without_denial_retry(), id).unwrap_or_default(),
        );
        let marks = [STAGE_TAG.into(), RUN_TAG.into()];
        cloud.call(|provider, deadline| provider.remove_tags(id, &marks, deadline))?;
        log::info!("called the move off: {id} has its tags back");
        source.tags = move_tags::put_back(&source.tags);
        source.tags.retain(|key, _| !marks.contains(key));
        Ok(source)
    }
}
