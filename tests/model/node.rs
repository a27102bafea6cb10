//! One modelled machine: its clock, its view of the cloud and its kernel, around the real claim logic.

use std::borrow::Cow;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use volinit::testing::cloud::*;
use volinit::testing::config::VolumeSpec;
use volinit::testing::tags::VOID_TAG;
use volinit::testing::{
    Claim, Clock, Deadline, Host, Intent, IntentStore, Result, Search, Timings, VolumeId, Witness,
    count_call, detach_and_wait,
};

use crate::operations::{Change, LASTING_FAILURE, Request};
use crate::scheduler::Scheduler;
use crate::world::{World, refusal, region_of, time_of_day, zones_of};

const PAGE_SIZE: usize = 500;
const TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// The least and the most time that the real transport gives one exchange.
const SHORTEST_EXCHANGE: Duration = Duration::from_secs(1);
const LONGEST_EXCHANGE: Duration = Duration::from_secs(20);
/// The deadline ends waits, so a run with nothing to wait for goes on, giving each call the shortest time.
/// These are the call in flight, the guards' three lists, the create, two looks at its result, the attach and a tag.
const OVERRUN: Duration = SHORTEST_EXCHANGE.saturating_mul(9);
/// The default of `--list-lag`.
pub(crate) const LIST_LAG: Duration = Duration::from_secs(20);
/// The deadline does not end a hold. That is the lag, 20 s for its list, and a minute each to detach and delete a loser.
const HOLD_OVERRUN: Duration = Duration::from_secs(160);

const AGREEMENT_LIFE: Duration = Duration::from_secs(60);

struct Killed;

/// What a run may do, beyond what every run may.
#[derive(Clone, Copy, Default)]
pub struct Rights {
    /// The cloud denies it the removal of tags.
    pub may_not_untag: bool,
    /// A person has asked for `restore --abandon`.
    pub abandons: bool,
    /// A person has asked for `snapshot delete`.
    pub deletes_sets: bool,
}

/// `None` if the run was killed.
pub(crate) fn unless_killed<T>(run: impl FnOnce() -> T) -> Option<T> {
    match panic::catch_unwind(AssertUnwindSafe(run)) {
        Ok(ending) => Some(ending),
        Err(cause) if cause.is::<Killed>() => None,
        Err(cause) => panic::resume_unwind(cause),
    }
}

pub struct Machine {
    index: usize,
    pub node: Node,
    pub region: &'static str,
    pub rights: Rights,
    pub clock_is_behind: Duration,
    scheduler: Arc<Scheduler>,
    world: Arc<Mutex<World>>,
    /// Outlives a kill, as a file in /run does.
    intent: Mutex<Option<(VolumeId, Duration)>>,
    profile: Profile,
    /// Whether the selector matched anything in the last list that this node got.
    saw_a_match: AtomicBool,
    is_pool: bool,
    /// Whether this run has been told that its request to attach has failed for good.
    was_refused: AtomicBool,
    /// Whether its latest request was to attach.
    is_attaching: AtomicBool,
    is_going_down: AtomicBool,
}

impl Machine {
    pub(crate) fn new(
        index: usize,
        zone: &str,
        spec: &VolumeSpec,
        scheduler: &Arc<Scheduler>,
        world: &Arc<Mutex<World>>,
    ) -> Self {
        let node = Node {
            id: format!("i-{index}"),
            zone: zone.into(),
            private_ip: None,
        };
        let kind = world.lock().unwrap().kind;
        let profile = Profile {
            tag_limits: TagLimits {
                count: 50,
                key_chars: 128,
                labels: None,
            },
            create_safety: kind.create_safety,
            detach_names_holder: kind.detach_names_holder,
            budget: kind.budget,
            lacks_snapshots: kind.lacks_snapshots,
            list_lag: LIST_LAG,
            has_addresses: true,
            ..Profile::PLAIN
        };
        Self {
            index,
            node,
            region: region_of(zone),
            rights: Rights::default(),
            clock_is_behind: Duration::ZERO,
            scheduler: scheduler.clone(),
            world: world.clone(),
            intent: Mutex::default(),
            profile,
            saw_a_match: AtomicBool::default(),
            is_pool: spec.selector.pool,
            was_refused: AtomicBool::default(),
            is_attaching: AtomicBool::default(),
            is_going_down: AtomicBool::default(),
        }
    }

    /// Another run on the same machine, or a client for another region.
    pub fn client_for(&self, region: &'static str) -> Self {
        let spec = VolumeSpec::default();
        Self {
            node: self.node.clone(),
            region,
            rights: self.rights,
            clock_is_behind: self.clock_is_behind,
            ..Self::new(
                self.index,
                &self.node.zone,
                &spec,
                &self.scheduler,
                &self.world,
            )
        }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock().unwrap();
        world.catch_up(self.elapsed());
        world
    }

    pub fn elapsed(&self) -> Duration {
        self.scheduler.elapsed()
    }

    /// Runs `up`'s claim, again after each kill, short timeout or lasting failure. Returns the volume, unless it may not be formatted.
    pub fn up(&self, spec: &VolumeSpec) -> Result<Option<VolumeId>> {
        loop {
            self.await_own_detaches();
            let (began, timeout) = (self.elapsed(), self.timeout());
            let ending = self.run(timeout, |cloud| self.claim(cloud, spec));
            let took = self.elapsed() - began;
            let may_hold = spec.create && !self.is_pool;
            if took
                > timeout
                    + OVERRUN
                    + if may_hold {
                        HOLD_OVERRUN
                    } else {
                        Duration::ZERO
                    }
            {
                let overrun = format!("{} took {took:?} of {timeout:?}", self.node.id);
                self.world().violations.push(overrun);
            }
            match ending {
                Some(Err(_)) if timeout < TIMEOUT && took + SHORTEST_EXCHANGE >= timeout => {
                    self.pause(0, 3000)
                }
                Some(Err(error)) if error.what().contains(LASTING_FAILURE) => {
                    self.world().count("runs that a failed operation ended");
                    self.pause(0, 3000)
                }
                Some(result) => return result.map(|volume| Some(volume?.id)),
                None => self.pause(0, 3000),
            }
        }
    }

    /// Runs `down`'s detach until it succeeds, which it must once the faults stop.
    pub fn down(&self, id: &VolumeId) {
        let instance = &self.node.id;
        self.is_going_down.store(true, Ordering::Relaxed);
        loop {
            let timeout = self.timeout();
            let ending = self.run(timeout, |cloud| {
                detach_and_wait(cloud, id, instance, DetachMode::Orderly)
            });
            self.await_own_detaches();
            match ending {
                Some(Ok(_)) => break,
                Some(Err(error))
                    if timeout == TIMEOUT && !error.what().contains(LASTING_FAILURE) =>
                {
                    return self
                        .world()
                        .violate(format!("down failed on {instance}: {error}"));
                }
                _ => self.pause(0, 3000),
            }
        }
        self.world().count("volumes that down detached");
    }

    fn await_own_detaches(&self) {
        let last = self.world().operations.last_detach(&self.node.id);
        self.sleep(last.unwrap_or_default().saturating_sub(self.elapsed()));
    }

    fn timeout(&self) -> Duration {
        let weather = &self.world().weather;
        match weather.short_timeout {
            Some(timeout) if self.elapsed() < weather.calm_at => timeout,
            _ => TIMEOUT,
        }
    }

    /// One process, with its own deadline. `None` if it was killed.
    pub fn run<T>(&self, timeout: Duration, command: impl FnOnce(Cloud<'_>) -> T) -> Option<T> {
        self.was_refused.store(false, Ordering::Relaxed);
        let (pace, deadline) = (Pace::default(), Deadline::after(self.now(), timeout));
        unless_killed(|| command(Cloud::new(self, self, &pace, deadline)))
    }

    pub fn claim(&self, cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<Option<Volume>> {
        let mut search = Search::for_node(cloud, &spec.selector, &self.node);
        let matches = search.run(cloud)?;
        let new_claim = || Claim::new(cloud, spec, &self.node.id, search.clone(), self, LIST_LAG);
        let mut timings = Timings::start(self.now());
        let mut claimed = new_claim().run(&mut &*self, matches, &mut timings)?;
        while let Some(hold) = claimed.hold.take()
            && let Some(defeat) = hold.wait_out(cloud, spec, &mut claimed.volume)?
        {
            self.world().count("volumes that lost in their hold");
            claimed = new_claim().run_after(&defeat, &mut &*self, &mut timings)?;
        }
        let id = &claimed.volume.id;
        let state = self.attachment(id);
        if state != Some(AttachmentState::Attached) && !self.world().forced.contains(id) {
            self.world().violations.push(format!(
                "{} was handed {id}, whose attachment is {state:?}",
                self.node.id
            ));
        }
        Ok(claimed.contested.is_none().then_some(claimed.volume))
    }

    pub fn pause(&self, least_ms: u64, most_ms: u64) {
        let pause = self.world().between(least_ms, most_ms);
        if !pause.is_zero() {
            self.scheduler.sleep(self.index, pause);
        }
    }

    fn attachment(&self, volume: &VolumeId) -> Option<AttachmentState> {
        Some(
            self.world()
                .volumes
                .get(volume)?
                .at(self.elapsed())?
                .attachment_to(&self.node.id)?
                .state,
        )
    }

    /// A device is there from "attached" until the end of a detach that began after that.
    pub fn has_device(&self, volume: &VolumeId) -> bool {
        match self.attachment(volume) {
            Some(AttachmentState::Attached) => true,
            Some(AttachmentState::Detaching) => self.world().had_device(self.elapsed(), volume),
            _ => false,
        }
    }

    /// One call, with all that can go wrong on the way there and back.
    pub fn call<T>(
        &self,
        action: &'static str,
        deadline: Deadline,
        effect: impl FnOnce(&mut World, Duration) -> CloudResult<T>,
    ) -> CloudResult<T> {
        self.slow_call(action, deadline, |world, now| {
            Ok((effect(world, now)?, Duration::ZERO))
        })
    }

    /// As [`Self::call`], but `effect` also says how long its reply is held up.
    fn slow_call<T>(
        &self,
        action: &'static str,
        deadline: Deadline,
        effect: impl FnOnce(&mut World, Duration) -> CloudResult<(T, Duration)>,
    ) -> CloudResult<T> {
        count_call();
        let patience = deadline
            .left(self.now())
            .clamp(SHORTEST_EXCHANGE, LONGEST_EXCHANGE);
        let gives_up_at = self.elapsed() + patience;
        let (there, mut back) = self.world().round_trip();
        // A request takes effect even if its sender has just stopped waiting.
        self.sleep(there.min(patience));
        let (now, mut world) = (self.elapsed(), self.world());
        world.calls += 1;
        let over_budget = world
            .buckets
            .get_mut(action)
            .is_some_and(|bucket| !bucket.take(now));
        let mut answer = if over_budget || world.strikes(now, |weather| weather.throttling) {
            Err(refusal(Fault::Throttled))
        } else if world.lost_region == Some(self.region)
            || world.strikes(now, |weather| weather.refusals)
        {
            Err(refusal(Fault::Transient))
        } else {
            effect(&mut world, now).map(|(answer, delay)| {
                back += delay;
                answer
            })
        };
        if world.strikes(now, |weather| weather.lost_replies) {
            answer = Err(refusal(Fault::Transient));
        }
        if world.strikes(now, |weather| weather.hangs) {
            back = LONGEST_EXCHANGE;
        }
        let is_killed = world.strikes(now, |weather| weather.kills);
        drop(world);
        log::trace!(
            "{action}: {:?}",
            answer.as_ref().err().map(CloudError::fault)
        );
        if is_killed {
            self.world().count("kills");
            panic::resume_unwind(Box::new(Killed));
        }
        if now + back > gives_up_at {
            self.sleep(gives_up_at - now);
            return Err(refusal(Fault::Transient));
        }
        self.sleep(back);
        answer
    }

    fn page(
        &self,
        tags: &[TagFilter],
        among: Among<'_>,
        number: usize,
        deadline: Deadline,
    ) -> CloudResult<Page> {
        let page = self.call("describe", deadline, |world, now| {
            let time = world.read_time(now);
            let wanted = |volume: &Cow<Volume>| match among {
                Among::All => true,
                Among::AttachedTo(instance) => volume.attachment_to(instance).is_some(),
                Among::FreeIn(zone) => {
                    volume.zone == zone && volume.state == VolumeState::Available
                }
            };
            let mut matches = world
                .live(time)
                .filter(|volume| region_of(&volume.zone) == self.region)
                .map(|volume| world.kind.show(volume))
                .filter(wanted)
                .filter(|volume| TagFilter::all_match(tags, &volume.tags));
            let volumes = matches
                .by_ref()
                .skip(number * PAGE_SIZE)
                .take(PAGE_SIZE)
                .map(Cow::into_owned)
                .collect();
            Ok(Page {
                volumes,
                is_complete: matches.next().is_none(),
            })
        })?;
        if tags
            .first()
            .is_some_and(|tag| !tag.key.starts_with("volinit:"))
        {
            self.saw_a_match
                .store(!page.volumes.is_empty(), Ordering::Relaxed);
        }
        Ok(page)
    }
}

impl Clock for Machine {
    fn now(&self) -> Instant {
        self.scheduler.now()
    }

    fn time_of_day(&self) -> SystemTime {
        time_of_day(self.elapsed()) - self.clock_is_behind
    }

    fn sleep(&self, pause: Duration) {
        if self
            .profile
            .budget
            .is_some_and(|budget| pause >= budget.per_call)
        {
            self.world().count("pauses for the budget");
        }
        if !pause.is_zero() {
            self.scheduler.sleep(self.index, pause);
        }
    }
}

impl Witness for &Machine {
    type Proof = ();

    fn wait_for(&mut self, volume: &Volume, limit: Duration) -> Result<Option<()>> {
        let volume = &volume.id;
        let end = self.elapsed() + limit;
        while !self.has_device(volume) {
            let now = self.elapsed();
            if now >= end {
                return Ok(None);
            }
            let change = self
                .world()
                .volumes
                .get(volume)
                .and_then(|timeline| timeline.next_change(now));
            let step = self.world().operations.next_step(&self.node.id);
            let wake = [change, step]
                .into_iter()
                .flatten()
                .fold(end, Duration::min);
            self.sleep(wake - now);
        }
        Ok(Some(()))
    }

    fn relies_on_descriptions(&self, _: &Volume) -> bool {
        false
    }
}

impl Host for &Machine {
    fn first_present(&self, volumes: &[Volume]) -> Option<VolumeId> {
        let present = volumes.iter().find(|volume| self.has_device(&volume.id))?;
        Some(present.id.clone())
    }

    fn has_mounted(&self, _: &Volume) -> Result<bool> {
        Ok(false)
    }

    fn agree_on(&self, topic: &str, proposal: &str) -> String {
        let (now, mut world) = (self.elapsed(), self.world());
        let key = (self.node.id.clone(), topic.to_owned());
        let notes = &mut world.agreements;
        notes.retain(|_, (_, since)| now < *since + AGREEMENT_LIFE);
        notes.entry(key).or_insert((proposal.into(), now)).0.clone()
    }

    fn introduce(&mut self, _: &str) -> Option<String> {
        None
    }
}

impl IntentStore for Machine {
    fn current(&self) -> Option<Intent> {
        let (volume, since) = self.intent.lock().unwrap().clone()?;
        Some(Intent {
            volume,
            age: self.elapsed() - since,
        })
    }

    fn set(&self, volume: &VolumeId) {
        *self.intent.lock().unwrap() = Some((volume.clone(), self.elapsed()));
    }

    fn clear(&self) {
        *self.intent.lock().unwrap() = None;
    }
}

impl Provider for Machine {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn metadata(&self) -> CloudResult<&dyn Metadata> {
        Ok(self)
    }

    fn volumes(&self) -> CloudResult<&dyn Volumes> {
        Ok(self)
    }

    fn provisioning(&self) -> CloudResult<&dyn Provisioning> {
        Ok(self)
    }

    fn disks(&self) -> &dyn Disks {
        not_modelled()
    }

    fn snapshots(&self) -> CloudResult<&dyn Snapshots> {
        Ok(self)
    }

    fn safekeeping(&self) -> CloudResult<&dyn Safekeeping> {
        Ok(self)
    }

    fn addresses(&self) -> CloudResult<&dyn Addresses> {
        Ok(self)
    }

    fn account(&self) -> CloudResult<&dyn Account> {
        Ok(self)
    }

    fn groups(&self) -> CloudResult<&dyn Groups> {
        not_modelled()
    }

    fn permissions(&self) -> CloudResult<&dyn Permissions> {
        not_modelled()
    }
}

impl Account for Machine {
    fn region(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(Some(self.region.into()))
    }

    fn zones(&self, _: Deadline) -> CloudResult<Vec<String>> {
        Ok(zones_of(self.region)
            .iter()
            .map(|zone| (*zone).into())
            .collect())
    }

    fn instances(&self, _: InstanceQuery<'_>, _: Deadline) -> CloudResult<Vec<Instance>> {
        not_modelled()
    }
}

impl Metadata for Machine {
    fn node(&self, _: Deadline) -> CloudResult<Node> {
        Ok(self.node.clone())
    }

    fn standby_reason(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }

    fn node_tags(&self, _: &[String], _: Deadline) -> CloudResult<Tags> {
        not_modelled()
    }
}

impl Volumes for Machine {
    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>> {
        let mut volumes = Vec::new();
        for number in 0.. {
            let page = self.page(tags, Among::All, number, deadline)?;
            volumes.extend(page.volumes);
            if page.is_complete {
                break;
            }
        }
        Ok(volumes)
    }

    fn first_page(
        &self,
        tags: &[TagFilter],
        among: Among<'_>,
        deadline: Deadline,
    ) -> CloudResult<Page> {
        self.page(tags, among, 0, deadline)
    }

    fn describe(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<Volume>> {
        self.slow_call("describe", deadline, |world, now| {
            let time = match world.kind.detach_names_holder {
                true => world.read_time(now),
                false => now,
            };
            let volume = world.described(time, id);
            let mut delay = None;
            if self.is_going_down.load(Ordering::Relaxed) {
                delay = world.meddle(now, id, &self.node.id);
            }
            let volume = volume.filter(|volume| region_of(&volume.zone) == self.region);
            Ok((volume, delay.unwrap_or_default()))
        })
    }

    fn failure_reason(&self, _: &VolumeId, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }

    fn is_root_disk(&self, _: &Volume, _: Deadline) -> CloudResult<bool> {
        Ok(false)
    }

    fn attach(
        &self,
        volume: &VolumeId,
        instance: &str,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>> {
        if self.was_refused.load(Ordering::Relaxed) {
            self.world()
                .violate(format!("{instance} asked again after a lasting failure"));
        }
        let request = Request {
            change: Change::Attach {
                zone: self.node.zone.clone(),
            },
            volume: volume.clone(),
            instance: instance.into(),
        };
        self.is_attaching.store(true, Ordering::Relaxed);
        self.call("attach", deadline, |world, now| world.receive(now, request))
    }

    fn detach(
        &self,
        volume: &VolumeId,
        instance: &str,
        mode: DetachMode,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>> {
        if (mode == DetachMode::Forced || instance != self.node.id) && !self.rights.abandons {
            self.world().violations.push(format!(
                "{} tried to take {volume} from {instance}",
                self.node.id
            ));
        }
        let request = Request {
            change: Change::Detach(mode),
            volume: volume.clone(),
            instance: instance.into(),
        };
        self.is_attaching.store(false, Ordering::Relaxed);
        self.call("detach", deadline, |world, now| world.receive(now, request))
    }

    fn progress(&self, operation: &Operation, deadline: Deadline) -> CloudResult<Progress> {
        let progress = self.call("operation", deadline, |world, now| {
            world.progress(now, operation)
        })?;
        if matches!(&progress, Progress::Failed(error) if error.fault() == Fault::Rejected)
            && self.is_attaching.load(Ordering::Relaxed)
        {
            self.was_refused.store(true, Ordering::Relaxed);
        }
        Ok(progress)
    }

    fn activity(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<Activity>> {
        self.call("operations", deadline, |world, now| world.activity(now, id))
    }

    fn set_tags(&self, volume: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
        self.call("tag", deadline, |world, now| {
            if tags
                .get(VOID_TAG)
                .is_some_and(|value| value.ends_with(":yes"))
            {
                world.count("drafts made void");
            }
            world.set_tags(now, volume, tags)
        })
    }

    fn remove_tags(
        &self,
        volume: &VolumeId,
        keys: &[String],
        deadline: Deadline,
    ) -> CloudResult<()> {
        self.call("untag", deadline, |world, now| {
            if self.rights.may_not_untag {
                world.count("untags denied");
                return Err(refusal(Fault::Denied));
            }
            world.remove_tags(now, volume, keys)
        })
    }
}

impl Provisioning for Machine {
    fn check_options(&self, _: &VolumeOptions) -> CloudResult<()> {
        Ok(())
    }

    fn prepare(&self, _: &mut NewVolume, _: Deadline) -> CloudResult<()> {
        Ok(())
    }

    fn create(&self, new: &NewVolume, deadline: Deadline) -> CloudResult<Volume> {
        self.call("create", deadline, |world, now| {
            let before = world.volumes.len();
            let answer = world.create(now, new);
            if world.volumes.len() > before
                && !self.is_pool
                && !new.options.has_source()
                && self.saw_a_match.load(Ordering::Relaxed)
            {
                world.violations.push(format!(
                    "{} created a volume while it saw one",
                    self.node.id
                ));
            }
            answer
        })
    }

    fn delete(&self, volume: &VolumeId, deadline: Deadline) -> CloudResult<()> {
        self.call("delete", deadline, |world, now| world.delete(now, volume))
    }

    fn resize(&self, _: &VolumeId, _: u64, _: Deadline) -> CloudResult<()> {
        not_modelled()
    }

    fn resize_progress(&self, _: &VolumeId, _: u64, _: Deadline) -> CloudResult<ResizeProgress> {
        not_modelled()
    }
}

fn not_modelled() -> ! {
    panic!("no modelled command has a reason to make this call")
}
