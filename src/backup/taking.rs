//! The one way to take snapshots: freeze, ask, thaw, and find them again if the answer is lost.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::create::SnapshotWait;
use super::premises::Premises;
use crate::acquire::refusals::refuse_wrong_source;
use crate::cloud::{
    Among, Cloud, CloudError, CloudResult, DESCRIPTION_LAG, Fault, Snapshot, SnapshotState,
    TagFilter, Tags, Volume,
};
use crate::disk::DEFAULT_FREEZE_LIMIT;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::sets::{self, Label, SET_TAG, member_key};
use crate::state::tags::{MoveStage, OWN_PREFIX, REQUEST_TAG, descriptive, is_reserved, nonce};
use crate::wait::{Polling, Wait};

/// How long snapshots whose reply was lost are looked for, before others are asked for.
const SEARCH_TIME: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// EC2 takes one snapshot of a volume in 15 s.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

/// What snapshots are for, which settles their tags.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Set {
        scope: &'a str,
        label: &'a Label,
    },
    /// One that `latest` finds by its volume's tags.
    Loose,
    /// One that only its move looks for.
    Move,
}

/// Snapshots whose point in time is fixed.
pub(super) struct Taken {
    /// In the order of the volumes.
    pub snapshots: Vec<Snapshot>,
    /// `None` unless the file systems are known to have been frozen at that point.
    pub frozen_for: Option<Duration>,
}

/// One call that takes all the volumes, as an instance's volumes less the others.
pub(crate) struct JointCall {
    pub instance: String,
    pub excluded: Vec<VolumeId>,
}

enum Attempt {
    Taken(Taken),
    /// Nothing of it is left, and the cause may pass.
    Failed(CloudError),
}

pub(super) struct Taker<'a> {
    cloud: Cloud<'a>,
    premises: &'a dyn Premises,
    volumes: &'a [Volume],
    purpose: Purpose<'a>,
    joint: Option<JointCall>,
    was_joint_refused: AtomicBool,
    /// `None` for no freeze.
    freeze_limit: Option<Duration>,
}

/// `volume snapshot`. Says too whether a file system was frozen for it.
pub(crate) fn take_loose(
    cloud: Cloud<'_>,
    premises: &dyn Premises,
    volume: Volume,
    wait: SnapshotWait,
) -> Result<(Snapshot, bool)> {
    let limit = Some(DEFAULT_FREEZE_LIMIT);
    let mut taken = Taker::new(cloud, premises, &[volume], Purpose::Loose, limit)?.take()?;
    let mut snapshot = taken.snapshots.remove(0);
    if wait == SnapshotWait::UntilComplete || snapshot.state == SnapshotState::Failed {
        snapshot = await_completion(cloud, snapshot, "It goes on without volinit", &|| Ok(()))?;
    }
    Ok((snapshot, taken.frozen_for.is_some()))
}

impl<'a> Taker<'a> {
    pub(super) fn new(
        cloud: Cloud<'a>,
        premises: &'a dyn Premises,
        volumes: &'a [Volume],
        purpose: Purpose<'a>,
        freeze_limit: Option<Duration>,
    ) -> Result<Self> {
        volumes.iter().try_for_each(refuse_wrong_source)?;
        Ok(Self {
            cloud,
            premises,
            volumes,
            purpose,
            joint: joint_call(cloud, volumes)?,
            was_joint_refused: AtomicBool::new(false),
            freeze_limit,
        })
    }

    pub(super) fn is_one_call(&self) -> bool {
        self.joint.is_some() || self.volumes.len() == 1
    }

    /// Goes over to one call for each volume, if the joint call was refused where those may be allowed.
    pub(super) fn fall_back(&mut self) -> bool {
        *self.was_joint_refused.get_mut() && self.joint.take().is_some()
    }

    /// IAM may judge the volumes that a joint call leaves out, and no policy should allow those.
    /// The call also copies tags, and AWS does not say what becomes of its own.
    fn may_be_about_joint_call(&self, error: &CloudError) -> bool {
        let mut keys = self.volumes.iter().flat_map(|volume| volume.tags.keys());
        match error.fault() {
            Fault::Denied => true,
            Fault::Rejected => keys.any(|key| is_reserved(key)),
            _ => false,
        }
    }

    pub(super) fn take(&self) -> Result<Taken> {
        self.take_if(&|| Ok(()))
    }

    /// `check` comes before each attempt.
    pub(super) fn take_if(&self, check: &dyn Fn() -> Result<()>) -> Result<Taken> {
        let mut pause = FIRST_PAUSE;
        loop {
            check()?;
            // Each attempt has its own freeze, so that the service runs during the pauses between them.
            let error = match self.attempt()? {
                Attempt::Taken(taken) => return Ok(log_start(taken)),
                Attempt::Failed(error) => error,
            };
            let wait = Wait::new(Exit::Cloud, error.summary(), "Run it again");
            self.cloud.waiter(Polling::Every(pause)).wait(wait)?;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// The tags that all of one attempt's snapshots get. One of them is new, unless there is no room for it.
    fn marks(&self) -> Tags {
        let first = &self.volumes[0];
        let request = (REQUEST_TAG.to_owned(), nonce());
        match self.purpose {
            Purpose::Set { scope, label } => {
                let name = sets::new_name(self.cloud.clock.time_of_day());
                let keys = Vec::from_iter(self.volumes.iter().map(|volume| member_key(&volume.id)));
                let mut tags = sets::tags(&name, scope, &keys);
                // Separate calls show one moment only if the freeze outlasts them all, so they are sealed afterwards.
                if self.is_one_call() {
                    tags.extend(label.tag());
                }
                tags
            }
            Purpose::Loose
                if descriptive(&first.tags).len() >= self.cloud.profile().tag_limits.count =>
            {
                Tags::new()
            }
            Purpose::Loose => Tags::from([request]),
            Purpose::Move => {
                let mut tags = MoveStage::DraftOf(first.id.clone()).tag();
                tags.extend([request]);
                tags
            }
        }
    }

    fn attempt(&self) -> Result<Attempt> {
        let marks = self.marks();
        let frozen = match self.freeze_limit {
            Some(limit) => self.premises.freeze(self.volumes, limit)?,
            None => None,
        };
        let was_frozen = frozen.is_some();
        let sender = if was_frozen {
            self.cloud.without_retries()
        } else {
            self.cloud.at_most_once()
        };
        let answer = self.request(sender, &marks);
        let frozen_for = frozen.and_then(|frozen| frozen.thaw());

        let snapshots = match answer {
            Ok(snapshots) => snapshots,
            Err(error) => return self.recover(&marks, error),
        };
        if was_frozen && frozen_for.is_none() && !self.is_one_call() {
            self.discard(&snapshots);
            let what = "the freeze ended before every snapshot was taken, so they were discarded";
            return Err(Error::new(Exit::Cloud, what).fix("Raise --freeze-timeout"));
        }
        let Some(snapshots) = self.one_for_each(snapshots, &marks) else {
            let what = "a volume was detached just before its snapshot";
            return Err(Error::new(Exit::Unavailable, what).fix("Run it again"));
        };
        Ok(Attempt::Taken(Taken {
            snapshots,
            frozen_for,
        }))
    }

    fn request(&self, sender: Cloud<'_>, marks: &Tags) -> CloudResult<Vec<Snapshot>> {
        if let Some(JointCall { instance, excluded }) = &self.joint {
            return sender.call(|provider, deadline| {
                provider
                    .snapshots()?
                    .create_together(instance, excluded, marks, deadline)
            });
        }
        let answers = self.premises.request_each(self.volumes, &|volume| {
            let tags = self.tags_for(volume, marks);
            sender.call(|provider, deadline| {
                provider.snapshots()?.create(&volume.id, &tags, deadline)
            })
        });
        answers.into_iter().collect()
    }

    fn tags_for(&self, volume: &Volume, marks: &Tags) -> Tags {
        let mut tags = match self.purpose {
            Purpose::Move => Tags::new(),
            _ => descriptive(&volume.tags),
        };
        tags.extend(marks.clone());
        tags
    }

    /// Discards the rest, or all. A joint call goes by the attachments of the moment, which may have changed.
    fn one_for_each(&self, mut snapshots: Vec<Snapshot>, marks: &Tags) -> Option<Vec<Snapshot>> {
        let mut ordered = Vec::new();
        for volume in self.volumes {
            if let Some(index) = snapshots.iter().position(|one| one.volume_id == volume.id) {
                let mut snapshot = snapshots.remove(index);
                snapshot.tags.extend(self.tags_for(volume, marks));
                ordered.push(snapshot);
            }
        }
        self.discard(&snapshots);
        if ordered.len() < self.volumes.len() {
            self.discard(&ordered);
            return None;
        }
        Some(ordered)
    }

    /// Some snapshots may exist although the answer was a failure.
    fn recover(&self, marks: &Tags, error: CloudError) -> Result<Attempt> {
        let Some((key, value)) = marks
            .get_key_value(SET_TAG)
            .or(marks.get_key_value(REQUEST_TAG))
        else {
            return Err(error.into());
        };
        let mut found = Vec::new();
        if error.fault() == Fault::Transient || !self.is_one_call() {
            let count = self.volumes.len();
            found = search(self.cloud, TagFilter::equals(key, value), &|found| {
                found.len() >= count
            });
        }
        if !self.is_one_call() {
            self.discard(&found);
        } else if let Some(snapshots) = self.one_for_each(found, marks) {
            log::info!("found {}, though the answer was lost", snapshots[0].id);
            // The cloud may have acted only after the thaw.
            return Ok(Attempt::Taken(Taken {
                snapshots,
                frozen_for: None,
            }));
        }
        self.was_joint_refused
            .store(self.may_be_about_joint_call(&error), Ordering::Relaxed);
        match error.fault() {
            Fault::Transient | Fault::Throttled => Ok(Attempt::Failed(error)),
            _ => Err(error.into()),
        }
    }

    pub(super) fn discard(&self, snapshots: &[Snapshot]) {
        discard(self.cloud, snapshots, "is part of no whole set");
    }
}

fn log_start(taken: Taken) -> Taken {
    for snapshot in &taken.snapshots {
        log::info!("started {} of {}", snapshot.id, snapshot.volume_id);
    }
    taken
}

/// `None` unless there are several on one instance, and the cloud has such a call.
pub(crate) fn joint_call(cloud: Cloud<'_>, volumes: &[Volume]) -> Result<Option<JointCall>> {
    let [first, _, ..] = volumes else {
        return Ok(None);
    };
    let [instance] = first.holders()[..] else {
        return Ok(None);
    };
    let Some(most) = cloud.call(|provider, _| Ok(provider.snapshots()?.most_exclusions()))? else {
        return Ok(None);
    };
    if volumes.iter().any(|volume| volume.holders() != [instance]) {
        return Ok(None);
    }
    let attached = cloud.call(|provider, deadline| {
        provider
            .volumes()?
            .first_page(&[], Among::AttachedTo(instance), deadline)
    })?;
    let mut excluded = Vec::new();
    for other in attached.volumes {
        if volumes.iter().all(|volume| volume.id != other.id) && !cloud.is_root_disk(&other)? {
            excluded.push(other.id);
        }
    }
    if excluded.len() > most || !attached.is_complete {
        return Ok(None);
    }
    Ok(Some(JointCall {
        instance: instance.to_owned(),
        excluded,
    }))
}

/// Looks for a short while for snapshots whose reply was lost.
fn search(
    cloud: Cloud<'_>,
    tag: TagFilter,
    is_enough: &dyn Fn(&[Snapshot]) -> bool,
) -> Vec<Snapshot> {
    let cloud = cloud.for_tidying();
    let mut waiter = cloud
        .within(SEARCH_TIME)
        .waiter(Polling::Every(SEARCH_TIME / 4));
    let (tags, mut found) = ([tag], Vec::new());
    while !is_enough(&found) && waiter.pause() {
        found = cloud.snapshots(&tags).unwrap_or_default();
    }
    found
}

/// One that stays is only a cost. `why` goes after "which".
pub(super) fn discard(cloud: Cloud<'_>, snapshots: &[Snapshot], why: &str) {
    for Snapshot { id, .. } in snapshots {
        match cloud.for_tidying().delete_snapshot(id) {
            Ok(()) => log::info!("deleted {id}, which {why}"),
            Err(error) => log::warn!("could not delete {id}, which {why}: {error}"),
        }
    }
}

/// Calls `meanwhile` before each look. `at_timeout` is the advice if time runs out.
pub(super) fn await_completion(
    cloud: Cloud<'_>,
    mut snapshot: Snapshot,
    at_timeout: &str,
    meanwhile: &dyn Fn() -> Result<()>,
) -> Result<Snapshot> {
    let id = snapshot.id.clone();
    let mut waiter = cloud.waiter(Polling::Command);
    let mut last_seen = cloud.now();
    while snapshot.state == SnapshotState::Pending {
        waiter.wait(Wait::new(Exit::Cloud, snapshot.condition(), at_timeout))?;
        meanwhile()?;
        if let Some(mut latest) = cloud.describe_snapshot(&id)? {
            // A description can be older than the tags that this run has written.
            snapshot.tags.retain(|key, _| key.starts_with(OWN_PREFIX));
            latest.tags.append(&mut snapshot.tags);
            snapshot = latest;
            last_seen = cloud.now();
        } else if cloud.now() - last_seen >= DESCRIPTION_LAG * 3 {
            return Err(Error::new(
                Exit::Cloud,
                format!("{id} was deleted before it was complete"),
            ));
        }
    }
    if snapshot.state == SnapshotState::Failed {
        let what = format!("{id} failed: {}", snapshot.condition());
        return Err(Error::new(Exit::Cloud, what)
            .fix("Run it again; if the volume is encrypted, check its KMS key"));
    }
    Ok(snapshot)
}
