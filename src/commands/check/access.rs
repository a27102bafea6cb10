//! Whether the cloud knows this machine, lets it in, and lets it look.

use std::cell::Cell;
use std::time::Duration;

use super::findings::{Findings, Topic};
use crate::clock::Deadline;
use crate::cloud::{Cloud, CloudError, CloudResult, Fault, Node, Provider, TagFilter};
use crate::context::Context;
use crate::state::tags::CHECK_TAG;

/// For each question, and each page of a list. A person is waiting, so one that gets no answer is also the last.
const ANSWER_TIME: Duration = Duration::from_secs(5);

/// A cloud that has let this machine in.
pub(crate) struct Access<'a> {
    context: &'a Context,
    pub node: Node,
    /// Whether the cloud can say if a change would be allowed, without making it.
    pub has_dry_run: bool,
    may_list: bool,
    is_silent: Cell<bool>,
}

/// What came of one question.
pub(crate) enum Answer {
    Yes,
    Failed(CloudError),
    /// The cloud had stopped answering.
    NotAsked,
}

impl<'a> Access<'a> {
    /// `None` if nothing more can be asked.
    pub(crate) fn check(context: &'a Context, findings: &mut Findings) -> Option<Self> {
        let node = check_metadata(context, findings)?;
        let sign_in = match briefly(context)
            .call(|provider, deadline| provider.permissions()?.sign_in(deadline))
        {
            Ok(sign_in) => sign_in,
            Err(error) => {
                findings.fail(Topic::Credentials, error);
                return None;
            }
        };
        match sign_in.origin {
            Some(origin) => findings.ok(
                Topic::Credentials,
                format!("the cloud accepts those from {origin}"),
            ),
            None => findings.ok(Topic::Credentials, "none are needed"),
        }
        let mut access = Self {
            context,
            node,
            has_dry_run: sign_in.has_dry_run,
            may_list: false,
            is_silent: Cell::new(false),
        };
        access.check_reading(findings);
        Some(access)
    }

    fn check_reading(&mut self, findings: &mut Findings) {
        let nothing = [TagFilter::equals(CHECK_TAG, "")];
        let read = self.ask(|provider, deadline| provider.metadata()?.node_tags(&[], deadline));
        let listed = self.ask(|provider, deadline| provider.volumes()?.list(&nothing, deadline));
        self.may_list = matches!(listed, Answer::Yes);
        for (what, answer) in [("describe this instance", read), ("list volumes", listed)] {
            match answer {
                Answer::Yes => findings.ok(Topic::Permission, format!("may {what}")),
                Answer::Failed(error) => findings.fail(Topic::Permission, error),
                Answer::NotAsked => findings.unchecked(
                    Topic::Permission,
                    format!("whether it may {what}: the cloud is silent"),
                ),
            }
        }
        match self.ask(|provider, deadline| provider.snapshots()?.list(&nothing, deadline)) {
            Answer::Yes => findings.ok(Topic::Permission, "may list snapshots"),
            Answer::Failed(error) if error.fault() == Fault::Denied => findings.ok(
                Topic::Permission,
                "may not list snapshots; up does without that, but cannot then tell that a lost volume has backups",
            ),
            _ => {}
        }
    }

    pub(crate) fn cloud(&self) -> Cloud<'a> {
        briefly(self.context)
    }

    pub(crate) fn has_terminate_hook(&self) -> bool {
        self.context.has_terminate_hook
    }

    pub(crate) fn can_list(&self) -> bool {
        self.may_list && !self.is_silent.get()
    }

    /// No more questions are asked after this.
    pub(crate) fn note_silence(&self) {
        self.is_silent.set(true);
    }

    pub(crate) fn ask<T>(
        &self,
        call: impl FnMut(&dyn Provider, Deadline) -> CloudResult<T>,
    ) -> Answer {
        if self.is_silent.get() {
            return Answer::NotAsked;
        }
        let Err(error) = self.cloud().call(call) else {
            return Answer::Yes;
        };
        if error.may_pass() {
            self.note_silence();
        }
        Answer::Failed(error)
    }
}

fn briefly(context: &Context) -> Cloud<'_> {
    context.cloud().within_each_page(ANSWER_TIME).if_possible()
}

fn check_metadata(context: &Context, findings: &mut Findings) -> Option<Node> {
    let node = match briefly(context).node() {
        Ok(node) => node,
        Err(error) => {
            let topic = if error.fault() == Fault::Usage {
                Topic::Config
            } else {
                Topic::Metadata
            };
            findings.fail(topic, error);
            findings.unchecked(
                Topic::Credentials,
                "they are not tried without the metadata",
            );
            return None;
        }
    };
    findings.ok(
        Topic::Metadata,
        format!("this is {} in the zone {}", node.id, node.zone),
    );
    match briefly(context).standby_reason() {
        Ok(None) => {}
        Ok(Some(reason)) => findings.warn(
            Topic::Metadata,
            reason,
            "Put it in service; until then, up claims no volume",
        ),
        Err(error) => findings.fail(Topic::Metadata, error),
    }
    Some(node)
}
