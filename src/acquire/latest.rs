//! Which snapshot `--from-snapshot latest` means.

use std::cmp::Reverse;
use std::time::Duration;

use super::search::Search;
use crate::cloud::{Cloud, LATEST, Snapshot, TagFilter, VolumeOptions};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::order::Order;
use crate::state::sets::{SET_TAG, SnapshotSet};
use crate::state::tags::OWN_PREFIX;

/// Snapshots that are this close in time belong to one round of a backup tool.
const ONE_ROUND: Duration = Duration::from_secs(3600);

/// The spec's options for the volume that `search` has not found, with a snapshot's ID in place of `latest`.
pub(crate) fn options_for(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
) -> Result<VolumeOptions> {
    let mut options = spec.options.clone();
    if options.from_snapshot.as_deref() == Some(LATEST) {
        let companions = companions(spec, search);
        let snapshot = latest_snapshot(cloud, &search.tags, &companions)?;
        refuse_mix(cloud, &snapshot, &companions)?;
        options.from_snapshot = Some(snapshot.id);
    }
    Ok(options)
}

/// The tags of the volumes that are restored with this one, with the values that this node has for them.
fn companions(spec: &VolumeSpec, search: &Search<'_>) -> Vec<Vec<TagFilter>> {
    let mut all = Vec::new();
    for selector in &spec.restored_with {
        let of_node = search
            .tags
            .iter()
            .filter(|tag| selector.node_tags.contains(&tag.key));
        all.push(selector.tags.iter().chain(of_node).cloned().collect());
    }
    all
}

/// This account's newest snapshot with these tags that can be restored now. `companions` are the
/// tags of volumes that are restored with it, so a set that has those too beats a newer snapshot.
pub(crate) fn latest_snapshot(
    cloud: Cloud<'_>,
    tags: &[TagFilter],
    companions: &[Vec<TagFilter>],
) -> Result<Snapshot> {
    let mut all = cloud.snapshots(tags)?;
    all.order_by_key(|snapshot| Reverse(snapshot.created));
    let mut sets = Vec::new();
    if all
        .iter()
        .any(|snapshot| snapshot.tags.contains_key(SET_TAG))
    {
        sets = SnapshotSet::among(cloud.snapshots(&[TagFilter::any_value(SET_TAG)])?);
    }
    let mut usable: Vec<&Snapshot> = all
        .iter()
        .filter(|snapshot| obstacle(snapshot, &sets).is_none())
        .collect();
    usable.order_by_key(|snapshot| Reverse(companions_beside(snapshot, &sets, companions)));
    let Some(newest) = usable.first() else {
        let tags: Vec<_> = tags.iter().map(TagFilter::to_string).collect();
        let mut what = format!(
            "this account has no completed snapshot tagged {}",
            tags.join(" and ")
        );
        if let Some(why) = all.first().and_then(|other| obstacle(other, &sets)) {
            what += &format!("; {why}");
        }
        return Err(Error::new(Exit::NoMatch, what)
            .fix("Give a snapshot's ID, or drop --from-snapshot to start with an empty volume"));
    };
    refuse_other_disks(newest, &usable)?;
    if all[0].id != newest.id {
        let why = obstacle(&all[0], &sets).unwrap_or_else(|| {
            format!("{} is in no set with the config's other volumes", all[0].id)
        });
        // The newest that can be restored is what `latest` asks for, so the data is right.
        log::warn!(
            "restoring {}, which is {} old, because the newer {why}. \
             To have the newer one, delete the restored volume and run this again once that is ready",
            newest.id,
            newest.age()
        );
    }
    match set_of(newest, &sets) {
        Some(set) => log::info!(
            "the latest whole set is {}, with {}, which is {} old",
            set.name,
            newest.id,
            newest.age()
        ),
        None => log::info!(
            "the latest snapshot is {}, which is {} old",
            newest.id,
            newest.age()
        ),
    }
    Ok((*newest).clone())
}

/// Refuses to restore one volume of a set beside a companion that shows another moment.
fn refuse_mix(cloud: Cloud<'_>, snapshot: &Snapshot, companions: &[Vec<TagFilter>]) -> Result<()> {
    let Some(name) = snapshot
        .tags
        .get(SET_TAG)
        .filter(|_| !companions.is_empty())
    else {
        return Ok(());
    };
    let members = cloud.snapshots(&[TagFilter::equals(SET_TAG, name)])?;
    for tags in companions {
        let Some(member) = members
            .iter()
            .find(|member| member.id != snapshot.id && TagFilter::all_match(tags, &member.tags))
        else {
            continue;
        };
        for volume in cloud.list(tags)? {
            if volume.is_gone()
                || volume.is_deleted_on_termination()
                || volume.source.as_ref() == Some(&member.id)
            {
                continue;
            }
            let what = format!(
                "{} would show another moment than {}, which belongs with it and was not restored from {name}",
                snapshot.id, volume.id
            );
            return Err(Error::new(Exit::Refused, what).fix(
                "Restore them all with `volinit restore`, or give the snapshot's ID if they need not fit together",
            ));
        }
    }
    Ok(())
}

fn set_of<'a>(snapshot: &Snapshot, sets: &'a [SnapshotSet]) -> Option<&'a SnapshotSet> {
    sets.iter().find(|set| set.contains(&snapshot.id))
}

/// Why the snapshot cannot be the latest, as a clause.
fn obstacle(snapshot: &Snapshot, sets: &[SnapshotSet]) -> Option<String> {
    if !snapshot.is_usable() {
        return Some(snapshot.condition());
    }
    set_of(snapshot, sets)?.flaw()
}

fn companions_beside(
    snapshot: &Snapshot,
    sets: &[SnapshotSet],
    companions: &[Vec<TagFilter>],
) -> usize {
    let Some(set) = set_of(snapshot, sets) else {
        return 0;
    };
    let others = set.members.iter().filter(|member| member.id != snapshot.id);
    let present = companions.iter().filter(|tags| {
        others
            .clone()
            .any(|member| TagFilter::all_match(tags, &member.tags))
    });
    present.count()
}

/// A launch template's tags land on root disks too, and backup tools copy them to their snapshots.
fn refuse_other_disks(newest: &Snapshot, usable: &[&Snapshot]) -> Result<()> {
    if newest.tags.keys().any(|key| key.starts_with(OWN_PREFIX)) {
        return Ok(());
    }
    let rival = usable.iter().find(|other| {
        other.volume_id != newest.volume_id
            && other.size_gib != newest.size_gib
            && is_same_round(newest, other)
    });
    let Some(rival) = rival else { return Ok(()) };
    let what = format!(
        "the latest snapshots are of different disks: {} of {} has {} GiB, and {} of {} has {} GiB",
        newest.id, newest.volume_id, newest.size_gib, rival.id, rival.volume_id, rival.size_gib
    );
    Err(Error::new(Exit::Ambiguous, what)
        .fix("One may be a root disk's. Give a snapshot's ID, or select by a tag that only the data volume has"))
}

fn is_same_round(newer: &Snapshot, older: &Snapshot) -> bool {
    let (Some(newer), Some(older)) = (newer.created, older.created) else {
        return false;
    };
    newer.duration_since(older).is_ok_and(|gap| gap < ONE_ROUND)
}
