//! `volume create`: the tags name the volume, so however often it runs, there is one.

use serde_json::json;

use super::shared::details::details;
use crate::acquire::before_create::check_for_person;
use crate::acquire::create::{CreateAttempt, Creation};
use crate::acquire::duplicates;
use crate::acquire::lookup::{existing, lasting_id, live};
use crate::acquire::refusals::with_failure_reason;
use crate::acquire::search::{Matches, Search};
use crate::acquire::zone;
use crate::cloud::{Among, Cloud, LATEST, TagFilter, Tags, Volume, VolumeOptions, VolumeState};
use crate::commands::shared::view::Shown;
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::order::gather;
use crate::state::tags::descriptive;
use crate::wait::{Polling, Wait};

const ANOTHER_TAG: &str = "For another volume, give one of these tags another value; with one more tag, it would match the same selector";
const MAX_LISTED: usize = 10;

pub(crate) fn create(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    zone_flag: Option<&str>,
) -> Result<Shown> {
    cloud.check_options(&spec.options)?;
    spec.check_tags(cloud.profile().tag_limits)?;
    let zone = choose_zone(cloud, spec, zone_flag)?;
    let leaves_zone_to_cloud = zone_flag.is_none() && cloud.profile().ignores_zones;
    let mut search = Search::in_zone(
        &spec.selector,
        if leaves_zone_to_cloud {
            None
        } else {
            Some(zone)
        },
    );

    let mut creation = Creation::default();
    let (mut volume, matches) = find_or_create(cloud, spec, &mut search, &mut creation)?;
    let is_created = creation.volume_id() == Some(&volume.id);
    if !is_created {
        let required_zone = if zone_flag == Some(zone::AUTO) {
            None
        } else {
            search.zone()
        };
        accept(cloud, &volume, &spec.options, required_zone)?;
    }
    if is_created {
        warn_of_narrower_volume(cloud, &volume);
    }
    duplicates::settle(cloud, spec, &search, &mut volume, &matches);

    let mut json = details(cloud, &volume);
    json["created"] = json!(is_created);
    Ok(Shown {
        json,
        text: volume.id.to_string(),
    })
}

/// Selectors match by subset, so the selector of a volume with fewer tags now matches two.
fn warn_of_narrower_volume(cloud: Cloud<'_>, new: &Volume) {
    let tags = descriptive(&new.tags);
    if tags.len() < 2 {
        return;
    }
    for (key, value) in &tags {
        let filter = [TagFilter::equals(key, value)];
        let page = cloud.try_once(|provider, deadline| {
            provider
                .volumes()?
                .first_page(&filter, Among::All, deadline)
        });
        let narrower = page
            .into_iter()
            .flat_map(|page| page.volumes)
            .find(|other| {
                let theirs = descriptive(&other.tags);
                theirs.len() < tags.len()
                    && theirs
                        .iter()
                        .all(|(key, value)| tags.get(key) == Some(value))
                    && !other.is_gone()
                    && !other.is_deleted_on_termination()
            });
        if let Some(other) = narrower {
            return log::warn!(
                "{} has every tag of {}, so a node that selects that one by its tags will now find both and fail; \
                 give it a tag of its own, and add that to its selector",
                new.id,
                other.id
            );
        }
    }
}

fn choose_zone(cloud: Cloud<'_>, spec: &VolumeSpec, zone_flag: Option<&str>) -> Result<String> {
    if matches!(zone_flag, None | Some(zone::AUTO))
        && let Some(source) = &spec.options.from_volume
    {
        return Ok(existing(cloud, source)?.zone);
    }
    let filters = spec.selector.tags.iter().cloned();
    let tags: Tags = gather(filters.map(|tag| (tag.key, tag.value.unwrap_or_default())));
    zone::choose(cloud, zone_flag, &tags)
}

/// Waits until exactly one volume matches and is ready. Returns it, and the search that showed it.
fn find_or_create(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &mut Search<'_>,
    creation: &mut Creation,
) -> Result<(Volume, Matches)> {
    let mut waiter = cloud.waiter(Polling::Command);
    loop {
        let matches = creation.search_again(cloud, search)?;
        if let Some(wait) = creation.awaited(&matches) {
            waiter.wait(wait)?;
            continue;
        }
        let wait = match matches.volumes.as_slice() {
            [] => match creation.attempt(
                cloud,
                spec,
                search,
                None,
                check_for_person(cloud, spec, search)?,
            )? {
                CreateAttempt::Created => continue,
                // Nothing but a person ends a move that was left unfinished.
                CreateAttempt::Wait(wait) if wait.exit == Exit::NoMatch => {
                    return Err(wait.into_error().with_exit(Exit::Refused));
                }
                CreateAttempt::Wait(wait) => wait,
            },
            [volume] if volume.state == VolumeState::Creating => Wait::new(
                Exit::Cloud,
                format!("{} is being created", volume.id),
                "Run it again to wait on",
            ),
            // A search by tag can still show a volume that has been deleted.
            [volume] if live(cloud, &volume.id)?.is_none() => Wait::new(
                Exit::Cloud,
                format!("{} is listed, but not found", volume.id),
                "Run it again",
            ),
            [volume] => return Ok((volume.clone(), matches)),
            several => return Err(ambiguous(several)),
        };
        waiter.wait(wait)?;
    }
}

fn ambiguous(volumes: &[Volume]) -> Error {
    let ids: Vec<_> = volumes
        .iter()
        .take(MAX_LISTED)
        .map(|volume| volume.id.as_str())
        .collect();
    Error::new(
        Exit::Ambiguous,
        format!(
            "{} volumes have these tags already: {}",
            volumes.len(),
            ids.join(", ")
        ),
    )
    .fix(ANOTHER_TAG)
}

/// A volume that was there already is the answer only if it is what was asked for.
fn accept(
    cloud: Cloud<'_>,
    volume: &Volume,
    options: &VolumeOptions,
    zone: Option<&str>,
) -> Result<()> {
    let Volume {
        id,
        status,
        size_gib,
        ..
    } = volume;
    if volume.state == VolumeState::Failed {
        let error = Error::new(
            Exit::Cloud,
            format!("{id} has these tags, and is in the state {status}"),
        );
        return Err(with_failure_reason(
            cloud,
            volume,
            error.fix("Delete it before trying again"),
        ));
    }
    if let Some(difference) = difference(volume, &as_described(cloud, options)?, zone) {
        let what = format!("{id} has these tags already, but {difference}");
        return Err(
            Error::new(Exit::Refused, what).fix(format!("Resize or move it. {ANOTHER_TAG}"))
        );
    }
    log::info!(
        "{id} has these tags already: {size_gib} GiB in {}, {status}",
        volume.zone
    );
    Ok(())
}

/// The options in the terms of a description, which gives a source by its ID and not by its name.
fn as_described(cloud: Cloud<'_>, options: &VolumeOptions) -> Result<VolumeOptions> {
    let mut options = options.clone();
    options.encrypted &= !cloud.profile().encrypts_all;
    if let Some(id) = &mut options.from_volume {
        *id = lasting_id(cloud, id)?;
    }
    if let Some(id) = &mut options.from_snapshot
        && id != LATEST
        && (cloud.profile().is_name)(id)
        && let Some(snapshot) = cloud.describe_snapshot(id)?
    {
        *id = snapshot.id;
    }
    Ok(options)
}

fn difference(volume: &Volume, wanted: &VolumeOptions, zone: Option<&str>) -> Option<String> {
    if zone.is_some_and(|zone| zone != volume.zone) {
        return Some(format!("it is in {}", volume.zone));
    }
    if is_less(Some(volume.size_gib), wanted.size_gib) {
        return Some(format!("it has only {} GiB", volume.size_gib));
    }
    if let (Some(has), Some(wanted)) = (&volume.volume_type, &wanted.volume_type)
        && has != wanted
    {
        return Some(format!("its type is {has}"));
    }
    if is_less(volume.iops, wanted.iops) {
        return Some("it has fewer IOPS".into());
    }
    if is_less(volume.throughput, wanted.throughput) {
        return Some("it has less throughput".into());
    }
    // A cloud that has no types has no encryption either, and accepts both settings.
    if volume.volume_type.is_some()
        && !volume.encrypted
        && volume.kms_key.is_none()
        && (wanted.encrypted || wanted.kms_key.is_some())
    {
        let key = if wanted.kms_key.is_some() {
            " with that key"
        } else {
            ""
        };
        return Some(format!("it is not encrypted{key}"));
    }
    // An alias cannot be compared with the key's ARN.
    if let (Some(has), Some(wanted)) = (&volume.kms_key, &wanted.kms_key)
        && !wanted.contains("alias/")
        && !has.ends_with(wanted)
    {
        return Some("it has another KMS key".into());
    }
    if let Some(wanted) = wanted.source()
        && !volume
            .source
            .as_deref()
            .is_some_and(|has| wanted == LATEST || has == wanted)
    {
        return Some("it was not made from that source".into());
    }
    None
}

fn is_less(has: Option<u64>, wanted: Option<u64>) -> bool {
    matches!((has, wanted), (Some(has), Some(wanted)) if has < wanted)
}
