//! Whether some volumes can be taken to show one moment. A set vouches for that, so `up` does not ask again.

use std::time::Duration;

use super::descent::{MOST_STEPS, replaced_by};
use super::members::{Member, Members};
use super::premises::Premises;
use crate::acquire::before_create::unless_denied;
use crate::acquire::lookup::existing;
use crate::acquire::refusals::{condition, why_given_up};
use crate::cloud::{Cloud, TagFilter, Volume};
use crate::config::Neighbour;
use crate::error::{Error, Exit, Result};
use crate::sets::{Catalog, SnapshotSet, two_moments};
use crate::state::sets::{SET_TAG, member_key};
use crate::state::tags::{MoveStage, restored_from};
use crate::wait::{Polling, Wait};

const SEEDING_TIME: Duration = Duration::from_secs(3600);

/// What the data of a volume began as, before any move.
#[derive(PartialEq, Eq)]
enum Beginning {
    Blank,
    Set(String),
    /// A clone, or a snapshot that is in no set.
    Copy,
    Unknown,
}

/// A member, and the volumes that it was moved from.
struct Past<'m> {
    member: &'m Member<'m>,
    keys: Vec<String>,
    first: Volume,
    beginning: Beginning,
}

/// Set if one was restored or cloned without another. What is mounted here has passed the guards of `up`.
/// `catalog` is `None` if the earlier sets cannot be listed.
pub(super) fn mismatch(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    members: &Members<'_>,
    catalog: Option<&Catalog>,
) -> Result<Option<Error>> {
    if members.0.len() == 1 || are_up_together(premises, members)? {
        return Ok(None);
    }
    let mut pasts = Vec::new();
    for member in &members.0 {
        pasts.push(Past::of(cloud.if_possible(), member)?);
    }
    for (index, one) in pasts.iter().enumerate() {
        let mut others = pasts[..index].iter();
        if let Some(other) = others.find(|other| one.is_at_odds_with(other, catalog)) {
            let ids = [other, one].map(|past| past.member.volume.id.as_str());
            let why = format!(
                "the first {}, and the second {}",
                other.story(),
                one.story()
            );
            return Ok(Some(two_moments(ids, ids, &why)));
        }
    }
    Ok(None)
}

/// Each was examined at its own time, so this looks again, with no call between two of them.
fn are_up_together(premises: &dyn Premises, members: &Members<'_>) -> Result<bool> {
    for member in &members.0 {
        if !member.presence.is_mounted || !premises.examine(&member.volume, member.spec)?.is_mounted
        {
            return Ok(false);
        }
    }
    Ok(true)
}

impl<'m> Past<'m> {
    fn of(cloud: Cloud<'_>, member: &'m Member<'m>) -> Result<Self> {
        let mut past = Self {
            member,
            keys: vec![member_key(&member.volume.id)],
            first: member.volume.clone(),
            beginning: Beginning::Unknown,
        };
        for _ in 0..MOST_STEPS {
            let Some(source) = &past.first.source else {
                past.beginning = Beginning::Blank;
                break;
            };
            let tags =
                unless_denied(cloud.describe_snapshot(source))?.map(|snapshot| snapshot.tags);
            let set = tags.as_ref().and_then(|tags| tags.get(SET_TAG));
            if let Some(set) = set.cloned().or(restored_from(&past.first)) {
                past.beginning = Beginning::Set(set);
                break;
            }
            let may_be_moved = tags.is_none_or(|tags| MoveStage::of(&tags).is_some());
            let Some(id) = replaced_by(cloud, &past.first)?.filter(|_| may_be_moved) else {
                past.beginning = Beginning::Copy;
                break;
            };
            past.keys.push(member_key(&id));
            let Some(earlier) = cloud.describe(&id)? else {
                break;
            };
            past.first = earlier;
        }
        Ok(past)
    }

    fn is_at_odds_with(&self, other: &Self, catalog: Option<&Catalog>) -> bool {
        let is_companion = |table: &Neighbour| Some(&table.name) == other.member.spec.name.as_ref();
        if !self
            .member
            .spec
            .companions
            .iter()
            .any(|table| is_companion(table))
        {
            return false;
        }
        let both = [self, other];
        let later = if self.first.created > other.first.created {
            self
        } else {
            other
        };
        // A volume may have been added. If it stands in for another, the stamp of its companion says so.
        if self.beginning == other.beginning
            || later.beginning == Beginning::Blank
            || both.iter().any(|past| past.beginning == Beginning::Unknown)
        {
            return false;
        }
        let Some(Catalog { sets, .. }) = catalog else {
            return true;
        };
        // Before the first set, volumes that were made together may have been seeded from anywhere.
        let apart = self.first.created.zip(other.first.created);
        let is_seeded =
            apart.is_none_or(|(one, other)| one.max(other) < one.min(other) + SEEDING_TIME);
        let is_known = |set: &SnapshotSet| {
            both.iter()
                .all(|past| past.member.subject.member_of(set).is_some())
        };
        let has_both = |set: &SnapshotSet| {
            both.iter()
                .all(|past| past.keys.iter().any(|key| set.keys.contains(key)))
        };
        (!is_seeded || sets.iter().any(is_known)) && !sets.iter().any(has_both)
    }

    fn story(&self) -> String {
        match &self.beginning {
            Beginning::Set(name) => format!("was restored from {name}"),
            Beginning::Copy => "is a copy".into(),
            Beginning::Blank | Beginning::Unknown => "is the original".into(),
        }
    }
}

/// Before each attempt to take snapshots one by one, since the last look may be long ago.
pub(super) fn refuse_unless_at_rest(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    members: &Members<'_>,
) -> Result<()> {
    let mut elsewhere = members
        .0
        .iter()
        .filter(|member| !member.presence.is_mounted);
    elsewhere.try_for_each(|member| refuse_if_in_use(cloud, premises, member))
}

/// For snapshots that were just taken one by one. The lists may have been too old to show a service that was
/// writing to one that was not frozen. So this looks until they cannot be.
pub(super) fn confirm_at_rest(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    members: &Members<'_>,
    has_frozen: bool,
) -> Result<()> {
    let mut unfrozen = Vec::from_iter(&members.0);
    unfrozen.retain(|member| !(has_frozen && member.presence.is_mounted));
    let end = cloud.now() + premises.list_lag();
    let mut waiter = cloud.waiter(Polling::Command);
    loop {
        let is_last = cloud.now() >= end;
        for member in &unfrozen {
            refuse_if_in_use(cloud, premises, member)?;
        }
        if is_last || unfrozen.is_empty() {
            return Ok(());
        }
        let reason = "a list that lags may not show yet that the volumes were in use";
        waiter.wait(Wait::new(Exit::Unavailable, reason, "Run it again"))?;
    }
}

fn refuse_if_in_use(cloud: Cloud<'_>, premises: &dyn Premises, member: &Member<'_>) -> Result<()> {
    let volume = existing(cloud, &member.volume.id)?;
    let presence = premises.examine(&volume, member.spec)?;
    let why = match why_given_up(&volume) {
        Some(why) if member.presence.doubt.is_none() => why,
        _ if presence.is_mounted || presence.is_beyond_freezing => condition(&volume),
        _ if !TagFilter::all_match(&member.subject.tags, &volume.tags) => {
            format!("{} has lost its tags", volume.id)
        }
        _ => return Ok(()),
    };
    let what = format!("{why}, so no set was taken: its snapshots could show different moments");
    Err(Error::new(Exit::Unavailable, what).fix("Run it again"))
}
