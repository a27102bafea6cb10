//! Which earlier sets are of the same data as a new one.
//!
//! A lineage does not settle that: a clone has its original's. So each set names a branch, which it
//! inherits from the last set of the same lineages whose volumes its own continue. Two volumes can continue
//! one, as in a pool. So retention goes by eras: the sets that one group of volumes has in a branch.

use std::collections::BTreeSet;

use super::descent::Descent;
use super::members::Members;
use crate::acquire::before_create::is_current;
use crate::cloud::{Cloud, TagFilter};
use crate::error::Result;
use crate::identity::VolumeId;
use crate::sets::{Catalog, SnapshotSet, Subject};
use crate::state::sets::{self, Label, MOST_ERAS, member_key};
use crate::state::tags::descriptive;

/// The members' sets so far, and where a new one belongs among them.
pub(super) struct History {
    pub subjects: Vec<Subject>,
    pub catalog: Catalog,
    /// Has the lineages, the branch and the earlier eras of the new set.
    pub label: Label,
    /// Of the new set.
    era: String,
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

    /// Those of `catalog` that are of the members' data, newest first. Another region's service may still need its own.
    pub(super) fn own_sets<'c>(&self, catalog: &'c Catalog) -> Vec<&'c SnapshotSet> {
        let is_own = |set: &&SnapshotSet| {
            let era = set.era();
            !set.is_from_afar() && (era == self.era || self.label.earlier_eras.contains(&era))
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
