//! Whether the cloud knows this machine, lets it in, and lets it look.

use std::cell::Cell;
use std::time::Duration;

use super::findings::{Findings, Topic};
use crate::clock::Deadline;
use crate::cloud::{Cloud, CloudResult, Fault, Node, Provider, SignIn, TagFilter};
use crate::steps::Context;

/// For each question. A person is waiting, so one that gets no answer is also the last.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Access<'a> {
    context: &'a Context,
    pub node: Node,
    /// Whether the cloud can say if a change would be allowed, without making it.
    pub rehearses: bool,
    may_list: bool,
    is_silent: Cell<bool>,
}

impl<'a> Access<'a> {
    /// `None` if nothing more can be asked.
    pub fn check(context: &'a Context, findings: &mut Findings) -> Option<Self> {
        let mut access = Self {
            context,
            node: Node::default(),
            rehearses: false,
            may_list: false,
            is_silent: Cell::new(false),
        };
        match access
            .cloud()
            .call(|provider, deadline| provider.node(deadline))
        {
            Ok(node) => access.node = node,
            Err(error) => {
                findings.fail(Topic::Metadata, error);
                findings.unchecked(
                    Topic::Credentials,
                    "they are not tried without the metadata",
                );
                return None;
            }
        }
        findings.ok(
            Topic::Metadata,
            format!(
                "this is {} in the zone {}",
                access.node.id, access.node.zone
            ),
        );
        match access
            .cloud()
            .call(|provider, deadline| provider.standby_reason(deadline))
        {
            Ok(None) => {}
            Ok(Some(reason)) => findings.warn(
                Topic::Metadata,
                reason,
                "Put it in service; until then, up claims no volume",
            ),
            Err(error) => findings.fail(Topic::Metadata, error),
        }
        let signed_in = access
            .cloud()
            .call(|provider, deadline| provider.sign_in(deadline));
        let SignIn { origin, rehearses } = signed_in
            .map_err(|error| findings.fail(Topic::Credentials, error))
            .ok()?;
        let accepted = origin.map(|origin| format!("the cloud accepts those from {origin}"));
        findings.ok(
            Topic::Credentials,
            accepted.unwrap_or_else(|| "none are needed".into()),
        );
        access.rehearses = rehearses;
        access.check_reading(findings);
        Some(access)
    }

    fn check_reading(&mut self, findings: &mut Findings) {
        let nothing = [TagFilter::equals("volinit:check", "")];
        let read = self.ask(|provider, deadline| provider.node_tags(&[], deadline).map(drop));
        let listed = self.ask(|provider, deadline| provider.volumes(&nothing, deadline).map(drop));
        self.may_list = matches!(listed, Some(Ok(())));
        for (what, answer) in [("describe this instance", read), ("list volumes", listed)] {
            match answer {
                Some(Ok(())) => findings.ok(Topic::Permission, format!("may {what}")),
                Some(Err(error)) => findings.fail(Topic::Permission, error),
                None => findings.unchecked(
                    Topic::Permission,
                    format!("whether it may {what}: the cloud is silent"),
                ),
            }
        }
    }

    pub fn cloud(&self) -> Cloud<'a> {
        self.context.cloud().within(PATIENCE).without_denial_retry()
    }

    pub fn can_list(&self) -> bool {
        self.may_list && !self.is_silent.get()
    }

    pub fn give_up_if(&self, is_silent: bool) {
        self.is_silent.set(self.is_silent.get() || is_silent);
    }

    /// `None` once the cloud has stopped answering.
    pub fn ask<T>(
        &self,
        call: impl FnMut(&dyn Provider, Deadline) -> CloudResult<T>,
    ) -> Option<CloudResult<T>> {
        let answer = (!self.is_silent.get()).then(|| self.cloud().call(call))?;
        self.give_up_if(
            answer
                .as_ref()
                .is_err_and(|error| matches!(error.fault(), Fault::Transient | Fault::Throttled)),
        );
        Some(answer)
    }
}
