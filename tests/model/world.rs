//! The truth about the modelled cloud, and the invariants that are checked as it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use volinit::testing::VolumeId;
use volinit::testing::cloud::{
    Attachment, AttachmentState, CloudError, CloudResult, CreateSafety, DetachMode, Fault,
    NewVolume, Tags, Volume, VolumeState,
};
use volinit::testing::tags::{CREATE_TAG, MoveStage};

use crate::data::Data;
use crate::kind::Kind;
use crate::operations::Operations;
use crate::snapshots::Stored;

/// What the network adds to a call, at most.
pub(crate) const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(300);

pub(crate) const HOME: &str = "home";
pub(crate) const ABROAD: &str = "abroad";

pub(crate) fn zones_of(region: &str) -> &'static [&'static str] {
    if region == HOME { &["a", "b"] } else { &["x"] }
}

pub(crate) fn region_of(zone: &str) -> &'static str {
    if zones_of(HOME).contains(&zone) {
        HOME
    } else {
        ABROAD
    }
}

/// Every history begins on 28 January 2026, so that a few days reach another week and another month.
pub(crate) fn time_of_day(elapsed: Duration) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_769_558_400) + elapsed
}

/// How the cloud misbehaves, from `begins_at` until `calm_at`. Chances are per call.
#[derive(Clone, Debug, Default)]
pub struct Weather {
    pub begins_at: Duration,
    pub calm_at: Duration,
    pub longest_lag: Duration,
    pub refusals: f32,
    pub lost_replies: f32,
    pub throttling: f32,
    pub kills: f32,
    pub stuck_attachments: f32,
    pub dropped_attachments: f32,
    pub failed_snapshots: f32,
    /// The chance that a reply never comes, so that the call takes all the time that it is given.
    pub hangs: f32,
    /// What each call takes, besides the network's time. Unlike the rest, it outlasts `calm_at`.
    pub slowness: Duration,
    /// The `--timeout` of a run that starts before `calm_at`, if it is short. Such a run is restarted.
    pub short_timeout: Option<Duration>,
    /// This and what follows strike only in a cloud with operations. It is a request that takes effect after its failure.
    pub late_requests: f32,
    pub passing_failures: f32,
    pub lasting_failures: f32,
    pub unseen_operations: f32,
    /// The chance that a person detaches a volume as its node is doing so.
    pub meddling: f32,
}

/// The states of a volume or a snapshot, past and scheduled. A stale read is a look at an earlier time.
pub struct Timeline<T>(Vec<(Duration, T)>);

impl<T: Clone> Timeline<T> {
    pub fn new(since: Duration, state: T) -> Self {
        Self(vec![(since, state)])
    }

    pub fn at(&self, time: Duration) -> Option<&T> {
        self.0
            .iter()
            .rev()
            .find(|(since, _)| *since <= time)
            .map(|(_, state)| state)
    }

    /// Each state from the one at `time` on, with when it began.
    pub fn since(&self, time: Duration) -> &[(Duration, T)] {
        let later = self.0.partition_point(|(since, _)| *since <= time);
        &self.0[later.saturating_sub(1)..]
    }

    pub fn next_change(&self, now: Duration) -> Option<Duration> {
        self.0
            .iter()
            .map(|(since, _)| *since)
            .find(|since| *since > now)
    }

    /// Cancels whatever was scheduled for later.
    pub fn change(&mut self, time: Duration, edit: impl FnOnce(&mut T)) {
        self.0.retain(|(since, _)| *since <= time);
        let mut state = self.0.last().unwrap().1.clone();
        edit(&mut state);
        self.0.push((time, state));
    }

    /// Keeps what was scheduled for later, and edits that too.
    pub fn amend(&mut self, time: Duration, edit: impl Fn(&mut T)) {
        let at = self.0.partition_point(|(since, _)| *since <= time);
        self.0.insert(at, (time, self.0[at - 1].1.clone()));
        self.0[at..].iter_mut().for_each(|(_, state)| edit(state));
    }
}

impl Timeline<Volume> {
    pub fn end(&mut self, time: Duration) {
        self.change(time, |volume| {
            volume.attachments.clear();
            set_state(volume, VolumeState::Gone);
        });
    }

    pub fn hold(&mut self, time: Duration, holder: Option<(&str, AttachmentState)>) {
        self.change(time, |volume| {
            let attachment = holder.map(|(instance, state)| Attachment::new(instance, state));
            set_state(
                volume,
                if holder.is_some() {
                    VolumeState::InUse
                } else {
                    VolumeState::Available
                },
            );
            volume.attachments = Vec::from_iter(attachment);
        });
    }
}

fn set_state(volume: &mut Volume, state: VolumeState) {
    (volume.state, volume.status) = (state, format!("{state:?}"));
}

pub(crate) fn refusal(fault: Fault) -> CloudError {
    CloudError::new(fault, "model", format!("{fault:?}"))
}

/// One of EC2's token buckets.
pub struct Bucket {
    burst: f64,
    per_second: f64,
    /// When it will be full again, in seconds.
    full_at: f64,
}

impl Bucket {
    pub fn new(burst: u32, per_second: u32) -> Self {
        Self {
            burst: burst.into(),
            per_second: per_second.into(),
            full_at: 0.0,
        }
    }

    pub fn take(&mut self, now: Duration) -> bool {
        let full_at = self.full_at.max(now.as_secs_f64()) + 1.0 / self.per_second;
        let granted = (full_at - now.as_secs_f64()) * self.per_second <= self.burst;
        self.full_at = if granted { full_at } else { self.full_at };
        granted
    }
}

pub struct World {
    pub random: fastrand::Rng,
    pub weather: Weather,
    pub kind: Kind,
    pub operations: Operations,
    /// The most volumes that a zone may hold, where the cloud's tokens or names make that a promise.
    pub zone_limit: usize,
    pub has_joint_snapshots: bool,
    pub volumes: BTreeMap<VolumeId, Timeline<Volume>>,
    pub snapshots: BTreeMap<String, Stored>,
    /// When a person has deleted a snapshot.
    pub deleted_by_hand: Vec<Duration>,
    pub data: Data,
    /// The instances that let go of no volume, unless they are forced to.
    pub unreachable: BTreeSet<String>,
    /// The volumes that someone has asked to be detached by force, or that a disaster has taken.
    pub forced: BTreeSet<VolumeId>,
    /// The region that answers no call any more.
    pub lost_region: Option<&'static str>,
    /// What the runs on an instance have agreed on for a topic, and when.
    pub agreements: BTreeMap<(String, String), (String, Duration)>,
    /// How often each thing of interest has happened.
    pub events: BTreeMap<&'static str, usize>,
    pub buckets: BTreeMap<&'static str, Bucket>,
    /// The volumes that a service was started on.
    pub used: BTreeSet<VolumeId>,
    pub attach_attempts: usize,
    pub calls: usize,
    pub violations: Vec<String>,
    /// The instance that the volume's name leads to.
    pub name: Option<String>,
    tokens: BTreeMap<String, VolumeId>,
}

impl World {
    pub fn new(seed: u64, weather: Weather, kind: Kind, zone_limit: usize) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            weather,
            kind,
            operations: Operations::default(),
            zone_limit,
            has_joint_snapshots: false,
            volumes: BTreeMap::new(),
            snapshots: BTreeMap::new(),
            deleted_by_hand: Vec::new(),
            data: Data::default(),
            unreachable: BTreeSet::new(),
            forced: BTreeSet::new(),
            lost_region: None,
            agreements: BTreeMap::new(),
            events: BTreeMap::new(),
            buckets: BTreeMap::new(),
            used: BTreeSet::new(),
            attach_attempts: 0,
            calls: 0,
            violations: Vec::new(),
            name: None,
            tokens: BTreeMap::new(),
        }
    }

    pub fn shared(self) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(self))
    }

    /// Once every machine has ended.
    pub fn out_of(shared: Arc<Mutex<Self>>) -> Self {
        Arc::into_inner(shared).unwrap().into_inner().unwrap()
    }

    pub fn count(&mut self, event: &'static str) {
        log::debug!("counted: {event}");
        *self.events.entry(event).or_default() += 1;
    }

    pub fn violate(&mut self, what: String) {
        log::error!("VIOLATION: {what}");
        self.violations.push(what);
    }

    fn is_stormy(&self, now: Duration) -> bool {
        (self.weather.begins_at..self.weather.calm_at).contains(&now)
    }

    pub fn between(&mut self, least_ms: u64, most_ms: u64) -> Duration {
        Duration::from_millis(self.random.u64(least_ms..=most_ms))
    }

    /// How long a request takes to have its effect, and how long its reply takes after that.
    pub fn round_trip(&mut self) -> (Duration, Duration) {
        let early = self.weather.slowness.mul_f32(self.random.f32());
        let late = self.weather.slowness.saturating_sub(early);
        (self.between(10, 150) + early, self.between(10, 150) + late)
    }

    pub fn strikes(&mut self, now: Duration, chance: fn(&Weather) -> f32) -> bool {
        self.is_stormy(now) && self.random.f32() < chance(&self.weather)
    }

    /// The time that a read at `now` shows. Each read lags on its own, so state can go backwards.
    pub fn read_time(&mut self, now: Duration) -> Duration {
        let is_stale = self.is_stormy(now) && self.random.bool();
        if !is_stale {
            return now;
        }
        let lag = self.weather.longest_lag.mul_f32(self.random.f32());
        log::trace!("this read is {lag:.1?} old");
        now.saturating_sub(lag)
    }

    pub fn live(&self, time: Duration) -> impl Iterator<Item = &Volume> {
        self.volumes
            .values()
            .filter_map(move |timeline| timeline.at(time))
            .filter(|volume| volume.state != VolumeState::Gone)
    }

    pub fn add(&mut self, now: Duration, zone: &str, tags: Tags, state: VolumeState) -> VolumeId {
        let id = VolumeId::new(format!("vol-{:016x}", self.random.u64(..)));
        // Whole seconds, as on Cinder, so that ages can tie.
        let created = Some(time_of_day(Duration::from_secs(now.as_secs())));
        let mut volume = Volume {
            zone: zone.into(),
            size_gib: 1,
            tags,
            created,
            ..Volume::undescribed(id.clone())
        };
        set_state(&mut volume, state);
        self.volumes.insert(id.clone(), Timeline::new(now, volume));
        id
    }

    pub fn existing(&self, now: Duration, id: &VolumeId) -> CloudResult<Volume> {
        let volume = self.volumes.get(id).and_then(|timeline| timeline.at(now));
        volume
            .filter(|volume| volume.state != VolumeState::Gone)
            .cloned()
            .ok_or_else(|| refusal(Fault::NotFound))
    }

    pub fn described(&mut self, time: Duration, id: &VolumeId) -> Option<Volume> {
        let volume = self.existing(time, id).ok()?;
        let shown = self.kind.show(&volume).into_owned();
        if shown.is_free() && !volume.is_free() {
            self.count("attachments that a description hid");
        }
        Some(shown)
    }

    /// The instance is terminated, and so lets go of all that it holds.
    pub fn terminate(&mut self, now: Duration, instance: &str) {
        self.operations.forget(instance);
        let held = self
            .live(now)
            .filter(|volume| volume.attachment_to(instance).is_some());
        for id in Vec::from_iter(held.map(|volume| volume.id.clone())) {
            log::debug!("letting go of {id}");
            self.detach(now, &id, instance, DetachMode::Orderly)
                .unwrap();
        }
    }

    pub fn timeline(&mut self, id: &VolumeId) -> &mut Timeline<Volume> {
        self.volumes.get_mut(id).unwrap()
    }

    /// Whether the attachment that is now detaching had been completed.
    pub fn had_device(&self, now: Duration, id: &VolumeId) -> bool {
        let past = self.volumes[id]
            .0
            .iter()
            .rev()
            .filter(|(since, _)| *since <= now);
        let mut states = past.map(|(_, volume)| {
            volume
                .attachments
                .first()
                .map(|attachment| attachment.state)
        });
        states.find(|state| *state != Some(AttachmentState::Detaching))
            == Some(Some(AttachmentState::Attached))
    }

    pub fn attach(
        &mut self,
        now: Duration,
        id: &VolumeId,
        instance: &str,
        zone: &str,
    ) -> CloudResult<()> {
        self.attach_attempts += 1;
        let wanted = self.existing(now, id)?;
        if wanted.zone != zone {
            return Err(refusal(Fault::Rejected));
        }
        if wanted.state != VolumeState::Available {
            return Err(refusal(Fault::Conflict));
        }
        let held = self
            .live(now)
            .filter(|volume| is_same_selector(volume, &wanted))
            .find(|volume| volume.attachment_to(instance).is_some())
            .map(|volume| volume.id.clone());
        if let Some(held) = held {
            self.violate(format!("{instance} attached {id} while it held {held}"));
        }
        let done = now + self.between(1000, 4000);
        self.timeline(id)
            .hold(now, Some((instance, AttachmentState::Attaching)));
        if self.strikes(now, |weather| weather.dropped_attachments) {
            self.timeline(id).hold(done, None);
        } else if !self.strikes(now, |weather| weather.stuck_attachments) {
            self.timeline(id)
                .hold(done, Some((instance, AttachmentState::Attached)));
        }
        Ok(())
    }

    pub fn detach(
        &mut self,
        now: Duration,
        id: &VolumeId,
        instance: &str,
        mode: DetachMode,
    ) -> CloudResult<()> {
        if self.existing(now, id)?.attachment_to(instance).is_none() {
            return Err(refusal(Fault::Conflict));
        }
        let done = now + self.between(1000, 4000);
        self.timeline(id)
            .hold(now, Some((instance, AttachmentState::Detaching)));
        if mode == DetachMode::Forced {
            self.forced.insert(id.clone());
        }
        // In a zone that is down, even a forced detach may never end.
        if !self.unreachable.contains(instance)
            || (mode == DetachMode::Forced && self.random.bool())
        {
            self.timeline(id).hold(done, None);
            self.data.unmount(now, id);
        }
        Ok(())
    }

    pub fn create(&mut self, now: Duration, new: &NewVolume) -> CloudResult<Volume> {
        if let Some(answer) = self.replay(now, &new.token) {
            return answer;
        }
        let zone = new.zone.as_deref().unwrap();
        let source = new.options.from_snapshot.as_ref();
        let files = source
            .map(|snapshot| self.files_in(now, region_of(zone), snapshot))
            .transpose()?;
        let id = self.add(now, zone, new.tags.clone(), VolumeState::Creating);
        self.timeline(&id)
            .amend(now, |volume| volume.source = source.cloned());
        self.data.fill(&id, files.flatten());
        if source.is_some() && new.tags.contains_key(CREATE_TAG) {
            self.count("volumes that a node restored");
        }
        let ready = now + self.between(500, 4000);
        self.timeline(&id).hold(ready, None);
        self.tokens.insert(new.token.clone(), id.clone());
        if self.kind.has_atomic_creates()
            && self.live(now).filter(|volume| volume.zone == zone).count() > self.zone_limit
        {
            self.violations
                .push(format!("{id} is one too many in {zone}"));
        }
        self.existing(now, &id)
    }

    /// The answer to a create that makes no volume, because of an earlier one.
    fn replay(&mut self, now: Duration, token: &str) -> Option<CloudResult<Volume>> {
        let id = self.tokens.get(token)?.clone();
        match self.kind.create_safety {
            CreateSafety::None => None,
            CreateSafety::Token => {
                let wording = if self.random.bool() {
                    Fault::TokenSpent
                } else {
                    Fault::TokenMismatch
                };
                Some(self.described(now, &id).ok_or(refusal(wording)))
            }
            CreateSafety::UniqueName if self.existing(now, &id).is_err() => {
                self.count("names used again after a delete");
                None
            }
            CreateSafety::UniqueName => {
                self.count("names that were taken");
                // The provider has to look the name up.
                let time = self.read_time(now);
                let volume = self.described(time, &id);
                Some(volume.ok_or(refusal(Fault::TokenMismatch)))
            }
        }
    }

    pub fn delete(&mut self, now: Duration, id: &VolumeId) -> CloudResult<()> {
        if self.existing(now, id)?.state != VolumeState::Available {
            return Err(refusal(Fault::Conflict));
        }
        self.violations.extend(
            self.used
                .contains(id)
                .then(|| format!("{id} was deleted, and it held data")),
        );
        self.timeline(id).end(now);
        self.count("volumes deleted");
        Ok(())
    }

    pub fn set_tags(&mut self, now: Duration, id: &VolumeId, tags: &Tags) -> CloudResult<()> {
        log::trace!("{id} gets {tags:?}");
        self.existing(now, id)?;
        if let Some(MoveStage::From(old)) = MoveStage::of(tags) {
            self.data.succeed(&old, id);
        }
        self.timeline(id)
            .amend(now, |volume| volume.tags.extend(tags.clone()));
        Ok(())
    }

    pub fn remove_tags(
        &mut self,
        now: Duration,
        id: &VolumeId,
        keys: &[String],
    ) -> CloudResult<()> {
        log::trace!("{id} loses {keys:?}");
        self.existing(now, id)?;
        self.timeline(id).amend(now, |volume| {
            volume.tags.retain(|key, _| !keys.contains(key))
        });
        Ok(())
    }
}

fn is_same_selector(one: &Volume, other: &Volume) -> bool {
    let selector = |volume: &Volume| {
        Some((
            volume.tags.get("app")?.clone(),
            volume.tags.get("role").cloned(),
        ))
    };
    selector(one).is_some() && selector(one) == selector(other)
}
