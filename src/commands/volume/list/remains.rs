//! What a move or a restore has left behind.

use crate::cloud::{Cloud, CloudResult, TagFilter, Volume};
use crate::identity::VolumeId;
use crate::state::tags::{
    ASIDE_PREFIX, MoveStage, RESTORE_TAG, RUN_TAG, RestoreMark, RestoreRole, STAGE_TAG, Void,
    is_reserved,
};

/// What a move or a restore has made of a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Remains {
    /// This other volume has its tags.
    ReplacedBy(VolumeId),
    /// It was made to replace a volume, and has not done so yet.
    Draft,
    /// A draft that a later run has passed over.
    Void,
    /// A run is at work on it, or was cut short. It may hold the only copy of the data.
    Unfinished,
}

impl Remains {
    pub(super) fn of(volume: &Volume) -> Option<Self> {
        let tags = &volume.tags;
        if Void::of(tags) == Some(Void::Confirmed) {
            return Some(Self::Void);
        }
        let is_restored_draft =
            RestoreMark::of(tags).is_some_and(|mark| mark.role == RestoreRole::Draft);
        let is_at_work = tags.contains_key(RUN_TAG) || tags.contains_key(RESTORE_TAG);
        match MoveStage::of(tags) {
            Some(MoveStage::DraftOf(_)) => Some(Self::Draft),
            None if is_restored_draft => Some(Self::Draft),
            Some(MoveStage::Started | MoveStage::CalledOff) => Some(Self::Unfinished),
            _ if is_at_work => Some(Self::Unfinished),
            Some(MoveStage::To(successor)) => Some(Self::ReplacedBy(successor)),
            _ => None,
        }
    }

    /// Scripts depend on the names.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::ReplacedBy(_) => "replaced",
            Self::Draft => "draft",
            Self::Void => "void",
            Self::Unfinished => "unfinished",
        }
    }

    pub(super) fn successor(&self) -> Option<&VolumeId> {
        match self {
            Self::ReplacedBy(successor) => Some(successor),
            _ => None,
        }
    }
}

/// Whether no service's data depends on it.
pub(super) fn is_left_over(volume: &Volume) -> bool {
    Remains::of(volume).is_some_and(|remains| remains != Remains::Unfinished)
}

/// The volumes that have these tags aside.
pub(super) fn formerly_tagged(cloud: Cloud<'_>, tags: &[TagFilter]) -> CloudResult<Vec<Volume>> {
    let mut aside = tags.to_vec();
    for tag in &mut aside {
        let stays = is_reserved(&tag.key) || tag.key == STAGE_TAG;
        if !stays && !tag.key.starts_with(ASIDE_PREFIX) {
            tag.key.insert_str(0, ASIDE_PREFIX);
        }
    }
    if aside == tags || cloud.profile().tag_limits.check(&aside).is_err() {
        return Ok(Vec::new());
    }
    let mut volumes = cloud.list(&aside)?;
    // One that has them in place as well is found by those.
    volumes.retain(|volume| !volume.is_gone() && !TagFilter::all_match(tags, &volume.tags));
    forget_spent_marks(cloud, &mut volumes)?;
    Ok(volumes)
}

/// A restore that was killed at its very end has finished, once a node has taken the new volume.
pub(super) fn forget_spent_marks(cloud: Cloud<'_>, volumes: &mut [Volume]) -> CloudResult<()> {
    let marks = [RESTORE_TAG, RUN_TAG];
    for old in volumes
        .iter_mut()
        .filter(|old| old.tags.contains_key(RESTORE_TAG))
    {
        if let Some(MoveStage::To(id)) = MoveStage::of(&old.tags)
            && cloud
                .describe(&id)?
                .is_some_and(|heir| !heir.is_gone() && Remains::of(&heir).is_none())
        {
            old.tags.retain(|key, _| !marks.contains(&key.as_str()));
        }
    }
    Ok(())
}

/// Tells of volumes that a search by tags no longer finds.
pub(super) fn mention(former: &[Volume]) {
    let mut left_over = 0;
    for volume in former {
        if is_left_over(volume) {
            left_over += 1;
        } else {
            let id = &volume.id;
            log::warn!("{id} has these tags aside, for a move or a restore that is unfinished");
        }
    }
    if left_over > 0 {
        log::info!("{left_over} more had these tags before a move or a restore; see --replaced");
    }
}
