//! The tags by which snapshots describe their set. They are a stored format.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::clock::as_millis;
use crate::cloud::Tags;
use crate::identity::VolumeId;
use crate::order::Order;
use crate::text::fingerprint;

/// Holds the set's name.
pub const SET_TAG: &str = "volinit:set";
/// Holds `1:SCOPE:MEMBER,MEMBER…`. The scope stands for the selectors, and each member for a volume.
pub const MEMBERS_TAG: &str = "volinit:set-of";
/// Is there once all members are known to show the same moment. It holds a [`Label`], or `yes` in format 1.
pub const SEAL_TAG: &str = "volinit:set-sealed";
/// How many tags a set adds to a snapshot.
pub(crate) const OWN_TAGS: usize = 3;
/// So many fit in a tag's value.
pub const MAX_MEMBERS: usize = 32;
/// So many fit in a label. The sets of older ones are kept.
pub const MOST_ERAS: usize = 16;
const NAME_PREFIX: &str = "set-";

/// Such as `set-20260131-093000-4f2a`, in UTC.
pub fn new_name(now: SystemTime) -> String {
    let now = humantime::format_rfc3339_seconds(now).to_string();
    let time = now.replace(['-', ':', 'Z'], "").replace('T', "-");
    format!("{NAME_PREFIX}{time}-{:04x}", fastrand::u16(..))
}

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(NAME_PREFIX)
}

pub(crate) fn time_in(name: &str) -> Option<SystemTime> {
    let mut time = name.strip_prefix(NAME_PREFIX)?.get(..15)?.replace('-', "T");
    if !time.is_ascii() {
        return None;
    }
    for (place, mark) in [(13, ':'), (11, ':'), (6, '-'), (4, '-')] {
        time.insert(place, mark);
    }
    humantime::parse_rfc3339_weak(&time).ok()
}

/// Stands for several selectors, lineages or volumes, in any order.
pub fn digest(mut parts: Vec<&str>) -> String {
    parts.order();
    fingerprint(&parts)[..16].to_owned()
}

/// Stands for a volume among a set's members.
pub fn member_key(volume: &VolumeId) -> String {
    fingerprint(&[volume.as_str()])[..6].to_owned()
}

/// The tags of each member, without the seal.
pub fn tags(name: &str, scope: &str, member_keys: &[String]) -> Tags {
    let members = format!("1:{scope}:{}", member_keys.join(","));
    Tags::from([(SET_TAG.into(), name.into()), (MEMBERS_TAG.into(), members)])
}

/// The scope and the members' keys.
pub(crate) fn roster(tags: &Tags) -> Option<(&str, Vec<&str>)> {
    let (scope, members) = tags.get(MEMBERS_TAG)?.strip_prefix("1:")?.split_once(':')?;
    Some((scope, members.split(',').collect()))
}

/// What a snapshot of format 2 says of itself, so that a copy needs neither its volume's ID nor its start time.
/// Text that is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// It was taken with some `keep`, so retention may delete it.
    pub may_expire: bool,
    /// It was taken with `lock`, so a later run locks it if this one could not.
    pub wants_lock: bool,
    /// It was taken with `copy-to`, so a later run finishes its copy.
    pub wants_copy: bool,
    /// Its volumes may not have been those that the service used.
    pub is_in_doubt: bool,
    /// Its volumes were in use, and taken one by one with no freeze.
    pub may_be_torn: bool,
    /// The digest of the file systems' UUIDs.
    pub lineages: String,
    /// Is the same for the sets of one history. See `backup/branch.rs`.
    pub branch: String,
    /// The eras that its own continues, the latest first.
    pub earlier_eras: Vec<String>,
    /// One call gives all of its snapshots the same tags, so this and what follows are written after it.
    pub member: String,
    /// The key of the selector that chose the volume.
    pub selector: String,
    /// By the cloud's clock.
    pub moment: Option<SystemTime>,
}

impl Label {
    pub fn of(tags: &Tags) -> Option<Self> {
        let fields = Vec::from_iter(tags.get(SEAL_TAG)?.split(':'));
        let [
            "2",
            flags,
            lineages,
            branch,
            eras,
            member,
            selector,
            moment,
            ..,
        ] = fields[..]
        else {
            return None;
        };
        let millis = moment.parse().ok().map(Duration::from_millis);
        Some(Self {
            may_expire: flags.contains('k'),
            wants_lock: flags.contains('l'),
            wants_copy: flags.contains('w'),
            is_in_doubt: flags.contains('d'),
            may_be_torn: flags.contains('t'),
            lineages: lineages.into(),
            branch: branch.into(),
            earlier_eras: eras.split_terminator(',').map(str::to_owned).collect(),
            member: member.into(),
            selector: selector.into(),
            moment: millis.and_then(|millis| UNIX_EPOCH.checked_add(millis)),
        })
    }

    /// Stands for the sets of this branch that are of the volumes with these keys.
    pub(crate) fn era(&self, member_keys: &[String]) -> String {
        let mut parts = Vec::from_iter(member_keys.iter().map(String::as_str));
        parts.extend([self.branch.as_str(), &self.lineages]);
        digest(parts)[..8].to_owned()
    }

    pub fn tag(&self) -> Tags {
        let mut flags = String::new();
        for (is_set, letter) in [
            (self.may_expire, 'k'),
            (self.wants_lock, 'l'),
            (self.wants_copy, 'w'),
            (self.is_in_doubt, 'd'),
            (self.may_be_torn, 't'),
        ] {
            if is_set {
                flags.push(letter);
            }
        }
        let moment = self.moment.map(|moment| as_millis(moment).to_string());
        let fields = [
            "2",
            &flags,
            &self.lineages,
            &self.branch,
            &self.earlier_eras.join(","),
            &self.member,
            &self.selector,
            &moment.unwrap_or_default(),
        ];
        Tags::from([(SEAL_TAG.into(), fields.join(":"))])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_tags_never_change() {
        let keys = ["vol-1", "vol-2"].map(|id| member_key(&VolumeId::new(id)));
        let tags = tags("set-x", &digest(vec!["b", "a"]), &keys);
        assert_eq!(tags[MEMBERS_TAG], "1:3c9d591045bc8876:6f68e0,27e135");

        let stored = Tags::from([(SEAL_TAG.into(), "2:klwdt:l:b:e1,e2:6f68e0:s:1500".into())]);
        let label = Label::of(&stored).unwrap();
        assert_eq!(label.tag(), stored);
        assert_eq!(
            (&*label.lineages, &*label.branch, &*label.selector),
            ("l", "b", "s")
        );
        assert_eq!(label.earlier_eras, ["e1", "e2"]);
        assert_eq!(label.era(&keys), "55a6d045");
        assert_eq!(label.moment, Some(UNIX_EPOCH + Duration::from_millis(1500)));
    }

    #[test]
    fn a_name_holds_its_time() {
        let time = UNIX_EPOCH + Duration::from_secs(1_800_000_123);
        assert_eq!(time_in(&new_name(time)), Some(time));
        assert_eq!(time_in("set-éééééééa"), None);
    }
}
