//! Volumes that must not be attached, and how to say what stands in the way.

use crate::cloud::{AttachmentState, Cloud, Volume, VolumeState};
use crate::error::{Error, Exit, Result};
use crate::state::tags::{MoveStage, RestoreMark, RestoreRole, STAGE_TAG, is_void};
use crate::wait::Wait;

/// Refuses a volume that two nodes could write to at once.
pub(crate) fn refuse_multi_attach(volume: &Volume) -> Result<()> {
    let id = &volume.id;
    let is_on_standby = volume.attachments.iter().any(|attachment| {
        attachment
            .zone
            .as_ref()
            .is_some_and(|zone| *zone != volume.zone)
    });
    if volume.multi_zone && (is_on_standby || volume.attachments.len() > 1) {
        let what =
            format!("{id} is a Multi-AZ volume that is attached outside its active zone, or twice");
        let fix = format!(
            "Leave it attached to one instance in {}, or fail it over",
            volume.zone
        );
        return Err(Error::new(Exit::Refused, what).fix(fix));
    }
    if volume.multi_attach {
        let what =
            format!("{id} is a Multi-Attach volume, so nothing keeps two nodes from writing to it");
        return Err(Error::new(Exit::Refused, what).fix(
            "Limit it to one instance, by its Multi-Attach or access mode, or use another volume",
        ));
    }
    Ok(())
}

/// Set for a volume in the middle of a move or a restore. What a node wrote to it would be left behind.
pub(crate) fn unfinished_move(volume: &Volume) -> Option<Wait> {
    let Volume { id, zone, .. } = volume;
    if is_void(&volume.tags) {
        let reason = format!("{id} is from a move or a restore that another has taken over");
        return Some(Wait::new(
            Exit::Unavailable,
            reason,
            "Let that one finish, or run it again",
        ));
    }
    if let Some(mark) = RestoreMark::of(&volume.tags)
        && mark.role != RestoreRole::New
    {
        let reason = format!("{id} is part of an unfinished restore");
        return Some(Wait::new(Exit::Unavailable, reason, mark.how_to_finish()));
    }
    match MoveStage::of(&volume.tags)? {
        MoveStage::Started | MoveStage::CalledOff => Some(Wait::new(
            Exit::Unavailable,
            format!("{id} is being moved to another zone"),
            format!(
                "Let volinit volume move finish, or call it off with volinit volume move {id} --zone {zone}"
            ),
        )),
        MoveStage::DraftOf(source) => Some(Wait::new(
            Exit::Unavailable,
            format!("{id} is an unfinished copy of {source}"),
            format!("Run volinit volume move {source} again"),
        )),
        MoveStage::To(_) | MoveStage::From(_) | MoveStage::Unknown => None,
    }
}

/// Refuses the source of a finished move, which holds old data.
pub(crate) fn refuse_superseded(volume: &Volume) -> Result<()> {
    let Some(MoveStage::To(copy)) = MoveStage::of(&volume.tags) else {
        return Ok(());
    };
    Err(Error::new(
        Exit::Refused,
        format!(
            "{} was moved to {copy}, or replaced by it, so its data may be old",
            volume.id
        ),
    )
    .fix(format!(
        "Use {copy}. To go back to the old data, remove the tag {STAGE_TAG}"
    )))
}

/// Refuses a volume that was made from whatever had taken the name of its source.
pub(crate) fn refuse_wrong_source(volume: &Volume) -> Result<()> {
    if !volume.has_wrong_source {
        return Ok(());
    }
    let what = format!(
        "{} has other data, since its source was replaced while it was made",
        volume.id
    );
    Err(Error::new(Exit::Unavailable, what)
        .fix("Take its tags off, check the source, and make the volume again"))
}

/// For a node that `restore --abandon` has left with its volume still mounted.
pub(crate) fn refuse_abandoned(volume: &Volume) -> Result<()> {
    refuse_superseded(volume).map_err(|refusal| {
        refusal.fix("This node still has it: stop the service here, and run `volinit down`")
    })
}

/// Set if a move or a restore has replaced the volume, or is at work on it.
pub(crate) fn why_given_up(volume: &Volume) -> Option<String> {
    let unfinished = unfinished_move(volume).map(Wait::into_error);
    let refusal = refuse_superseded(volume).err().or(unfinished)?;
    Some(refusal.what().to_owned())
}

/// Refuses a volume that will not come free by itself, for a person who should not be kept waiting.
pub(crate) fn refuse_unattachable(cloud: Cloud<'_>, volume: &Volume) -> Result<()> {
    refuse_multi_attach(volume)?;
    if let Some(wait) = unfinished_move(volume) {
        return Err(wait.into_error());
    }
    refuse_superseded(volume)?;
    let refusal = Error::new(Exit::Unavailable, condition(volume));
    if volume.state == VolumeState::Failed {
        return Err(with_failure_reason(cloud, volume, refusal));
    }
    let is_held = volume.attachments.iter().any(|attachment| {
        !attachment.instance.is_empty() && attachment.state != AttachmentState::Detaching
    });
    if is_held {
        return Err(refusal.fix("Run volinit down there, or volinit volume detach with --instance"));
    }
    Ok(())
}

/// Says who holds the volume, or else what state it is in.
pub(crate) fn condition(volume: &Volume) -> String {
    match volume.holders().as_slice() {
        [] => format!("{} is {}", volume.id, volume.status),
        holders => format!("{} is attached to {}", volume.id, holders.join(", ")),
    }
}

/// Adds the cloud's own account, if `volume` is in an error state.
pub(crate) fn with_failure_reason(cloud: Cloud<'_>, volume: &Volume, error: Error) -> Error {
    if volume.state == VolumeState::Failed
        && let Some(reason) = cloud.failure_reason(&volume.id)
    {
        return error.because(reason);
    }
    error
}
