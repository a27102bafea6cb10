//! What `--from-snapshot` stands for in a restore.

use std::collections::BTreeSet;

use super::descent::subject_of;
use super::survey::{self, Survey};
use crate::cloud::{Cloud, LATEST, Snapshot};
use crate::error::{Error, Exit, Result};
use crate::order::gather;
use crate::sets::{self, Catalog, SnapshotSet, Source, Subject, is_original};
use crate::state::sets::is_name;

const SEE_THE_LIST: &str = "Choose one from `volinit snapshot list`";

/// The source, with what there is of it.
pub(super) struct Choice {
    pub name: String,
    /// `None` if it has been deleted, and an earlier run has made all that is needed of it.
    pub source: Option<Source>,
}

/// `latest` finishes an `unfinished` restore of the same volumes, if that can be done. Any other source replaces it.
pub(super) fn choose(
    cloud: Cloud<'_>,
    surveys: &[Survey<'_>],
    asked: &str,
    unfinished: Option<&str>,
    zone: Option<&str>,
) -> Result<Choice> {
    let mut subjects = Vec::new();
    for survey in surveys {
        subjects.push(subject_of(cloud, &survey.selection, &survey.olds)?);
    }
    let was_of_all = |name: &str| surveys.iter().all(|survey| survey.has_mark_of(name));
    if let Some(name) =
        unfinished.filter(|name| asked == *name || (asked == LATEST && was_of_all(name)))
    {
        let zone = zone.map(str::to_owned).or(survey::zone_of(surveys, name));
        let is_made = surveys.iter().all(|survey| {
            survey
                .made_from(name)
                .any(|made| Some(&made.zone) == zone.as_ref())
        });
        let source = match named(cloud, &subjects, name) {
            Err(error) if error.exit == Exit::Cloud => return Err(error),
            source => source.ok(),
        };
        if source.is_some() || is_made {
            if asked == LATEST {
                log::warn!(
                    "finishing an earlier restore of {name}; run this again if a newer set is wanted"
                );
            }
            return Ok(Choice {
                name: name.to_owned(),
                source,
            });
        }
    }
    let source = if asked == LATEST {
        let specs = surveys.iter().map(|survey| survey.selection.spec);
        let scopes = Subject::scopes(&subjects, specs);
        let accepted = &surveys[0].selection.spec.accepted;
        sets::latest(
            &subjects,
            &scopes,
            &Catalog::fetch(cloud, &subjects)?,
            accepted,
        )?
    } else {
        named(cloud, &subjects, asked)?
    };
    Ok(Choice {
        name: source.name.clone(),
        source: Some(source),
    })
}

fn named(cloud: Cloud<'_>, subjects: &[Subject], name: &str) -> Result<Source> {
    let no_such = || Error::new(Exit::NoMatch, format!("there is no {name}")).fix(SEE_THE_LIST);
    if !is_name(name) {
        return single(
            cloud.describe_snapshot(name)?.ok_or_else(no_such)?,
            subjects,
        );
    }
    let set = SnapshotSet::fetch(cloud, name)?.ok_or_else(no_such)?;
    if let Some(flaw) = set.flaw() {
        return Err(Error::refused(flaw).fix(SEE_THE_LIST));
    }
    if let Ok(source) = Source::of_set(&set, subjects) {
        return Ok(source);
    }
    // It may be from before the selector changed. Then later sets say which its volumes were.
    let (catalog, mut subjects) = (Catalog::fetch(cloud, subjects)?, subjects.to_vec());
    for subject in &mut subjects {
        let members = catalog.sets.iter().filter_map(|set| subject.member_of(set));
        let own = members.filter(|member| subject.owns(member) && is_original(member));
        let ids: BTreeSet<_> = gather(own.map(|member| member.volume_id.clone()));
        subject.volumes.extend(ids);
    }
    Source::of_set(&set, &subjects).map_err(|subject| {
        if set.members.iter().any(|member| subject.matches(member)) {
            let what = format!(
                "{} does not match just one snapshot of {name}",
                subject.wanted
            );
            return Error::new(Exit::Ambiguous, what).fix("Give each volume a tag of its own");
        }
        Error::new(
            Exit::NoMatch,
            format!("{name} has no snapshot for {}", subject.wanted),
        )
        .fix(SEE_THE_LIST)
    })
}

fn single(snapshot: Snapshot, subjects: &[Subject]) -> Result<Source> {
    let [subject] = subjects else {
        return Err(Error::usage("one snapshot restores one volume").fix("Give its NAME, or a set"));
    };
    if !snapshot.is_usable() {
        return Err(Error::refused(snapshot.condition()).fix(SEE_THE_LIST));
    }
    if !subject.matches(&snapshot) {
        log::warn!(
            "{} is of {}, and does not match {}",
            snapshot.id,
            snapshot.volume_id,
            subject.wanted
        );
    }
    Ok(Source::of_snapshot(snapshot))
}

/// Whether a set or a snapshot can be restored.
pub(super) fn exists(cloud: Cloud<'_>, name: &str) -> Result<bool> {
    if is_name(name) {
        return Ok(SnapshotSet::fetch(cloud, name)?.is_some_and(|set| set.flaw().is_none()));
    }
    Ok(cloud.describe_snapshot(name)?.is_some())
}
