//! What to ask the cloud for when a selector's volume is missing, and when it only seems to be.

use super::latest;
use super::refusals::{refuse_superseded, unfinished_move};
use super::search::Search;
use crate::cloud::{Cloud, NewVolume, TagFilter, Tags, Volume, VolumeOptions};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::state::tags::{
    self, ASIDE_PREFIX, CREATE_TAG, FORMAT_ALLOWED, FORMAT_TAG, MoveStage, RUN_TAG, RestoreMark,
    SLOT_TAG, is_leaving,
};
use crate::wait::Wait;

/// The request for a volume that the search would match. The caller gives it a token.
pub(crate) fn request(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    slot: Option<u32>,
) -> Result<NewVolume> {
    let options =
        latest::options_for(cloud, spec, search, &latest::alone)?.map_err(Wait::into_error)?;
    request_with(cloud, spec, search, slot, options)
}

/// As [`request`], for `options` that name their snapshot by its ID.
pub(crate) fn request_with(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    slot: Option<u32>,
    options: VolumeOptions,
) -> Result<NewVolume> {
    let mut new_tags = Tags::new();
    for filter in options.extra_tags.iter().chain(&search.tags) {
        let value = new_tags.entry(filter.key.clone()).or_default();
        if let Some(wanted) = &filter.value {
            value.clone_from(wanted);
        }
    }
    new_tags.insert(
        CREATE_TAG.into(),
        tags::pending(&search.race().purpose(slot)),
    );
    if let Some(slot) = slot {
        new_tags.insert(SLOT_TAG.into(), slot.to_string());
    }
    if spec.creates_with_format_tag() {
        new_tags.insert(FORMAT_TAG.into(), FORMAT_ALLOWED.into());
    }

    let mut request = NewVolume {
        zone: search.zone().map(str::to_owned),
        name: None,
        tags: new_tags,
        token: String::new(),
        options,
    };
    cloud.call(|provider, deadline| provider.provisioning()?.prepare(&mut request, deadline))?;
    Ok(request)
}

/// The volumes that would match, if a move or a restore had not set their tags aside.
pub(crate) fn with_tags_aside(cloud: Cloud<'_>, wanted: &[TagFilter]) -> Result<Vec<Volume>> {
    let mut aside = wanted.to_vec();
    for tag in &mut aside {
        tag.key.insert_str(0, ASIDE_PREFIX);
    }
    let mut volumes = cloud.list(&aside)?;
    // Where the cloud limits their number, tags go aside a few at a time.
    if wanted.len() > 1 {
        let mut moving = cloud.list(&[TagFilter::any_value(RUN_TAG)])?;
        moving.retain(|volume| {
            is_leaving(&volume.tags) && TagFilter::all_match(wanted, &tags::put_back(&volume.tags))
        });
        volumes.extend(moving);
    }
    volumes.retain(|volume| !volume.is_gone());
    Ok(volumes)
}

/// Says why nothing matches, if a move or a restore is the cause. The advice to create a volume would then be bad.
pub(crate) fn explain_absence(cloud: Cloud<'_>, search: &Search<'_>, error: Error) -> Error {
    if error.exit != Exit::NoMatch || search.tags.is_empty() || search.race().is_pool {
        return error;
    }
    let hidden = with_tags_aside(cloud.for_tidying(), &search.tags).unwrap_or_default();
    match hidden
        .iter()
        .find(|volume| volume.tags.contains_key(RUN_TAG))
    {
        Some(volume) => {
            let id = &volume.id;
            let fix = format!("{id} has these tags aside. {}", how_to_go_on(volume));
            error.fix(fix)
        }
        None => error,
    }
}

fn how_to_go_on(hidden: &Volume) -> String {
    let id = &hidden.id;
    match RestoreMark::of(&hidden.tags) {
        Some(mark) => mark.how_to_finish(),
        None if refuse_superseded(hidden).is_err() && !hidden.tags.contains_key(RUN_TAG) => {
            format!("If the volume that replaced {id} is lost, run volinit restore, or delete {id}")
        }
        None => format!("Finish with volinit volume move {id}, or delete {id}"),
    }
}

/// Set if a volume that a move or a restore is replacing would match. It has no tags for a while, but it does exist.
pub(crate) fn hidden_by_a_move(cloud: Cloud<'_>, search: &Search<'_>) -> Result<Option<Wait>> {
    for volume in &with_tags_aside(cloud, &search.tags)? {
        // The source of a finished move keeps its tags aside for good, and a pool goes on without it.
        if search.race().is_pool {
            if has_arrived(cloud, volume)? {
                continue;
            }
            if let Some(wait) = unfinished_move(volume) {
                return Ok(Some(wait));
            }
        }
        let id = &volume.id;
        let reason = format!(
            "no volume matches, and none is created, because {id} had its tags set aside for a move or a restore"
        );
        return Ok(Some(Wait::new(Exit::NoMatch, reason, how_to_go_on(volume))));
    }
    Ok(None)
}

fn has_arrived(cloud: Cloud<'_>, source: &Volume) -> Result<bool> {
    let Some(MoveStage::To(copy)) = MoveStage::of(&source.tags) else {
        return Ok(false);
    };
    let stage = cloud
        .describe(&copy)?
        .and_then(|copy| MoveStage::of(&copy.tags));
    Ok(!matches!(stage, Some(MoveStage::DraftOf(_))))
}
