//! `restore`: new volumes from one moment succeed the old ones.

use std::time::{Duration, SystemTime};

use super::premises::Premises;
use super::selection::outlast_lag;
use super::source;
use super::succession::{self, Holders, Kind, Place, Succession};
use super::survey::{self, Survey};
use crate::acquire::zone;
use crate::clock::age_of;
use crate::cloud::{Cloud, LATEST, NewVolume, Snapshot, Tags, Volume};
use crate::config::{VolumeSpec, fingerprints};
use crate::error::{Error, Exit, Result};
use crate::order::{Order, gather};
use crate::state::tags::{self, CREATE_TAG, RestoreMark, RestoreRole, descriptive};

/// What `restore` is asked for.
pub struct RestoreRequest<'a> {
    /// `latest`, a set or a snapshot.
    pub source: &'a str,
    pub zone: Option<&'a str>,
    pub is_dry_run: bool,
    /// Go on although the old volumes are attached.
    pub abandons: bool,
    /// Is shown what would be done, before anything is changed, and may refuse.
    pub approve: &'a dyn Fn(&Outlook) -> Result<()>,
}

/// What a restore is going to do, or has done.
pub struct Outlook {
    /// Of the set, or of the one snapshot.
    pub source: String,
    /// `None` if an unfinished restore's set has been deleted.
    pub moment: Option<SystemTime>,
    /// In the order of the specs.
    pub volumes: Vec<Restored>,
}

/// One volume's part of an [`Outlook`].
pub struct Restored {
    /// The selector, for messages.
    pub wanted: String,
    pub snapshot: String,
    pub zone: String,
    pub old: Option<Volume>,
    /// Set once it has the tags.
    pub new: Option<Volume>,
}

pub fn restore(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    specs: &[VolumeSpec],
    request: &RestoreRequest<'_>,
) -> Result<Outlook> {
    refuse_part(specs)?;
    let (mut succession, mut outlook) = outlast_lag(cloud, &mut || {
        let (succession, outlook) = plan(cloud, specs, request, premises.list_lag())?;
        Ok(match succession.obstacle(premises)? {
            Some(wait) => Err(wait),
            None => Ok((succession, outlook)),
        })
    })?;
    log::info!(
        "restoring {}, which is {} old",
        outlook.source,
        age_of(outlook.moment)
    );
    succession.refuse()?;
    if request.is_dry_run {
        return Ok(outlook);
    }
    (request.approve)(&outlook)?;

    succession.or_undo(&mut |succession| {
        succession.check_permission()?;
        succession.make_drafts()?;
        succession.fence()?;
        succession.take_over()?;
        succession.withdraw()?;
        succession.await_latecomers()?;
        succession.hand_over()
    })?;
    for ((restored, place), spec) in outlook.volumes.iter_mut().zip(succession.places).zip(specs) {
        if let (Some(id), Some(new)) = (&spec.selector.id, &place.heir) {
            log::warn!(
                "a config that names {id} by its ID must now name {}",
                new.id
            );
        }
        restored.new = place.heir;
    }
    Ok(outlook)
}

/// Companions are restored together, unless a person has said otherwise.
fn refuse_part(specs: &[VolumeSpec]) -> Result<()> {
    for spec in specs {
        let is_named = |name: &String| specs.iter().any(|spec| spec.name.as_ref() == Some(name));
        let Some(left_out) = spec.companions.iter().find(|other| !is_named(&other.name)) else {
            continue;
        };
        let name = spec.name.as_deref().unwrap_or_default();
        let what = format!(
            "{name} belongs with {}, and alone it would show another moment",
            left_out.name
        );
        let mut keys = Vec::from_iter(specs.iter().map(|spec| spec.selector.key()));
        keys.order();
        let refusal = Error::refused(what)
            .fix("Restore them together: give no name, or all of them")
            .unless_accepted(
                "restore-part",
                &Vec::from_iter(keys.iter().map(String::as_str)),
            );
        return spec.accepted.overrule(refusal);
    }
    Ok(())
}

fn plan<'a>(
    cloud: Cloud<'a>,
    specs: &[VolumeSpec],
    request: &RestoreRequest<'_>,
    list_lag: Duration,
) -> Result<(Succession<'a>, Outlook)> {
    let mut surveys = survey::survey(cloud, specs)?;
    let seen = Vec::from_iter(surveys.iter().flat_map(Survey::volumes).cloned());
    let unfinished = survey::unfinished(&surveys);
    let mut wanted_zone = None;
    // With --abandon, a run that is repeated goes on where it began, unless that is the zone to be left.
    let has_left = |name: &str| {
        let (begun, mut olds) = (
            survey::zone_of(&surveys, name),
            surveys.iter().flat_map(|survey| &survey.olds),
        );
        [LATEST, name].contains(&request.source)
            && begun.is_some_and(|begun| olds.any(|old| old.zone != begun))
    };
    if request.zone.is_some() || (request.abandons && !unfinished.as_deref().is_some_and(has_left))
    {
        wanted_zone = Some(choose_zone(cloud, request.zone, &surveys)?);
    }
    let choice = source::choose(
        cloud,
        &surveys,
        request.source,
        unfinished.as_deref(),
        wanted_zone.as_deref(),
    )?;
    let is_resumed = unfinished.as_ref() == Some(&choice.name);
    // A run that is repeated with no zone goes on where the first one began. In another zone it starts again.
    let begun_zone = survey::zone_of(&surveys, &choice.name).filter(|_| is_resumed);
    let wanted_zone = wanted_zone.or(begun_zone.clone());
    let has_committed =
        is_resumed && wanted_zone == begun_zone && survey::has_committed(&surveys, &choice.name);

    let zone = match wanted_zone {
        Some(zone) => zone,
        None if request.abandons => choose_zone(cloud, None, &surveys)?,
        None => usual_zone(cloud, &surveys)?,
    };
    let (mut places, mut volumes) = (Vec::new(), Vec::new());
    for (index, survey) in surveys.iter_mut().enumerate() {
        let snapshot = choice
            .source
            .as_ref()
            .map(|source| &source.snapshots[index]);
        let mut heir = None;
        if has_committed {
            heir = survey.take_heir(&choice.name, snapshot, &zone);
        }
        heir = heir.or_else(|| survey.take_draft(&choice.name, &zone));
        let place = place_for(survey, &choice.name, snapshot, &zone, heir)?;
        volumes.push(Restored {
            wanted: survey.selection.subject.wanted.clone(),
            snapshot: place.snapshot().to_owned(),
            zone: zone.clone(),
            old: place.olds.first().cloned(),
            new: None,
        });
        places.push(place);
    }
    for Volume { id, .. } in surveys.iter().flat_map(|survey| &survey.drafts) {
        log::warn!("{id} is left from a restore that did not finish, and can be deleted");
    }

    let holders = if request.is_dry_run {
        Holders::Tolerated
    } else if request.abandons {
        Holders::Abandoned
    } else {
        Holders::Refused
    };
    let outlook = Outlook {
        moment: choice.source.and_then(|source| source.moment),
        source: choice.name,
        volumes,
    };
    Ok((
        Succession::new(cloud, Kind::Restore(holders), places, &seen, list_lag),
        outlook,
    ))
}

/// With no flag it is this instance's, which `--region` may have left behind.
fn choose_zone(cloud: Cloud<'_>, flag: Option<&str>, surveys: &[Survey<'_>]) -> Result<String> {
    let zone = zone::choose(cloud, flag, &first_tags(&surveys[0], None))?;
    if flag.is_none() && zone::refuse_unknown(cloud, &zone).is_err() {
        let what = format!("this instance's zone, {zone}, is in another region");
        return Err(Error::usage(what).fix("Give --zone"));
    }
    Ok(zone)
}

/// That of the old volumes. One node must be able to attach all of the new ones.
fn usual_zone(cloud: Cloud<'_>, surveys: &[Survey<'_>]) -> Result<String> {
    let mut olds = surveys.iter().filter_map(|survey| survey.olds.first());
    let Some(first) = olds.next() else {
        return choose_zone(cloud, None, surveys);
    };
    if let Some(other) = olds.find(|other| other.zone != first.zone) {
        let what = format!(
            "{} is in {}, and {} in {}",
            first.id, first.zone, other.id, other.zone
        );
        return Err(Error::usage(what).fix("Give --zone"));
    }
    Ok(first.zone.clone())
}

fn place_for(
    survey: &Survey<'_>,
    source: &str,
    snapshot: Option<&Snapshot>,
    zone: &str,
    heir: Option<Volume>,
) -> Result<Place> {
    if heir.is_none() && snapshot.is_none() {
        let what = format!("{source} is gone, and what an earlier run made of it is not in {zone}");
        return Err(Error::new(Exit::NoMatch, what).fix("Drop --zone, or name another set"));
    }
    let subject = &survey.selection.subject;
    let configured = &survey.selection.spec.options;
    let mut request = match survey.olds.first() {
        Some(old) => succession::request_like(old, zone),
        None => NewVolume {
            zone: Some(zone.to_owned()),
            name: None,
            tags: Tags::new(),
            token: String::new(),
            options: configured.clone(),
        },
    };
    request.options.from_volume = None;
    request.options.initialization_rate = configured.initialization_rate;
    if let Some(snapshot) = snapshot {
        request.options.restore(snapshot);
    }
    let extra = configured.extra_tags.iter().cloned();
    request.tags = gather(extra.map(|tag| (tag.key, tag.value.unwrap_or_default())));
    Ok(Place {
        olds: survey.olds.clone(),
        heir,
        request,
        mark: Some(RestoreMark {
            role: RestoreRole::Draft,
            selector: subject.key.clone(),
            source: source.to_owned(),
        }),
        first_tags: first_tags(survey, snapshot),
        selector: if subject.id.is_none() {
            subject.tags.clone()
        } else {
            Vec::new()
        },
    })
}

/// For a volume that replaces none. Another selector's snapshot keeps its tags to itself, or its copy would rival that volume.
fn first_tags(survey: &Survey<'_>, snapshot: Option<&Snapshot>) -> Tags {
    let subject = &survey.selection.subject;
    let mut given = match snapshot.filter(|snapshot| subject.matches(snapshot)) {
        Some(snapshot) => descriptive(&snapshot.tags),
        None => gather(
            subject
                .tags
                .iter()
                .cloned()
                .map(|tag| (tag.key, tag.value.unwrap_or_default())),
        ),
    };
    // A volume that a node creates meanwhile then loses to this one.
    if subject.id.is_none() {
        given.insert(
            CREATE_TAG.into(),
            tags::settled(&fingerprints::purpose(&subject.tags, None)),
        );
    }
    given
}
