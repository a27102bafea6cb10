//! What `latest` means, for `up` and for `restore`: a pure decision.

use std::collections::BTreeSet;
use std::time::SystemTime;

use super::catalog::Catalog;
use super::loose::{is_candidate, newest_loose};
use super::set::{SnapshotSet, is_original};
use super::subject::Subject;
use crate::accept::Accepted;
use crate::clock::age_of;
use crate::cloud::Snapshot;
use crate::error::{Error, Exit, Result};
use crate::order::gather;

pub(super) const NAME_ONE: &str = "Name one from `volinit snapshot list`";

/// What some volumes are restored from. It shows one moment.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    /// Of the set, or of the one snapshot.
    pub name: String,
    pub moment: Option<SystemTime>,
    /// One for each subject, in their order.
    pub snapshots: Vec<Snapshot>,
}

impl Source {
    /// Fails with the first subject that has no member of its own.
    pub(crate) fn of_set<'s>(
        set: &SnapshotSet,
        subjects: &'s [Subject],
    ) -> Result<Self, &'s Subject> {
        let mut snapshots: Vec<Snapshot> = Vec::new();
        for subject in subjects {
            match subject.member_of(set) {
                Some(member) if !snapshots.contains(member) => snapshots.push(member.clone()),
                _ => return Err(subject),
            }
        }
        Ok(Self {
            name: set.name.clone(),
            moment: set.created(),
            snapshots,
        })
    }

    pub(crate) fn of_snapshot(snapshot: Snapshot) -> Self {
        let set = SnapshotSet::among(vec![snapshot.clone()]).pop();
        Self {
            name: snapshot.id.clone(),
            moment: set.map_or(snapshot.created, |set| set.created()),
            snapshots: vec![snapshot],
        }
    }

    /// Such as "set-x, which is 3h old".
    pub(crate) fn introduction(&self) -> String {
        format!("{}, which is {} old", self.name, age_of(self.moment))
    }
}

/// The newest whole set that has all of `subjects`, and is theirs. For one subject, a loose snapshot counts too.
/// `scopes` are from [`Subject::scopes`].
pub(crate) fn latest(
    subjects: &[Subject],
    scopes: &[String],
    catalog: &Catalog,
    accepted: &Accepted,
) -> Result<Source> {
    let (mut own, foreign) = sort_out(subjects, scopes, catalog, accepted);
    pass_over_other_regions(&mut own);
    pass_over_replaced(&mut own);
    let mut chosen = None;
    if let Some((set, source)) = first_whole(&own, subjects) {
        refuse_two_histories(set, &own)?;
        refuse_stand_in(set, &own, subjects)?;
        chosen = Some(source);
    }
    if let [subject] = subjects
        && let Some(loose) = newest_loose(subject, catalog, &foreign, chosen.as_ref())?
    {
        chosen = Some(Source::of_snapshot(loose.clone()));
    }

    let passed_over = why_newer_ones_fail(subjects, catalog, &own, chosen.as_ref());
    let Some(chosen) = chosen else {
        return Err(match first_whole(&foreign, subjects) {
            Some((set, _)) => of_another_selector(subjects, set),
            None => nothing_found(subjects, passed_over),
        });
    };
    refuse_other_region(&chosen)?;
    // The newest that can be restored is what `latest` asks for, so the data is right.
    if let Some(why) = passed_over {
        log::warn!(
            "restoring {}, because the newer {why}",
            chosen.introduction()
        );
    }
    Ok(chosen)
}

/// The refusal of two companions, by their IDs. Its token is the same wherever it is met.
pub(crate) fn two_moments(names: [&str; 2], mut ids: [&str; 2], why: &str) -> Error {
    let [one, other] = names;
    if ids[0] > ids[1] {
        ids.reverse();
    }
    Error::refused(format!(
        "{one} and {other} belong together, but show different moments: {why}"
    ))
    .fix("Restore all of them from one set, with `volinit restore`")
    .unless_accepted("other-moment", &ids)
}

/// The sets that some subject matches: first the subjects' own, then other selectors'.
fn sort_out<'c>(
    subjects: &[Subject],
    scopes: &[String],
    catalog: &'c Catalog,
    accepted: &Accepted,
) -> (Vec<&'c SnapshotSet>, Vec<&'c SnapshotSet>) {
    let mut matching = Vec::new();
    let mut own_branches = BTreeSet::new();
    for set in &catalog.sets {
        let members = Vec::from_iter(
            subjects
                .iter()
                .filter_map(|subject| Some((subject, subject.member_of(set)?))),
        );
        if members.is_empty() {
            continue;
        }
        matching.push(set);
        if scopes.contains(&set.scope)
            || members.iter().all(|(subject, member)| subject.owns(member))
            || accepted.covers(&of_another_selector(subjects, set))
        {
            own_branches.insert(&set.label.branch);
        }
    }
    // A set of the same data is as good, by whatever selector it was taken.
    matching
        .into_iter()
        .partition(|set| own_branches.contains(&set.label.branch))
}

fn first_whole<'c>(
    sets: &[&'c SnapshotSet],
    subjects: &[Subject],
) -> Option<(&'c SnapshotSet, Source)> {
    let mut whole = sets.iter().filter(|set| set.flaw().is_none());
    whole.find_map(|set| Some((*set, Source::of_set(set, subjects).ok()?)))
}

/// Two regions can each have a service with the same tags. One whose data is not this region's is another service.
fn pass_over_other_regions(sets: &mut Vec<&SnapshotSet>) {
    let mut local = sets.clone();
    local.retain(|set| !set.is_from_afar());
    let may_share_data = |one: &SnapshotSet, other: &SnapshotSet| {
        let (one, other) = (&one.label, &other.label);
        one.branch == other.branch
            || one.lineages == other.lineages
            || one.lineages.is_empty()
            || other.lineages.is_empty()
    };
    if !local.is_empty() {
        sets.retain(|set| local.iter().any(|own| may_share_data(own, set)));
    }
}

/// Only a person knows whether the service has moved, or runs in both.
fn refuse_other_region(chosen: &Source) -> Result<()> {
    if !chosen.snapshots.iter().any(|one| one.is_from_afar) {
        return Ok(());
    }
    let what = format!(
        "the latest, {}, was taken in another region, and may be another service's",
        chosen.name
    );
    Err(Error::new(Exit::Ambiguous, what).fix(NAME_ONE))
}

/// Someone may take a last set of volumes that have been replaced, when their successors already have one.
fn pass_over_replaced(sets: &mut Vec<&SnapshotSet>) {
    let sure = sets
        .iter()
        .find(|set| !set.label.is_in_doubt && set.flaw().is_none());
    if let Some(&sure) = sure {
        sets.retain(|set| {
            set.rank() < sure.rank()
                || !set.label.is_in_doubt
                || !sure.label.earlier_eras.contains(&set.era())
        });
    }
}

/// A timer backs up whatever has the tags, even if `up` has refused it.
fn refuse_stand_in(newest: &SnapshotSet, own: &[&SnapshotSet], subjects: &[Subject]) -> Result<()> {
    let mut sure = own.to_vec();
    sure.retain(|set| !set.label.is_in_doubt);
    let Some((sure, _)) = first_whole(&sure, subjects) else {
        return Ok(());
    };
    // A run that could not list the earlier sets has begun a branch, whatever its data was.
    let is_of_own_volumes = |set: &SnapshotSet| {
        subjects.iter().all(|subject| {
            subject
                .member_of(set)
                .is_some_and(|one| subject.is_of_own_volume(one))
        })
    };
    let [old, new] = [sure, newest].map(|set| &set.label.lineages);
    let goes_on = (old == new || old.is_empty() || new.is_empty())
        && (sure.keys == newest.keys || (is_of_own_volumes(sure) && is_of_own_volumes(newest)));
    if goes_on
        || sure.label.branch == newest.label.branch
        || newest.label.earlier_eras.contains(&sure.era())
    {
        return Ok(());
    }
    let what = format!(
        "the latest set, {}, is of other data than {}, and the service may never have used it",
        newest.name, sure.name
    );
    Err(Error::new(Exit::Ambiguous, what).fix(NAME_ONE))
}

/// A region that was given up can come back, and go on sending copies of what its node holds.
/// And two regions can each have a service with the same tags.
fn refuse_two_histories(newest: &SnapshotSet, own: &[&SnapshotSet]) -> Result<()> {
    if newest.members.iter().any(is_original) {
        return Ok(());
    }
    let is_same_branch = |set: &SnapshotSet| set.label.branch == newest.label.branch;
    let mut others = own.iter().filter(|set| !is_same_branch(set));
    let Some(local) = others.find(|set| set.members.iter().any(is_original)) else {
        return Ok(());
    };
    // Data that went away from here, and has come back, has a branch that began later.
    let (since, before) = own.split_at(own.partition_point(|set| set.rank() > local.rank()));
    let old_branches: BTreeSet<_> = gather(before.iter().map(|set| &set.label.branch));
    let has_come_back = |set: &&SnapshotSet| {
        local.is_local_rival_of(set) && !old_branches.contains(&set.label.branch)
    };
    if !old_branches.contains(&newest.label.branch) && since.iter().any(has_come_back) {
        return Ok(());
    }
    let what = format!(
        "the data has gone on in two places: {} was taken here, and the newer {} was copied from elsewhere",
        local.name, newest.name
    );
    Err(Error::new(Exit::Ambiguous, what).fix(NAME_ONE))
}

/// What is wrong with the newest of all, as a clause, unless that is the one `chosen`.
fn why_newer_ones_fail(
    subjects: &[Subject],
    catalog: &Catalog,
    own: &[&SnapshotSet],
    chosen: Option<&Source>,
) -> Option<String> {
    let is_newer = |moment| chosen.is_none_or(|chosen| chosen.moment < moment);
    if let Some(set) = own.first().filter(|set| is_newer(set.created())) {
        return set
            .flaw()
            .or(Some(format!("{} has only some of these volumes", set.name)));
    }
    let loose = catalog.loose.iter().find(|one| {
        is_newer(one.created) && subjects.iter().any(|subject| is_candidate(subject, one))
    })?;
    Some(match subjects {
        [_] if loose.is_usable() => format!("{} is of another selector's volume", loose.id),
        [_] => loose.condition(),
        _ => format!("{} is in no set with the other volumes", loose.id),
    })
}

fn of_another_selector(subjects: &[Subject], set: &SnapshotSet) -> Error {
    let what = format!(
        "{} has no set of its own. {} has its tags, but was taken for another selector, and may be another service's",
        subjects[0].wanted, set.name
    );
    Error::refused(what)
        .fix("Look at its tags in `volinit snapshot list`")
        .unless_accepted("other-selector", &[&set.scope])
}

fn nothing_found(subjects: &[Subject], why: Option<String>) -> Error {
    let (mut what, fix) = match subjects {
        [subject] => (
            format!(
                "this account has no completed snapshot for {}",
                subject.wanted
            ),
            "Check the selector and --region, or give a snapshot's ID. A new service starts without --from-snapshot",
        ),
        _ => (
            "no whole set has all of these volumes".to_owned(),
            "Check --region, or restore them one by one, if they need not show the same moment",
        ),
    };
    if let Some(why) = why {
        what += &format!("; {why}");
    }
    Error::new(Exit::NoMatch, what).fix(fix)
}
