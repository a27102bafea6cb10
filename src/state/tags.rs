//! The tags that volinit keeps on volumes and snapshots. They are a stored format.

use std::fmt::{self, Display};
use std::time::SystemTime;

use crate::clock::as_millis;
use crate::cloud::{Tags, Volume, registry};
use crate::identity::VolumeId;

/// Each of volinit's own keys starts with this.
pub const OWN_PREFIX: &str = "volinit:";

/// `--format tagged` asks for this tag, with the value [`FORMAT_ALLOWED`].
pub const FORMAT_TAG: &str = "volinit:format";
pub const FORMAT_ALLOWED: &str = "allowed";

/// Holds a [`CreateMark`].
pub const CREATE_TAG: &str = "volinit:create";
pub const PENDING_PREFIX: &str = "pending:";
pub const SETTLED_PREFIX: &str = "settled:";
/// A created volume's place in its pool.
pub const SLOT_TAG: &str = "volinit:slot";

/// `volume move` sets a tag aside by putting this before its key.
pub const ASIDE_PREFIX: &str = "volinit:aside:";
/// Holds a [`MoveStage`].
pub const STAGE_TAG: &str = "volinit:move";
/// Holds the [`Ballot`] of the move or restore that is at work on the volume.
pub const RUN_TAG: &str = "volinit:move-run";
/// Holds a [`Void`].
pub const VOID_TAG: &str = "volinit:void";

/// Holds a [`RestoreMark`].
pub const RESTORE_TAG: &str = "volinit:restore";

/// No volume or snapshot has this tag. Asking for it, or removing it, tries a permission.
pub const CHECK_TAG: &str = "volinit:check";

/// Names the set that `restore` made the volume from, which its snapshot says only until the set is deleted.
pub const FROM_SET_TAG: &str = "volinit:from-set";

/// No cloud takes an idempotency token for a snapshot, so one whose answer was lost is found by this tag.
pub const REQUEST_TAG: &str = "volinit:request";

/// Whether only the cloud itself may set this key.
pub(crate) fn is_reserved(key: &str) -> bool {
    registry::reserver_of(key).is_some()
}

/// The tags that say what the data is. The cloud's cannot be copied, and volinit's speak of one volume only.
pub(crate) fn descriptive(tags: &Tags) -> Tags {
    let mut tags = tags.clone();
    tags.retain(|key, _| !is_reserved(key) && !key.starts_with(OWN_PREFIX));
    tags
}

/// A tag value that no other run will choose.
pub fn nonce() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// Other tools copy tags, so the mark counts only on the volume that it names.
pub(crate) fn restored_from(volume: &Volume) -> Option<String> {
    let mark = put_back(&volume.tags).remove(FROM_SET_TAG)?;
    let (set, id) = mark.strip_prefix("1:")?.split_once(':')?;
    (id == volume.id.as_str()).then(|| set.to_owned())
}

/// The value of [`FROM_SET_TAG`].
pub fn from_set(set: &str, volume: &VolumeId) -> String {
    format!("1:{set}:{volume}")
}

pub fn allows_format(tags: &Tags) -> bool {
    tags.get(FORMAT_TAG)
        .is_some_and(|value| value == FORMAT_ALLOWED)
}

pub fn slot(tags: &Tags) -> Option<u32> {
    tags.get(SLOT_TAG)?.parse().ok()
}

/// What a volume that volinit created says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreateMark<'a> {
    pub state: CreateState,
    /// A fingerprint of the tags and the slot that it was created for.
    pub purpose: &'a str,
}

/// Whether a created volume has been put to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateState {
    /// It is not marked as used, and may still lose a race to a duplicate.
    Pending,
    /// It may hold data.
    Settled,
    /// A later release wrote the mark.
    Unknown,
}

impl<'a> CreateMark<'a> {
    pub fn of(tags: &'a Tags) -> Option<Self> {
        let (state, purpose) = tags.get(CREATE_TAG)?.split_once(':')?;
        let state = match state {
            "pending" => CreateState::Pending,
            "settled" => CreateState::Settled,
            _ => CreateState::Unknown,
        };
        Some(Self { state, purpose })
    }
}

/// Whether volinit has created the volume, and it is not marked as used.
pub fn is_pending(tags: &Tags) -> bool {
    CreateMark::of(tags).is_some_and(|mark| mark.state == CreateState::Pending)
}

/// The value of [`CREATE_TAG`] on a new volume.
pub fn pending(purpose: &str) -> String {
    format!("{PENDING_PREFIX}{purpose}")
}

/// The value of [`CREATE_TAG`] once the volume is in use.
pub fn settled(purpose: &str) -> String {
    format!("{SETTLED_PREFIX}{purpose}")
}

/// How far `volume move` has come with a volume or a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MoveStage {
    /// On the source: its tags may be aside, and no copy has them.
    Started,
    /// On the source: it is getting its tags back.
    CalledOff,
    /// On the source: this copy has its tags, or is about to get them.
    To(VolumeId),
    /// On a snapshot, and on a copy that has never had the tags.
    DraftOf(VolumeId),
    /// On the copy, written in the same call as its tags.
    From(VolumeId),
    /// Written by a later release.
    Unknown,
}

impl MoveStage {
    pub fn of(tags: &Tags) -> Option<Self> {
        Some(
            match tags.get(STAGE_TAG)?.split(':').collect::<Vec<_>>()[..] {
                ["1", "started"] => Self::Started,
                ["2", "called-off"] => Self::CalledOff,
                ["1", "to", copy] => Self::To(VolumeId::new(copy)),
                ["1", "draft-of", source] => Self::DraftOf(VolumeId::new(source)),
                ["1", "from", source] => Self::From(VolumeId::new(source)),
                _ => Self::Unknown,
            },
        )
    }

    pub fn value(&self) -> String {
        match self {
            Self::Started => "1:started".into(),
            Self::CalledOff => "2:called-off".into(),
            Self::To(copy) => format!("1:to:{copy}"),
            Self::DraftOf(source) => format!("1:draft-of:{source}"),
            Self::From(source) => format!("1:from:{source}"),
            Self::Unknown => String::new(),
        }
    }

    pub fn tag(&self) -> Tags {
        Tags::from([(STAGE_TAG.into(), self.value())])
    }

    /// Whether the volume has begun to give up its tags, or has done so.
    pub fn is_leaving(&self) -> bool {
        matches!(self, Self::Started | Self::CalledOff | Self::To(_))
    }
}

/// As [`MoveStage::is_leaving`]. A volume with no stage is not.
pub(crate) fn is_leaving(tags: &Tags) -> bool {
    MoveStage::of(tags).is_some_and(|stage| stage.is_leaving())
}

/// Names one run of a move or a restore. Of two, the greater wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ballot {
    millis: u64,
    tie_break: u32,
}

impl Ballot {
    /// Greater than any in `seen`. The time also makes it greater than those that an old list has left out.
    pub fn after<'t>(seen: impl Iterator<Item = &'t Tags>, now: SystemTime) -> Self {
        let values = seen.flat_map(|tags| tags.get(RUN_TAG).into_iter().chain(tags.get(VOID_TAG)));
        let greatest = values
            .filter_map(|value| Self::parse(value))
            .max()
            .unwrap_or_default();
        Self {
            millis: as_millis(now).max(greatest.millis.saturating_add(1)),
            tie_break: fastrand::u32(..),
        }
    }

    /// The least, if there is none or it is of format 1.
    pub fn of(tags: &Tags) -> Self {
        tags.get(RUN_TAG)
            .and_then(|value| Self::parse(value))
            .unwrap_or_default()
    }

    fn parse(value: &str) -> Option<Self> {
        let mut fields = value.strip_prefix("2:")?.split(':');
        Some(Self {
            millis: fields.next()?.parse().ok()?,
            tie_break: fields.next()?.parse().ok()?,
        })
    }

    /// The value is new each time, so that a description which shows it is newer than the write.
    pub fn tag(self) -> Tags {
        Tags::from([(RUN_TAG.into(), format!("{self}:{}", nonce()))])
    }
}

impl Display for Ballot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "2:{}:{}", self.millis, self.tie_break)
    }
}

/// A later run's word that a new volume must not be used, even if its own run gives it the tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Void {
    /// It may have had the tags by then, and then this is taken back.
    Asked,
    Confirmed,
}

impl Void {
    /// The mark counts only against a run that is still at work on the volume, and is not a later one.
    pub fn of(tags: &Tags) -> Option<Self> {
        let value = tags.get(VOID_TAG).filter(|_| tags.contains_key(RUN_TAG))?;
        if Ballot::parse(value)? < Ballot::of(tags) {
            return None;
        }
        Some(if value.ends_with(":yes") {
            Self::Confirmed
        } else {
            Self::Asked
        })
    }

    pub fn tag(self, by: Ballot) -> Tags {
        let end = match self {
            Self::Asked => nonce(),
            Self::Confirmed => "yes".into(),
        };
        Tags::from([(VOID_TAG.into(), format!("{by}:{end}"))])
    }
}

pub fn is_void(tags: &Tags) -> bool {
    Void::of(tags).is_some()
}

/// Whether a restore has given it the tags, and is not known to have finished. A node removes these
/// marks before it uses the volume, so they prove that it is as the snapshot was.
pub fn is_unused(tags: &Tags) -> bool {
    tags.contains_key(RUN_TAG)
        && RestoreMark::of(tags).is_some_and(|mark| mark.role == RestoreRole::New)
}

/// On the volumes of an unfinished `restore`. Their [`MoveStage`] says how far it has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RestoreMark {
    pub role: RestoreRole,
    /// A fingerprint of the selector.
    pub selector: String,
    /// The set or the snapshot.
    pub source: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestoreRole {
    /// The volume that gives up its tags.
    Old,
    /// The restored volume, until it has them.
    Draft,
    /// The restored volume, from the call that gives it the tags.
    New,
}

impl RestoreMark {
    pub fn of(tags: &Tags) -> Option<Self> {
        let ["1", role, selector, source] =
            tags.get(RESTORE_TAG)?.split(':').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let role = match role {
            "old" => RestoreRole::Old,
            "draft" => RestoreRole::Draft,
            "new" => RestoreRole::New,
            _ => return None,
        };
        Some(Self {
            role,
            selector: selector.into(),
            source: source.into(),
        })
    }

    pub fn tag(&self) -> Tags {
        let role = match self.role {
            RestoreRole::Old => "old",
            RestoreRole::Draft => "draft",
            RestoreRole::New => "new",
        };
        Tags::from([(
            RESTORE_TAG.into(),
            format!("1:{role}:{}:{}", self.selector, self.source),
        )])
    }

    pub fn how_to_finish(&self) -> String {
        format!(
            "Finish with `volinit restore --from-snapshot {}`, for the same volumes",
            self.source
        )
    }
}

/// The tags as they would be with none set aside. A tag that is in both places keeps the value in place.
pub fn put_back(tags: &Tags) -> Tags {
    let mut all = tags.clone();
    all.retain(|key, _| !key.starts_with(ASIDE_PREFIX));
    for (key, value) in tags {
        if let Some(plain) = key.strip_prefix(ASIDE_PREFIX) {
            all.entry(plain.to_owned()).or_insert_with(|| value.clone());
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_void_counts_against_the_same_or_an_earlier_ballot() {
        let void = |run: &str, void: &str| {
            Void::of(&Tags::from([
                (RUN_TAG.into(), run.into()),
                (VOID_TAG.into(), void.into()),
            ]))
        };
        assert_eq!(void("2:9:1:x", "2:10:0:yes"), Some(Void::Confirmed));
        assert_eq!(void("2:10:0:x", "2:10:0:y"), Some(Void::Asked));
        assert_eq!(void("0123456789abcdef", "2:1:0:yes"), Some(Void::Confirmed));
        assert_eq!(void("2:10:1:x", "2:10:0:yes"), None);
        assert!(!is_void(&Void::Confirmed.tag(Ballot::default())));
    }

    #[test]
    fn the_stored_stages_never_change() {
        let id = VolumeId::new("vol-1");
        for (text, stage) in [
            ("1:started", MoveStage::Started),
            ("2:called-off", MoveStage::CalledOff),
            ("1:to:vol-1", MoveStage::To(id.clone())),
            ("1:draft-of:vol-1", MoveStage::DraftOf(id.clone())),
            ("1:from:vol-1", MoveStage::From(id.clone())),
        ] {
            assert_eq!(stage.value(), text);
            assert_eq!(MoveStage::of(&stage.tag()), Some(stage));
        }
        let later = Tags::from([(STAGE_TAG.into(), "2:started".into())]);
        assert_eq!(MoveStage::of(&later), Some(MoveStage::Unknown));
    }
}
