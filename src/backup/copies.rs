//! `copy-to`: the same sets in another region.

use super::branch::History;
use super::{lock, retention, taking};
use crate::cloud::{
    Cloud, CloudError, DESCRIPTION_LAG, Fault, NewCopy, Provider, Snapshot, SnapshotOrigin,
    SnapshotState, TagFilter, Tags,
};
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
        // The set is taken by now, so even a wrong name is not a mere error of usage.
        let provider = home
            .call(|provider, deadline| provider.safekeeping()?.in_region(name, deadline))
            .map_err(|error| Error::from(error).with_exit(Exit::Cloud))?;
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
        // A lock that is refused must not cost the copy.
        let mut locked = Ok(());
        for set in self.wanted(history, sets) {
            let copies = self.start_copies(set)?;
            // They are locked at once, since this run may end before they are complete.
            locked = locked.and_then(|()| {
                lock::snapshots(self.cloud(), set, &copies, self.settings.lock_days)
            });
            self.await_copies(set, copies)
                .inspect_err(|_| lock::mention(&locked))?;
        }
        locked?;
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

    /// One for each member. Those that an earlier run has begun are not begun again.
    fn start_copies(&self, set: &SnapshotSet) -> Result<Vec<Snapshot>> {
        let begun = self.catalog.named(&set.name);
        let mut copies = Vec::new();
        for member in &set.members {
            let mut known = begun.iter().flat_map(|begun| begun.snapshots());
            copies.push(match known.find(|copy| is_live_copy(copy, member)) {
                Some(copy) => copy.clone(),
                None => self.start_copy(set, member)?,
            });
        }
        Ok(copies)
    }

    fn start_copy(&self, set: &SnapshotSet, member: &Snapshot) -> Result<Snapshot> {
        let tags = tags_of_copy(set, member);
        let request = NewCopy {
            source: member,
            source_region: &self.home_name,
            tags: &tags,
            kms_key: self.settings.copy_kms_key.as_deref(),
        };
        let sender = self.cloud().at_most_once();
        loop {
            let error = match sender
                .call(|provider, deadline| provider.safekeeping()?.copy(&request, deadline))
            {
                Ok(id) => return Ok(just_begun(id, member, tags)),
                Err(error) if error.fault() == Fault::Transient => error,
                Err(error) => return Err(Error::from(error)),
            };
            if let Some(copy) = self.find_lost(set, member, &error)? {
                return Ok(copy);
            }
        }
    }

    /// Looks for as long as a list can lag, since a second copy would be sent and paid for in full.
    fn find_lost(
        &self,
        set: &SnapshotSet,
        member: &Snapshot,
        error: &CloudError,
    ) -> Result<Option<Snapshot>> {
        let cloud = self.cloud();
        let mut waiter = cloud.waiter(Polling::Command);
        while waiter.elapsed() < DESCRIPTION_LAG {
            waiter.wait(Wait::new(Exit::Cloud, error.summary(), LATER))?;
            let found = cloud.snapshots(&[TagFilter::equals(SET_TAG, &set.name)])?;
            if let Some(copy) = found.into_iter().find(|copy| is_live_copy(copy, member)) {
                return Ok(Some(copy));
            }
        }
        Ok(None)
    }

    fn await_copies(&mut self, set: &SnapshotSet, copies: Vec<Snapshot>) -> Result<()> {
        let begun = self.catalog.named(&set.name);
        let mut snapshots =
            Vec::from_iter(begun.iter().flat_map(|begun| begun.snapshots()).cloned());
        for copy in copies {
            snapshots.retain(|other| other.id != copy.id);
            snapshots.push(taking::await_completion(
                self.cloud(),
                copy,
                LATER,
                &|| Ok(()),
            )?);
        }
        self.catalog.put(SnapshotSet::among(snapshots).remove(0));
        log::info!("{} is in {} too", set.name, self.name);
        Ok(())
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
            && let Some(index) = sets.iter().position(|set| {
                set.label.branch == newest.label.branch && set.rank() < rival.rank()
            })
        {
            log::warn!(
                "this data was restored in {} and backed up there, as {}, so {} stays there. If the service has moved, stop it here",
                self.name,
                rival.name,
                sets.remove(index).name
            );
        }
        let place = format!(" in {}", self.name);
        let pruned = retention::prune(self.cloud(), &sets, self.settings, &place);
        pruned.map(drop).map_err(|error| error.at(self.name))
    }
}

fn is_live_copy(copy: &Snapshot, member: &Snapshot) -> bool {
    key_of(copy) == key_of(member) && copy.state != SnapshotState::Failed
}

/// A copy gets none of its source's tags by itself.
pub(crate) fn tags_of_copy(set: &SnapshotSet, member: &Snapshot) -> Tags {
    let label = Label {
        member: key_of(member),
        moment: set.created(),
        ..Label::of(&member.tags).unwrap_or_else(|| set.label.clone())
    };
    let mut of_set = member.tags.clone();
    of_set.retain(|key, _| key == SET_TAG || key == MEMBERS_TAG);
    let mut tags = descriptive(&member.tags);
    tags.extend(of_set);
    tags.extend(label.tag());
    tags
}

/// The reply to a copy has nothing but the ID.
fn just_begun(id: String, source: &Snapshot, tags: Tags) -> Snapshot {
    Snapshot {
        id,
        volume_id: VolumeId::new(""),
        state: SnapshotState::Pending,
        status: "being copied".into(),
        progress: None,
        origin: SnapshotOrigin::OwnCopy,
        tags,
        ..source.clone()
    }
}
