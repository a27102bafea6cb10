//! Which snapshots form a set, and whether it is whole.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::cloud::{Cloud, CloudResult, Snapshot, SnapshotOrigin, SnapshotState, TagFilter};
use crate::order::Order;
use crate::state::sets::{self, Label, SEAL_TAG, SET_TAG, member_key};
use crate::state::tags::descriptive;

/// The snapshots that one run of `snapshot create` made, or their copies, as far as they exist.
#[derive(Clone, Debug)]
pub struct SnapshotSet {
    pub name: String,
    pub scope: String,
    /// One for each volume.
    pub members: Vec<Snapshot>,
    /// volinit's further copies of a member, which a failure or a lost reply has left.
    pub spares: Vec<Snapshot>,
    /// The keys of all its volumes.
    pub keys: Vec<String>,
    /// What its members' labels share. For format 1 it is what can be told without them.
    pub label: Label,
}

/// Stands for the volume that the snapshot, or its original, was taken of.
pub(crate) fn key_of(snapshot: &Snapshot) -> String {
    match Label::of(&snapshot.tags) {
        Some(label) if !label.member.is_empty() => label.member,
        _ => member_key(&snapshot.volume_id),
    }
}

/// Whether it was taken of a volume of its set, and so is no copy.
pub(crate) fn is_original(snapshot: &Snapshot) -> bool {
    let key = member_key(&snapshot.volume_id);
    sets::roster(&snapshot.tags).is_some_and(|(_, keys)| keys.contains(&key.as_str()))
}

/// Whether volinit made it. Another tool's copy is restored like any other, but never pruned.
pub(crate) fn is_own(snapshot: &Snapshot) -> bool {
    is_original(snapshot) || snapshot.origin == SnapshotOrigin::OwnCopy
}

/// How many tags each has that the other lacks. Two copies of one snapshot differ least.
fn tags_apart(one: &Snapshot, other: &Snapshot) -> usize {
    let (own, others) = (descriptive(&one.tags), descriptive(&other.tags));
    let shared = own
        .iter()
        .filter(|(key, value)| others.get(*key) == Some(value));
    own.len().min(others.len()) - shared.count()
}

impl SnapshotSet {
    /// Newest first.
    pub fn among(snapshots: Vec<Snapshot>) -> Vec<Self> {
        let mut by_name = BTreeMap::<String, Vec<Snapshot>>::new();
        for snapshot in snapshots {
            if let Some(name) = snapshot.tags.get(SET_TAG) {
                let same_name = by_name.entry(name.clone()).or_default();
                same_name.reserve_exact(1);
                same_name.push(snapshot);
            }
        }
        let mut sets = Vec::from_iter(by_name.into_iter().filter_map(Self::assemble));
        sets.order_by(|one, other| other.rank().cmp(&one.rank()));
        sets
    }

    pub(crate) fn fetch(cloud: Cloud<'_>, name: &str) -> CloudResult<Option<Self>> {
        Ok(Self::among(cloud.snapshots(&[TagFilter::equals(SET_TAG, name)])?).pop())
    }

    /// Other tools copy tags too, so each volume gets the best of the snapshots that claim to be of it.
    fn assemble((name, mut snapshots): (String, Vec<Snapshot>)) -> Option<Self> {
        snapshots.order_by_key(|snapshot| {
            let has_failed = snapshot.state == SnapshotState::Failed;
            let is_copy = !is_original(snapshot);
            (has_failed, !snapshot.is_usable(), is_copy, snapshot.created)
        });
        let (scope, keys) = snapshots.iter().find_map(|one| sets::roster(&one.tags))?;
        let mut set = Self {
            name,
            scope: scope.to_owned(),
            members: Vec::with_capacity(keys.len()),
            spares: Vec::new(),
            keys: keys.into_iter().map(str::to_owned).collect(),
            label: Label::default(),
        };
        let mut missing = set.keys.clone();
        let mut nameless = Vec::new();
        for snapshot in snapshots {
            let key = key_of(&snapshot);
            if let Some(index) = missing.iter().position(|missing| *missing == key) {
                missing.remove(index);
                set.members.push(snapshot);
            } else if !set.keys.contains(&key) {
                nameless.push(snapshot);
            } else if is_own(&snapshot) && !is_original(&snapshot) {
                set.spares.push(snapshot);
            }
        }
        if !set.members.iter().any(is_original) {
            set.fill_with(nameless);
        }
        set.label = set.shared_label()?;
        Some(set)
    }

    /// Copies of format 1 do not say which member they are. Only their volumes' tags tell them apart.
    fn fill_with(&mut self, mut nameless: Vec<Snapshot>) {
        while !self.has_all_members() {
            let difference = |one: &Snapshot| {
                let each = self.members.iter().map(|member| tags_apart(one, member));
                each.min().unwrap_or(1)
            };
            let most = nameless
                .iter()
                .map(difference)
                .max()
                .filter(|most| *most > 0);
            let Some(index) = nameless
                .iter()
                .position(|one| Some(difference(one)) == most)
            else {
                return;
            };
            self.members.push(nameless.remove(index));
        }
    }

    fn shared_label(&self) -> Option<Label> {
        let first = self.members.first()?;
        let labels = self.members.iter().filter_map(|one| Label::of(&one.tags));
        let mut label = labels
            .max_by_key(|label| label.moment)
            .unwrap_or_else(|| Label {
                may_expire: true,
                branch: sets::digest(self.keys.iter().map(String::as_str).collect()),
                ..Label::default()
            });
        // A copy's start time is that of the copying.
        if label.moment.is_none() && is_original(first) {
            label.moment = self.members.iter().filter_map(|one| one.created).min();
        }
        label.moment = label.moment.or(sets::time_in(&self.name));
        Some(label)
    }

    /// The moment that it shows.
    pub fn created(&self) -> Option<SystemTime> {
        self.label.moment
    }

    pub(crate) fn era(&self) -> String {
        self.label.era(&self.keys)
    }

    /// Orders sets from old to new, alike for all who look.
    pub(crate) fn rank(&self) -> (Option<SystemTime>, &str) {
        (self.created(), &self.name)
    }

    /// Whether it was taken in this region, of the same file systems as `copy` but in another history.
    pub(crate) fn is_local_rival_of(&self, copy: &Self) -> bool {
        self.label.branch != copy.label.branch
            && self.label.lineages == copy.label.lineages
            && self.members.iter().any(is_original)
    }

    pub(crate) fn is_from_afar(&self) -> bool {
        self.members.iter().any(|member| member.is_from_afar)
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.members
            .iter()
            .any(|one| one.tags.contains_key(SEAL_TAG))
    }

    pub(crate) fn has_all_members(&self) -> bool {
        self.members.len() == self.keys.len()
    }

    pub(crate) fn contains(&self, id: &str) -> bool {
        self.members.iter().any(|member| member.id == id)
    }

    /// The members and the spares.
    pub(crate) fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.members.iter().chain(&self.spares)
    }

    /// Why it is not whole, as a clause. Only a whole set is restored.
    pub fn flaw(&self) -> Option<String> {
        let name = &self.name;
        if !self.has_all_members() {
            let (present, total) = (self.members.len(), self.keys.len());
            return Some(format!(
                "{name} has only {present} of its {total} snapshots"
            ));
        }
        if let Some(member) = self.members.iter().find(|member| !member.is_usable()) {
            return Some(format!("{name} is not whole: {}", member.condition()));
        }
        if !self.is_sealed() {
            return Some(format!(
                "{name} was cut short, so its snapshots may show different moments"
            ));
        }
        None
    }
}
