//! A selector, as far as snapshots are concerned.

use std::time::SystemTime;

use super::set::{SnapshotSet, key_of};
use crate::cloud::{Snapshot, TagFilter};
use crate::config::{Neighbour, VolumeSpec, fingerprints};
use crate::identity::VolumeId;
use crate::state::sets::{self, Label, member_key};
use crate::state::tags::{descriptive, put_back};

/// What snapshots are looked for.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    /// With this node's values.
    pub tags: Vec<TagFilter>,
    pub id: Option<VolumeId>,
    /// The selector, for messages.
    pub wanted: String,
    /// Stands for the selector in tags.
    pub key: String,
    /// The volumes that are known to be the selector's, or to have been.
    pub volumes: Vec<VolumeId>,
    /// When another took the place of each of those that has been replaced. It may have found a new use since.
    pub replaced: Vec<(VolumeId, SystemTime)>,
}

impl Subject {
    pub(crate) fn new(tags: Vec<TagFilter>, id: Option<VolumeId>, wanted: &str) -> Self {
        Self {
            key: fingerprints::selection(&tags, id.as_ref()),
            volumes: Vec::from_iter(id.clone()),
            replaced: Vec::new(),
            wanted: wanted.to_owned(),
            tags,
            id,
        }
    }

    /// Whether the snapshot may be this selector's. One with more tags matches it too.
    pub(crate) fn matches(&self, snapshot: &Snapshot) -> bool {
        // A snapshot gets the tags as they are at that instant, when a restore may just have set them aside.
        let has_tags =
            !self.tags.is_empty() && TagFilter::all_match(&self.tags, &put_back(&snapshot.tags));
        (has_tags && self.id.is_none()) || self.is_of_own_volume(snapshot)
    }

    /// Whether the snapshot is surely this selector's.
    pub(crate) fn owns(&self, snapshot: &Snapshot) -> bool {
        Label::of(&snapshot.tags).is_some_and(|label| label.selector == self.key)
            || self.is_of_own_volume(snapshot)
            || (self.matches(snapshot) && self.names_every_tag_of(snapshot))
    }

    /// Then no narrower selector can have chosen its volume.
    fn names_every_tag_of(&self, snapshot: &Snapshot) -> bool {
        let is_named = |key: &String| {
            self.tags
                .iter()
                .any(|tag| tag.key == *key && tag.value.is_some())
        };
        descriptive(&snapshot.tags).keys().all(is_named)
    }

    pub(super) fn is_of_own_volume(&self, snapshot: &Snapshot) -> bool {
        let key = key_of(snapshot);
        self.volumes.iter().any(|id| member_key(id) == key) && !self.is_of_a_leftover(snapshot)
    }

    /// Whether another selector has taken it, of a volume that this one had left.
    pub(crate) fn is_of_a_leftover(&self, snapshot: &Snapshot) -> bool {
        let label = Label::of(&snapshot.tags).unwrap_or_default();
        let moment = label.moment.or(snapshot.created);
        let was_left = |(id, time): &(VolumeId, SystemTime)| {
            moment > Some(*time) && member_key(id) == key_of(snapshot)
        };
        label.selector != self.key && self.replaced.iter().any(was_left)
    }

    /// The one member of the set that it matches.
    pub(crate) fn member_of<'s>(&self, set: &'s SnapshotSet) -> Option<&'s Snapshot> {
        let mut matching = Vec::from_iter(set.members.iter().filter(|one| self.matches(one)));
        if matching.len() > 1 {
            matching.retain(|one| self.owns(one));
        }
        match matching[..] {
            [member] => Some(member),
            _ => None,
        }
    }

    /// The scopes of the sets that their config takes: of these, of each alone or with its companions, and of all.
    /// A set of format 1 has no other way to say whose it is. `specs` are those of the first subjects.
    pub(crate) fn scopes<'s>(
        subjects: &[Self],
        specs: impl Iterator<Item = &'s VolumeSpec>,
    ) -> Vec<String> {
        let mut scopes = vec![sets::digest(
            subjects
                .iter()
                .map(|subject| subject.key.as_str())
                .collect(),
        )];
        for (subject, spec) in subjects.iter().zip(specs) {
            for others in [&[], &spec.companions[..], &spec.neighbours] {
                let keys = Vec::from_iter(others.iter().map(|other| subject.key_beside(other)));
                scopes.push(sets::digest(
                    keys.iter()
                        .chain([&subject.key])
                        .map(String::as_str)
                        .collect(),
                ));
            }
        }
        scopes
    }

    fn key_beside(&self, other: &Neighbour) -> String {
        let selector = &other.selector;
        let of_node = self
            .tags
            .iter()
            .filter(|tag| selector.node_tags.contains(&tag.key));
        let tags = Vec::from_iter(selector.tags.iter().chain(of_node).cloned());
        fingerprints::selection(&tags, selector.id.as_ref())
    }
}
