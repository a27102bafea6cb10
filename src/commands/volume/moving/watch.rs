//! Keeping the source in sight: that this run still owns the move, and that no node has attached it.

use std::time::{Duration, SystemTime};

use super::tags;
use crate::acquire::refusals::condition;
use crate::cloud::{Cloud, Tags, Volume};
use crate::commands::volume::shared::tags::nonce;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::{RUN_TAG, STAGE_TAG};

pub(crate) const RESUME: &str = "Run it again to resume, perhaps with --timeout never";
/// Time enough for a node to attach the source, write and detach it unseen.
const LONGEST_BLIND_SPELL: Duration = Duration::from_secs(30);

/// One run's hold on the source of a move.
pub(crate) struct SourceWatch<'a> {
    pub id: &'a VolumeId,
    /// This run's value of [`RUN_TAG`].
    run: String,
    marks_before: [Option<String>; 2],
    /// Set once the snapshot is taken. The wall clock counts the time that a laptop sleeps.
    last_look: Option<SystemTime>,
    /// Another run took over, or may have while the source was out of sight.
    pub has_lost_hold: bool,
}

impl<'a> SourceWatch<'a> {
    pub(crate) fn new(source: &'a Volume) -> Self {
        Self {
            id: &source.id,
            run: nonce(),
            marks_before: marks(&source.tags),
            last_look: None,
            has_lost_hold: false,
        }
    }

    /// Marks a volume as this run's, which stops any other run, and describes it as it is now.
    pub(crate) fn take_over(&self, cloud: Cloud<'_>, id: &VolumeId) -> Result<Volume> {
        tags::write_and_see(
            cloud,
            id,
            &Tags::from([(RUN_TAG.into(), self.run.clone())]),
            RUN_TAG,
        )
    }

    /// Takes the source over under a new name, so that no description from before now passes for a current one.
    pub(crate) fn take_over_anew(&mut self, cloud: Cloud<'_>) -> Result<Volume> {
        self.run = nonce();
        self.take_over(cloud, self.id)
    }

    /// From now on, a long gap between two looks is an error.
    pub(crate) fn allow_no_gaps(&mut self) {
        self.last_look = Some(SystemTime::now());
    }

    pub(crate) fn look_and_check(&mut self, cloud: Cloud<'_>) -> Result<()> {
        let source = self.look(cloud)?;
        self.check(&source)
    }

    /// The source, passing over descriptions from before this run took it over.
    pub(crate) fn look(&self, cloud: Cloud<'_>) -> Result<Volume> {
        tags::see(cloud, self.id, &|seen| marks(seen) != self.marks_before)
    }

    pub(crate) fn is_own(&self, source: &Volume) -> bool {
        source.tags.get(RUN_TAG) == Some(&self.run)
    }

    pub(crate) fn check(&mut self, source: &Volume) -> Result<()> {
        let id = self.id;
        if !self.is_own(source) {
            self.has_lost_hold = true;
            let what = format!("another volume move has taken {id} over");
            return Err(Error::new(Exit::Unavailable, what).fix("Let that one finish"));
        }
        if !source.is_free() {
            let what = format!(
                "{} since the move began, so a copy would be out of date",
                condition(source)
            );
            return Err(
                Error::new(Exit::Unavailable, what).fix("Run volinit down there, then move it")
            );
        }
        if let Some(last_look) = self.last_look {
            self.last_look = Some(SystemTime::now());
            let unseen = last_look.elapsed().unwrap_or_default();
            if unseen > LONGEST_BLIND_SPELL {
                self.has_lost_hold = true;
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
}

/// Takes this run's mark off a volume.
pub(crate) fn leave(cloud: Cloud<'_>, id: &VolumeId) {
    let cloud = cloud.for_tidying();
    if let Err(error) = cloud.remove_tags(id, &[RUN_TAG.into()]) {
        log::warn!("could not remove the tag {RUN_TAG} from {id}: {error}");
    }
}

fn marks(tags: &Tags) -> [Option<String>; 2] {
    [STAGE_TAG, RUN_TAG].map(|key| tags.get(key).cloned())
}
