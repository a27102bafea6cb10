//! What to ask the cloud for when a selector's volume is missing, and when it only seems to be.

use super::search::Search;
use crate::cloud::{Cloud, LATEST, NewVolume, SnapshotState, TagFilter, Tags};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::state::tags::{
    self, ASIDE_PREFIX, CREATE_TAG, FORMAT_ALLOWED, FORMAT_TAG, MoveStage, SLOT_TAG, STAGE_TAG,
};
use crate::wait::Wait;

/// The request for a volume that the search would match. The caller gives it a token.
pub(crate) fn request(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    slot: Option<u32>,
) -> Result<NewVolume> {
    let mut options = spec.options.clone();
    if options.from_snapshot.as_deref() == Some(LATEST) {
        options.from_snapshot = Some(latest_snapshot(cloud, &search.tags)?);
    }

    let mut new_tags = Tags::new();
    for filter in &search.tags {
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

/// This account's newest completed snapshot with these tags.
pub(crate) fn latest_snapshot(cloud: Cloud<'_>, tags: &[TagFilter]) -> Result<String> {
    let completed = cloud
        .snapshots(tags)?
        .into_iter()
        .filter(|snapshot| snapshot.state == SnapshotState::Completed);
    let Some(newest) = completed.max_by_key(|snapshot| snapshot.created) else {
        let tags: Vec<_> = tags.iter().map(TagFilter::to_string).collect();
        let what = format!(
            "this account has no completed snapshot tagged {}",
            tags.join(" and ")
        );
        return Err(Error::new(Exit::NoMatch, what)
            .fix("Give a snapshot's ID, or drop --from-snapshot to start with an empty volume"));
    };
    Ok(newest.id)
}

/// Set if a volume that `volume move` is carrying would match. It has no tags for a while, but it does exist.
pub(crate) fn hidden_by_a_move(cloud: Cloud<'_>, wanted: &[TagFilter]) -> Result<Option<Wait>> {
    let mut aside = wanted.to_vec();
    for tag in &mut aside {
        tag.key.insert_str(0, ASIDE_PREFIX);
    }
    let mut volumes = cloud.list(&aside)?;
    // Where the cloud limits their number, tags go aside a few at a time.
    if wanted.len() > 1 {
        let mut moving = cloud.list(&[TagFilter::equals(STAGE_TAG, MoveStage::Started.value())])?;
        moving.retain(|volume| TagFilter::all_match(wanted, &tags::put_back(&volume.tags)));
        volumes.extend(moving);
    }
    let Some(hidden) = volumes.iter().find(|volume| !volume.is_gone()) else {
        return Ok(None);
    };
    let id = &hidden.id;
    let reason = format!(
        "no volume matches, and none is created, because {id} had its tags set aside for a move"
    );
    Ok(Some(Wait::new(
        Exit::NoMatch,
        reason,
        format!("Finish with volinit volume move {id}, or delete {id}"),
    )))
}
