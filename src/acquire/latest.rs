//! `--from-snapshot` for a volume that `--create` makes: which snapshot, and that its companions get the same moment.

use super::before_create::unless_denied;
use super::search::Search;
use crate::cloud::{Cloud, LATEST, Volume, VolumeOptions};
use crate::config::{Neighbour, VolumeSpec};
use crate::error::{Error, Exit, Result};
use crate::sets::{self, Catalog, Source, Subject, key_of};
use crate::state::sets::{digest, member_key};
use crate::wait::Wait;

/// Returns the first answer that a run on this node has lately proposed for a topic.
pub(crate) type Agree<'a> = &'a dyn Fn(&str, &str) -> String;

/// For a caller that no other run has to agree with.
pub(crate) fn alone(_topic: &str, proposal: &str) -> String {
    proposal.to_owned()
}

/// The spec's options for the volume that `search` has not found, with a snapshot's ID in place of `latest`.
pub(crate) fn options_for(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    agree: Agree<'_>,
) -> Result<Result<VolumeOptions, Wait>> {
    let mut options = spec.options.clone();
    match spec.options.from_snapshot.as_deref() {
        Some(LATEST) => match source_for(cloud, spec, search, agree)? {
            Ok(source) => {
                log::info!("the latest is {}", source.introduction());
                options.restore(&source.snapshots[0]);
            }
            Err(wait) => return Ok(Err(wait)),
        },
        Some(id) if options.size_gib.is_some() => {
            if let Some(snapshot) = unless_denied(cloud.if_possible().describe_snapshot(id))? {
                options.restore(&snapshot);
            }
        }
        _ => {}
    }
    Ok(Ok(options))
}

/// This volume's snapshot is the first.
fn source_for(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    agree: Agree<'_>,
) -> Result<Result<Source, Wait>> {
    let mut subjects = vec![search.subject()];
    let mut companions = Vec::new();
    for table in &spec.companions {
        // It is in no set, so the guards of the mount judge its moment.
        if super::unasked(cloud, &table.selector).is_some() {
            continue;
        }
        let (mut subject, volumes) = Search::everywhere(cloud, &table.selector)?;
        subject
            .volumes
            .extend(volumes.iter().map(|volume| volume.id.clone()));
        subjects.push(subject);
        companions.push((&**table, volumes));
    }
    let catalog = Catalog::fetch(cloud, &subjects)?;
    let scopes = Subject::scopes(&subjects, [spec].into_iter());
    let newest = match sets::latest(&subjects, &scopes, &catalog, &spec.accepted) {
        Err(error) if error.exit == Exit::NoMatch && !companions.is_empty() => {
            let own = sets::latest(&subjects[..1], &scopes, &catalog, &spec.accepted)?;
            let refusal = error
                .with_exit(Exit::Refused)
                .fix("They would not show one moment");
            spec.accepted
                .overrule(refusal.unless_accepted("no-common-set", &[&topic(&subjects)]))?;
            return Ok(Ok(own));
        }
        newest => newest?,
    };
    if companions.is_empty() {
        return Ok(Ok(newest));
    }

    // A newer set may have been completed since the first of them was restored.
    let mut existing = companions.iter().flat_map(|(_, volumes)| volumes);
    let begun = existing.find_map(|volume| restored_from(&catalog, volume));
    let name = begun.map_or_else(|| agree(&topic(&subjects), &newest.name), str::to_owned);
    let whole = catalog.named(&name).filter(|set| set.flaw().is_none());
    let source = match whole.and_then(|set| Source::of_set(set, &subjects).ok()) {
        Some(source) => source,
        None if begun.is_some() => newest,
        None => {
            let reason =
                format!("a companion is restored from {name}, which is not listed as whole");
            return Ok(Err(Wait::new(Exit::Unavailable, reason, "Run it again")));
        }
    };
    for ((table, volumes), snapshot) in companions.iter().zip(&source.snapshots[1..]) {
        refuse_other_moment(&source.name, &snapshot.id, table, volumes)?;
    }
    Ok(Ok(source))
}

fn topic(subjects: &[Subject]) -> String {
    digest(
        subjects
            .iter()
            .map(|subject| subject.key.as_str())
            .collect(),
    )
}

/// The set that the volume was made from, unless a set of its own shows that it has been in use since.
fn restored_from<'c>(catalog: &'c Catalog, volume: &Volume) -> Option<&'c str> {
    let set = catalog.set_with(volume.source.as_ref()?)?;
    let key = member_key(&volume.id);
    let mut members = catalog.sets.iter().flat_map(|set| &set.members);
    members
        .all(|member| key_of(member) != key)
        .then_some(&set.name)
}

/// `snapshot` is what the companion must be made from.
fn refuse_other_moment(
    set: &str,
    snapshot: &str,
    table: &Neighbour,
    volumes: &[Volume],
) -> Result<()> {
    let other = volumes
        .iter()
        .find(|volume| volume.source.as_deref() != Some(snapshot));
    let what = match other {
        Some(volume) => format!(
            "{}, which belongs with it and was not restored from {set}",
            volume.id
        ),
        None if volumes.is_empty() && !table.restores_latest => {
            format!(
                "{}, which belongs with it and does not have from-snapshot = \"latest\"",
                table.name
            )
        }
        None => return Ok(()),
    };
    Err(Error::refused(format!("the latest snapshot would show another moment than {what}"))
        .fix("Restore them all with `volinit restore`, or give the snapshot's ID if they need not fit together"))
}
