//! Makes room for a new set in the account's quotas.
//!
//! Retention deletes only after a success, so a full quota would stop a schedule for good, and leave it
//! with sets that grow older every day.

use super::branch::History;
use super::members::Members;
use super::retention;
use crate::cloud::{Cloud, CloudResult, DESCRIPTION_LAG, Quota, Volume};
use crate::config::Keep;
use crate::error::Result;
use crate::sets::SnapshotSet;
use crate::wait::Polling;

/// A quota that has no room for the new set.
struct Shortage {
    quota: Quota,
    /// In the quota's unit.
    missing: u64,
}

impl Shortage {
    /// A snapshot of an earlier volume has an unknown type, so it counts only in the quotas for all types.
    fn relief_by(&self, set: &SnapshotSet, volumes: &[Volume]) -> u64 {
        let mut relief = 0;
        for snapshot in set.snapshots() {
            let volume = volumes.iter().find(|it| it.id == snapshot.volume_id);
            let volume_type = volume.and_then(|volume| volume.volume_type.as_deref());
            relief += self.quota.share_of(snapshot.size_gib, volume_type);
        }
        relief
    }

    fn can_be_met_by(&self, sets: &[&SnapshotSet], volumes: &[Volume]) -> bool {
        let relief: u64 = sets.iter().map(|set| self.relief_by(set, volumes)).sum();
        relief >= self.missing
    }
}

/// Returns the names of the sets that went. If this fails, the cloud may take the new set all the same.
///
/// Before any goes, `rehearse` must show that nothing on this machine stands in the new set's way.
pub(super) fn make(
    cloud: Cloud<'_>,
    members: &Members<'_>,
    history: &History,
    keep: Keep,
    rehearse: &dyn Fn() -> Result<()>,
) -> Result<Vec<String>> {
    let cloud = cloud.retrying_for(DESCRIPTION_LAG).if_possible();
    let own = history.own_sets(&history.catalog);
    let sets = retention::dispensable(&own, keep, cloud.clock.time_of_day());
    let mut deleted = Vec::new();
    if sets.is_empty() {
        return Ok(deleted);
    }
    let made = match shortages(cloud, &members.volumes()) {
        Ok(short) if !short.is_empty() => {
            rehearse()?;
            delete_enough(cloud, members, short, sets, &mut deleted)
        }
        other => other.map(drop),
    };
    if let Err(error) = made {
        log::info!("cannot make sure that the quotas have room: {error}");
    }
    Ok(deleted)
}

/// It deletes nothing unless that will be enough.
fn delete_enough(
    cloud: Cloud<'_>,
    members: &Members<'_>,
    mut short: Vec<Shortage>,
    mut sets: Vec<&SnapshotSet>,
    deleted: &mut Vec<String>,
) -> CloudResult<()> {
    let volumes = members.volumes();
    let Some(restores) = retention::restores(cloud)? else {
        return Ok(());
    };
    sets.retain(|set| !retention::is_being_restored(set, &restores));

    while let Some(first) = short.first() {
        if !short.iter().all(|it| it.can_be_met_by(&sets, &volumes)) {
            return Ok(());
        }
        let set = sets.remove(0);
        if short.iter().all(|it| it.relief_by(set, &volumes) == 0)
            || !retention::delete(cloud, set, &members.scope())?
        {
            continue;
        }
        log::warn!(
            "deleted {} early, since the quota `{}` of {} has no room for a new set; `volinit check` says what is needed",
            set.name,
            first.quota.name,
            first.quota.limit
        );
        deleted.push(set.name.clone());
        short.retain_mut(|it| {
            it.missing = it.missing.saturating_sub(it.relief_by(set, &volumes));
            it.missing > 0
        });
    }

    // A quota is freed a moment after its snapshot has gone.
    let mut waiter = cloud.within(DESCRIPTION_LAG).waiter(Polling::Command);
    while !shortages(cloud, &volumes)?.is_empty() && waiter.pause() {}
    Ok(())
}

fn shortages(cloud: Cloud<'_>, volumes: &[Volume]) -> CloudResult<Vec<Shortage>> {
    let mut shortages = Vec::new();
    for quota in cloud.call(|provider, deadline| provider.snapshots()?.quotas(deadline))? {
        let shares = volumes
            .iter()
            .map(|volume| quota.share_of(volume.size_gib, volume.volume_type.as_deref()));
        let needed: u64 = shares.sum();
        let missing = quota
            .used
            .saturating_add(needed)
            .saturating_sub(quota.limit);
        if needed > 0 && missing > 0 {
            shortages.push(Shortage { quota, missing });
        }
    }
    Ok(shortages)
}
