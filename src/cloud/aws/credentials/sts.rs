//! Assuming a role.

use std::path::Path;

use super::sources::unusable;
use crate::clock::Deadline;
use crate::cloud::aws::query::Query;
use crate::cloud::aws::sender::{Credentials, FixedSigner, Sender};
use crate::cloud::aws::service::STS;
use crate::cloud::{CloudError, CloudResult, Fault, env};
use crate::files;

/// A role to assume, and the terms of its session.
pub(crate) struct Role {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
    pub seconds: Option<String>,
}

impl Role {
    /// A role that the flags or the environment name.
    pub(crate) fn new(arn: String) -> Self {
        Self {
            arn,
            session_name: env("AWS_ROLE_SESSION_NAME"),
            external_id: None,
            seconds: None,
        }
    }
    pub(crate) fn assume(
        &self,
        sender: &Sender,
        source: &Credentials,
        deadline: Deadline,
    ) -> CloudResult<Credentials> {
        let query = self
            .query("AssumeRole")
            .with_optional("ExternalId", self.external_id.as_ref());
        let fix = format!(
            "Allow sts:AssumeRole to {}, and check that {} trusts it",
            source.origin, self.arn
        );
        self.ask(sender, &query, FixedSigner(Some(source)), fix, deadline)
    }

    /// The file is read each time, since Kubernetes rotates it.
    pub(crate) fn assume_with_token(
        &self,
        sender: &Sender,
        file: &str,
        deadline: Deadline,
    ) -> CloudResult<Credentials> {
        let token = files::read_utf8(Path::new(file)).map_err(|cause| {
            unusable(format!(
                "cannot read the web identity token {file}: {cause}"
            ))
        })?;
        let query = self
            .query("AssumeRoleWithWebIdentity")
            .with("WebIdentityToken", token.trim());
        self.ask(
            sender,
            &query,
            FixedSigner(None),
            format!("Check that {} trusts the token in {file}", self.arn),
            deadline,
        )
    }

    fn query(&self, action: &'static str) -> Query {
        Query::new(STS, action)
            .with("RoleArn", &self.arn)
            .with(
                "RoleSessionName",
                self.session_name.as_deref().unwrap_or("volinit"),
            )
            .with_optional("DurationSeconds", self.seconds.as_ref())
    }

    fn ask(
        &self,
        sender: &Sender,
        query: &Query,
        signer: FixedSigner<'_>,
        fix: String,
        deadline: Deadline,
    ) -> CloudResult<Credentials> {
        let reply = sender
            .query(&signer, query, deadline)
            .map_err(|error| match error.code() {
                "AccessDenied" | "InvalidIdentityToken" => error.with_fix(fix),
                "IDPCommunicationError" => error.with_fault(Fault::Transient),
                _ => error,
            })?;
        let issued = reply.at(&format!("{}Result/Credentials", query.action));
        let read = issued.and_then(|issued| {
            Some(Credentials {
                key_id: issued.string("AccessKeyId")?,
                secret: issued.string("SecretAccessKey")?,
                token: Some(issued.string("SessionToken")?),
                expires: issued.time("Expiration"),
                origin: format!("the role {}", self.arn),
            })
        });
        read.ok_or_else(|| CloudError::transient(query.action, "the reply has no credentials"))
    }
}
