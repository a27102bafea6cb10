//! The invariants of backups, judged by what the volumes and the snapshots really hold.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use volinit::testing::VolumeId;
use volinit::testing::backup::sets::{SEAL_TAG, SET_TAG};
use volinit::testing::backup::{Moved, Outlook};
use volinit::testing::cloud::{Snapshot, Tags, Volume};
use volinit::testing::tags::{MoveStage, is_pending, is_unused, is_void, put_back};

use super::TABLES;
use super::story::TIMEOUT;
use crate::data::Moment;
use crate::snapshots::Stored;
use crate::world::{HOME, World, region_of};

/// A sealed set that has a complete snapshot of each volume.
pub(super) struct WholeSet {
    pub name: String,
    pub members: [String; 2],
    /// `None` unless the service could start on it.
    pub moment: Option<Moment>,
    branches: [Option<u32>; 2],
    taken_at: Duration,
}

pub(super) fn tags_of(table: &str) -> Tags {
    Tags::from([("app".into(), "db".into()), ("role".into(), table.into())])
}

fn has_tags(volume: &Volume, table: &str) -> bool {
    let is = |key: &str, value: &str| volume.tags.get(key).is_some_and(|own| own == value);
    is("app", "db") && is("role", table) && !volume.is_gone() && !is_void(&volume.tags)
}

impl WholeSet {
    fn of(name: &str, snapshots: &[(&Snapshot, &Stored)]) -> Option<Self> {
        let [data, wal] = TABLES.map(|table| {
            snapshots.iter().find(|(snapshot, _)| {
                snapshot.is_usable()
                    && put_back(&snapshot.tags)
                        .get("role")
                        .is_some_and(|role| role == table)
            })
        });
        let members = [data?, wal?];
        members
            .iter()
            .find(|(snapshot, _)| snapshot.tags.contains_key(SEAL_TAG))?;
        let files = members.map(|(_, stored)| stored.files.as_ref());
        let [moment, other] = files.map(|files| Some(files?.moment));
        Some(Self {
            name: name.into(),
            members: members.map(|(snapshot, _)| snapshot.id.clone()),
            moment: moment.filter(|_| moment == other),
            branches: files.map(|files| Some(files?.branch)),
            taken_at: members[0].1.taken_at.min(members[1].1.taken_at),
        })
    }
}

impl World {
    /// The newest is first.
    pub(super) fn whole_sets(&self, now: Duration, region: &str) -> Vec<WholeSet> {
        let mut by_name = BTreeMap::<&str, Vec<_>>::new();
        for stored in self.snapshots.values().filter(|one| one.region == region) {
            if let Some(snapshot) = stored.at(now)
                && let Some(name) = snapshot.tags.get(SET_TAG)
            {
                by_name.entry(name).or_default().push((snapshot, stored));
            }
        }
        let mut sets = Vec::from_iter(
            by_name
                .iter()
                .filter_map(|(name, members)| WholeSet::of(name, members)),
        );
        sets.sort_by_key(|set| std::cmp::Reverse(set.taken_at));
        sets
    }

    /// Whether no set, even one that has been deleted, has had a stand-in beside a real volume.
    pub(super) fn has_only_taken_sound_sets(&self) -> bool {
        !["blanks that took the tags", "clones that took the tags"]
            .iter()
            .any(|event| self.events.contains_key(event))
    }

    /// The volumes that have a table's tags, and that no later run has made void.
    pub(super) fn selectable(&self, time: Duration, region: &str, table: &str) -> Vec<&Volume> {
        self.live(time)
            .filter(|volume| region_of(&volume.zone) == region && has_tags(volume, table))
            .collect()
    }

    /// The newest whole set of a lineage is never deleted.
    pub fn judge_deletion(&mut self, now: Duration, id: &str) {
        let region = self.snapshots[id].region;
        let sets = self.whole_sets(now, region);
        let Some(set) = sets
            .iter()
            .find(|set| set.members.iter().any(|member| member == id))
        else {
            return;
        };
        self.count(if region == HOME {
            "sets pruned"
        } else {
            "sets pruned abroad"
        });
        // A person may delete the run's own new set while it prunes.
        let lately = self
            .deleted_by_hand
            .iter()
            .filter(|time| now < **time + TIMEOUT / 4);
        let earlier = Vec::from_iter(
            lately.flat_map(|time| self.whole_sets(*time - Duration::from_nanos(1), region)),
        );
        let is_newer = |other: &WholeSet| {
            other.taken_at > set.taken_at
                && self.data.are_joined(other.branches, set.branches)
                && other.moment.is_some()
        };
        if set.moment.is_some() && !sets.iter().chain(&earlier).any(is_newer) {
            self.violate(format!(
                "{} was deleted, the newest whole set of its lineage in {region}",
                set.name
            ));
        }
    }

    /// No service starts on two moments, on data that was given up, or beside another.
    pub(super) fn judge_start(&mut self, now: Duration, ids: &[VolumeId; 2]) {
        log::debug!("the service starts on {ids:?}");
        self.count("services started");
        let [one, other] = ids
            .each_ref()
            .map(|id| self.data.on(now, id).unwrap().moment);
        if one != other {
            self.violate(format!(
                "the service started on two moments, of {ids:?}: {one:?} and {other:?}"
            ));
        }
        if let Some(id) = ids.iter().find(|id| self.data.replaced.contains(id)) {
            self.violate(format!(
                "the service started on {id}, which had been replaced"
            ));
        }
    }

    /// A selector never ends with two live volumes. One that has yet to win a race, or a restore, is not live.
    pub(super) fn judge_selectors(&mut self, now: Duration, region: &str) {
        for table in TABLES {
            let mut live = self.selectable(now, region, table);
            live.retain(|volume| {
                self.used.contains(&volume.id)
                    || !(is_pending(&volume.tags) || is_unused(&volume.tags))
            });
            if let [one, other, ..] = live[..] {
                self.violate(format!(
                    "{table} ended with two live volumes, {} and {}",
                    one.id, other.id
                ));
            }
        }
    }

    /// Whether the volume had the table's tags at some time in `span`.
    fn was_selectable(&self, span: &Range<Duration>, id: &VolumeId, table: &str) -> bool {
        let states = self.volumes[id].since(span.start).iter();
        states
            .take_while(|(since, _)| *since <= span.end)
            .any(|(_, volume)| has_tags(volume, table))
    }

    /// A restore that exits 0 has put the set's moment in place while it ran, and has left no service on the old data.
    pub(super) fn judge_restore(
        &mut self,
        run: Range<Duration>,
        outlook: &Outlook,
        abandons: bool,
    ) {
        for (restored, table) in outlook.volumes.iter().zip(TABLES) {
            let id = &restored.new.as_ref().unwrap().id;
            let snapshot = &self.snapshots[&restored.snapshot];
            let is_of_the_set =
                snapshot.at(snapshot.made_at).unwrap().tags.get(SET_TAG) == Some(&outlook.source);
            let moment = snapshot.files.as_ref().map(|files| &files.moment);
            let is_as_taken = self.data.first_moments.get(id) == moment
                && self
                    .data
                    .first_writes
                    .get(id)
                    .is_none_or(|time| *time >= run.start);
            if !is_of_the_set || !is_as_taken {
                self.violate(format!(
                    "a restore exited 0, but {id} does not show {}",
                    outlook.source
                ));
            }
            if !self.was_selectable(&run, id, table) {
                self.violate(format!("a restore exited 0, but {id} did not get the tags"));
            }
            if let Some(old) = &restored.old {
                self.data.replaced.insert(old.id.clone());
                if !abandons && self.data.served().any(|served| *served == old.id) {
                    self.violate(format!(
                        "a restore exited 0, but the service runs on the old {}",
                        old.id
                    ));
                }
            }
        }
    }

    /// A move that exits 0 has lost no write.
    pub(super) fn judge_move(&mut self, run: Range<Duration>, moved: &Moved) {
        let (source, id) = (&moved.source, &moved.volume.id);
        if source == id {
            let stage = self.volumes[id]
                .at(run.start)
                .and_then(|volume| MoveStage::of(&volume.tags));
            if stage.is_some_and(|stage| stage.is_leaving()) {
                self.count("moves called off");
            }
            return;
        }
        self.count("moves");
        self.data.replaced.insert(source.clone());
        let last = self.data.on(run.end, source).map(|files| files.moment);
        if last.unwrap_or_default() != self.data.first_moments.get(id).copied().unwrap_or_default()
        {
            self.violate(format!(
                "a move exited 0, but {id} lacks the last write to {source}"
            ));
        }
    }

    /// The node has started on the very volumes that the restore made.
    pub(super) fn judge_recovery(&mut self, now: Duration, instance: &str, outlook: &Outlook) {
        for (restored, table) in outlook.volumes.iter().zip(TABLES) {
            let id = &restored.new.as_ref().unwrap().id;
            if self.data.mounts.get(&(instance.into(), table.into())) != Some(id)
                || self.data.first_writes[id] != now
            {
                self.violate(format!(
                    "after the last restore, the service did not start afresh on {id}"
                ));
            }
        }
    }
}
