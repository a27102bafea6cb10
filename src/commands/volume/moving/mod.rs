//! `volume move`: a free volume's data and tags go to a new volume in another zone.
//!
//! No cloud says whether a free volume was attached a while ago. So a snapshot is trusted only by the run that
//! took it and has watched the source ever since; a rerun takes another and discards what it finds.

pub(super) mod copy;
mod earlier;
mod mover;
mod refusals;
pub(super) mod tags;
pub(super) mod watch;

use serde_json::{Value, json};

use self::mover::Mover;
use super::shared::details::details;
use super::shared::lookup::existing;
use super::shared::zone;
use crate::cloud::Cloud;
use crate::commands::shared::view::Shown;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::{MoveStage, RestoreMark};

pub(crate) fn move_to(cloud: Cloud<'_>, id: &VolumeId, zone_flag: Option<&str>) -> Result<Shown> {
    let source = existing(cloud, id)?;
    if let Some(mark) = RestoreMark::of(&source.tags) {
        return Err(Error::new(
            Exit::Unavailable,
            format!("{id} is part of an unfinished restore"),
        )
        .fix(mark.how_to_finish()));
    }
    let zone = zone::choose(cloud, zone_flag, &tags::carried(&source.tags))?;
    let volume = match MoveStage::of(&source.tags) {
        None | Some(MoveStage::From(_)) if source.zone == zone => {
            log::info!("{id} is in {zone} already");
            source
        }
        Some(MoveStage::Started | MoveStage::To(_)) => {
            Mover::new(cloud, &source, &zone).finish_or_undo()?
        }
        _ => {
            refusals::check_movable(cloud, &source, &zone)?;
            Mover::new(cloud, &source, &zone).finish_or_undo()?
        }
    };
    let mut json = details(cloud, &volume);
    json["moved_from"] = if volume.id == *id {
        Value::Null
    } else {
        json!(id)
    };
    Ok(Shown {
        json,
        text: volume.id.to_string(),
    })
}
