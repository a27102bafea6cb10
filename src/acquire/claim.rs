//! The claim: choose, create if need be, and attach, again and again until one volume is here.
//!
//! Time, the cloud, the kernel and the intent are behind traits, so that a model can drive this very code.

use std::collections::BTreeSet;
use std::time::Duration;

use super::attach::{AttachOutcome, Attacher, Manner, Witness};
use super::before_create;
use super::choose::{Choice, LostVolume, Preferences, Rules, choose};
use super::create::{CreateAttempt, Creation};
use super::detach::detach_and_wait;
use super::duplicates;
use super::hold::{Defeat, Hold};
use super::in_flight;
use super::new_volume::explain_absence;
use super::race::Loser;
use super::refusals::{refuse_superseded, why_given_up, with_failure_reason};
use super::search::{Matches, Search};
pub(crate) use super::standby::standby;
use crate::clock::Timings;
use crate::cloud::{AttachmentState, Cloud, DESCRIPTION_LAG, DetachMode, TagFilter, Volume};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::intent::IntentStore;
use crate::state::tags::{RESTORE_TAG, RUN_TAG, RestoreMark, is_unused};
use crate::wait::{Polling, Wait};

/// What a claim needs of the machine that it runs on.
pub trait Host: Witness {
    /// One of `volumes` whose device is here.
    fn first_present(&self, volumes: &[Volume]) -> Option<VolumeId>;

    fn has_mounted(&self, volume: &Volume) -> Result<bool>;

    /// The first answer that a run on this machine has lately proposed for `topic`.
    fn agree_on(&self, topic: &str, proposal: &str) -> String;

    /// What can be learnt of another instance, for the log.
    fn introduce(&mut self, instance: &str) -> Option<String>;

    /// Fails if something else on this machine needs the claim to stop waiting.
    fn give_way(&self) -> Result<()> {
        Ok(())
    }
}

/// A volume that this node holds, and its device.
pub struct Claimed<D> {
    pub volume: Volume,
    pub device: D,
    /// Whether the cloud has accepted this run's request, so that the disk is not left from before.
    pub is_newly_attached: bool,
    /// Why a later boot might not choose this volume, if that is so. It must then stay blank.
    pub contested: Option<String>,
    /// Set if the volume must not be used yet.
    pub hold: Option<Hold>,
}

/// What to do about one list of matches.
enum Step<'v> {
    /// Attach a volume for which this run knows of no request.
    Attach(&'v Volume),
    /// Go on with a volume that is here, or may be on its way.
    Resume(&'v Volume),
    Create {
        slot: Option<u32>,
    },
    Wait(Wait),
}

/// What a step left to do.
enum StepOutcome<D> {
    Claimed(Box<Claimed<D>>),
    SearchAgain,
    Wait(Wait),
}

/// One node's attempt to get one volume for one selector.
pub struct Claim<'a> {
    cloud: Cloud<'a>,
    spec: &'a VolumeSpec,
    instance: &'a str,
    search: Search<'a>,
    intents: &'a dyn IntentStore,
    /// How long a new volume may be missing from lists.
    list_lag: Duration,
    creation: Creation,
    /// The losers of a race that this claim has tried to detach.
    let_go: BTreeSet<VolumeId>,
    /// The volumes that another node got first, since the last wait.
    lost: Vec<LostVolume>,
    /// Set once an attach has ended without the volume, after which nothing is pinned.
    has_given_up_a_volume: bool,
    /// The volume that this run attached, or may have.
    pub requested: Option<VolumeId>,
}

impl<'a> Claim<'a> {
    pub fn new(
        cloud: Cloud<'a>,
        spec: &'a VolumeSpec,
        instance: &'a str,
        search: Search<'a>,
        intents: &'a dyn IntentStore,
        list_lag: Duration,
    ) -> Self {
        Self {
            cloud,
            spec,
            instance,
            search,
            intents,
            list_lag,
            creation: Creation::default(),
            let_go: BTreeSet::new(),
            lost: Vec::new(),
            has_given_up_a_volume: false,
            requested: None,
        }
    }

    /// Starts from `matches`, and waits until the deadline for whatever is missing.
    pub fn run<H: Host>(
        &mut self,
        host: &mut H,
        mut matches: Matches,
        timings: &mut Timings,
    ) -> Result<Claimed<H::Proof>> {
        let mut waiter = self.cloud.waiter(Polling::Claim);
        loop {
            // A run that was killed during its hold may have left one here.
            for loser in &matches.losers {
                if self.search.is_here(&loser.volume) {
                    self.let_go_of(loser, host)?;
                }
            }
            let pinned = self.pinned_volume(host, &matches);
            if let Some(id) = &pinned {
                self.add_if_unlisted(id, &mut matches)?;
            }
            let outcome = match self.next_step(&matches, pinned.as_ref())? {
                Step::Attach(volume) => {
                    let attacher = self.attacher(volume);
                    self.attach(attacher, host, &matches, timings)?
                }
                Step::Resume(volume) => {
                    let mut attacher = self.attacher(volume);
                    attacher.inherit_request();
                    self.attach(attacher, host, &matches, timings)?
                }
                Step::Create { slot } => self.create(slot, host)?,
                Step::Wait(wait) => StepOutcome::Wait(with_holder(wait, &matches, host)),
            };
            match outcome {
                StepOutcome::Claimed(claimed) => {
                    waiter.succeed();
                    return Ok(*claimed);
                }
                StepOutcome::SearchAgain => {}
                StepOutcome::Wait(wait) => {
                    host.give_way()?;
                    waiter
                        .wait(wait)
                        .map_err(|error| explain_absence(self.cloud, &self.search, error))?;
                    self.lost.clear();
                }
            }
            matches = self.creation.search_again(self.cloud, &mut self.search)?;
        }
    }

    /// Undoes the claim that ended in `defeat`, and claims again.
    pub fn run_after<H: Host>(
        &mut self,
        defeat: &Defeat,
        host: &mut H,
        timings: &mut Timings,
    ) -> Result<Claimed<H::Proof>> {
        if self.let_go_of(&defeat.loser, host)? && defeat.is_own {
            duplicates::withdraw(self.cloud.for_clean_up(), &defeat.loser);
        }
        let matches = self.search.run(self.cloud)?;
        self.run(host, matches, timings)
    }

    /// Says whether this call has detached it.
    fn let_go_of(&mut self, loser: &Loser, host: &impl Host) -> Result<bool> {
        let Loser { volume, winner } = loser;
        if !self.let_go.insert(volume.id.clone()) {
            return Ok(false);
        }
        if host.has_mounted(volume)? {
            let what = format!(
                "{} is mounted here, but has a duplicate, {winner}",
                volume.id
            );
            return Err(Error::new(Exit::Ambiguous, what)
                .fix("Take the tags off the one that does not have the data"));
        }
        if self.intended_volume().as_ref() == Some(&volume.id) {
            self.intents.clear();
        }
        Ok(duplicates::let_go(self.cloud, loser, self.instance))
    }

    fn create<D>(&mut self, slot: Option<u32>, host: &impl Host) -> Result<StepOutcome<D>> {
        let agree = |topic: &str, proposal: &str| host.agree_on(topic, proposal);
        let clearance = before_create::check(self.cloud, self.spec, &self.search, &agree)?;
        let attempt =
            self.creation
                .attempt(self.cloud, self.spec, &self.search, slot, clearance)?;
        Ok(match attempt {
            CreateAttempt::Created => StepOutcome::SearchAgain,
            CreateAttempt::Wait(wait) => StepOutcome::Wait(wait),
        })
    }

    /// A pool's list may be stale, but a device that is here, or a request that is under way, counts.
    fn pinned_volume(&self, host: &impl Host, matches: &Matches) -> Option<VolumeId> {
        let is_one_listed_here = matches
            .volumes
            .iter()
            .any(|volume| self.search.is_here(volume));
        if self.has_given_up_a_volume || is_one_listed_here || !self.spec.selector.takes_any() {
            return None;
        }
        host.first_present(&matches.volumes)
            .or_else(|| self.intended_volume())
            .or_else(|| in_flight::arriving(self.cloud, &matches.volumes).cloned())
    }

    fn intended_volume(&self) -> Option<VolumeId> {
        self.intents.current().map(|intent| intent.volume)
    }

    /// A list can leave out the pinned volume, so that is asked for by its ID.
    fn add_if_unlisted(&self, id: &VolumeId, matches: &mut Matches) -> Result<()> {
        if matches.find(id).is_none()
            && let Some(volume) = self.cloud.describe(id)?
            && !volume.is_gone()
            && TagFilter::all_match(&self.search.tags, &volume.tags)
        {
            matches.volumes.push(volume);
        }
        Ok(())
    }

    fn next_step<'v>(&self, matches: &'v Matches, pinned: Option<&VolumeId>) -> Result<Step<'v>> {
        if let Some(wait) = self.creation.awaited(matches) {
            return Ok(Step::Wait(wait));
        }
        let preferences = Preferences {
            pinned,
            created: self.creation.volume_id(),
            lost: &self.lost,
        };
        let choice = choose_among(self.spec, self.instance, &self.search, matches, preferences);
        if let Err(error) = &choice
            && let Some(wait) = passing_ambiguity(error, matches)
        {
            return Ok(Step::Wait(wait));
        }
        let choice = choice.map_err(|error| match matches.volumes.as_slice() {
            [volume] => with_failure_reason(self.cloud, volume, error),
            _ => error,
        })?;
        if let Choice::Take(volume) = choice
            && let Some(wait) = self.put_to_use(volume, matches)
        {
            return Ok(Step::Wait(wait));
        }
        let new_request = match choice {
            Choice::Wait(wait) => return Ok(Step::Wait(wait)),
            Choice::Take(volume) if self.may_be_ours(volume, pinned) => {
                return Ok(Step::Resume(volume));
            }
            Choice::Take(volume) => Step::Attach(volume),
            Choice::Create { slot } => Step::Create { slot },
        };
        Ok(match self.reason_to_hold_back()? {
            Some(wait) => Step::Wait(wait),
            None => new_request,
        })
    }

    /// A restore that is run again takes its marks as proof that the volume is unused, so they go first.
    fn put_to_use(&self, volume: &Volume, matches: &Matches) -> Option<Wait> {
        let mark = RestoreMark::of(&volume.tags).filter(|_| is_unused(&volume.tags))?;
        // Beside a volume that a node has made, the restore may yet give way.
        if matches.losers.is_empty() {
            let marks = [RESTORE_TAG, RUN_TAG].map(String::from);
            let removed = self.cloud.if_possible().remove_tags(&volume.id, &marks);
            let error = removed.err()?;
            log::debug!("{error}");
        }
        let reason = format!("the restore of {} is not finished", volume.id);
        Some(Wait::new(Exit::Unavailable, reason, mark.how_to_finish()).brief())
    }

    fn may_be_ours(&self, volume: &Volume, pinned: Option<&VolumeId>) -> bool {
        self.search.is_here(volume)
            || pinned == Some(&volume.id)
            || self.intended_volume().as_ref() == Some(&volume.id)
    }

    /// Why this node must not ask for a volume yet.
    fn reason_to_hold_back(&self) -> Result<Option<Wait>> {
        // A killed run may have asked for a volume that is too new for the cloud's descriptions.
        if self.spec.create
            && let Some(intent) = self.intents.current()
            && intent.age < DESCRIPTION_LAG
        {
            let reason = format!(
                "an earlier run asked for {}, which may still be on its way here",
                intent.volume
            );
            return Ok(Some(Wait::new(
                Exit::Unavailable,
                reason,
                "Run it again in 20 s",
            )));
        }
        standby(self.cloud)
    }

    fn attacher(&self, volume: &Volume) -> Attacher<'a> {
        let manner = Manner::at_boot(self.cloud, self.spec.selector.takes_any(), self.intents);
        Attacher::new(self.cloud, manner, self.instance, volume.clone())
    }

    fn attach<H: Host>(
        &mut self,
        mut attacher: Attacher<'_>,
        host: &mut H,
        matches: &Matches,
        timings: &mut Timings,
    ) -> Result<StepOutcome<H::Proof>> {
        let Volume {
            id,
            size_gib,
            zone,
            status,
            ..
        } = attacher.volume.clone();
        let took = timings.finish_at("find", self.cloud.now());
        log::info!("found {id}: {size_gib} GiB in {zone}, {status} ({took})");
        if self.could_a_rerun_choose_another() && !self.search.is_here(&attacher.volume) {
            self.intents.set(&id);
        }

        let outcome = attacher.run(host);
        if attacher.has_requested {
            self.requested = Some(id.clone());
        }
        match outcome? {
            AttachOutcome::Attached(device) => match self.given_up_meanwhile(&attacher)? {
                Some(why) => self.lost.push(LostVolume { id, why }),
                None => {
                    let claimed = self.conclude(attacher, device, matches);
                    return Ok(StepOutcome::Claimed(Box::new(claimed)));
                }
            },
            AttachOutcome::NotComing(why) => self.lost.push(LostVolume { id, why }),
            AttachOutcome::Outdated => {}
        }
        self.intents.clear();
        self.requested = None;
        self.has_given_up_a_volume = true;
        Ok(StepOutcome::SearchAgain)
    }

    /// A move or a restore may have missed a request that came late, so the node itself must look.
    fn given_up_meanwhile(&self, attacher: &Attacher<'_>) -> Result<Option<String>> {
        let (id, limit) = (&attacher.volume.id, time_to_attach(self.list_lag));
        let times = self.search.asked_at.zip(attacher.requested_at);
        if times.is_none_or(|(searched, requested)| requested <= searched + limit) {
            return Ok(None);
        }
        let Some(volume) = self.cloud.describe(id)? else {
            return Ok(None);
        };
        // One that is still at work must see the attachment, and give way.
        if refuse_superseded(&volume).is_err() {
            let cloud = self.cloud.for_clean_up();
            if let Err(error) = detach_and_wait(cloud, id, self.instance, DetachMode::Orderly) {
                log::warn!("the replaced {id} stays attached: {error}");
            }
        }
        Ok(why_given_up(&volume))
    }

    fn could_a_rerun_choose_another(&self) -> bool {
        let may_get_a_duplicate = self.spec.create && !self.cloud.profile().has_create_tokens();
        self.spec.selector.takes_any() || may_get_a_duplicate
    }

    fn conclude<D>(&self, attacher: Attacher<'_>, device: D, matches: &Matches) -> Claimed<D> {
        let is_newly_attached = attacher.was_accepted();
        let mut volume = attacher.volume;
        volume.mark_attached_to(self.instance);
        if volume.is_deleted_on_termination() {
            log::warn!(
                "{} will be deleted when this instance terminates; turn off its DeleteOnTermination or autoDelete",
                volume.id
            );
        }
        let hold = self.hold_for(&volume);
        let contested = match hold {
            Some(_) => None,
            None => duplicates::settle(self.cloud, self.spec, &self.search, &mut volume, matches),
        };
        Claimed {
            volume,
            device,
            is_newly_attached,
            contested,
            hold,
        }
    }

    /// Set if the list by which `volume` was chosen may have left out a duplicate that beats it.
    fn hold_for(&self, volume: &Volume) -> Option<Hold> {
        if self.spec.selector.takes_any() || self.search.last_mount.is(&volume.id) {
            return None;
        }
        self.search.race().pending_purpose(volume)?;
        let made_at = self.creation.made_at(&volume.id);
        let (known_at, age) = match made_at {
            Some(answered_at) => (answered_at, Duration::ZERO),
            None => {
                let age = volume.created.and_then(|created| {
                    self.cloud.clock.time_of_day().duration_since(created).ok()
                });
                (self.cloud.now(), age.unwrap_or_default())
            }
        };
        let asked_at = self.search.asked_at;
        let is_old_enough =
            asked_at.is_some_and(|asked_at| asked_at + age >= known_at + self.list_lag);
        // One from a snapshot also races `restore`, which may have come to an end during the attach.
        if is_old_enough && volume.source.is_none() {
            return None;
        }
        Some(Hold {
            tags: self.search.tags.clone(),
            until: known_at + self.list_lag.saturating_sub(age),
            is_own: made_at.is_some(),
        })
    }
}

/// How long after its search a node may ask for a volume without another look. A move or a restore waits for that.
pub(crate) fn time_to_attach(list_lag: Duration) -> Duration {
    (list_lag / 4).max(Duration::from_secs(1))
}

/// A template's tags land on root disks, which nothing tells from a data disk while their instance comes or goes.
fn passing_ambiguity(error: &Error, matches: &Matches) -> Option<Wait> {
    let lasting = matches.volumes.iter().filter(|one| !one.may_be_root_disk);
    if error.exit != Exit::Ambiguous || lasting.count() > 1 {
        return None;
    }
    let fix = "One may be the root disk of an instance that is coming or going. If not, take the tags off all but one";
    Some(Wait::new(Exit::Ambiguous, error.what(), fix))
}

fn with_holder(wait: Wait, matches: &Matches, host: &mut impl Host) -> Wait {
    if let [volume] = &matches.volumes[..]
        && let [holder] = volume.holders()[..]
        && volume.state_on(holder) == Some(AttachmentState::Attached)
        && let Some(introduction) = host.introduce(holder)
    {
        return wait.with_detail(&format!("its holder is {introduction}"));
    }
    wait
}

/// Applies the spec's rules to one list of matches.
pub(crate) fn choose_among<'v>(
    spec: &VolumeSpec,
    instance: &str,
    search: &Search<'_>,
    matches: &'v Matches,
    preferences: Preferences<'_>,
) -> Result<Choice<'v>> {
    if let Some(wait) = &matches.blocked {
        return Ok(Choice::Wait(wait.clone()));
    }
    let rules = Rules {
        wanted: search.wanted(),
        tags: &search.tags,
        region: search.region.as_deref(),
        instance,
        zone: search.zone(),
        takes_any: spec.selector.takes_any(),
        // Part of a pool says nothing about its size.
        may_create: spec.create && !matches.is_partial,
        pool_size: spec.pool_size,
        may_have_unseen_heir: search.may_have_unseen_heir,
        last_mount: &search.last_mount,
        preferences,
    };
    choose(&rules, &matches.volumes)
}
