//! Which snapshot each volume is restored from.

use super::slot::Slot;
use crate::acquire::latest::latest_snapshot;
use crate::cloud::{Cloud, LATEST, Snapshot, TagFilter};
use crate::error::{Error, Exit, Result};
use crate::state::sets::{self, SET_TAG, SnapshotSet};

const SEE_THE_LIST: &str = "Choose one from `volinit snapshot list`";

pub(super) struct Source {
    /// Of the set, or of the one snapshot.
    pub name: String,
    /// One for each slot, in their order.
    pub snapshots: Vec<Snapshot>,
}

impl Source {
    pub(super) fn choose(cloud: Cloud<'_>, slots: &[Slot<'_>], asked: &str) -> Result<Self> {
        let mut name = asked.to_owned();
        for mark in slots.iter().filter_map(Slot::unfinished) {
            if name != LATEST && name != mark.source {
                let what = format!("a restore of {} is unfinished", mark.source);
                return Err(Error::new(Exit::Refused, what).fix(mark.how_to_finish()));
            }
            if name == LATEST {
                log::warn!(
                    "finishing an earlier restore of {}; run this again if a newer set is wanted",
                    mark.source
                );
            }
            name = mark.source;
        }
        if name == LATEST {
            return Self::latest(cloud, slots);
        }
        if !sets::is_name(&name) {
            let snapshot = cloud
                .describe_snapshot(&name)?
                .ok_or_else(|| no_such(&name))?;
            return Self::single(snapshot, slots);
        }
        let set = SnapshotSet::fetch(cloud, &name)?.ok_or_else(|| no_such(&name))?;
        if let Some(flaw) = set.flaw() {
            return Err(Error::new(Exit::Refused, flaw).fix(SEE_THE_LIST));
        }
        Self::from_set(&set, slots)
    }

    fn latest(cloud: Cloud<'_>, slots: &[Slot<'_>]) -> Result<Self> {
        if let [slot] = slots
            && slot.selection.spec.selector.id.is_none()
        {
            return Self::single(latest_snapshot(cloud, &slot.selection.tags, &[])?, slots);
        }
        for set in SnapshotSet::among(cloud.snapshots(&[TagFilter::any_value(SET_TAG)])?) {
            let mut present = slots
                .iter()
                .map(|slot| set.members.iter().any(|member| slot.selection.owns(member)));
            match set.flaw() {
                None if present.clone().all(|is_present| is_present) => {
                    log::info!(
                        "the latest whole set is {}, which is {} old",
                        set.name,
                        set.members[0].age()
                    );
                    return Self::from_set(&set, slots);
                }
                Some(flaw) if present.any(|is_present| is_present) => {
                    log::warn!("passing over a newer set: {flaw}")
                }
                _ => {}
            }
        }
        Err(
            Error::new(Exit::NoMatch, "no whole set has all of these volumes")
                .fix("Restore them one by one, if they need not show the same moment"),
        )
    }

    fn from_set(set: &SnapshotSet, slots: &[Slot<'_>]) -> Result<Self> {
        let name = &set.name;
        let mut snapshots: Vec<Snapshot> = Vec::new();
        for Slot { selection, .. } in slots {
            let owned: Vec<_> = set
                .members
                .iter()
                .filter(|member| selection.owns(member))
                .collect();
            match owned[..] {
                [member] if !snapshots.contains(member) => snapshots.push(member.clone()),
                [] => {
                    let what = format!("{name} has no snapshot for {}", selection.wanted);
                    return Err(Error::new(Exit::NoMatch, what).fix(SEE_THE_LIST));
                }
                _ => {
                    let what = format!(
                        "{} does not match just one snapshot of {name}",
                        selection.wanted
                    );
                    return Err(
                        Error::new(Exit::Ambiguous, what).fix("Give each volume a tag of its own")
                    );
                }
            }
        }
        if snapshots.len() < set.members.len() {
            warn_of_part(name);
        }
        Ok(Self {
            name: name.clone(),
            snapshots,
        })
    }

    fn single(snapshot: Snapshot, slots: &[Slot<'_>]) -> Result<Self> {
        let [Slot { selection, .. }] = slots else {
            return Err(
                Error::usage("one snapshot restores one volume").fix("Give its NAME, or a set")
            );
        };
        if !snapshot.is_usable() {
            return Err(Error::new(Exit::Refused, snapshot.condition()).fix(SEE_THE_LIST));
        }
        if !selection.owns(&snapshot) {
            log::warn!(
                "{} is of {}, and does not match {}",
                snapshot.id,
                snapshot.volume_id,
                selection.wanted
            );
        }
        if let Some(set) = SnapshotSet::among(vec![snapshot.clone()]).pop()
            && !set.has_all_members()
        {
            warn_of_part(&set.name);
        }
        Ok(Self {
            name: snapshot.id.clone(),
            snapshots: vec![snapshot],
        })
    }
}

fn warn_of_part(set: &str) {
    log::warn!(
        "only a part of {set} is restored, which will not fit its other volumes as they are now"
    );
}

fn no_such(name: &str) -> Error {
    Error::new(Exit::NoMatch, format!("there is no {name}")).fix(SEE_THE_LIST)
}
