//! The one attach loop: it gets a volume to an instance, or learns for certain that it is not coming.
//!
//! A request can take effect although its reply is lost, and descriptions can be old. So once a
//! request may have been accepted, a refusal no longer means that the volume is someone else's.
//! Only the witness, a failed operation, or a description that holds for [`DESCRIPTION_LAG`], settles it.

mod operation;

use std::time::{Duration, Instant};

use self::operation::{LateFailure, Pending};
use super::detach::{LATEST_ARRIVAL, send_detach};
use super::in_flight::{self, Request};
use super::refusals::{condition, refuse_unattachable, why_given_up};
use crate::clock::{Deadline, Took};
use crate::cloud::{
    AttachmentState, Cloud, CloudError, CloudResult, DESCRIPTION_LAG, DetachMode, Fault, Operation,
    Tags, Volume, VolumeState, Volumes,
};
use crate::error::{Error, Exit, Result};
use crate::state::intent::IntentStore;
use crate::state::tags::descriptive;
use crate::wait::{Polling, Wait, Waiter};

/// An attachment is cancelled after a third of the time that is left, within these bounds, so that
/// even a short --timeout leaves room for a second try.
const SOONEST_CANCEL: Duration = Duration::from_secs(5);
const LATEST_CANCEL: Duration = Duration::from_secs(90);
/// A disk goes unnoticed while a description is awaited, so a silent API is first given only this long.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
/// A command takes an accepted attachment that does not show after this long for dropped.
const DROPPED_AFTER: Duration = Duration::from_secs(5);
/// At boot, no request is repeated on an older description, since the volume may have been replaced.
const OLDEST_GROUNDS: Duration = Duration::from_secs(5);
/// Where calls are few, descriptions follow a request closely only this long.
const FRUGAL_HURRY: Duration = Duration::from_secs(3);
const MAX_DROPS: u32 = 4;
/// From this request on, the earlier ones are taken to have failed for a lasting reason.
const SUSPECT_THE_KEY_AT: u32 = 3;
const SLOWEST_REPEAT: Duration = Duration::from_secs(60);

/// What can prove that a volume has arrived. At boot it is the kernel.
pub trait Witness {
    type Proof;
    /// The proof, if there is one or it comes within `limit`. `volume` is the latest description.
    fn wait_for(&mut self, volume: &Volume, limit: Duration) -> Result<Option<Self::Proof>>;
    /// Whether the proof may come only with a newer description.
    fn relies_on_descriptions(&self, volume: &Volume) -> bool;
}

/// How one caller's attachment is timed, and what ends it.
#[derive(Clone, Copy)]
pub(crate) struct Manner<'a> {
    polling: Polling,
    /// How long an attachment may take. `None` if it is never cancelled.
    cancel_after: Option<Duration>,
    /// The bounds of the pause before an accepted request that does not show is repeated.
    repeat_after: (Duration, Duration),
    /// How often the cloud may accept the request and then drop it.
    max_drops: u32,
    /// How long the next description is waited for, which doubles each time that it proves too
    /// short. `None` if descriptions are the proof, so that a failed one is an error.
    patience: Option<Duration>,
    /// Someone waits for the answer, so what stands in the way is reported and not waited out.
    reports_obstacles: bool,
    /// Another volume would do as well, as in a pool.
    has_alternatives: bool,
    intents: Option<&'a dyn IntentStore>,
}

impl<'a> Manner<'a> {
    /// For `volume attach`. It looks so often that a description which still says "free" may only be lag.
    pub(crate) const FOR_PERSON: Self = Self {
        polling: Polling::Command,
        cancel_after: None,
        repeat_after: (DROPPED_AFTER, DROPPED_AFTER),
        max_drops: MAX_DROPS,
        patience: None,
        reports_obstacles: true,
        has_alternatives: false,
        intents: None,
    };

    /// For `up`. Nobody may be watching, so whatever may pass is waited out.
    pub(crate) fn at_boot(
        cloud: Cloud<'_>,
        has_alternatives: bool,
        intents: &'a dyn IntentStore,
    ) -> Self {
        Self {
            polling: Polling::Attach,
            cancel_after: Some((cloud.time_left() / 3).clamp(SOONEST_CANCEL, LATEST_CANCEL)),
            repeat_after: (Duration::ZERO, SLOWEST_REPEAT),
            max_drops: u32::MAX,
            patience: Some(FIRST_PATIENCE),
            reports_obstacles: false,
            has_alternatives,
            intents: Some(intents),
        }
    }
}

/// How the loop ended, other than by an error or the deadline.
pub(crate) enum AttachOutcome<P> {
    Attached(P),
    /// The volume is not coming, for this reason.
    NotComing(String),
    /// Nothing was attached, and the choice of this volume is too old to act on.
    Outdated,
}

/// What is known of the request to attach.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RequestState {
    /// This run knows of none, so a conflict ends the loop. If a killed run did ask, the claim
    /// waits, and comes back once a description shows the volume here.
    NotSent,
    /// One may be under way: its reply was lost, or an earlier run made it.
    Uncertain,
    Accepted,
    /// It was stuck, and is being undone. A device that shows up now is about to go again.
    Cancelling,
}

/// What came of one call to attach, with all its retries.
enum AttachReply<P> {
    Accepted(Option<Operation>),
    /// A retry turned out to be needless.
    Needless(AttachOutcome<P>),
    /// A retry must wait for a newer description.
    Postponed,
}

/// One volume on its way to one instance.
pub(crate) struct Attacher<'a> {
    cloud: Cloud<'a>,
    manner: Manner<'a>,
    instance: &'a str,
    /// As last described.
    pub volume: Volume,
    /// The tags that it had when it was chosen.
    chosen_by: Tags,
    /// When the description was asked for. A slow reply is older than it looks.
    described_at: Instant,
    /// Whether this run made a request that was, or may have been, accepted.
    pub has_requested: bool,
    /// By when the latest request had taken effect, if it ever did.
    pub requested_at: Option<Instant>,
    /// Whether a request may have taken effect only after its call had ended.
    may_be_delayed: bool,
    request: RequestState,
    /// Whether the reply to the latest cancel may have been lost.
    is_cancel_unconfirmed: bool,
    times_accepted: u32,
    /// When this loop began, or the cloud last confirmed a request to attach or to cancel.
    asked_at: Instant,
    /// Since when every description has shown the volume as out of reach.
    elsewhere_since: Option<Instant>,
    /// For a person: when the cloud began to refuse the request, and its latest words.
    conflict: Option<(Instant, String)>,
    pending: Option<Pending>,
    late_failure: Option<LateFailure>,
}

impl<'a> Attacher<'a> {
    pub(crate) fn new(
        cloud: Cloud<'a>,
        manner: Manner<'a>,
        instance: &'a str,
        volume: Volume,
    ) -> Self {
        Self {
            cloud,
            manner,
            instance,
            chosen_by: descriptive(&volume.tags),
            volume,
            described_at: cloud.now(),
            has_requested: false,
            requested_at: None,
            may_be_delayed: false,
            request: RequestState::NotSent,
            is_cancel_unconfirmed: false,
            times_accepted: 0,
            asked_at: cloud.now(),
            elsewhere_since: None,
            conflict: None,
            pending: None,
            late_failure: None,
        }
    }

    /// Says that an earlier run may have asked for this volume.
    pub(crate) fn inherit_request(&mut self) {
        self.request = RequestState::Uncertain;
    }

    pub(crate) fn was_accepted(&self) -> bool {
        self.request == RequestState::Accepted
    }

    pub(crate) fn run<W: Witness>(&mut self, witness: &mut W) -> Result<AttachOutcome<W::Proof>> {
        let (cloud, id) = (self.cloud, self.volume.id.clone());
        let was_in_flight = in_flight::has(cloud, &id, Request::Attach);
        let outcome = self.pursue(witness);
        let is_in_flight = match &outcome {
            Ok(AttachOutcome::Attached(_)) => false,
            // The conflict may have been with an earlier run's request.
            Ok(_) => was_in_flight && !self.has_requested,
            Err(_) => was_in_flight || self.has_requested,
        };
        if !is_in_flight {
            in_flight::end(cloud, &id, Request::Attach);
        }
        let outcome = outcome?;
        // Until now, a move or a restore may have seen the volume as free.
        if self.may_be_delayed && self.can_be_replaced() {
            self.requested_at = Some(self.cloud.now());
        }
        Ok(outcome)
    }

    /// Acts on each new description, and watches for the proof in between, until the deadline.
    fn pursue<W: Witness>(&mut self, witness: &mut W) -> Result<AttachOutcome<W::Proof>> {
        let mut waiter = self.cloud.waiter(self.manner.polling);
        let mut has_new_description = true;
        loop {
            let accepted_before = self.times_accepted;
            if has_new_description && let Some(outcome) = self.act(witness)? {
                return Ok(outcome);
            }
            if let Some(proof) = self.watch(witness, Duration::ZERO)? {
                return Ok(AttachOutcome::Attached(proof));
            }
            if let Some(pending) = self.pending.take()
                && let Some(outcome) = self.follow(pending, witness)?
            {
                return Ok(outcome);
            }

            let is_brief = self.needs_description_soon(witness, accepted_before);
            if let Some(proof) = self.pause(&mut waiter, is_brief, witness)? {
                return Ok(AttachOutcome::Attached(proof));
            }
            has_new_description = self.describe_again()?;
        }
    }

    /// Watches for the proof until the next look at the cloud is due.
    fn pause<W: Witness>(
        &mut self,
        waiter: &mut Waiter<'_>,
        is_brief: bool,
        witness: &mut W,
    ) -> Result<Option<W::Proof>> {
        let mut wait = Wait::new(Exit::Unavailable, self.what_is_awaited(), self.advice());
        if is_brief {
            wait = wait.brief();
        }
        let found = waiter.watch(wait, |pause| self.watch(witness, pause));
        match &self.late_failure {
            // The cloud's own reason says more than that time ran out.
            Some(failure) if found.is_err() && self.cloud.expired() => {
                Err(failure.cause.clone().into())
            }
            _ => found,
        }
    }

    /// Does what the latest description calls for. `None` means that the wait goes on.
    fn act<W: Witness>(&mut self, witness: &mut W) -> Result<Option<AttachOutcome<W::Proof>>> {
        if self.is_out_of_reach()? {
            return Ok(Some(AttachOutcome::NotComing(format!(
                "it is {}",
                self.volume.status
            ))));
        }
        if self.is_stuck() {
            // The disk may have come while the description was on its way.
            if let Some(proof) = self.watch(witness, Duration::ZERO)? {
                return Ok(Some(AttachOutcome::Attached(proof)));
            }
            self.cancel();
        }
        if !self.volume.is_free() || self.is_too_soon_to_ask_again() {
            return Ok(None);
        }
        if let Some(why) = why_given_up(&self.volume) {
            return Ok(Some(AttachOutcome::NotComing(why)));
        }
        // Refusals can last so long that the selector has come to mean another volume.
        let is_retagged = descriptive(&self.volume.tags) != self.chosen_by;
        if is_retagged && self.request == RequestState::NotSent && !self.manner.reports_obstacles {
            return Ok(Some(AttachOutcome::Outdated));
        }
        match self.send_request(witness) {
            Ok(AttachReply::Accepted(operation)) => {
                self.pending = operation.map(|operation| Pending {
                    operation,
                    earlier_request: self.request,
                    had_requested: self.has_requested,
                });
                self.note_acceptance()?;
                Ok(None)
            }
            Ok(AttachReply::Needless(outcome)) => Ok(Some(outcome)),
            Ok(AttachReply::Postponed) => Ok(None),
            Err(error) => self.judge_refusal(error, witness),
        }
    }

    fn is_out_of_reach(&mut self) -> Result<bool> {
        if self.manner.reports_obstacles {
            if self.state_here().is_none() {
                refuse_unattachable(self.cloud, &self.volume)?;
            }
            return Ok(self.volume.is_gone());
        }
        // An anonymous holder may be this instance.
        if self.state_here().is_some()
            || self.volume.is_free()
            || self.volume.has_anonymous_holder()
        {
            self.elsewhere_since = None;
            return Ok(false);
        }
        self.late_failure = None;
        let since = *self.elsewhere_since.get_or_insert(self.cloud.now());
        Ok(self.described_at >= since + DESCRIPTION_LAG)
    }

    fn is_stuck(&self) -> bool {
        self.state_here() == Some(AttachmentState::Attaching)
            && self
                .manner
                .cancel_after
                .is_some_and(|limit| self.since_asked() >= limit)
    }

    fn is_too_soon_to_ask_again(&self) -> bool {
        // The cancel could arrive after the new request, and take the disk from the service.
        if self.request == RequestState::Cancelling && self.is_cancel_unconfirmed {
            return self.since_asked() <= LATEST_ARRIVAL;
        }
        let mut backoff = Duration::ZERO;
        if self.times_accepted >= SUSPECT_THE_KEY_AT {
            backoff = DROPPED_AFTER * self.times_accepted;
        }
        let (shortest, longest) = self.manner.repeat_after;
        let pause = backoff.clamp(shortest, longest);
        let was_accepted = self.request == RequestState::Accepted || self.late_failure.is_some();
        was_accepted && self.since_asked() < pause
    }

    /// Asks for the attachment. [`Cloud::call`] repeats the request if its reply is lost.
    fn send_request<W: Witness>(&mut self, witness: &mut W) -> CloudResult<AttachReply<W::Proof>> {
        let cloud = self.cloud;
        let mut last_fault = None;
        cloud.call(|provider, deadline| {
            if let Some(fault) = last_fault
                && let Some(outcome) = self.reason_not_to_retry(fault, witness)
            {
                return Ok(AttachReply::Needless(outcome));
            }
            if last_fault.is_some_and(|fault| fault != Fault::Denied)
                && !self.manner.reports_obstacles
                && self.are_grounds_too_old()
            {
                return Ok(AttachReply::Postponed);
            }
            // An intent's age counts from the latest request.
            if let Some(intents) = self.manner.intents
                && intents.current().is_some()
            {
                intents.set(&self.volume.id);
            }
            in_flight::begin(cloud, &self.volume.id, Request::Attach);
            let answer = provider
                .volumes()?
                .attach(&self.volume.id, self.instance, deadline);
            self.requested_at = Some(cloud.now());
            last_fault = answer.as_ref().err().map(CloudError::fault);
            self.may_be_delayed |= matches!(answer, Ok(Some(_)));
            if last_fault == Some(Fault::Transient) {
                self.note_uncertainty();
            }
            answer.map(AttachReply::Accepted)
        })
    }

    /// Where calls are few, a wait that has grown long makes one request for each description.
    fn are_grounds_too_old(&self) -> bool {
        let is_long = (self.cloud.profile().budget)
            .is_some_and(|budget| self.since_asked() > budget.quick_for);
        is_long || self.cloud.now() - self.described_at > OLDEST_GROUNDS
    }

    fn reason_not_to_retry<W: Witness>(
        &self,
        fault: Fault,
        witness: &mut W,
    ) -> Option<AttachOutcome<W::Proof>> {
        if let Ok(Some(proof)) = self.watch(witness, Duration::ZERO) {
            return Some(AttachOutcome::Attached(proof));
        }
        // During a throttled pause, another node has probably taken it. But no budget paces a new search.
        if fault == Fault::Throttled
            && self.cloud.profile().budget.is_none()
            && self.manner.has_alternatives
            && self.request == RequestState::NotSent
        {
            return Some(AttachOutcome::Outdated);
        }
        None
    }

    fn note_uncertainty(&mut self) {
        self.may_be_delayed = true;
        self.has_requested = true;
        if self.request == RequestState::NotSent {
            self.request = RequestState::Uncertain;
        }
    }

    fn note_acceptance(&mut self) -> Result<()> {
        let id = &self.volume.id;
        log::debug!("asked for {id} to be attached");
        self.has_requested = true;
        self.request = RequestState::Accepted;
        self.times_accepted += 1;
        self.asked_at = self.cloud.now();
        if self.times_accepted == SUSPECT_THE_KEY_AT && self.volume.encrypted {
            let key = self.volume.kms_key.as_deref().unwrap_or("of the volume");
            log::warn!(
                "the cloud keeps dropping the attachment of {id}; check that this role may use the KMS key {key}"
            );
        }
        if self.times_accepted > self.manner.max_drops {
            let what = format!("the cloud accepts the attachment of {id}, and then drops it");
            return Err(Error::new(Exit::Unavailable, what)
                .fix("If it is encrypted, check that this role may use its KMS key"));
        }
        Ok(())
    }

    /// Decides what a refused request means. `None` means that the wait goes on.
    fn judge_refusal<W: Witness>(
        &mut self,
        error: CloudError,
        witness: &mut W,
    ) -> Result<Option<AttachOutcome<W::Proof>>> {
        match error.fault() {
            Fault::Conflict | Fault::NotFound if !self.manner.reports_obstacles => {
                // The conflict may be with this node's own request.
                if self.request != RequestState::NotSent {
                    return Ok(None);
                }
                if error.fault() == Fault::Conflict && self.turns_out_to_be_coming()? {
                    self.inherit_request();
                    return Ok(None);
                }
                // The volume may have been here all along, with the description out of date.
                Ok(Some(match self.watch(witness, Duration::ZERO)? {
                    Some(proof) => AttachOutcome::Attached(proof),
                    None => AttachOutcome::NotComing(error.summary()),
                }))
            }
            // The next descriptions will show who holds it, and that may be this very instance.
            Fault::Conflict => {
                let now = self.cloud.now();
                let (since, words) = self.conflict.get_or_insert((now, String::new()));
                if now - *since >= DESCRIPTION_LAG {
                    return Err(error.into());
                }
                *words = error.summary();
                Ok(None)
            }
            _ => Err(error.into()),
        }
    }

    /// Detaches a stuck attachment, so that it can be tried again under another device name.
    fn cancel(&mut self) {
        let id = &self.volume.id;
        let stuck_for = Took(self.since_asked());
        let (cloud, mode) = (self.cloud, DetachMode::Orderly);
        match cloud.without_retries().call(|provider, deadline| {
            send_detach(
                cloud,
                provider.volumes()?,
                id,
                self.instance,
                mode,
                deadline,
            )
        }) {
            Err(error) if error.fault() == Fault::Denied => {
                log::warn!(
                    "{id} has been attaching for {stuck_for}, and cancelling that is not allowed: {error}"
                );
                self.manner.cancel_after = None;
            }
            Err(error) if error.fault() != Fault::Transient => log::debug!("{error}"),
            // A cancel whose reply was lost may still take effect.
            answer => {
                self.is_cancel_unconfirmed =
                    answer.is_err() || !cloud.profile().detach_names_holder;
                log::warn!(
                    "{id} has been attaching for {stuck_for}; cancelling, to try again under another device name"
                );
                self.request = RequestState::Cancelling;
                self.asked_at = self.cloud.now();
            }
        }
    }

    /// Asks the witness, unless the volume is on its way out.
    fn watch<W: Witness>(&self, witness: &mut W, limit: Duration) -> Result<Option<W::Proof>> {
        if self.request == RequestState::Cancelling
            || self.state_here() == Some(AttachmentState::Detaching)
        {
            self.cloud.clock.sleep(limit);
            return Ok(None);
        }
        witness.wait_for(&self.volume, limit)
    }

    /// An attachment that is going well needs no description, and neither does one that is long overdue.
    fn needs_description_soon(&self, witness: &impl Witness, accepted_before: u32) -> bool {
        let is_under_way = self.times_accepted > accepted_before && self.late_failure.is_none()
            || matches!(
                self.state_here(),
                Some(AttachmentState::Attaching | AttachmentState::Attached)
            );
        let is_going_well =
            is_under_way && self.has_requested && self.request != RequestState::Cancelling;
        if is_going_well && !witness.relies_on_descriptions(&self.volume) {
            return false;
        }
        let soon_for = match self.cloud.profile().budget {
            Some(_) => FRUGAL_HURRY,
            None => DESCRIPTION_LAG,
        };
        self.since_asked() <= soon_for
    }

    /// Whether a new description came.
    fn describe_again(&mut self) -> Result<bool> {
        let began = self.cloud.now();
        let id = self.volume.id.clone();
        let answer = match self.manner.patience {
            Some(_) => self.patiently(&|volumes, deadline| volumes.describe(&id, deadline)),
            None => Some(self.cloud.describe(&id)?),
        };
        match answer {
            None => return Ok(false),
            Some(Some(volume)) => self.volume = volume,
            Some(None) => {
                self.volume.state = VolumeState::Gone;
                self.volume.status = "gone".into();
                self.volume.attachments.clear();
            }
        }
        self.described_at = began;
        // If it is still attached long after a cancel, the cancel never arrived and the attachment finished.
        let is_attached = self.state_here() == Some(AttachmentState::Attached);
        if self.request == RequestState::Cancelling
            && is_attached
            && began >= self.asked_at + DESCRIPTION_LAG
        {
            self.request = RequestState::Accepted;
        }
        Ok(true)
    }

    /// At boot the device is the proof, so a call that fails is no error.
    fn patiently<T>(
        &mut self,
        look: &dyn Fn(&dyn Volumes, Deadline) -> CloudResult<T>,
    ) -> Option<T> {
        let patience = self.manner.patience.unwrap_or(Duration::MAX);
        let cloud = self.cloud.within(patience);
        let began = cloud.now();
        let answer = cloud.try_once(|provider, deadline| look(provider.volumes()?, deadline));
        // A timer can fire a moment early, and a reply that barely came in time is a warning too.
        if cloud.now() - began > patience / 2 {
            self.manner.patience = Some(patience.saturating_mul(2));
        }
        answer
    }

    /// A move and a restore both need snapshots.
    fn can_be_replaced(&self) -> bool {
        !self.cloud.profile().lacks_snapshots
    }

    fn state_here(&self) -> Option<AttachmentState> {
        self.volume.state_on(self.instance)
    }

    fn since_asked(&self) -> Duration {
        self.cloud.now() - self.asked_at
    }

    fn what_is_awaited(&self) -> String {
        let id = &self.volume.id;
        let instance = self.instance;
        let holders = self.volume.holders();
        match self.state_here() {
            Some(AttachmentState::Attached) => {
                format!("{id} is attached, but the kernel shows no device for it")
            }
            Some(AttachmentState::Detaching) => format!("{id} is detaching from {instance}"),
            None if !holders.is_empty() => format!("{id} is held by {}", holders.join(", ")),
            None if let Some(failure) = &self.late_failure => failure.cause.summary(),
            None if self.request != RequestState::Accepted && !self.volume.is_free() => {
                condition(&self.volume)
            }
            None if self.request != RequestState::Accepted
                && let Some((_, words)) = &self.conflict =>
            {
                words.clone()
            }
            _ if self.times_accepted > 1 => {
                format!("{id} is attaching, on try {}", self.times_accepted)
            }
            _ => format!("{id} is attaching"),
        }
    }

    /// What to do if the deadline ends the wait now.
    fn advice(&self) -> &'static str {
        match self.state_here() {
            Some(AttachmentState::Attached) => {
                "Look in dmesg for the disk's driver and for PCI hot-plug"
            }
            Some(AttachmentState::Detaching) => {
                "Unmount it, if it is still mounted, so that the detach can end"
            }
            None if !self.volume.holders().is_empty() => {
                "Terminate that instance, or run volinit down there"
            }
            _ if self.times_accepted > 1 && self.volume.encrypted => {
                "The cloud accepts the attachment and then drops it; check that this role may use the volume's KMS key"
            }
            _ => {
                "The instance may be at its attachment limit, which network interfaces count towards. \
                 Otherwise detach the volume and run this again; if it stays stuck, stop and start the instance"
            }
        }
    }
}
