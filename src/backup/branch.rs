//! Which earlier sets are of the same data as a new one.
//!
//! A lineage does not settle that: a clone has its original's. So each set names a branch, which it
//! inherits from the last set of the same lineages whose volumes its own continue.

use super::members::Members;
use super::selection::Selection;
use crate::acquire::before_create::{is_current, unless_denied};
use crate::cloud::{Cloud, Snapshot, TagFilter, Volume};
use crate::error::Result;
use crate::identity::VolumeId;
use crate::sets::{Catalog, SnapshotSet, Subject, is_original};
use crate::state::sets::{self, Label, member_key};
use crate::state::tags::{MoveStage, STAGE_TAG, descriptive};

/// How many moves and restores are followed back. Only those since the last set matter.
pub(super) const MOST_STEPS: usize = 4;

/// A volume, and those that came before it.
struct Descent {
    /// Its data comes from these.
    forebears: Vec<VolumeId>,
    /// Those, and the volumes that were only replaced, whatever their data was.
    predecessors: Vec<VolumeId>,
}

/// The members' sets so far, and where a new one belongs among them.
pub(super) struct History {
    pub subjects: Vec<Subject>,
    pub catalog: Catalog,
    /// Has the lineages and the branch of the new set.
    pub label: Label,
    /// Every branch that the members continue.
    branches: Vec<String>,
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
        let earlier = Descent::of(cloud, volume, &subject)?.predecessors;
        subject.volumes.extend(earlier);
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
                ..member.subject.clone()
            });
            descents.push(descent);
        }
        let mut history = Self::without_past(members);
        history.catalog = Catalog::fetch(cloud, &subjects)?;
        history.subjects = subjects;
        let is_erasure = members.0.iter().any(|member| member.presence.is_erasure);
        history.find_place(&descents, is_erasure);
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
        let ids = members.0.iter().map(|member| member.volume.id.as_str());
        let branch = sets::digest(ids.chain([lineages.as_str()]).collect());
        Self {
            subjects: Vec::new(),
            catalog: Catalog::default(),
            branches: vec![branch.clone()],
            label: Label {
                lineages,
                branch,
                ..Label::default()
            },
        }
    }

    fn find_place(&mut self, descents: &[Descent], is_erasure: bool) {
        let is_forebear = |set: &SnapshotSet| is_of(set, descents, |descent| &descent.forebears);
        // From another machine the file systems cannot be read. They are taken to be what they last were.
        if self.label.lineages.is_empty()
            && let Some(last) = self.catalog.sets.iter().find(|set| is_forebear(set))
        {
            self.label.lineages.clone_from(&last.label.lineages);
        }
        let mut continued = Vec::new();
        for set in &self.catalog.sets {
            let is_continued = match set.label.lineages.as_str() {
                "" => !is_erasure && is_forebear(set),
                theirs => {
                    theirs == self.label.lineages
                        && is_of(set, descents, |descent| &descent.predecessors)
                }
            };
            if is_continued && !continued.contains(&set.label.branch) {
                continued.push(set.label.branch.clone());
            }
        }
        if let Some(latest) = continued.first() {
            self.label.branch.clone_from(latest);
        }
        self.branches.extend(continued);
    }

    /// Those of `catalog` that are of the members' data, newest first.
    pub(super) fn own_sets<'c>(&self, catalog: &'c Catalog) -> Vec<&'c SnapshotSet> {
        let is_own = |set: &&SnapshotSet| {
            let lineages = &set.label.lineages;
            self.branches.contains(&set.label.branch)
                && (lineages.is_empty() || *lineages == self.label.lineages)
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

impl Descent {
    fn of(cloud: Cloud<'_>, volume: &Volume, subject: &Subject) -> Result<Self> {
        let cloud = cloud.if_possible();
        let mut descent = Self {
            forebears: vec![volume.id.clone()],
            predecessors: vec![volume.id.clone()],
        };
        let mut has_same_data = true;
        let mut later = volume.clone();
        for _ in 0..MOST_STEPS {
            let Some(source) = &later.source else { break };
            let replaced = replaced_by(cloud, &later)?;
            let snapshot = unless_denied(cloud.describe_snapshot(source))?;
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
            descent
                .predecessors
                .extend(origin.iter().chain(&replaced).cloned());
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
