//! Assuming a role.

use std::path::Path;

use super::{Credentials, unusable};
use crate::clock::Deadline;
use crate::cloud::aws::client::{Client, Signer};
use crate::cloud::aws::endpoint::STS;
use crate::cloud::aws::query::Query;
use crate::cloud::{CloudError, CloudResult, Fault};
use crate::files;

#[derive(Default)]
pub struct Role {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
    pub seconds: Option<String>,
}

impl Role {
    pub fn assume(
        &self,
        client: &Client,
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
        self.ask(client, &query, Signer::Given(source), fix, deadline)
    }

    /// The file is read each time, since Kubernetes rotates it.
    pub fn assume_with_token(
        &self,
        client: &Client,
        file: &str,
        deadline: Deadline,
    ) -> CloudResult<Credentials> {
        let token = files::read_edited(Path::new(file)).map_err(|cause| {
            unusable(format!(
                "cannot read the web identity token {file}: {cause}"
            ))
        })?;
        let query = self
            .query("AssumeRoleWithWebIdentity")
            .with("WebIdentityToken", token.trim());
        self.ask(
            client,
            &query,
            Signer::Nobody,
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
        client: &Client,
        query: &Query,
        signer: Signer<'_>,
        fix: String,
        deadline: Deadline,
    ) -> CloudResult<Credentials> {
        let reply =
            client
                .query_as(signer, query, deadline)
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
        read.ok_or_else(|| {
            CloudError::new(
                Fault::Transient,
                query.action,
                "the reply has no credentials",
            )
        })
    }
}
