//! The tags that `volume move` leaves on volumes. They are a stored format.

use super::Wait;
use crate::cloud::{Tags, Volume};
use crate::error::{Error, Exit, Result};

/// `volume move` sets a tag aside by putting this before its key.
pub const ASIDE_PREFIX: &str = "volinit:aside:";
/// Holds a [`Stage`].
pub const STAGE_TAG: &str = "volinit:move";
/// Names the run that is at work on the volume.
pub const RUN_TAG: &str = "volinit:move-run";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// On the source: its tags may be aside, and no copy has them.
    Started,
    /// On the source: this copy has its tags, or is about to get them.
    To(String),
    /// On a snapshot, and on a copy that has never had the tags.
    DraftOf(String),
    /// On the copy, written in the same call as its tags.
    From(String),
    /// Written by a later release.
    Unknown,
}

impl Stage {
    pub fn of(tags: &Tags) -> Option<Self> {
        Some(
            match tags.get(STAGE_TAG)?.split(':').collect::<Vec<_>>()[..] {
                ["1", "started"] => Self::Started,
                ["1", "to", copy] => Self::To(copy.into()),
                ["1", "draft-of", source] => Self::DraftOf(source.into()),
                ["1", "from", source] => Self::From(source.into()),
                _ => Self::Unknown,
            },
        )
    }

    pub fn value(&self) -> String {
        match self {
            Self::Started => "1:started".into(),
            Self::To(copy) => format!("1:to:{copy}"),
            Self::DraftOf(source) => format!("1:draft-of:{source}"),
            Self::From(source) => format!("1:from:{source}"),
            Self::Unknown => String::new(),
        }
    }

    pub fn tag(&self) -> Tags {
        Tags::from([(STAGE_TAG.into(), self.value())])
    }
}

/// The tags as they would be with none set aside.
pub fn put_back(tags: &Tags) -> Tags {
    let aside = tags
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(ASIDE_PREFIX)?, value)));
    let in_place = tags
        .iter()
        .filter(|(key, _)| !key.starts_with(ASIDE_PREFIX));
    let mut all = Tags::new();
    for (key, value) in aside.chain(in_place.map(|(key, value)| (key.as_str(), value))) {
        all.insert(key.into(), value.clone());
    }
    all
}

/// Why nothing should attach this volume now: what it wrote would be left behind.
pub fn unfinished(volume: &Volume) -> Option<Wait> {
    let (id, zone) = (&volume.id, &volume.zone);
    let (reason, fix) = match Stage::of(&volume.tags)? {
        Stage::Started => (
            format!("{id} is being moved to another zone"),
            format!(
                "Let volinit volume move finish, or call it off with volinit volume move {id} --zone {zone}"
            ),
        ),
        Stage::DraftOf(source) => (
            format!("{id} is an unfinished copy of {source}"),
            format!("Run volinit volume move {source} again"),
        ),
        _ => return None,
    };
    Some(Wait::new(Exit::Unavailable, reason, fix))
}

/// The source of a finished move holds old data.
pub fn refuse_superseded(volume: &Volume) -> Result<()> {
    let Some(Stage::To(copy)) = Stage::of(&volume.tags) else {
        return Ok(());
    };
    Err(Error::new(
        Exit::Refused,
        format!("{} was moved to {copy}, so its data may be old", volume.id),
    )
    .fix(format!(
        "Use {copy}. To go back to the old data, remove the tag {STAGE_TAG}"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_stages_never_change() {
        let id = || "vol-1".to_owned();
        for (text, stage) in [
            ("1:started", Stage::Started),
            ("1:to:vol-1", Stage::To(id())),
            ("1:draft-of:vol-1", Stage::DraftOf(id())),
            ("1:from:vol-1", Stage::From(id())),
        ] {
            assert_eq!(
                (stage.value().as_str(), Stage::of(&stage.tag())),
                (text, Some(stage))
            );
        }
        assert_eq!(
            Stage::of(&[(STAGE_TAG.into(), "2:started".into())].into()),
            Some(Stage::Unknown)
        );
    }
}
