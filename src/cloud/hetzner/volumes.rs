//! Finding, attaching and labelling volumes, and following the actions that this starts.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::api::{number, selecting};
use super::{BUDGET, Hetzner, LABELS, replies};
use crate::clock::{Deadline, SystemClock};
use crate::cloud::transport::rest::{Call, if_found, required, texts};
use crate::cloud::{
    Activity, CloudResult, DetachMode, Fault, Operation, Progress, TagFilter, Tags, Volume, Volumes,
};
use crate::identity::VolumeId;
use crate::wait::{Polling, Waiter};

const SHOW: &str = "show volume";
const ATTACH: &str = "attach volume";
/// How long one volume waits for another's attach before it asks anyway.
const LONGEST_TURN: Duration = Duration::from_secs(10);

pub(super) fn path_of(id: &VolumeId) -> CloudResult<String> {
    Ok(format!("/volumes/{}", number("volume", id.as_str())?))
}

/// The action that a reply has started. `None` if it has already ended well.
pub(super) fn started(action: &str, reply: &Value) -> CloudResult<Option<Operation>> {
    let raw = &reply["action"];
    match required(action, "action", replies::progress(raw))? {
        Progress::UnderWay => Ok(Some(Operation(
            required(action, "id", raw["id"].as_u64())?.to_string(),
        ))),
        Progress::Done => Ok(None),
        Progress::Failed(error) => Err(error),
    }
}

impl Hetzner {
    /// `verb` is the API's name for it.
    pub(super) fn start(
        &self,
        verb: &str,
        id: &VolumeId,
        body: Option<&Value>,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>> {
        let (action, path) = (
            format!("{verb} volume"),
            format!("{}/actions/{verb}", path_of(id)?),
        );
        let call = Call {
            body,
            ..Call::new(&action, "POST", &path)
        };
        started(&action, &self.api()?.rest().value(call, deadline)?)
    }

    pub(super) fn finish(
        &self,
        action: &str,
        operation: Option<Operation>,
        deadline: Deadline,
    ) -> CloudResult<()> {
        let mut waiter = Waiter::new(&SystemClock, deadline, Polling::Operation)
            .within_budget(Some(BUDGET), None);
        match operation {
            Some(operation) => operation.finish(action, self, &mut waiter),
            None => Ok(()),
        }
    }

    fn raw_volume(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<Value> {
        self.api()?
            .rest()
            .fetch(Call::new(SHOW, "GET", &path_of(id)?), "volume", deadline)
    }

    /// The API only replaces the whole set, with no condition. So nothing comes between the read and the write.
    fn relabel(
        &self,
        id: &VolumeId,
        added: &Tags,
        removed: &[String],
        deadline: Deadline,
    ) -> CloudResult<()> {
        let labels = required(
            SHOW,
            "labels",
            self.raw_volume(id, deadline)?.get("labels").and_then(texts),
        )?;
        let changed = LABELS.change(&labels, added, removed)?;
        if changed == labels {
            return Ok(());
        }
        let (path, body) = (path_of(id)?, json!({ "labels": changed }));
        self.api()?.rest().act(
            Call::new("label volume", "PUT", &path).body(&body),
            deadline,
        )
    }
}

impl Volumes for Hetzner {
    fn list(&self, tags: &[TagFilter], deadline: Deadline) -> CloudResult<Vec<Volume>> {
        let Some(query) = selecting(tags)? else {
            return Ok(Vec::new());
        };
        let mut volumes = self
            .api()?
            .list("volumes", &query, deadline, replies::volume)?;
        if volumes.is_empty() || self.holds_none_of(&volumes, deadline) {
            self.confirm_project(deadline)?;
        }
        volumes.retain(|volume| TagFilter::all_match(tags, &volume.tags));
        Ok(volumes)
    }

    fn describe(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<Volume>> {
        match if_found(self.raw_volume(id, deadline))? {
            Some(raw) => required(SHOW, "volume", replies::volume(&raw)).map(Some),
            None => self.confirm_project(deadline).map(|()| None),
        }
    }

    /// A server never boots from a volume.
    fn is_root_disk(&self, _: &Volume, _: Deadline) -> CloudResult<bool> {
        Ok(false)
    }

    fn attach(
        &self,
        id: &VolumeId,
        instance: &str,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>> {
        let body = json!({ "server": number("server", instance)?, "automount": false });
        // This run's volumes take turns. Otherwise all but one would be refused, and back off ever longer.
        let mut latest = self
            .latest_attach
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some((other, operation)) = latest.take()
            && other != *id
            && let Err(error) = self.finish(
                ATTACH,
                Some(operation),
                deadline.within(Instant::now(), LONGEST_TURN),
            )
        {
            log::debug!("{other}: {error}");
        }
        let answer = self.start("attach", id, Some(&body), deadline);
        match &answer {
            Ok(operation) => *latest = operation.clone().map(|operation| (id.clone(), operation)),
            // What is missing may be the server.
            Err(error) if error.fault() == Fault::NotFound => {
                drop(self.existing_server(instance, deadline)?)
            }
            // The lock may be the volume's, which another server is getting.
            Err(error) if error.code() == "locked" => {
                if let Ok(Some(Activity::Attach { instance: getter })) = self.activity(id, deadline)
                    && getter != instance
                {
                    return Err(error.clone().with_fault(Fault::Conflict));
                }
            }
            Err(_) => {}
        }
        answer
    }

    /// Hetzner never waits for the server to let go, so there is only one mode.
    fn detach(
        &self,
        id: &VolumeId,
        _: &str,
        _: DetachMode,
        deadline: Deadline,
    ) -> CloudResult<Option<Operation>> {
        self.start("detach", id, None, deadline)
    }

    fn progress(&self, operation: &Operation, deadline: Deadline) -> CloudResult<Progress> {
        let path = format!("/actions/{}", operation.0);
        let call = Call::new("show action", "GET", &path);
        let raw: Value = self.api()?.rest().fetch(call, "action", deadline)?;
        required(call.action, "action", replies::progress(&raw))
    }

    fn activity(&self, id: &VolumeId, deadline: Deadline) -> CloudResult<Option<Activity>> {
        let path = format!("{}/actions?status=running", path_of(id)?);
        let call = Call::new("list actions", "GET", &path);
        let running: Value = self.api()?.rest().fetch(call, "actions", deadline)?;
        let running = required(call.action, "actions", running.as_array())?;
        Ok(replies::activity(running))
    }

    fn set_tags(&self, id: &VolumeId, tags: &Tags, deadline: Deadline) -> CloudResult<()> {
        self.relabel(id, tags, &[], deadline)
    }

    fn remove_tags(&self, id: &VolumeId, keys: &[String], deadline: Deadline) -> CloudResult<()> {
        self.relabel(id, &Tags::new(), keys, deadline)
    }
}
