//! Companions that are up together learn of each other, so that any one can later speak for the rest.

use std::path::PathBuf;
use std::sync::Arc;

use super::company::Company;
use super::inquiry::forgotten;
use super::scene::is_among;
use super::testimony::Testimony;
use super::{files, layout, lineage};
use crate::config::{Neighbour, VolumeSpec};
use crate::state::locks;
use crate::state::record::Record;
use crate::state::showing::{Role, Showing};
use crate::state::stamp::Stamp;

/// Enough of a companion's past to know its last volumes again.
const MOST_REPLACED: usize = 2;

/// More than a stamp has room for.
const MOST_COMPANIONS: usize = 24;

/// A volume that is up.
struct Member<'a> {
    table: &'a Neighbour,
    testimony: Arc<Testimony>,
    /// What it shows, in the place of all that its companions remember there.
    showing: Showing,
}

impl Company<'_> {
    /// Brings up to date the stamp of each volume of `specs` that is up, and those of their companions.
    /// A stamp that is left behind costs a witness and refuses nothing, so a failure is only a warning.
    pub(crate) fn share_ledger(&self, specs: &[VolumeSpec]) {
        let Some(spec) = specs.iter().find(|spec| !spec.companions.is_empty()) else {
            return;
        };
        let tables = Vec::from_iter(spec.table.iter().chain(&spec.neighbours).cloned());
        let members = self.members(specs, &tables);
        // A companion's run may have recorded its mount since this one began.
        self.context.ledger.refresh();
        let mut lessons = Vec::new();
        for member in members.iter().filter(|member| member.is_known()) {
            let stamp = &member.testimony.stamp;
            let is_behind = self.informed(member, stamp.clone(), &members, &tables) != *stamp;
            let record = self.confirmed(member, &members, &tables);
            if is_behind || record.is_some() {
                lessons.push((member, is_behind, record));
            }
        }
        if lessons.is_empty() || self.is_at_odds(&members, &tables, spec) {
            return;
        }
        let _lock = locks::take_turn("stamps", self.context.site().deadline);
        self.context.ledger.refresh();
        let teach = |member: &Member<'_>| {
            self.look_into(&member.testimony, &mut |inside| {
                if let Ok(stamp) = Stamp::read(inside)
                    && let Err(cause) = self
                        .informed(member, stamp, &members, &tables)
                        .write(inside)
                {
                    log::warn!(
                        "cannot stamp {} with its companions: {cause}",
                        member.testimony.name()
                    );
                }
            });
        };
        // Each write waits for a flush.
        std::thread::scope(|scope| {
            for (member, is_behind, record) in &lessons {
                if *is_behind {
                    scope.spawn(|| teach(member));
                }
                if let Some(record) = record {
                    scope.spawn(|| self.context.ledger.save(record));
                }
            }
        });
    }

    /// The volumes of `specs` and their companions, as far as they are up.
    fn members<'t>(&self, specs: &[VolumeSpec], tables: &'t [Arc<Neighbour>]) -> Vec<Member<'t>> {
        let mut members = Vec::new();
        for table in tables {
            let is_concerned = specs
                .iter()
                .filter_map(|spec| spec.table.as_deref())
                .any(|own| own.name == table.name || own.is_companion_of(table));
            if is_concerned && let Some(testimony) = self.testimony_if_up(table) {
                members.push(Member {
                    table,
                    showing: testimony.now.clone(),
                    testimony,
                });
            }
        }
        let testimonies = Vec::from_iter(members.iter().map(|member| member.testimony.clone()));
        for member in &mut members {
            for memory in testimonies.iter().flat_map(|other| other.memories()) {
                if memory.has_path(member.showing.mount_point()) {
                    member.showing.succeed(memory);
                }
            }
        }
        members
    }

    /// The member's record, if it has yet to learn that all companions are up, or whose place the volume has taken.
    fn confirmed(
        &self,
        member: &Member<'_>,
        members: &[Member<'_>],
        tables: &[Arc<Neighbour>],
    ) -> Option<Record> {
        let records = self.context.ledger.records(None);
        let mut of_volume = records.of_volume(member.showing.volume.as_ref()?);
        let found =
            of_volume.find(|record| record.mount_points.first() == member.table.mount.as_ref())?;
        let mut record = found.clone();
        record.is_tentative &= !member.has_met_all(members, tables);
        let showing = record.ledger.as_mut()?.first_mut()?;
        showing.arrival.take_if(|_| !record.is_tentative);
        showing.generation = member.showing.generation;
        showing.replaces.clone_from(&member.showing.replaces);
        Some(record).filter(|record| record != found)
    }

    /// A volume that was refused stays mounted if it was so before, and must not be vouched for.
    fn is_at_odds(
        &self,
        members: &[Member<'_>],
        tables: &[Arc<Neighbour>],
        spec: &VolumeSpec,
    ) -> bool {
        let served = self.paths_of(tables);
        members.iter().any(|one| {
            one.companions_among(members).any(|other| {
                let (one, other) = (&*one.testimony, &*other.testimony);
                let contradictions = lineage::between(one, other, &|path| is_among(path, &served));
                let mut changes = Vec::new();
                if !spec.disk.new_layout {
                    changes = forgotten(one, other, &served, &|see| self.look_into(other, see));
                }
                let mut refusals = contradictions
                    .iter()
                    .filter_map(lineage::Contradiction::refusal)
                    .chain(lineage::moments(one, other))
                    .chain(
                        changes
                            .iter()
                            .filter_map(|change| layout::loss(other, change)),
                    )
                    .chain(files::left_behind(one, other));
                refusals.any(|refusal| !spec.accepted.covers(&refusal))
            })
        })
    }

    /// `stamp`, which is the member's, with what it has yet to learn.
    fn informed(
        &self,
        member: &Member<'_>,
        mut stamp: Stamp,
        members: &[Member<'_>],
        tables: &[Arc<Neighbour>],
    ) -> Stamp {
        let now = &member.testimony.now;
        let mut own = stamp.own.iter_mut();
        let own = own.find(|own| self.resolve(own.mount_point()) == now.mount_point());
        let Some(own) = own.filter(|own| own.volume == now.volume) else {
            return stamp;
        };
        let present = Vec::from_iter(member.companions_among(members));
        own.generation = member.showing.generation;
        own.replaces.clone_from(&member.showing.replaces);
        if member.has_met_all(members, tables) {
            own.arrival = None;
            if let Some(copied) = &mut stamp.copied {
                copied.awaited.clear();
            }
        }

        let known = Vec::from_iter(present.into_iter().filter(|other| other.is_known()));
        stamp.companions.retain(|memory| {
            let at = self.resolve(memory.mount_point());
            !known.iter().any(|other| {
                other.testimony.now.has_path(&at) || memory.role.is_table(&other.table.name)
            })
        });
        // Where not all have room, each starts after itself, so that every one is remembered by some.
        let (before, after): (Vec<_>, Vec<_>) = known
            .into_iter()
            .partition(|other| other.table.name < member.table.name);
        stamp.companions.splice(
            0..0,
            after
                .into_iter()
                .chain(before)
                .take(MOST_COMPANIONS)
                .map(Member::as_companion),
        );
        stamp.fitted(member.testimony.stamp_room)
    }
}

impl Member<'_> {
    fn companions_among<'m>(&self, members: &'m [Self]) -> impl Iterator<Item = &'m Self> {
        members
            .iter()
            .filter(|other| self.table.is_companion_of(other.table))
    }

    fn has_met_all(&self, members: &[Self], tables: &[Arc<Neighbour>]) -> bool {
        let expected = tables
            .iter()
            .filter(|table| self.table.is_companion_of(table));
        // The stamp of an earlier release does not say which volume it is on, so it is yet to be met.
        let met = self
            .companions_among(members)
            .filter(|other| other.showing.role != Role::Unknown);
        met.count() == expected.count()
    }

    /// Whether it has been judged as its table's volume.
    fn is_known(&self) -> bool {
        matches!(self.testimony.now.role, Role::Table(..))
    }

    fn as_companion(&self) -> Showing {
        let now = &self.showing;
        let directories = now.paths.iter().map(|(_, shows)| shows.clone());
        let paths: Vec<(PathBuf, PathBuf)> =
            self.table.paths.iter().cloned().zip(directories).collect();
        Showing {
            paths,
            replaces: now.replaces.iter().take(MOST_REPLACED).cloned().collect(),
            arrival: None,
            ..now.clone()
        }
    }
}
