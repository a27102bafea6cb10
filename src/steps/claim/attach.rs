//! Getting one volume here, or learning for certain that it is not coming.
//!
//! An attach can fail and still take effect, and descriptions can be old. So once a request may
//! have been accepted, only the device, or a description that holds steady, settles it.

use std::time::{Duration, Instant};

use super::Host;
use crate::clock::{Took, jitter};
use crate::cloud::{AttachmentState, Cloud, CloudError, DeviceHint, Fault, Volume, VolumeState};
use crate::config::Selector;
use crate::error::{Error, Exit, Result};
use crate::logging::WaitLog;

/// Most attachments end within 4 s, and then cost no further call.
const CHECK_INTERVAL: Duration = Duration::from_secs(6);
const QUICK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long descriptions are taken to lag, at most.
pub const SETTLE_TIME: Duration = Duration::from_secs(20);
const STUCK_AFTER: Duration = Duration::from_secs(90);

pub enum Outcome<D> {
    Here(D),
    Lost(String),
    /// Nothing was attached, and the choice is too old to act on.
    Outdated,
}

pub struct Pursuit<'a> {
    cloud: Cloud<'a>,
    instance: &'a str,
    /// As last described.
    pub volume: Volume,
    /// Whether this run made a request that was, or may have been, accepted.
    pub requested: bool,
    maybe_ours: bool,
    selector: &'a Selector,
    accepted: u32,
    /// Our own detach is under way, so a device that shows up is about to go again.
    cancelling: bool,
    may_cancel: bool,
    stuck_after: Duration,
    asked_at: Instant,
    elsewhere_since: Option<Instant>,
}

impl<'a> Pursuit<'a> {
    pub fn new(
        cloud: Cloud<'a>,
        selector: &'a Selector,
        instance: &'a str,
        volume: Volume,
        maybe_ours: bool,
    ) -> Self {
        // A short --timeout should still leave room for a second try.
        let stuck_after =
            (cloud.deadline.left(cloud.now()) / 3).clamp(Duration::from_secs(5), STUCK_AFTER);
        Self {
            cloud,
            instance,
            volume,
            requested: false,
            maybe_ours,
            selector,
            accepted: 0,
            cancelling: false,
            may_cancel: true,
            stuck_after,
            asked_at: cloud.now(),
            elsewhere_since: None,
        }
    }

    pub fn run<H: Host>(&mut self, host: &mut H) -> Result<Outcome<H::Device>> {
        let mut waiting = WaitLog::default();
        let by_serial = self.cloud.provider.shows_serials() && !self.selector.trust_device_path;
        let mut is_news = true;
        loop {
            let accepted_before = self.accepted;
            if is_news && let Some(outcome) = self.act(host)? {
                return Ok(outcome);
            }
            if let Some(device) = self.device(host, Duration::ZERO)? {
                return Ok(Outcome::Here(device));
            }
            let awaited = self.awaited();
            if self.cloud.expired() {
                return Err(self.give_up(&awaited));
            }
            waiting.say(self.cloud.now(), &awaited);
            let under_way = self.accepted > accepted_before
                || self
                    .state_here()
                    .is_some_and(|state| state != AttachmentState::Detaching);
            let unhurried = under_way && self.requested && !self.cancelling && by_serial;
            let interval = match unhurried || self.cloud.now() - self.asked_at > SETTLE_TIME {
                true => CHECK_INTERVAL,
                false => QUICK_CHECK_INTERVAL,
            };
            if let Some(device) = self.device(
                host,
                jitter(interval).min(self.cloud.deadline.left(self.cloud.now())),
            )? {
                return Ok(Outcome::Here(device));
            }
            if self.cloud.expired() {
                return Err(self.give_up(&awaited));
            }
            is_news = self.refresh();
        }
    }

    fn hint(&self) -> DeviceHint {
        self.cloud.provider.device_hint(
            &self.volume,
            self.instance,
            self.selector.trust_device_path,
        )
    }

    fn state_here(&self) -> Option<AttachmentState> {
        self.volume
            .attachment_to(self.instance)
            .map(|attachment| attachment.state)
    }

    /// Does what the latest description calls for.
    fn act<H: Host>(&mut self, host: &mut H) -> Result<Option<Outcome<H::Device>>> {
        let now = self.cloud.now();
        let is_free =
            self.volume.state == VolumeState::Available && self.volume.attachments.is_empty();
        // Cinder names no holder while an attachment is under way, so that may be ours.
        let is_anonymous =
            self.volume.state == VolumeState::Busy && self.volume.holders().is_empty();
        if self.state_here().is_some() || is_free || is_anonymous {
            self.elsewhere_since = None;
        } else if now - *self.elsewhere_since.get_or_insert(now) >= SETTLE_TIME {
            return Ok(Some(Outcome::Lost(format!("it is {}", self.volume.status))));
        }
        if self.state_here() == Some(AttachmentState::Attaching)
            && now - self.asked_at >= self.stuck_after
        {
            self.cancel();
        }
        if is_free {
            self.request(host)
        } else {
            Ok(None)
        }
    }

    fn request<H: Host>(&mut self, host: &mut H) -> Result<Option<Outcome<H::Device>>> {
        let id = self.volume.id.clone();
        let hint = self.hint();
        let mut last_fault = None;
        let mut early = None;
        let answer = self.cloud.call(|provider, deadline| {
            if let Some(fault) = last_fault {
                let device = host
                    .device(&id, &hint, Duration::ZERO)
                    .ok()
                    .flatten()
                    .filter(|_| !self.cancelling);
                // After a throttled pause, another node has probably taken it.
                let is_outdated =
                    fault == Fault::Throttled && self.selector.takes_any() && !self.maybe_ours;
                early = device
                    .map(Outcome::Here)
                    .or(is_outdated.then_some(Outcome::Outdated));
                if early.is_some() {
                    return Ok(());
                }
            }
            // Its age counts from the latest request.
            if host.intent().is_some() {
                host.set_intent(Some(&id));
            }
            let answer = provider.attach(&id, self.instance, deadline);
            last_fault = answer.as_ref().err().map(CloudError::fault);
            if last_fault.is_none_or(|fault| fault == Fault::Transient) {
                (self.maybe_ours, self.requested) = (true, true);
            }
            answer
        });
        match answer {
            Ok(()) if early.is_some() => Ok(early),
            Ok(()) => {
                log::debug!("asked for {id} to be attached");
                (self.accepted, self.cancelling, self.asked_at) =
                    (self.accepted + 1, false, self.cloud.now());
                Ok(None)
            }
            Err(error) if !matches!(error.fault(), Fault::Conflict | Fault::NotFound) => {
                Err(error.into())
            }
            Err(_) if self.maybe_ours => Ok(None),
            // It may have been here all along, with the description out of date.
            Err(error) => Ok(Some(
                self.device(host, Duration::ZERO)?
                    .map_or(Outcome::Lost(error.summary()), Outcome::Here),
            )),
        }
    }

    fn cancel(&mut self) {
        if !self.may_cancel {
            return;
        }
        let (id, stuck) = (&self.volume.id, Took(self.cloud.now() - self.asked_at));
        let once = self
            .cloud
            .without_denial_retry()
            .at_most_once()
            .within(QUICK_CHECK_INTERVAL);
        match once.call(|provider, deadline| provider.detach(id, self.instance, false, deadline)) {
            Err(error) if error.fault() == Fault::Denied => {
                log::warn!(
                    "{id} has been attaching for {stuck}, and cancelling that is not allowed: {error}"
                );
                self.may_cancel = false;
            }
            Err(error) if error.fault() != Fault::Transient => log::debug!("{error}"),
            _ => {
                log::warn!(
                    "{id} has been attaching for {stuck}; cancelling, to try again under another device name"
                );
                (self.cancelling, self.asked_at) = (true, self.cloud.now());
            }
        }
    }

    /// Whether there is a new description. The device is the proof, so a failed call is no error.
    fn refresh(&mut self) -> bool {
        let Some(described) = self
            .cloud
            .try_once(|provider, deadline| provider.volume(&self.volume.id, deadline))
        else {
            return false;
        };
        let gone = || Volume {
            state: VolumeState::Gone,
            status: "gone".into(),
            attachments: Vec::new(),
            ..self.volume.clone()
        };
        self.volume = described.unwrap_or_else(gone);
        // Still attached long after a cancel: the cancel never arrived, and the attachment finished.
        if self.state_here() == Some(AttachmentState::Attached)
            && self.cloud.now() - self.asked_at >= SETTLE_TIME
        {
            self.cancelling = false;
        }
        true
    }

    fn device<H: Host>(&self, host: &mut H, limit: Duration) -> Result<Option<H::Device>> {
        if self.cancelling || self.state_here() == Some(AttachmentState::Detaching) {
            self.cloud.clock.sleep(limit);
            return Ok(None);
        }
        host.device(&self.volume.id, &self.hint(), limit)
    }

    fn awaited(&self) -> String {
        let id = &self.volume.id;
        match (self.state_here(), self.volume.holders().as_slice()) {
            (Some(AttachmentState::Attached), _) => {
                format!("{id} is attached, but the kernel shows no device for it")
            }
            (Some(AttachmentState::Detaching), _) => {
                format!("{id} is detaching from this instance")
            }
            (None, holders @ [_, ..]) => format!("{id} is held by {}", holders.join(", ")),
            _ if self.accepted > 1 => format!("{id} is attaching, on try {}", self.accepted),
            _ => format!("{id} is attaching"),
        }
    }

    fn give_up(&self, awaited: &str) -> Error {
        Error::new(Exit::Unavailable, format!("gave up at the --timeout: {awaited}")).fix(match self.state_here() {
            Some(AttachmentState::Attached) => "Look in dmesg for the disk's driver and for PCI hot-plug",
            Some(AttachmentState::Detaching) => "Unmount it, if it is still mounted, so that the detach can end",
            None if !self.volume.holders().is_empty() => "Terminate that instance, or run volinit down there",
            _ if self.accepted > 1 && self.volume.encrypted => {
                "The cloud accepts the attachment and then drops it; check that this role may use the volume's KMS key"
            }
            _ => "Detach the volume and run this again; if it stays stuck, stop and start the instance",
        })
    }
}
