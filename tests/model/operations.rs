//! Requests that arrive late, and changes that fail after they were accepted.
//!
//! No client can make a detach safe that names no holder. volinit does so on these assumptions, and the
//! model goes right up to each:
//!
//! 1. A request arrives at most [`LATEST_ARRIVAL_MS`] after its sender has given up on it.
//! 2. A detach arrives before the node's next run begins, and before the node is terminated.
//! 3. Nobody else begins a detach between a run's finding the volume at rest and the arrival of its request,
//!    unless the description in between takes longer than [`SLOWEST_LOOK`].

use std::time::Duration;

use volinit::testing::VolumeId;
use volinit::testing::cloud::{
    Activity, AttachmentState, CloudError, CloudResult, DetachMode, Fault, Operation, Progress,
};

use crate::kind::transition;
use crate::world::{World, refusal};

const LATEST_ARRIVAL_MS: u64 = 20_000;
/// A cloud whose every answer takes longer gets no detach that names no holder.
pub(crate) const SLOWEST_LOOK: Duration = Duration::from_secs(4);
/// The words of a failure that ends a run, which is then restarted.
pub(crate) const LASTING_FAILURE: &str = "the operation is not allowed";

#[derive(Clone, Debug)]
pub struct Request {
    pub change: Change,
    pub volume: VolumeId,
    pub instance: String,
}

#[derive(Clone, Debug)]
pub enum Change {
    Attach { zone: String },
    Detach(DetachMode),
}

/// All that a cloud has accepted, and all that is still on its way.
#[derive(Default)]
pub struct Operations {
    accepted: Vec<Accepted>,
    agenda: Vec<Due>,
}

struct Accepted {
    ending: Ending,
    /// How every look at it fails, if it cannot be seen.
    hidden_by: Option<Fault>,
}

struct Ending {
    at: Duration,
    failure: Option<CloudError>,
}

struct Due {
    at: Duration,
    request: Request,
    /// The operation that waits in the cloud's queue. `None` for a request that is still in the network.
    number: Option<usize>,
}

impl Ending {
    const NOT_IN_SIGHT: Self = Self {
        at: Duration::MAX,
        failure: None,
    };
}

impl Operations {
    /// When the requests of `instance` will next take a step.
    pub fn next_step(&self, instance: &str) -> Option<Duration> {
        self.of(instance).map(|due| due.at).min()
    }

    pub fn last_detach(&self, instance: &str) -> Option<Duration> {
        let is_detach = |due: &&Due| matches!(due.request.change, Change::Detach(_));
        self.of(instance).filter(is_detach).map(|due| due.at).max()
    }

    /// Nothing can be attached to an instance that is gone.
    pub fn forget(&mut self, instance: &str) {
        self.agenda.retain(|due| due.request.instance != instance);
    }

    fn of(&self, instance: &str) -> impl Iterator<Item = &Due> {
        self.agenda
            .iter()
            .filter(move |due| due.request.instance == instance)
    }
}

impl World {
    /// Lets all that was due by `now` happen, each at its own time.
    pub fn catch_up(&mut self, now: Duration) {
        loop {
            let agenda = &mut self.operations.agenda;
            let due = (0..agenda.len()).filter(|index| agenda[*index].at <= now);
            let Some(first) = due.min_by_key(|index| agenda[*index].at) else {
                return;
            };
            let Due {
                at,
                request,
                number,
            } = agenda.remove(first);
            log::trace!("at {at:.1?}: {request:?}");
            match number {
                None => drop(self.accept(at, request)),
                Some(number) => {
                    let ending = self.begin(at, &request);
                    self.operations.accepted[number].ending =
                        ending.unwrap_or_else(|error| self.failing(at, error));
                }
            }
        }
    }

    pub fn receive(&mut self, now: Duration, request: Request) -> CloudResult<Option<Operation>> {
        if !self.kind.has_operations {
            return self.carry_out(now, &request).map(|()| None);
        }
        if self.strikes(now, |weather| weather.late_requests) {
            self.count(match request.change {
                Change::Attach { .. } => "attaches that came late",
                Change::Detach(_) => "detaches that came late",
            });
            let at = now + self.between(500, LATEST_ARRIVAL_MS);
            self.operations.agenda.push(Due {
                at,
                request,
                number: None,
            });
            return Err(refusal(Fault::Transient));
        }
        self.accept(now, request).map(Some)
    }

    pub fn progress(&mut self, now: Duration, operation: &Operation) -> CloudResult<Progress> {
        let accepted = &self.operations.accepted[operation.0.parse::<usize>().unwrap()];
        if let Some(fault) = accepted.hidden_by {
            self.count("looks at an operation that cannot be seen");
            return Err(refusal(fault));
        }
        if now < accepted.ending.at {
            return Ok(Progress::UnderWay);
        }
        let Some(error) = accepted.ending.failure.clone() else {
            return Ok(Progress::Done);
        };
        self.count(match error.fault() {
            Fault::Conflict | Fault::NotFound => "races lost in an operation",
            Fault::Denied => "operations denied",
            Fault::Rejected => "operations that failed for good",
            _ => "operations that failed in passing",
        });
        Ok(Progress::Failed(error))
    }

    pub fn activity(&mut self, now: Duration, id: &VolumeId) -> CloudResult<Option<Activity>> {
        let volume = self.existing(now, id)?;
        let Some(state) = transition(&volume) else {
            return Ok(None);
        };
        self.count("volumes found changing before a detach");
        Ok(Some(match state {
            AttachmentState::Detaching => Activity::Detach,
            _ => Activity::Attach {
                instance: volume.attachments[0].instance.clone(),
            },
        }))
    }

    /// A person detaches the volume while a description that shows it on `instance` is on its way.
    /// Returns how long that description is held up.
    pub fn meddle(&mut self, now: Duration, id: &VolumeId, instance: &str) -> Option<Duration> {
        let state = self.existing(now, id).ok()?.state_on(instance)?;
        if state != AttachmentState::Attached
            || self.operations.last_detach(instance).is_some()
            || !self.strikes(now, |weather| weather.meddling)
        {
            return None;
        }
        self.count("detaches by hand during a slow look");
        self.detach(now, id, instance, DetachMode::Orderly).unwrap();
        Some(SLOWEST_LOOK + self.between(1, 12_000))
    }

    fn accept(&mut self, now: Duration, request: Request) -> CloudResult<Operation> {
        let number = self.operations.accepted.len();
        // A cloud must show what it has accepted before a detach that names no holder, so that one has no queue.
        let ending = if self.kind.detach_names_holder && self.random.bool() {
            let at = now + self.between(100, 2000);
            self.operations.agenda.push(Due {
                at,
                request,
                number: Some(number),
            });
            Ending::NOT_IN_SIGHT
        } else {
            match self.begin(now, &request) {
                Ok(ending) => ending,
                Err(error) if self.random.bool() => self.failing(now, error),
                Err(error) => return Err(error),
            }
        };
        let mut hidden_by = None;
        if self.strikes(now, |weather| weather.unseen_operations) {
            hidden_by = self
                .random
                .choice([Fault::NotFound, Fault::Denied, Fault::Transient]);
        }
        self.operations
            .accepted
            .push(Accepted { ending, hidden_by });
        Ok(Operation(number.to_string()))
    }

    fn failing(&mut self, now: Duration, error: CloudError) -> Ending {
        Ending {
            at: now + self.between(200, 3000),
            failure: Some(error),
        }
    }

    /// An error is a refusal, which may be given at once or later.
    fn begin(&mut self, now: Duration, request: &Request) -> CloudResult<Ending> {
        self.refuse_if_busy(now, request)?;
        let mut fault = None;
        if self.strikes(now, |weather| weather.lasting_failures) {
            fault = self.random.choice([Fault::Rejected, Fault::Denied]);
        } else if self.strikes(now, |weather| weather.passing_failures) {
            fault = self.random.choice([Fault::Throttled, Fault::Transient]);
        }
        match fault {
            None => self.carry_out(now, request)?,
            // The cloud itself has lost track of it.
            Some(Fault::Transient) if self.random.bool() => {
                self.carry_out(now, request)?;
                self.count("operations that failed and took effect");
                self.end_of(now, request);
            }
            Some(_) => {}
        }
        Ok(match fault {
            None => self.end_of(now, request),
            Some(fault @ (Fault::Rejected | Fault::Denied)) => {
                self.failing(now, CloudError::new(fault, "model", LASTING_FAILURE))
            }
            Some(fault) => self.failing(now, refusal(fault)),
        })
    }

    fn refuse_if_busy(&self, now: Duration, request: &Request) -> CloudResult<()> {
        let volume = self.existing(now, &request.volume)?;
        match transition(&volume) {
            None => Ok(()),
            Some(_) if !self.kind.detach_names_holder => Err(refusal(Fault::Throttled)),
            Some(AttachmentState::Attaching) if !self.kind.shows_transitions => {
                Err(refusal(Fault::Conflict))
            }
            Some(_) => Ok(()),
        }
    }

    /// An operation always ends, so an attachment that is stuck is only slow.
    fn end_of(&mut self, now: Duration, request: &Request) -> Ending {
        let id = &request.volume;
        if let Some(at) = self.timeline(id).next_change(now) {
            return Ending { at, failure: None };
        }
        if matches!(request.change, Change::Detach(_)) {
            return Ending::NOT_IN_SIGHT;
        }
        self.count("operations that took long");
        let at = now + self.between(5000, 120_000);
        let holder = (request.instance.as_str(), AttachmentState::Attached);
        let holder = self.random.bool().then_some(holder);
        self.timeline(id).hold(at, holder);
        Ending {
            at,
            failure: holder.is_none().then(|| refusal(Fault::Transient)),
        }
    }

    fn carry_out(&mut self, now: Duration, request: &Request) -> CloudResult<()> {
        let (id, instance) = (&request.volume, &request.instance);
        match &request.change {
            Change::Attach { zone } => self.attach(now, id, instance, zone),
            Change::Detach(mode) if self.kind.detach_names_holder => {
                self.detach(now, id, instance, *mode)
            }
            Change::Detach(mode) => {
                let volume = self.existing(now, id)?;
                let holder = *volume.holders().first().ok_or(refusal(Fault::Conflict))?;
                self.count("detaches that named no holder");
                if holder != instance {
                    self.violate(format!("{instance} took {id} from {holder}"));
                }
                self.detach(now, id, holder, *mode)
            }
        }
    }
}
