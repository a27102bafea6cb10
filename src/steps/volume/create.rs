//! `volume create`: the tags name the volume, so however often it runs, there is one.

use serde_json::json;

use super::progress::Progress;
use super::view::{self, Shown};
use super::{describe, existing, zone};
use crate::cloud::{Cloud, Node, Volume, VolumeOptions, VolumeState};
use crate::config::{LATEST, VolumeSpec};
use crate::error::{Error, Exit, Result};
use crate::steps::claim::{self, Creation, Search, Wait};

pub fn create(cloud: Cloud<'_>, spec: &VolumeSpec, zone_flag: Option<&str>) -> Result<Shown> {
    cloud.provider.check_options(&spec.options)?;
    cloud.provider.tag_limits().check(&spec.selector.tags)?;
    let tags = spec
        .selector
        .tags
        .iter()
        .map(|tag| (tag.key.clone(), tag.value.clone().unwrap_or_default()))
        .collect();
    let zone = match (zone_flag, &spec.options.from_volume) {
        (None | Some(zone::AUTO), Some(source)) => existing(cloud, source)?.zone,
        _ => zone::choose(cloud, zone_flag, &tags)?,
    };
    let is_any_zone =
        zone_flag == Some(zone::AUTO) || (zone_flag.is_none() && cloud.provider.ignores_zones());
    // No attachment names this instance, so no volume counts as "here".
    let place = Node {
        id: "-".into(),
        zone: zone.clone(),
        private_ip: None,
    };
    let mut search = Search::new(cloud, place, &spec.selector);
    if zone_flag.is_some() {
        search.insist_on_zone();
    }
    let (mut creation, mut progress) = (Creation::default(), Progress::new(cloud));
    loop {
        let mut look = search.look_including(cloud, creation.volume_id())?;
        creation.follow(cloud, &search, &mut look)?;
        let wait = match (creation.awaited(&look), look.matches.as_slice()) {
            (Some(wait), _) => Some(wait),
            (None, []) => match creation.create(cloud, spec, &search, None)? {
                // Nothing but a person ends a move that was left unfinished.
                Some(wait) if wait.clone().into_error().exit == Exit::NoMatch => {
                    return Err(wait.into_error().with_exit(Exit::Refused));
                }
                wait => wait,
            },
            (None, [volume]) if volume.state == VolumeState::Creating => Some(Wait::new(
                Exit::Cloud,
                format!("{} is being created", volume.id),
                "Run it again to wait on",
            )),
            // A search by tag can still show a volume that has been deleted.
            (None, [listed]) => match describe(cloud, &listed.id)? {
                None => Some(Wait::new(
                    Exit::Cloud,
                    format!("{} is listed, but not found", listed.id),
                    "Run it again",
                )),
                Some(_) => {
                    let (mut volume, created) =
                        (listed.clone(), creation.volume_id() == Some(&listed.id));
                    if !created {
                        accept(
                            cloud,
                            &volume,
                            &spec.options,
                            Some(zone.as_str()).filter(|_| !is_any_zone),
                        )?;
                    }
                    claim::settle(cloud, spec, &search, &mut volume, &look);
                    let mut json = view::details(cloud, &volume);
                    json["created"] = json!(created);
                    return Ok(Shown {
                        json,
                        text: volume.id,
                    });
                }
            },
            (None, several) => {
                let ids: Vec<_> = several
                    .iter()
                    .map(|volume| volume.id.as_str())
                    .take(10)
                    .collect();
                let what = format!(
                    "{} volumes have these tags already: {}",
                    several.len(),
                    ids.join(", ")
                );
                return Err(Error::new(Exit::Ambiguous, what).fix(ANOTHER_TAG));
            }
        };
        wait.map_or(Ok(()), |wait| progress.wait(wait))?;
    }
}

const ANOTHER_TAG: &str = "For another volume, add a --tag that tells it apart";

/// A volume that was there already is the answer only if it is what was asked for.
fn accept(
    cloud: Cloud<'_>,
    volume: &Volume,
    options: &VolumeOptions,
    zone: Option<&str>,
) -> Result<()> {
    let id = &volume.id;
    if volume.state == VolumeState::Failed {
        let error = Error::new(
            Exit::Cloud,
            format!("{id} has these tags, and is in the state {}", volume.status),
        );
        return Err(claim::with_failure_reason(
            cloud,
            volume,
            error.fix("Delete it before trying again"),
        ));
    }
    if let Some(difference) = difference(volume, options, zone) {
        let what = format!("{id} has these tags already, but {difference}");
        return Err(Error::new(Exit::Refused, what)
            .fix(format!("Resize, move or delete it. {ANOTHER_TAG}")));
    }
    log::info!(
        "{id} has these tags already: {} GiB in {}, {}",
        volume.size_gib,
        volume.zone,
        volume.status
    );
    Ok(())
}

fn difference(volume: &Volume, options: &VolumeOptions, zone: Option<&str>) -> Option<String> {
    let is_less = |has: Option<u64>, wanted: Option<u64>| {
        has.zip(wanted).is_some_and(|(has, wanted)| has < wanted)
    };
    let source = options
        .from_snapshot
        .as_deref()
        .or(options.from_volume.as_deref());
    let is_from = |wanted| {
        volume
            .source
            .as_deref()
            .is_some_and(|source| wanted == LATEST || source == wanted)
    };
    // A cloud that has no types has no encryption either, and accepts both settings.
    let kind = volume.volume_type.as_deref();
    let wants_encryption = kind.is_some() && (options.encrypted || options.kms_key.is_some());
    // An alias cannot be compared with the key's ARN.
    let key = options
        .kms_key
        .as_deref()
        .filter(|key| !key.contains("alias/"))
        .zip(volume.kms_key.as_deref());
    let differences = [
        (
            zone.is_some_and(|zone| zone != volume.zone),
            format!("it is in {}", volume.zone),
        ),
        (
            is_less(Some(volume.size_gib), options.size_gib),
            format!("it has only {} GiB", volume.size_gib),
        ),
        (
            kind.zip(options.volume_type.as_deref())
                .is_some_and(|(has, wanted)| has != wanted),
            format!("its type is {}", kind.unwrap_or_default()),
        ),
        (
            is_less(volume.iops, options.iops),
            "it has fewer IOPS".into(),
        ),
        (
            is_less(volume.throughput, options.throughput),
            "it has less throughput".into(),
        ),
        (
            wants_encryption && !volume.encrypted,
            "it is not encrypted".into(),
        ),
        (
            key.is_some_and(|(wanted, has)| !has.ends_with(wanted)),
            "it has another KMS key".into(),
        ),
        (
            source.is_some_and(|source| !is_from(source)),
            "it was not made from that source".into(),
        ),
    ];
    differences
        .into_iter()
        .find_map(|(differs, how)| differs.then_some(how))
}
