//! Whether the sets that `[backup]` keeps fit the account's quotas.

use super::access::Access;
use super::findings::{Findings, Topic};
use crate::acquire::Located;
use crate::cloud::{Cloud, CloudResult, Quota, QuotaUnit, Snapshot};
use crate::config::{BackupSettings, Keep, VolumeSpec};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::sets::Catalog;
use crate::state::tags::MoveStage;

/// A volume that each set takes.
pub(super) struct Member {
    size_gib: u64,
    volume_type: Option<String>,
    /// Its ID, and that of the volume that it replaced. Empty if it is still to be created.
    ids: Vec<VolumeId>,
}

impl Member {
    pub(super) fn of(spec: &VolumeSpec, located: &Located) -> Self {
        let Some(volume) = &located.volume else {
            return Self {
                size_gib: spec.options.size_gib.unwrap_or_default(),
                volume_type: spec.options.volume_type.clone(),
                ids: Vec::new(),
            };
        };
        let mut ids = vec![volume.id.clone()];
        if let Some(MoveStage::From(predecessor)) = MoveStage::of(&volume.tags) {
            ids.push(predecessor);
        }
        Self {
            size_gib: volume.size_gib,
            volume_type: volume.volume_type.clone(),
            ids,
        }
    }
}

pub(super) fn check(
    access: &Access<'_>,
    backup: &BackupSettings,
    members: &[Member],
    findings: &mut Findings,
) {
    let takes_sets = backup.schedule.is_some() || backup.keep.is_set();
    if !takes_sets || members.is_empty() || !access.can_list() {
        return;
    }
    match demands(access.cloud(), members) {
        Ok(demands) => {
            for demand in demands {
                findings.judge(Topic::Quota, demand.judge(backup.keep));
            }
        }
        Err(error) => findings.unchecked(
            Topic::Quota,
            format!("whether the sets fit: {}", error.summary()),
        ),
    }
}

fn demands(cloud: Cloud<'_>, members: &[Member]) -> CloudResult<Vec<Demand>> {
    let quotas = cloud.call(|provider, deadline| provider.snapshots()?.quotas(deadline))?;
    if quotas.is_empty() {
        return Ok(Vec::new());
    }
    let ids = Vec::from_iter(members.iter().flat_map(|member| member.ids.clone()));
    let mut sets = Catalog::sets_of(cloud, &ids)?;
    sets.retain(|set| set.label.may_expire);
    let rotating = Vec::from_iter(sets.into_iter().flat_map(|set| set.members));
    let all = quotas
        .into_iter()
        .map(|quota| Demand::on(quota, members, &rotating));
    Ok(all.filter(|demand| demand.each_set > 0).collect())
}

/// What the sets ask of one quota, in its unit.
struct Demand {
    quota: Quota,
    each_set: u64,
    /// Taken by the sets that the retention will delete in their turn.
    rotating: u64,
    /// Taken by everything else, or about to be.
    other: u64,
}

impl Demand {
    fn on(quota: Quota, members: &[Member], snapshots: &[Snapshot]) -> Self {
        let (mut each_set, mut rotating, mut uncreated) = (0, 0, 0);
        for member in members {
            let weight = |size_gib| quota.share_of(size_gib, member.volume_type.as_deref());
            each_set += weight(member.size_gib);
            for snapshot in snapshots {
                if member.ids.contains(&snapshot.volume_id) {
                    rotating += weight(snapshot.size_gib);
                }
            }
            if member.ids.is_empty() && quota.unit == QuotaUnit::Gib {
                uncreated += weight(member.size_gib);
            }
        }
        Self {
            other: quota.used.saturating_sub(rotating) + uncreated,
            quota,
            each_set,
            rotating,
        }
    }

    /// Without room for one set more than it keeps, a run has to delete one early.
    fn judge(&self, keep: Keep) -> Result<String> {
        let Self {
            quota,
            each_set,
            rotating,
            other,
        } = self;
        let Quota { name, limit, .. } = quota;
        let failure = |what: String| Error::new(Exit::Cloud, what);
        if !keep.is_set() {
            let room = limit.saturating_sub(other + rotating) / each_set;
            let what = format!(
                "the schedule deletes no set, and the quota `{name}` of {limit} has room for {room} more"
            );
            return Err(failure(what).fix("Set keep in [backup]"));
        }
        let sets = most_sets(keep);
        let kept = sets.saturating_mul(*each_set);
        let needed = kept.saturating_add(each_set + other);
        let sum = format!(
            "the quota `{name}` is {limit}, and {needed} are needed: {kept} for keeping up to {sets}, {each_set} for the next, and {other} for all else"
        );
        if needed > *limit {
            return Err(failure(sum).fix(format!("Have it raised to {needed}, or keep fewer sets")));
        }
        Ok(sum)
    }
}

/// The newest set counts in every tier, and each other may count in only one.
fn most_sets(keep: Keep) -> u64 {
    let tiers = [keep.last, keep.daily, keep.weekly, keep.monthly];
    let older = tiers.map(|count| count.saturating_sub(1) as u64);
    older.into_iter().fold(1, u64::saturating_add)
}
