//! Which earlier sets are of the same data as a new one.
//!
//! A lineage does not settle that: a clone has its original's. So each set names a branch, which it
//! inherits from the last set of the same lineages whose volumes its own continue. Two volumes can continue
//! one, as in a pool. So retention goes by eras: the sets that one group of volumes has in a branch.

use std::collections::BTreeSet;
use std::time::SystemTime;

use super::members::Members;
use super::selection::Selection;
use crate::acquire::before_create::{is_current, unless_denied};
use crate::cloud::{Cloud, Snapshot, SnapshotOrigin, TagFilter, Volume};
use crate::error::Result;
use crate::identity::VolumeId;
use crate::sets::{Catalog, SnapshotSet, Subject, is_original};
use crate::state::sets::{self, Label, MOST_ERAS, member_key};
use crate::state::tags::{MoveStage, STAGE_TAG, descriptive};

/// How many moves and restores are followed back. Only those since the last set matter.
pub(super) const MOST_STEPS: usize = 4;

/// A volume, and those that came before it.
struct Descent {
    /// Its data comes from these.
    forebears: Vec<VolumeId>,
    /// Those, and the volumes that were only replaced, whatever their data was.
    predecessors: Vec<VolumeId>,
    /// When each predecessor's successor was made.
    replaced: Vec<(VolumeId, SystemTime)>,
    /// It was restored from a copy, so its data has been elsewhere.
    is_from_a_copy: bool,
}

/// The members' sets so far, and where a new one belongs among them.
pub(super) struct History {
    pub subjects: Vec<Subject>,
    pub catalog: Catalog,
    /// Has the lineages, the branch and the earlier eras of the new set.
    pub label: Label,
    /// Of the new set.
    era: String,
}

/// The selection's subject, which knows the volumes that came before `volumes` too.
pub(crate) fn subject_of(
    cloud: Cloud<'_>,
    selection: &Selection<'_>,
    volumes: &[Volume],
) -> Result<Subject> {
    let mut subject = selection.subject.clone();
    if let [volume, ..] = volumes
        && !selection.spec.selector.takes_any()
    {
        let descent = Descent::of(cloud, volume, &subject)?;
        subject.volumes.extend(descent.predecessors);
        subject.replaced = descent.replaced;
    }
    subject
        .volumes
        .extend(volumes.iter().map(|volume| volume.id.clone()));
    Ok(subject)
}

impl History {
    pub(super) fn of(cloud: Cloud<'_>, members: &Members<'_>) -> Result<Self> {
        let (mut descents, mut subjects) = (Vec::new(), Vec::new());
        for member in &members.0 {
            let descent = Descent::of(cloud, &member.volume, &member.subject)?;
            subjects.push(Subject {
                volumes: descent.predecessors.clone(),
                replaced: descent.replaced.clone(),
                ..member.subject.clone()
            });
            descents.push(descent);
        }
        let mut history = Self::without_past(members);
        history.catalog = Catalog::fetch(cloud, &subjects)?;
        history.subjects = subjects;
        history.find_place(cloud, members, &descents)?;
        Ok(history)
    }

    /// Begins a branch. A later run that can see the past joins the two.
    pub(super) fn without_past(members: &Members<'_>) -> Self {
        let lineages = members
            .0
            .iter()
            .map(|member| member.presence.lineage.as_deref());
        let lineages = Option::from_iter(lineages)
            .map(sets::digest)
            .unwrap_or_default();
        let (ids, scope) = (
            members.0.iter().map(|member| member.volume.id.as_str()),
            members.scope(),
        );
        let branch = sets::digest(ids.chain([lineages.as_str(), &scope]).collect());
        Self {
            subjects: Vec::new(),
            catalog: Catalog::default(),
            era: String::new(),
            label: Label {
                lineages,
                branch,
                ..Label::default()
            },
        }
    }

    fn find_place(
        &mut self,
        cloud: Cloud<'_>,
        members: &Members<'_>,
        descents: &[Descent],
    ) -> Result<()> {
        let is_erasure = members.0.iter().any(|member| member.presence.is_erasure);
        let is_forebear = |set: &SnapshotSet| is_of(set, descents, |descent| &descent.forebears);
        let label = &mut self.label;
        // From another machine the file systems cannot be read. They are taken to be what they last were.
        if label.lineages.is_empty()
            && let Some(last) = self
                .catalog
                .sets
                .iter()
                .find(|set| !set.label.lineages.is_empty() && is_forebear(set))
        {
            label.lineages.clone_from(&last.label.lineages);
        }
        let (mut continued, mut seen) = (Vec::new(), BTreeSet::new());
        for set in &self.catalog.sets {
            let is_of_the_data = match set.label.lineages.as_str() {
                "" => !is_erasure && is_forebear(set),
                theirs => {
                    theirs == label.lineages
                        && is_of(set, descents, |descent| &descent.predecessors)
                }
            };
            let is_of_a_leftover =
                |subject: &Subject| set.members.iter().any(|one| subject.is_of_a_leftover(one));
            if is_of_the_data
                && !self.subjects.iter().any(is_of_a_leftover)
                && seen.insert(set.era())
                && !goes_on_elsewhere(cloud, set, members)?
            {
                continued.push(set);
            }
        }

        let is_from_a_copy = descents.iter().any(|descent| descent.is_from_a_copy);
        if let Some(last) = continued
            .iter()
            .find(|set| set.is_sealed() && (!is_from_a_copy || is_forebear(set)))
        {
            label.branch.clone_from(&last.label.branch);
        }
        let keys = Vec::from_iter(members.0.iter().map(|member| member_key(&member.volume.id)));
        self.era = label.era(&keys);
        let inherited = continued
            .iter()
            .flat_map(|set| set.label.earlier_eras.clone());
        for era in continued.iter().map(|set| set.era()).chain(inherited) {
            let eras = &mut label.earlier_eras;
            if era != self.era && !eras.contains(&era) && eras.len() < MOST_ERAS {
                eras.push(era);
            }
        }
        Ok(())
    }

    /// Those of `catalog` that are of the members' data, newest first.
    pub(super) fn own_sets<'c>(&self, catalog: &'c Catalog) -> Vec<&'c SnapshotSet> {
        let is_own = |set: &&SnapshotSet| {
            let era = set.era();
            era == self.era || self.label.earlier_eras.contains(&era)
        };
        catalog.sets.iter().filter(is_own).collect()
    }
}

/// Whether the set has one of each descent's `volumes`, and no other.
fn is_of(set: &SnapshotSet, descents: &[Descent], volumes: fn(&Descent) -> &Vec<VolumeId>) -> bool {
    let has_one = |descent| {
        volumes(descent)
            .iter()
            .any(|id| set.keys.contains(&member_key(id)))
    };
    set.keys.len() == descents.len() && descents.iter().all(has_one)
}

/// Whether a member has been put to a new use since the set, and another volume has the tags that it had then.
fn goes_on_elsewhere(cloud: Cloud<'_>, set: &SnapshotSet, members: &Members<'_>) -> Result<bool> {
    for snapshot in set.members.iter().filter(|_| set.scope != members.scope()) {
        let former = descriptive(&snapshot.tags).into_iter();
        let former = Vec::from_iter(former.map(|(key, value)| TagFilter::equals(key, value)));
        let is_retagged = members
            .0
            .iter()
            .all(|member| !TagFilter::all_match(&former, &member.volume.tags));
        if is_retagged && cloud.list(&former)?.iter().any(is_current) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Descent {
    fn of(cloud: Cloud<'_>, volume: &Volume, subject: &Subject) -> Result<Self> {
        let cloud = cloud.if_possible();
        let mut descent = Self {
            forebears: vec![volume.id.clone()],
            predecessors: vec![volume.id.clone()],
            replaced: Vec::new(),
            is_from_a_copy: false,
        };
        let mut has_same_data = true;
        let mut later = volume.clone();
        for step in 0..MOST_STEPS {
            let Some(source) = &later.source else { break };
            let replaced = replaced_by(cloud, &later)?;
            let snapshot = unless_denied(cloud.describe_snapshot(source))?;
            descent.is_from_a_copy |= step == 0
                && snapshot
                    .as_ref()
                    .is_some_and(|one| one.origin != SnapshotOrigin::Volume);
            let origin = match snapshot {
                Some(snapshot) if replaced.as_ref() == Some(&snapshot.volume_id) => {
                    replaced.clone()
                }
                Some(snapshot) => origin_of(cloud, &snapshot, volume, subject)?,
                None => None,
            };
            has_same_data &= origin.is_some();
            descent
                .forebears
                .extend(origin.clone().filter(|_| has_same_data));
            for id in origin.iter().chain(&replaced) {
                descent.predecessors.push(id.clone());
                descent
                    .replaced
                    .extend(later.created.map(|time| (id.clone(), time)));
            }
            let Some(id) = origin.or(replaced) else { break };
            let Some(earlier) = unless_denied(cloud.describe(&id))? else {
                break;
            };
            later = earlier;
        }
        Ok(descent)
    }
}

/// The volume whose tags a move or a restore gave to `heir`.
pub(super) fn replaced_by(cloud: Cloud<'_>, heir: &Volume) -> Result<Option<VolumeId>> {
    match MoveStage::of(&heir.tags) {
        Some(MoveStage::From(id)) => return Ok(Some(id)),
        Some(MoveStage::To(_)) => {}
        _ => return Ok(None),
    }
    // Its next move has overwritten where it came from, which the other still says.
    let names_it = TagFilter::equals(STAGE_TAG, MoveStage::To(heir.id.clone()).value());
    Ok(cloud.list(&[names_it])?.pop().map(|old| old.id))
}

/// The volume of a set's snapshot, if `restored` has taken its place. Otherwise `restored` is a clone.
fn origin_of(
    cloud: Cloud<'_>,
    snapshot: &Snapshot,
    restored: &Volume,
    subject: &Subject,
) -> Result<Option<VolumeId>> {
    let is_same_selector = Label::of(&snapshot.tags)
        .is_some_and(|label| label.selector == subject.key)
        || descriptive(&snapshot.tags) == descriptive(&restored.tags);
    if !is_original(snapshot) || !is_same_selector {
        return Ok(None);
    }
    let goes_on = cloud
        .describe(&snapshot.volume_id)?
        .is_some_and(|origin| is_current(&origin));
    Ok(Some(snapshot.volume_id.clone()).filter(|_| !goes_on))
}
