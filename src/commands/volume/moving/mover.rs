//! The steps of a move, and their undoing.

use std::time::Duration;

use super::refusals::{in_use, refuse_foreign_stage};
use super::watch::{RESUME, SourceWatch, leave};
use super::{copy, earlier, tags};
use crate::acquire::refusals::condition;
use crate::cloud::{Cloud, Snapshot, Volume};
use crate::commands::volume::shared::snapshots;
use crate::error::{Error, Exit, Result};
use crate::state::tags::{MoveStage, RUN_TAG, STAGE_TAG, put_back};

/// How far this run has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// An earlier run may have finished, so nothing can be undone.
    Inquiring,
    /// No copy has the tags, so the source can have them back.
    Copying,
    /// The copy may have the tags.
    Committed,
}

/// One run of `volume move`.
pub(crate) struct Mover<'a> {
    cloud: Cloud<'a>,
    zone: &'a str,
    watch: SourceWatch<'a>,
    phase: Phase,
}

impl<'a> Mover<'a> {
    pub(crate) fn new(cloud: Cloud<'a>, source: &'a Volume, zone: &'a str) -> Self {
        Self {
            cloud,
            zone,
            watch: SourceWatch::new(source),
            phase: Phase::Inquiring,
        }
    }

    /// A move that cannot succeed gives the tags back, so that the service can start again.
    pub(crate) fn finish_or_undo(mut self) -> Result<Volume> {
        let result = self.finish();
        if result.is_ok() || self.phase != Phase::Copying || self.watch.has_lost_hold {
            return result;
        }
        let id = self.watch.id;
        if self.cloud.time_left() < Duration::from_secs(1) {
            log::warn!(
                "the tags of {id} stay aside, so no node can claim it until the move is resumed"
            );
            return result;
        }
        self.cloud = self.cloud.for_clean_up();
        if let Err(cause) = self.undo_if_own() {
            log::warn!(
                "the tags of {id} may still be aside; run this again, or with its own zone: {cause}"
            );
        }
        result
    }

    fn finish(&mut self) -> Result<Volume> {
        let cloud = self.cloud;
        let id = self.watch.id;
        let mut source = self.watch.take_over(cloud, id)?;
        refuse_foreign_stage(&source)?;
        if let Some(copy) = earlier::finished_copy(cloud, &self.watch, &source)? {
            leave(cloud, id);
            return earlier::accept(&source, copy, self.zone);
        }
        if source.zone == self.zone {
            return self.undo(source);
        }

        self.phase = Phase::Copying;
        if !source.is_free() {
            return Err(in_use(&source));
        }
        self.mark_started(&mut source)?;
        tags::set_aside(cloud, &source)?;
        log::info!("set the tags of {id} aside, so that no node claims it");

        copy::discard_drafts(cloud, id);
        let earlier_snapshots = self.await_earlier_snapshots()?;
        let snapshot = self.take_snapshot(&source)?;
        let mut copy = copy::make(cloud, &source, self.zone, &snapshot.id, &mut || {
            self.watch.look_and_check(cloud)
        })?;

        self.commit(&mut copy)?;
        log::info!(
            "{} in {} has the data and the tags; {id} and {} are kept",
            copy.id,
            copy.zone,
            snapshot.id
        );
        leave(cloud, id);
        copy::discard_snapshots(cloud, &earlier_snapshots);
        self.refuse_late_attachment(&copy)?;
        Ok(copy)
    }

    fn mark_started(&self, source: &mut Volume) -> Result<()> {
        source.tags.extend(MoveStage::Started.tag());
        Ok(self.cloud.set_tags(&source.id, &MoveStage::Started.tag())?)
    }

    /// Once an earlier snapshot is complete, the next one has only the changes to copy.
    fn await_earlier_snapshots(&mut self) -> Result<Vec<Snapshot>> {
        let all = copy::snapshots(self.cloud, self.watch.id)?;
        for snapshot in &all {
            if let Err(error) = self.await_snapshot(snapshot.clone())
                && (self.cloud.expired() || error.exit != Exit::Cloud)
            {
                return Err(error);
            }
        }
        Ok(all)
    }

    fn take_snapshot(&mut self, source: &Volume) -> Result<Snapshot> {
        let id = &source.id;
        self.watch
            .check(&tags::seen_aside(self.cloud, id, &source.tags)?)?;
        let started = snapshots::start(self.cloud, id, MoveStage::DraftOf(id.clone()).tag(), None)?;
        self.watch.allow_no_gaps();
        self.watch.look_and_check(self.cloud)?;
        self.await_snapshot(started.snapshot)
    }

    fn await_snapshot(&mut self, snapshot: Snapshot) -> Result<Snapshot> {
        let cloud = self.cloud;
        snapshots::wait_until_complete(cloud, snapshot, RESUME, &mut || {
            self.watch.look_and_check(cloud)
        })
    }

    /// Names the copy on the source, checks the source a last time, and gives the copy the tags.
    fn commit(&mut self, copy: &mut Volume) -> Result<()> {
        let id = self.watch.id;
        let source = tags::write_and_see(
            self.cloud,
            id,
            &MoveStage::To(copy.id.clone()).tag(),
            STAGE_TAG,
        )?;
        self.watch.check(&source)?;
        self.phase = Phase::Committed;
        let mut given = tags::carried(&source.tags);
        given.extend(MoveStage::From(id.clone()).tag());
        self.cloud.set_tags(&copy.id, &given)?;
        copy.tags.extend(given);
        Ok(())
    }

    fn refuse_late_attachment(&self, copy: &Volume) -> Result<()> {
        let described = self
            .cloud
            .try_once(|provider, deadline| provider.volumes()?.describe(self.watch.id, deadline));
        if let Some(Some(source)) = described
            && !source.is_free()
        {
            let what = format!("{} just as {} took its tags", condition(&source), copy.id);
            return Err(Error::new(Exit::Refused, what)
                .fix("What is written there is not in the copy: stop one of them"));
        }
        Ok(())
    }

    fn undo_if_own(&mut self) -> Result<()> {
        if !self.watch.is_own(&self.watch.look(self.cloud)?) {
            return Ok(());
        }
        let source = self.watch.take_over_anew(self.cloud)?;
        if earlier::finished_copy(self.cloud, &self.watch, &source)?.is_some() {
            leave(self.cloud, &source.id);
        } else {
            self.undo(source)?;
        }
        Ok(())
    }

    /// `source` is from [`SourceWatch::take_over`], and has no finished copy.
    fn undo(&self, mut source: Volume) -> Result<Volume> {
        let cloud = self.cloud;
        let id = self.watch.id;
        self.mark_started(&mut source)?;
        tags::put_back(cloud, &source)?;
        copy::discard_drafts(cloud, id);
        copy::discard_snapshots(
            cloud,
            &copy::snapshots(cloud.if_possible(), id).unwrap_or_default(),
        );
        let marks = [STAGE_TAG.into(), RUN_TAG.into()];
        cloud.remove_tags(id, &marks)?;
        log::info!("called the move off: {id} has its tags back");
        source.tags = put_back(&source.tags);
        source.tags.retain(|key, _| !marks.contains(key));
        Ok(source)
    }
}
