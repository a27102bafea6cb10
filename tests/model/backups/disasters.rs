//! What happens to the volumes behind volinit's back.

use std::time::Duration;

use volinit::testing::VolumeId;
use volinit::testing::cloud::{AttachmentState, Volume, VolumeState};

use volinit::testing::tags::RUN_TAG;

use super::TABLES;
use super::judge::tags_of;
use super::story::FIRST_NODE;
use crate::node::LIST_LAG;
use crate::world::{HOME, World};

#[derive(Clone, Copy, Debug)]
pub(super) enum Disaster {
    /// These tables' volumes are deleted.
    Loss(&'static [&'static str]),
    /// They are deleted, and blank ones get their tags.
    Blank(&'static [&'static str]),
    /// They are cloned, and the clones take their tags.
    Clone(&'static [&'static str]),
    /// The first node keeps what it holds.
    NodeStopsAnswering,
    RegionGoes,
}

impl Disaster {
    pub(super) fn any(random: &mut fastrand::Rng) -> Self {
        let tables = [&TABLES[..1], &TABLES[1..], &TABLES, &TABLES][random.usize(..4)];
        match random.u8(..7) {
            ..2 => Self::Loss(tables),
            2 => Self::Blank(tables),
            3 => Self::Clone(tables),
            4 | 5 => Self::NodeStopsAnswering,
            _ => Self::RegionGoes,
        }
    }
}

impl World {
    pub(super) fn suffer(&mut self, now: Duration, disaster: Disaster) {
        log::debug!("{disaster:?}");
        // Nobody hands out the tags while a move or a restore is doing so.
        let is_at_work = self
            .live(now)
            .any(|volume| volume.tags.contains_key(RUN_TAG) && volume.tags.contains_key("app"));
        match disaster {
            Disaster::Blank(_) | Disaster::Clone(_) if is_at_work => {}
            Disaster::Loss(tables) => {
                for (_, old) in self.victims(now, tables) {
                    self.lose(now, &old.id);
                    self.count("volumes lost");
                }
            }
            Disaster::Blank(tables) => {
                for (table, old) in self.victims(now, tables) {
                    self.lose(now, &old.id);
                    self.add(now, &old.zone, tags_of(table), VolumeState::Available);
                    self.count("blanks that took the tags");
                }
            }
            Disaster::Clone(tables) => {
                for (table, old) in self.victims(now, tables) {
                    self.clone_in_place_of(now, table, &old);
                    self.count("clones that took the tags");
                }
            }
            Disaster::NodeStopsAnswering => {
                self.unreachable.insert(FIRST_NODE.into());
                self.count("nodes that stopped answering");
            }
            Disaster::RegionGoes => {
                self.lost_region = Some(HOME);
                self.count("regions lost");
            }
        }
    }

    fn victims(&self, now: Duration, tables: &[&'static str]) -> Vec<(&'static str, Volume)> {
        let mut victims = Vec::new();
        for table in tables {
            if let [volume] = &self.selectable(now, HOME, table)[..] {
                victims.push((*table, (*volume).clone()));
            }
        }
        victims
    }

    fn lose(&mut self, now: Duration, id: &VolumeId) {
        self.forced.insert(id.clone());
        self.data.unmount(now, id);
        self.timeline(id).end(now);
    }

    fn clone_in_place_of(&mut self, now: Duration, table: &str, old: &Volume) {
        let mut files = self.data.on(now, &old.id).cloned();
        if let Some(files) = &mut files {
            files.branch = self.data.next_serial();
        }
        let keys = Vec::from_iter(tags_of(table).into_keys());
        self.remove_tags(now, &old.id, &keys).unwrap();
        // Whoever moves tags by hand must keep nodes off the original while lists still show it.
        if old.is_free() {
            self.timeline(&old.id)
                .hold(now, Some(("i-rescue", AttachmentState::Attached)));
            self.timeline(&old.id).hold(now + LIST_LAG * 2, None);
        }
        let id = self.add(now, &old.zone, tags_of(table), VolumeState::Available);
        self.timeline(&id)
            .amend(now, |clone| clone.source = Some(old.id.to_string()));
        self.data.fill(&id, files);
    }
}
