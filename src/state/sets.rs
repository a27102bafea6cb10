//! Sets: snapshots of several volumes at one point in time. Their tags are a stored format.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::cloud::{Cloud, CloudResult, Snapshot, TagFilter, Tags};
use crate::identity::VolumeId;
use crate::order::Order;
use crate::text::fingerprint;

/// Holds the set's name.
pub(crate) const SET_TAG: &str = "volinit:set";
/// Holds `1:SCOPE:MEMBER,MEMBER…`. The scope stands for the selectors, and each member for a volume.
pub(crate) const MEMBERS_TAG: &str = "volinit:set-of";
/// On at least one member, once all are known to show the same moment.
pub(crate) const SEAL_TAG: &str = "volinit:set-sealed";
/// How many tags a set adds to a snapshot.
pub(crate) const OWN_TAGS: usize = 3;
/// So many fit in a tag's value.
pub(crate) const MAX_MEMBERS: usize = 32;
const NAME_PREFIX: &str = "set-";

/// Such as `set-20260131-093000-4f2a`, in UTC.
pub(crate) fn new_name() -> String {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let time = now.replace(['-', ':', 'Z'], "").replace('T', "-");
    format!("{NAME_PREFIX}{time}-{:04x}", fastrand::u16(..))
}

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(NAME_PREFIX)
}

/// Stands for these selectors, in any order. It outlasts a restore, which a volume's ID does not.
pub(crate) fn scope(mut selectors: Vec<&str>) -> String {
    selectors.order();
    fingerprint(&selectors)[..16].to_owned()
}

/// The tags of each member, without the seal.
pub(crate) fn tags<'a>(
    name: &str,
    scope: &str,
    volumes: impl Iterator<Item = &'a VolumeId>,
) -> Tags {
    let members: Vec<_> = volumes.map(member_key).collect();
    Tags::from([
        (SET_TAG.into(), name.into()),
        (
            MEMBERS_TAG.into(),
            format!("1:{scope}:{}", members.join(",")),
        ),
    ])
}

pub(crate) fn seal() -> Tags {
    Tags::from([(SEAL_TAG.into(), "yes".into())])
}

fn member_key(volume: &VolumeId) -> String {
    fingerprint(&[volume.as_str()])[..6].to_owned()
}

/// The snapshots that one run of `snapshot create` made, as far as they still exist.
#[derive(Clone, Debug)]
pub(crate) struct SnapshotSet {
    pub name: String,
    pub scope: String,
    pub members: Vec<Snapshot>,
    /// The keys of the volumes that have no snapshot here.
    missing: Vec<String>,
}

impl SnapshotSet {
    /// Newest first. Other tools copy tags, so only the first snapshot of each listed volume is a member.
    pub(crate) fn among(mut snapshots: Vec<Snapshot>) -> Vec<Self> {
        snapshots.order_by_key(|snapshot| snapshot.created);
        let mut by_name = BTreeMap::new();
        for snapshot in snapshots {
            let Some(empty) = Self::named_in(&snapshot.tags) else {
                continue;
            };
            let set: &mut Self = by_name.entry(empty.name.clone()).or_insert(empty);
            let key = member_key(&snapshot.volume_id);
            if let Some(index) = set.missing.iter().position(|missing| *missing == key) {
                set.missing.remove(index);
                set.members.push(snapshot);
            }
        }
        let mut sets: Vec<Self> = by_name
            .into_values()
            .filter(|set| !set.members.is_empty())
            .collect();
        sets.order_by_key(Self::created);
        sets.reverse();
        sets
    }

    pub(crate) fn fetch(cloud: Cloud<'_>, name: &str) -> CloudResult<Option<Self>> {
        Ok(Self::among(cloud.snapshots(&[TagFilter::equals(SET_TAG, name)])?).pop())
    }

    fn named_in(tags: &Tags) -> Option<Self> {
        let (scope, members) = tags.get(MEMBERS_TAG)?.strip_prefix("1:")?.split_once(':')?;
        Some(Self {
            name: tags.get(SET_TAG)?.clone(),
            scope: scope.to_owned(),
            members: Vec::new(),
            missing: members.split(',').map(str::to_owned).collect(),
        })
    }

    pub(crate) fn created(&self) -> Option<SystemTime> {
        self.members.first()?.created
    }

    pub(crate) fn has_all_members(&self) -> bool {
        self.missing.is_empty()
    }

    pub(crate) fn contains(&self, id: &str) -> bool {
        self.members.iter().any(|member| member.id == id)
    }

    /// Why it is not whole, as a clause. Only a whole set is restored.
    pub(crate) fn flaw(&self) -> Option<String> {
        let name = &self.name;
        if !self.has_all_members() {
            let total = self.members.len() + self.missing.len();
            return Some(format!(
                "{name} has only {} of its {total} snapshots",
                self.members.len()
            ));
        }
        if let Some(member) = self.members.iter().find(|member| !member.is_usable()) {
            return Some(format!("{name} is not whole: {}", member.condition()));
        }
        if !self
            .members
            .iter()
            .any(|member| member.tags.contains_key(SEAL_TAG))
        {
            return Some(format!(
                "{name} was cut short, so its snapshots may show different moments"
            ));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_tags_never_change() {
        let volumes = [VolumeId::new("vol-1"), VolumeId::new("vol-2")];
        let tags = tags("set-x", &scope(vec!["b", "a"]), volumes.iter());
        assert_eq!(tags[MEMBERS_TAG], "1:3c9d591045bc8876:6f68e0,27e135");
    }
}
