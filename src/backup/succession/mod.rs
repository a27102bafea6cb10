//! The one way in which new volumes take the place of old ones, for a move and for a restore.
//!
//! Every new volume is made as a draft, which no selector matches. Every old one gives up its tags, and
//! only then does any new one get them. So old and new are never selectable together.
//!
//! Tags cannot be locked, and a killed run looks like a slow one. So the later of two runs wins: it makes
//! the other's drafts void, which no write of that run can undo. See `fence.rs`.

mod aside;
mod drafts;
mod fence;
mod hand_over;
mod refusals;
mod repair;
mod undo;
mod withdrawal;

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant, SystemTime};

pub(super) use self::aside::{carried, has_any as has_tags_aside};
pub(super) use self::drafts::request_like;
pub(super) use self::fence::{Successor, is_draft};
pub(super) use self::undo::OF_AN_UNFINISHED_MOVE;
use crate::acquire::claim::time_to_attach;
use crate::cloud::{Cloud, NewVolume, TagFilter, Tags, Volume};
use crate::identity::VolumeId;
use crate::state::tags::{Ballot, MoveStage, RestoreMark, RestoreRole, put_back};

pub(super) const RESUME: &str = "Run it again to resume, perhaps with --timeout never";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The drafts are made after the withdrawal, and lose no write.
    Move,
    /// The drafts are made first, so that the service is without a volume for as short a time as can be.
    Restore(Holders),
}

/// What becomes of an old volume that is attached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holders {
    Refused,
    /// Nothing is going to change.
    Tolerated,
    /// It is detached by force.
    Abandoned,
}

/// One selector's part in a succession.
#[derive(Clone)]
pub(super) struct Place {
    /// The first has the tags that go on. Others are left from an unfinished restore. A lost volume leaves none.
    pub olds: Vec<Volume>,
    /// The new volume, once it exists.
    pub heir: Option<Volume>,
    pub request: NewVolume,
    /// The draft's mark, in a restore.
    pub mark: Option<RestoreMark>,
    /// What the heir gets if no old volume has the tags, and what must then match nothing else.
    pub first_tags: Tags,
    pub selector: Vec<TagFilter>,
}

/// How far this run has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// It has changed nothing that a node can see.
    Preparing,
    /// No heir has the tags, so the old volumes can have them back.
    Withdrawn,
    /// The only way is forward: an heir may have the tags, or another run may have taken over.
    Committed,
    /// Another run has taken over, after this one had begun to change the old volumes.
    Overtaken,
}

/// One run of a move or a restore. The command calls the steps, in its own order, within [`Self::or_undo`].
pub(super) struct Succession<'a> {
    pub cloud: Cloud<'a>,
    pub places: Vec<Place>,
    kind: Kind,
    ballot: Ballot,
    phase: Cell<Phase>,
    /// When it last took an old volume over. Descriptions may lack that for a while.
    taken_at: Cell<Instant>,
    /// How old the lists may be by which nodes choose.
    list_lag: Duration,
    /// When the last of the old volumes lost its tags.
    withdrawn_at: Instant,
    /// Whether they were seen to have lost them while they were still this run's.
    has_seen_withdrawal: bool,
    /// When a move last saw its sources. The time of day counts the time that a laptop sleeps.
    last_look: Cell<Option<SystemTime>>,
    /// The drafts that an earlier run made, which may still be at work.
    adopted: Vec<Volume>,
    /// The drafts that this run has made void.
    voided: RefCell<Vec<VolumeId>>,
}

impl<'a> Succession<'a> {
    /// `seen` are all the volumes that an earlier run may have marked.
    pub(super) fn new(
        cloud: Cloud<'a>,
        kind: Kind,
        places: Vec<Place>,
        seen: &[Volume],
        list_lag: Duration,
    ) -> Self {
        // Giving tags back would put old volumes beside new ones.
        let is_half_done = places.iter().any(|place| {
            let is_new = |old: &Volume| {
                RestoreMark::of(&old.tags).is_some_and(|mark| mark.role == RestoreRole::New)
            };
            place.has_switched() || place.olds.len() > 1 || place.olds.iter().any(is_new)
        });
        Self {
            cloud,
            kind,
            ballot: Ballot::after(
                seen.iter().map(|volume| &volume.tags),
                cloud.clock.time_of_day(),
            ),
            phase: Cell::new(if is_half_done {
                Phase::Committed
            } else {
                Phase::Preparing
            }),
            taken_at: Cell::new(cloud.now()),
            list_lag,
            withdrawn_at: cloud.now(),
            has_seen_withdrawal: false,
            last_look: Cell::new(None),
            adopted: Vec::new(),
            voided: RefCell::default(),
            places,
        }
    }

    /// How long after a tag has changed a node may act as if it had not, and that may go unseen here.
    fn node_delay(&self) -> Duration {
        self.list_lag + time_to_attach(self.list_lag) + self.list_lag
    }

    /// From now on, no failure gives the old volumes their tags back.
    pub(super) fn commit(&self) {
        self.phase.set(Phase::Committed);
    }

    fn olds(&self) -> impl Iterator<Item = &Volume> {
        self.places.iter().flat_map(|place| &place.olds)
    }

    fn holders(&self) -> Holders {
        match self.kind {
            Kind::Move => Holders::Refused,
            Kind::Restore(holders) => holders,
        }
    }

    /// For messages.
    fn name(&self) -> &'static str {
        match self.kind {
            Kind::Move => "move",
            Kind::Restore(_) => "restore",
        }
    }
}

impl Place {
    /// Whether the heir has the tags.
    fn has_switched(&self) -> bool {
        self.heir.as_ref().is_some_and(|heir| !is_draft(heir))
    }

    /// Whether the first old volume has the selector's tags, in place or aside.
    fn has_tags_to_give(&self) -> bool {
        let has_them = |old: &Volume| TagFilter::all_match(&self.selector, &put_back(&old.tags));
        self.olds.first().is_some_and(has_them)
    }

    pub(super) fn snapshot(&self) -> &str {
        let made_from = self.heir.as_ref().and_then(|heir| heir.source.as_deref());
        made_from
            .or(self.request.options.source())
            .unwrap_or_default()
    }

    /// The restore's mark for a volume in this role. A move has none.
    fn mark_as(&self, role: RestoreRole) -> Tags {
        let mark = self.mark.clone().map(|mark| RestoreMark { role, ..mark });
        mark.map(|mark| mark.tag()).unwrap_or_default()
    }

    /// What makes a volume this place's draft.
    fn draft_mark(&self) -> Tags {
        match &self.mark {
            Some(mark) => mark.tag(),
            None => MoveStage::DraftOf(self.olds[0].id.clone()).tag(),
        }
    }
}
