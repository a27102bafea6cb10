//! `copy-to`: the same sets in another region.

use super::branch::History;
use super::{lock, retention, taking};
use crate::cloud::{Cloud, Fault, NewCopy, Provider, Snapshot, SnapshotState, TagFilter, Tags};
use crate::config::BackupSettings;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::order::Order;
use crate::sets::{Catalog, SnapshotSet, is_original, key_of};
use crate::state::sets::{Label, MEMBERS_TAG, SET_TAG};
use crate::state::tags::descriptive;
use crate::wait::{Polling, Wait};

const LATER: &str = "A later run finishes the copy";

/// The region that `copy-to` names.
pub(super) struct OtherRegion<'a> {
    home: Cloud<'a>,
    home_name: String,
    provider: Box<dyn Provider>,
    name: &'a str,
    settings: &'a BackupSettings,
    /// The sets that are there.
    catalog: Catalog,
}

impl<'a> OtherRegion<'a> {
    pub(super) fn open(home: Cloud<'a>, settings: &'a BackupSettings) -> Result<Option<Self>> {
        let Some(name) = &settings.copy_to else {
            return Ok(None);
        };
        let provider =
            home.call(|provider, deadline| provider.safekeeping()?.in_region(name, deadline))?;
        let home_name = home.call(|provider, deadline| provider.account()?.region(deadline))?;
        Ok(Some(Self {
            home,
            home_name: home_name.unwrap_or_default(),
            provider,
            name,
            settings,
            catalog: Catalog::default(),
        }))
    }

    fn cloud(&self) -> Cloud<'_> {
        self.home.through(&*self.provider)
    }

    /// Copies and locks the first of `sets`, which is new, and then what earlier runs have left undone.
    pub(super) fn fill(mut self, history: &History, sets: &[&SnapshotSet]) -> Result<Self> {
        let place = format!("copying to {}", self.name);
        self.copy_all(history, sets)
            .map_err(|error| error.at(place))?;
        Ok(self)
    }

    fn copy_all(&mut self, history: &History, sets: &[&SnapshotSet]) -> Result<()> {
        self.catalog = Catalog::fetch_like(self.cloud(), &history.subjects, sets)?;
        for set in self.wanted(history, sets) {
            let copy = self.copy_set(set)?;
            log::info!("{} is in {} too", set.name, self.name);
            lock::set(self.cloud(), &copy, self.settings.lock_days)?;
            self.catalog.put(copy);
        }
        let mut earlier = history.own_sets(&self.catalog);
        earlier.retain(|set| set.rank() < sets[0].rank());
        lock::catch_up(self.cloud(), &earlier, self.settings.lock_days)
    }

    /// The sets that are not whole there, and that retention would not delete again.
    fn wanted<'s>(&self, history: &History, sets: &[&'s SnapshotSet]) -> Vec<&'s SnapshotSet> {
        let mut all = history.own_sets(&self.catalog);
        all.retain(|set| set.flaw().is_none());
        let mut wanted = sets.to_vec();
        wanted.retain(|set| {
            let is_there = all
                .binary_search_by(|copy| set.rank().cmp(&copy.rank()))
                .is_ok();
            set.label.wants_copy
                && !is_there
                && set.flaw().is_none()
                && set.members.iter().all(is_original)
        });
        all.extend(&wanted);
        all.order_by(|one, other| other.rank().cmp(&one.rank()));
        let expired = retention::expired(&all, self.settings.keep, self.home.clock.time_of_day());
        wanted.retain(|set| {
            expired
                .binary_search_by(|gone| set.rank().cmp(&gone.rank()))
                .is_err()
        });
        wanted
    }

    fn copy_set(&self, set: &SnapshotSet) -> Result<SnapshotSet> {
        let begun = self.catalog.named(&set.name);
        let mut snapshots =
            Vec::from_iter(begun.iter().flat_map(|begun| begun.snapshots()).cloned());
        let mut pending = Vec::new();
        for member in &set.members {
            let is_alive = |copy: &Snapshot| {
                key_of(copy) == key_of(member) && copy.state != SnapshotState::Failed
            };
            pending.push(match snapshots.iter().position(is_alive) {
                Some(index) => snapshots.remove(index),
                None => self.start_copy(set, member)?,
            });
        }
        for copy in pending {
            snapshots.push(taking::await_completion(
                self.cloud(),
                copy,
                LATER,
                &|| Ok(()),
            )?);
        }
        Ok(SnapshotSet::among(snapshots).remove(0))
    }

    fn start_copy(&self, set: &SnapshotSet, member: &Snapshot) -> Result<Snapshot> {
        let (cloud, key) = (self.cloud(), key_of(member));
        let label = Label {
            is_own_copy: true,
            member: key.clone(),
            moment: set.created(),
            ..Label::of(&member.tags).unwrap_or_else(|| set.label.clone())
        };
        let mut tags = descriptive(&member.tags);
        tags.extend(
            member
                .tags
                .clone()
                .into_iter()
                .filter(|(key, _)| key == SET_TAG || key == MEMBERS_TAG),
        );
        tags.extend(label.tag());
        let request = NewCopy {
            source: member,
            source_region: &self.home_name,
            tags: &tags,
            kms_key: self.settings.copy_kms_key.as_deref(),
        };
        let is_the_copy =
            |copy: &Snapshot| key_of(copy) == key && copy.state != SnapshotState::Failed;
        let mut waiter = cloud.waiter(Polling::Command);
        loop {
            let error = match cloud
                .at_most_once()
                .call(|provider, deadline| provider.safekeeping()?.copy(&request, deadline))
            {
                Ok(id) => return Ok(just_begun(id, member, tags)),
                Err(error) if error.fault() == Fault::Transient => error,
                Err(error) => return Err(Error::from(error)),
            };
            let found = taking::search(cloud, TagFilter::equals(SET_TAG, &set.name), &|found| {
                found.iter().any(is_the_copy)
            });
            if let Some(copy) = found.into_iter().find(is_the_copy) {
                return Ok(copy);
            }
            waiter.wait(Wait::new(Exit::Cloud, error.summary(), LATER))?;
        }
    }

    pub(super) fn copies_of(&self, name: &str) -> Vec<Snapshot> {
        self.catalog
            .named(name)
            .map(|set| set.members.clone())
            .unwrap_or_default()
    }

    /// `newest` is whole there.
    pub(super) fn prune(&self, history: &History, newest: &SnapshotSet) -> Result<()> {
        let mut sets = history.own_sets(&self.catalog);
        sets.retain(|set| set.rank() <= newest.rank());
        // Only a copy from before the rival shows `latest` that the data has gone on in two places.
        let mut there = self.catalog.sets.iter();
        if let Some(rival) = there.find(|set| set.is_local_rival_of(newest))
            && let Some(index) = sets.iter().position(|set| set.rank() < rival.rank())
        {
            log::warn!(
                "this data was restored in {} and backed up there, as {}, so {} stays there. If the service has moved, stop it here",
                self.name,
                rival.name,
                sets.remove(index).name
            );
        }
        let place = format!(" in {}", self.name);
        let pruned = retention::prune(self.cloud(), &sets, self.settings.keep, &place);
        pruned.map(drop).map_err(|error| error.at(self.name))
    }
}

/// The reply to a copy has nothing but the ID.
fn just_begun(id: String, source: &Snapshot, tags: Tags) -> Snapshot {
    Snapshot {
        id,
        volume_id: VolumeId::new(""),
        state: SnapshotState::Pending,
        status: "being copied".into(),
        progress: None,
        tags,
        ..source.clone()
    }
}
