//! What the ledger is to say of a volume that the guards have passed.

use std::path::Path;
use std::sync::Arc;

use super::Inquiry;
use crate::disk::{Inside, copy};
use crate::error::Result;
use crate::guards::lineage;
use crate::guards::scene::{Content, is_among};
use crate::guards::testimony::Testimony;
use crate::state::record::{Record, this_machine};
use crate::state::showing::{Role, Showing};
use crate::state::stamp::{CopySource, CopyState, Stamp, UnfinishedCopy};

/// How many earlier mount points a record keeps.
const MOST_EARLIER_MOUNTS: usize = 8;

impl Inquiry<'_> {
    /// The stamp as it was found.
    pub(crate) fn stamp(&self) -> Stamp {
        let stamp = self
            .scene
            .content
            .as_ref()
            .map(|content| &content.own.stamp);
        stamp.cloned().unwrap_or_default()
    }

    /// The stamp for a copy that is about to begin.
    pub(crate) fn stamp_for_copy(&self) -> Result<Stamp> {
        let sources = self.scene.sources();
        let mut originals = Vec::new();
        for place in &sources {
            originals.push((
                self.company.resolve(&place.configured),
                copy::originals_at(&place.target)?,
            ));
        }
        let content = self.scene.content.iter();
        let awaited = content.flat_map(|content| content.own.awaited.clone());
        let mut stamp = self.stamp();
        stamp.copy = Some(UnfinishedCopy {
            state: CopyState::Started,
            from: sources
                .iter()
                .map(|place| place.configured.clone())
                .collect(),
        });
        stamp.copied = Some(CopySource {
            instance: self.scene.instance.clone(),
            machine: this_machine(),
            originals,
            awaited: awaited.collect(),
        });
        Ok(stamp)
    }

    /// The stamp once the volume shows as planned. Its first entry is this mount.
    pub(crate) fn next_stamp(&self) -> Stamp {
        let mut stamp = self.stamp();
        let Some(content) = &self.scene.content else {
            return stamp;
        };
        let mut showing = self.next_showing(content);
        let mount_point = content.own.now.mount_point();
        let overruled = lineage::against_companions(&self.scene);
        for (index, mut earlier) in std::mem::take(&mut stamp.own).into_iter().enumerate() {
            let at = self.company.resolve(earlier.mount_point());
            let is_given_up = content.changes.iter().any(|change| change.entry == index)
                || overruled.iter().any(|one| one.memory.mount_point() == at);
            if at == mount_point {
                // Flags that stand in for a table do not make a look of its mount.
                if showing.role == Role::Look && self.scene.spec.table.is_none() {
                    showing.role = earlier.role;
                }
            } else if !is_given_up {
                if content.is_for_service && earlier.role == Role::Unknown {
                    earlier.role = Role::Look;
                }
                earlier.lineage.clone_from(&showing.lineage);
                stamp.own.push(earlier);
            }
        }
        stamp
            .companions
            .retain(|memory| !content.own.answers_for(memory) || self.is_still_companion(memory));
        if stamp.companions.is_empty() && self.scene.spec.companions.is_empty() {
            showing.arrival = None;
        }
        stamp.own.insert(0, showing);

        // Originals that have changed were accepted as they are now.
        for (path, noted) in stamp
            .copied
            .iter_mut()
            .flat_map(|copied| &mut copied.originals)
        {
            if let Some((_, now)) = content.copy.changed.iter().find(|(at, _)| at == path) {
                *noted = *now;
            }
        }
        stamp
    }

    fn next_showing(&self, content: &Content) -> Showing {
        let mut showing = content.own.now.clone();
        for overruled in lineage::against_own(&self.scene) {
            showing.succeed(overruled.memory);
        }
        let recorded = content.recorded.iter().filter(|one| !one.is_tentative);
        let (now, is_served) = (&content.own.now, |at: &Path| self.scene.machine.serves(at));
        for earlier in recorded.map(|one| &one.showing) {
            let is_in_its_place = earlier.has_path(now.mount_point())
                || (content.is_for_service
                    && lineage::nested_path(earlier, now, &is_served).is_some());
            if earlier.lineage == showing.lineage && is_in_its_place {
                showing.succeed(earlier);
            }
        }
        for ((at, _), point) in showing
            .paths
            .iter_mut()
            .zip(&self.scene.machine.mount_points)
        {
            at.clone_from(&point.place.configured);
        }
        showing.owner = self.scene.next_owner();
        showing
    }

    fn is_still_companion(&self, memory: &Showing) -> bool {
        let companions = &self.scene.spec.companions;
        companions
            .iter()
            .any(|table| memory.role.is_table(&table.name))
            || self
                .company
                .paths_of(companions)
                .contains(&self.company.resolve(memory.mount_point()))
    }

    /// Puts the mount into the node's record.
    pub(crate) fn enter(&self, mut showing: Showing, record: &mut Record) {
        let companions = &self.scene.spec.companions;
        let earlier = self.company.context.ledger.get(&record.key());
        let was_confirmed = earlier
            .as_ref()
            .is_some_and(|earlier| earlier.volume == record.volume && !earlier.is_tentative);
        record.is_tentative = !was_confirmed
            && companions
                .iter()
                .any(|table| self.company.testimony_if_up(table).is_none());
        record.mount_points = showing.ats().map(Path::to_owned).collect();
        record.companions = companions
            .iter()
            .filter_map(|table| table.mount.clone())
            .collect();

        // The selector may have served another path, which a look or another table leaves remembered.
        let mut ledger = earlier
            .and_then(|earlier| earlier.ledger.clone())
            .unwrap_or_default();
        ledger.retain(|earlier| {
            let at = self.company.resolve(earlier.mount_point());
            (showing.role == Role::Look || is_among(&at, &self.scene.machine.neighbours))
                && earlier.ats().all(|at| !showing.has_path(at))
        });
        ledger.truncate(MOST_EARLIER_MOUNTS);
        // Nothing relies on the path of a look at a volume that a table has elsewhere.
        let mut served = self
            .scene
            .content
            .iter()
            .flat_map(|content| &content.own.served);
        if showing.role != Role::Look || served.all(|served| served.role == Role::Unknown) {
            showing.arrival.take_if(|_| !record.is_tentative);
            ledger.insert(0, showing);
        }
        record.ledger = Some(ledger);
    }

    /// Tells the companions what the volume's stamp says now.
    pub(crate) fn announce(&mut self, stamp: Stamp, inside: &Inside) {
        // The disk may be detached before the run ends, which an open device would hinder.
        self.stack = None;
        if let Some(content) = &self.scene.content
            && !self.scene.spec.companions.is_empty()
            && stamp != content.own.stamp
        {
            let now = self.company.resolve_all(&stamp.own[..1]).remove(0);
            let mut testimony = Testimony::new(now, stamp, inside, self.company);
            testimony.last_write = content.own.last_write.clone();
            self.company.speak(self.scene.spec, Arc::new(testimony));
        }
    }
}
