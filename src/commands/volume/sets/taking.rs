//! Fixing one point in time for all members of a set.
//!
//! Snapshots that are asked for one by one show the same moment only if the freeze outlasted every
//! request. So such a set is sealed afterwards, and one that a kill cut short never counts as whole.

use std::time::Duration;

use super::members::{JointCall, Member, Members};
use crate::acquire::refusals::condition;
use crate::clock::Took;
use crate::cloud::{
    Cloud, CloudError, CloudResult, DESCRIPTION_LAG, Fault, Snapshot, TagFilter, Tags,
};
use crate::commands::shared::side_by_side;
use crate::commands::volume::shared::snapshots::SEARCH_TIME;
use crate::commands::volume::shared::tags::descriptive;
use crate::disk::{self, Frozen};
use crate::error::{Error, Exit, Result};
use crate::state::sets::{self, SET_TAG, SnapshotSet};
use crate::wait::{Polling, Wait};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// EC2 takes one snapshot of a volume in 15 s.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

/// A set whose point in time is fixed.
pub(super) struct Taken {
    pub set: SnapshotSet,
    /// `None` unless the file systems are known to have been frozen at that point.
    pub frozen_for: Option<Duration>,
}

enum Attempt {
    Taken(Taken),
    /// Nothing of it is left, and the cause may pass.
    Failed(CloudError),
}

/// `freeze_limit` is `None` for no freeze.
pub(super) fn take(
    cloud: Cloud<'_>,
    members: &Members,
    freeze_limit: Option<Duration>,
) -> Result<Taken> {
    let taker = Taker {
        cloud,
        members,
        joint: members.joint_call(cloud)?,
        freeze_limit,
    };
    taker.check_one_moment()?;
    let mut pause = FIRST_PAUSE;
    loop {
        // Each attempt has its own freeze, so that the service runs during the pauses between them.
        match taker.attempt(&sets::new_name())? {
            Attempt::Taken(taken) => return Ok(log_start(taken)),
            Attempt::Failed(error) => {
                let wait = Wait::new(Exit::Cloud, error.summary(), "Run it again");
                cloud.waiter(Polling::Every(pause)).wait(wait)?;
            }
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn log_start(taken: Taken) -> Taken {
    let Taken { set, frozen_for } = &taken;
    for member in &set.members {
        log::info!("started {} of {}", member.id, member.volume_id);
    }
    match frozen_for {
        Some(time) => log::info!("took {}, frozen for {}", set.name, Took(*time)),
        None => log::info!("took {}", set.name),
    }
    taken
}

struct Taker<'a> {
    cloud: Cloud<'a>,
    members: &'a Members,
    joint: Option<JointCall>,
    freeze_limit: Option<Duration>,
}

impl Taker<'_> {
    /// Then the cloud itself keeps the members together.
    fn is_one_call(&self) -> bool {
        self.joint.is_some() || self.members.0.len() == 1
    }

    fn check_one_moment(&self) -> Result<()> {
        let is_in_use = self
            .members
            .0
            .iter()
            .any(|member| !member.volume.attachments.is_empty());
        match (self.members.beyond_freezing(), self.freeze_limit) {
            (_, None) if is_in_use && !self.is_one_call() => log::warn!(
                "without a freeze, these snapshots show different moments unless the service is stopped"
            ),
            (Some(volume), Some(_)) if self.is_one_call() => log::warn!(
                "{} and cannot be frozen from here; the set is as after a power cut",
                condition(volume)
            ),
            (Some(volume), Some(_)) => {
                let what = format!(
                    "{} and cannot be frozen from here, so the snapshots would show different moments",
                    condition(volume)
                );
                return Err(Error::new(Exit::Refused, what).fix(
                    "Run this where it is mounted, or stop the service and give --no-freeze",
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn attempt(&self, name: &str) -> Result<Attempt> {
        let volumes = self.members.0.iter().map(|member| &member.volume.id);
        let mut tags = sets::tags(name, &self.members.scope(), volumes);
        if self.is_one_call() {
            tags.extend(sets::seal());
        }
        let frozen = match self.freeze_limit {
            Some(limit) => disk::freeze(&self.members.devices(), limit)?,
            None => None,
        };
        let sender = match frozen {
            Some(_) => self.cloud.without_retries(),
            None => self.cloud.at_most_once(),
        };
        let answer = self.request(sender, &tags);
        let has_thawed_early = frozen.as_ref().is_some_and(|frozen| !frozen.holds());
        let frozen_for = frozen.map(Frozen::thaw).filter(|_| !has_thawed_early);

        let snapshots = match answer {
            Ok(snapshots) => snapshots,
            Err(error) => return self.recover(name, error),
        };
        if has_thawed_early && !self.is_one_call() {
            self.discard(&snapshots);
            let what = "the freeze ended before every snapshot was taken, so they were discarded";
            return Err(Error::new(Exit::Cloud, what).fix("Raise --freeze-timeout"));
        }
        let mut set = self.gather(snapshots, &tags)?;
        if !self.is_one_call() {
            self.seal(&mut set.members[0])?;
        }
        Ok(Attempt::Taken(Taken { set, frozen_for }))
    }

    fn request(&self, sender: Cloud<'_>, tags: &Tags) -> CloudResult<Vec<Snapshot>> {
        if let Some(JointCall { instance, excluded }) = &self.joint {
            return sender.call(|provider, deadline| {
                provider
                    .snapshots()?
                    .create_together(instance, excluded, tags, deadline)
            });
        }
        let answers = side_by_side::map(
            self.members.0.iter().collect(),
            &|Member { volume, .. }: &Member| {
                let mut own = descriptive(&volume.tags);
                own.extend(tags.clone());
                sender.call(|provider, deadline| {
                    provider.snapshots()?.create(&volume.id, &own, deadline)
                })
            },
        );
        answers.into_iter().collect()
    }

    /// A joint call goes by the attachments of the moment, which may have changed since they were listed.
    fn gather(&self, mut snapshots: Vec<Snapshot>, tags: &Tags) -> Result<SnapshotSet> {
        for snapshot in &mut snapshots {
            snapshot.tags.extend(tags.clone());
        }
        let set = SnapshotSet::among(snapshots.clone())
            .pop()
            .filter(SnapshotSet::has_all_members);
        snapshots.retain(|snapshot| !set.as_ref().is_some_and(|set| set.contains(&snapshot.id)));
        self.discard(&snapshots);
        set.ok_or_else(|| {
            Error::new(
                Exit::Unavailable,
                "a volume was detached just before its snapshot",
            )
            .fix("Run it again")
        })
    }

    fn seal(&self, member: &mut Snapshot) -> Result<()> {
        let mut waiter = self.cloud.within(DESCRIPTION_LAG).waiter(Polling::Command);
        loop {
            match self.cloud.call(|provider, deadline| {
                provider
                    .snapshots()?
                    .set_tags(&member.id, &sets::seal(), deadline)
            }) {
                // A new snapshot can be unknown for a moment.
                Err(error) if error.fault() == Fault::NotFound && waiter.pause() => {}
                sealed => break sealed?,
            }
        }
        member.tags.extend(sets::seal());
        Ok(())
    }

    /// Some snapshots may exist although the answer was a failure.
    fn recover(&self, name: &str, error: CloudError) -> Result<Attempt> {
        let mut found = Vec::new();
        if error.fault() == Fault::Transient || !self.is_one_call() {
            found = self.search(name);
        }
        if self.is_one_call()
            && let Some(set) = SnapshotSet::among(found.clone())
                .pop()
                .filter(SnapshotSet::has_all_members)
        {
            log::info!("found {name}, though the answer was lost");
            // The cloud may have acted only after the thaw.
            return Ok(Attempt::Taken(Taken {
                set,
                frozen_for: None,
            }));
        }
        self.discard(&found);
        match error.fault() {
            Fault::Transient | Fault::Throttled => Ok(Attempt::Failed(error)),
            _ => Err(error.into()),
        }
    }

    fn search(&self, name: &str) -> Vec<Snapshot> {
        let cloud = self.cloud.for_tidying();
        let mut waiter = cloud
            .within(SEARCH_TIME)
            .waiter(Polling::Every(SEARCH_TIME / 4));
        let mut found = Vec::new();
        while found.len() < self.members.0.len() && waiter.pause() {
            found = cloud
                .snapshots(&[TagFilter::equals(SET_TAG, name)])
                .unwrap_or_default();
        }
        found
    }

    /// One that stays is only a cost, and goes with a later `--keep`.
    fn discard(&self, snapshots: &[Snapshot]) {
        let cloud = self.cloud.for_tidying();
        for Snapshot { id, .. } in snapshots {
            match cloud.delete_snapshot(id) {
                Ok(()) => log::info!("deleted {id}, which is part of no whole set"),
                Err(error) => {
                    log::warn!("could not delete {id}, which is part of no whole set: {error}")
                }
            }
        }
    }
}
