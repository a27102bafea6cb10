//! From a selector to one volume whose device is here. Time, the cloud and the kernel are all
//! behind traits, so that a model can drive this very code.

mod attach;
mod choose;
mod create;
pub mod kops;
pub mod move_tags;
pub mod race;
mod search;

use std::time::{Duration, Instant};

use self::attach::{Outcome, Pursuit, SETTLE_TIME};
pub use self::choose::{Choice, Rules, Wait, choose, refuse_multi_attach};
pub use self::create::{Creation, Made, latest_snapshot, request, set_aside, settle};
pub use self::move_tags::ASIDE_PREFIX;
pub use self::race::{CREATE_TAG, SLOT_TAG};
pub use self::search::{Look, Search};
use crate::clock::Timings;
use crate::cloud::{Attachment, Cloud, DeviceHint, TagFilter, Volume, VolumeState};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::logging::WaitLog;

/// A holder that is shutting down lets go within this time, so it is watched more closely.
const EAGER_FOR: Duration = Duration::from_secs(120);
const EAGER_POLL: Duration = Duration::from_millis(2200);
const PATIENT_POLL: Duration = Duration::from_millis(3600);
const CREATION_POLL: Duration = Duration::from_millis(700);

/// What a claim needs of the machine that it runs on.
pub trait Host {
    type Device;

    /// The volume's device, if it is here or arrives within `limit`.
    fn device(
        &mut self,
        volume: &str,
        hint: &DeviceHint,
        limit: Duration,
    ) -> Result<Option<Self::Device>>;

    /// One of `volumes` whose device is here.
    fn first_present<'v>(&self, volumes: &[&'v str]) -> Option<&'v str>;

    /// The volume that an earlier run in this boot asked for and did not lose, where a rerun could choose another.
    fn intent(&self) -> Option<String>;

    /// The time since the intent was last set.
    fn intent_age(&self) -> Duration;

    fn set_intent(&mut self, volume: Option<&str>);
}

pub struct Claimed<D> {
    pub volume: Volume,
    pub device: D,
    /// Why a later boot might not choose this volume, if that is so. It must then stay blank.
    pub contested: Option<String>,
}

pub struct Claim<'a, H> {
    cloud: Cloud<'a>,
    spec: &'a VolumeSpec,
    search: Search<'a>,
    host: &'a mut H,
    creation: Creation,
    /// Volumes that another node got first, and what the cloud said.
    lost: Vec<(String, String)>,
    /// The volume that this run attached, or may have.
    pub attached: Option<String>,
}

impl<'a, H: Host> Claim<'a, H> {
    pub fn new(
        cloud: Cloud<'a>,
        spec: &'a VolumeSpec,
        search: Search<'a>,
        host: &'a mut H,
    ) -> Self {
        Self {
            cloud,
            spec,
            search,
            host,
            creation: Creation::default(),
            lost: Vec::new(),
            attached: None,
        }
    }

    /// Starts from `look`, and waits until the deadline for whatever is missing.
    pub fn run(&mut self, mut look: Look, timings: &mut Timings) -> Result<Claimed<H::Device>> {
        let mut patience = Patience::new(self.cloud);
        let mut may_be_pinned = true;
        loop {
            let pinned = may_be_pinned
                .then(|| self.already_asked_for(&look))
                .flatten();
            self.add_pinned(&mut look, pinned.as_deref())?;
            let wait = match self.decide(&look, pinned.as_deref())? {
                Choice::Wait(wait) => Some(wait),
                Choice::Create { slot } => match self.standby()? {
                    None => self
                        .creation
                        .create(self.cloud, self.spec, &self.search, slot)?,
                    standby => standby,
                },
                Choice::Take(volume) => {
                    let maybe_ours = self.may_be_ours(volume, pinned.as_deref());
                    match if maybe_ours { None } else { self.standby()? } {
                        None => match self.take(volume, maybe_ours, timings)? {
                            Some((volume, device)) => return Ok(self.finish(volume, device, &look)),
                            None => {
                                may_be_pinned = false;
                                None
                            }
                        },
                        standby => standby,
                    }
                }
            };
            if let Some(wait) = wait {
                patience.wait(wait)?;
                self.lost.clear();
            }
            look = self
                .search
                .look_including(self.cloud, self.creation.volume_id())?;
            self.creation.follow(self.cloud, &self.search, &mut look)?;
        }
    }

    fn decide<'v>(&self, look: &'v Look, pinned: Option<&str>) -> Result<Choice<'v>> {
        if let Some(wait) = look.blocked.clone().or_else(|| self.creation.awaited(look)) {
            return Ok(Choice::Wait(wait));
        }
        let mut rules = Rules {
            pinned,
            favourite: self.creation.volume_id(),
            lost: &self.lost,
            ..self.search.rules(self.spec)
        };
        rules.create &= !look.partial;
        let choice =
            choose(&rules, &look.matches).map_err(|error| match look.matches.as_slice() {
                [volume] => with_failure_reason(self.cloud, volume, error),
                _ => error,
            })?;
        Ok(match choice {
            Choice::Take(volume) if self.may_be_ours(volume, pinned) => choice,
            Choice::Wait(_) => choice,
            Choice::Take(_) | Choice::Create { .. } => {
                self.unsettled_request().map_or(choice, Choice::Wait)
            }
        })
    }

    fn may_be_ours(&self, volume: &Volume, pinned: Option<&str>) -> bool {
        self.search.is_here(volume)
            || pinned == Some(&volume.id)
            || self.host.intent().as_ref() == Some(&volume.id)
    }

    /// A killed run may have asked for a volume that is too new for the cloud's descriptions.
    fn unsettled_request(&self) -> Option<Wait> {
        let id = self
            .host
            .intent()
            .filter(|_| self.spec.create && self.host.intent_age() < SETTLE_TIME)?;
        let reason = format!("an earlier run asked for {id}, which may still be on its way here");
        Some(Wait::new(Exit::Unavailable, reason, "Run it again in 20 s"))
    }

    /// The cloud's list may be stale, but a device that is here, or a request that is under way, counts.
    fn already_asked_for(&self, look: &Look) -> Option<String> {
        if !self.spec.selector.takes_any()
            || look
                .matches
                .iter()
                .any(|volume| self.search.is_here(volume))
        {
            return None;
        }
        let listed: Vec<_> = look
            .matches
            .iter()
            .map(|volume| volume.id.as_str())
            .collect();
        self.host
            .first_present(&listed)
            .map(str::to_owned)
            .or_else(|| self.host.intent())
    }

    /// A list can leave out the pinned volume, so that is asked for by name.
    fn add_pinned(&self, look: &mut Look, pinned: Option<&str>) -> Result<()> {
        if let Some(id) = pinned.filter(|id| look.matches.iter().all(|volume| volume.id != *id)) {
            let volume = self
                .cloud
                .call(|provider, deadline| provider.volume(id, deadline))?;
            let still_matches = |volume: &Volume| {
                volume.state != VolumeState::Gone
                    && TagFilter::all_match(&self.search.tags, &volume.tags)
            };
            look.matches.extend(volume.filter(still_matches));
        }
        Ok(())
    }

    fn standby(&self) -> Result<Option<Wait>> {
        let reason = self
            .cloud
            .call(|provider, deadline| provider.standby_reason(deadline))?;
        Ok(reason.map(|reason| {
            Wait::new(
                Exit::Unavailable,
                reason,
                "It claims no volume until it is in service",
            )
        }))
    }

    /// `None` if the volume turned out not to be this node's.
    fn take(
        &mut self,
        volume: &Volume,
        maybe_ours: bool,
        timings: &mut Timings,
    ) -> Result<Option<(Volume, H::Device)>> {
        let took = timings.finish_at("find", self.cloud.now());
        log::info!(
            "found {}: {} GiB in {}, {} ({took})",
            volume.id,
            volume.size_gib,
            volume.zone,
            volume.status
        );
        let may_get_a_twin = self.spec.create && !self.cloud.provider.has_create_tokens();
        if (self.spec.selector.takes_any() || may_get_a_twin) && !self.search.is_here(volume) {
            self.host.set_intent(Some(&volume.id));
        }
        let mut pursuit = Pursuit::new(
            self.cloud,
            &self.spec.selector,
            &self.search.node.id,
            volume.clone(),
            maybe_ours,
        );
        let outcome = pursuit.run(self.host);
        self.attached = pursuit.requested.then(|| volume.id.clone());
        let outcome = outcome?;
        match outcome {
            Outcome::Here(device) => return Ok(Some((pursuit.volume, device))),
            Outcome::Lost(why) => self.lost.push((volume.id.clone(), why)),
            Outcome::Outdated => {}
        }
        self.host.set_intent(None);
        self.attached = None;
        Ok(None)
    }

    fn finish(&self, mut volume: Volume, device: H::Device, look: &Look) -> Claimed<H::Device> {
        // The device is newer evidence than the last description.
        if !self.search.is_here(&volume) {
            volume.attachments = vec![Attachment {
                instance: self.search.node.id.clone(),
                ..Attachment::default()
            }];
            (volume.state, volume.status) = (VolumeState::InUse, "in-use".into());
        }
        if volume
            .attachments
            .iter()
            .any(|attachment| attachment.deleted_on_termination)
        {
            log::warn!(
                "{} will be deleted when this instance terminates; turn off its DeleteOnTermination",
                volume.id
            );
        }
        let contested = create::settle(self.cloud, self.spec, &self.search, &mut volume, look);
        Claimed {
            volume,
            device,
            contested,
        }
    }
}

/// Adds the cloud's own account, if `volume` is in an error state.
pub fn with_failure_reason(cloud: Cloud<'_>, volume: &Volume, error: Error) -> Error {
    let failed = volume.state == VolumeState::Failed;
    match failed
        .then(|| cloud.provider.failure_reason(&volume.id, cloud.deadline))
        .flatten()
    {
        Some(reason) => error.because(reason),
        None => error,
    }
}

/// Paces a wait, keeps the log informed, and ends it at the deadline.
pub struct Patience<'a> {
    cloud: Cloud<'a>,
    began: Instant,
    waiting: WaitLog,
}

impl<'a> Patience<'a> {
    pub fn new(cloud: Cloud<'a>) -> Self {
        Self {
            cloud,
            began: cloud.now(),
            waiting: WaitLog::default(),
        }
    }

    pub fn wait(&mut self, wait: Wait) -> Result<()> {
        let now = self.cloud.now();
        if self.cloud.expired() {
            return Err(wait.give_up());
        }
        self.waiting.say(now, &wait.reason);
        self.cloud
            .pause(match (wait.brief, now - self.began < EAGER_FOR) {
                (true, true) => CREATION_POLL,
                (false, true) => EAGER_POLL,
                (_, false) => PATIENT_POLL,
            });
        // A look with no time left could only fail, and hide this reason.
        if self.cloud.expired() {
            Err(wait.give_up())
        } else {
            Ok(())
        }
    }
}
