//! What a profile of the shared files says about credentials.

use super::sources::{fixed_keys, instance_role, keys_in_environment, unusable};
use super::{container, process, sts};
use crate::clock::Deadline;
use crate::cloud::aws::sender::{Credentials, Sender};
use crate::cloud::ini::Section;
use crate::cloud::{CloudError, CloudResult};

/// The most profiles that `source_profile` may lead through.
const MAX_CHAIN: usize = 8;
/// These need a person, or a browser's session.
const INTERACTIVE: [&str; 3] = ["sso_account_id", "sso_role_name", "login_session"];

/// One profile, with its keys from both shared files.
pub(crate) struct SharedProfile<'a> {
    sender: &'a Sender,
    name: String,
    keys: Section,
}

impl<'a> SharedProfile<'a> {
    /// A profile that does not exist has no keys.
    pub(crate) fn load(sender: &'a Sender, name: &str) -> CloudResult<Self> {
        let keys = sender
            .settings
            .profile(name)
            .map_err(unusable)?
            .unwrap_or_default();
        Ok(Self {
            sender,
            name: name.into(),
            keys,
        })
    }

    pub(crate) fn get(&self, key: &str) -> Option<String> {
        self.keys
            .get(key)
            .filter(|value| !value.is_empty())
            .cloned()
    }

    /// `None` if the profile says nothing of credentials.
    pub(crate) fn credentials(
        &self,
        depth: usize,
        deadline: Deadline,
    ) -> CloudResult<Option<Credentials>> {
        let Some(arn) = self.get("role_arn") else {
            return self.own_credentials(deadline);
        };
        if self.get("mfa_serial").is_some() {
            return Err(self.unsupported("mfa_serial"));
        }
        let role = sts::Role {
            arn,
            session_name: self.get("role_session_name"),
            external_id: self.get("external_id"),
            seconds: self.get("duration_seconds"),
        };
        let ways = [
            "source_profile",
            "credential_source",
            "web_identity_token_file",
        ];
        let source = match ways.map(|key| self.get(key)) {
            [Some(name), None, None] => self.source_profile(&name, depth, deadline)?,
            [None, Some(source), None] => self.credential_source(&source, deadline)?,
            [None, None, Some(file)] => {
                return role
                    .assume_with_token(self.sender, &file, deadline)
                    .map(Some);
            }
            _ => {
                let what = format!(
                    "the profile {} has a role_arn, and needs one way to assume it",
                    self.name
                );
                return Err(
                    unusable(what).with_fix(format!("Give it exactly one of {}", ways.join(", ")))
                );
            }
        };
        role.assume(self.sender, &source, deadline).map(Some)
    }

    fn own_credentials(&self, deadline: Deadline) -> CloudResult<Option<Credentials>> {
        if let Some(key) = INTERACTIVE.into_iter().find(|key| self.get(key).is_some())
            && self.get("credential_process").is_none()
        {
            return Err(self.unsupported(key));
        }
        if let Some(keys) = self.fixed_keys()? {
            return Ok(Some(keys));
        }
        if let Some(command) = self.get("credential_process") {
            return process::run(&command, &self.name, deadline).map(Some);
        }
        // Without an account and a role, these give way to any other keys of the profile.
        if let Some(key) = ["sso_session", "sso_start_url"]
            .into_iter()
            .find(|key| self.get(key).is_some())
        {
            return Err(self.unsupported(key));
        }
        match ["source_profile", "credential_source"]
            .into_iter()
            .find(|key| self.get(key).is_some())
        {
            Some(key) => Err(unusable(format!(
                "the profile {} has a {key}, but no role_arn",
                self.name
            ))),
            None => Ok(None),
        }
    }

    fn fixed_keys(&self) -> CloudResult<Option<Credentials>> {
        fixed_keys(&format!("the profile {}", self.name), &|key| self.get(key))
    }

    fn source_profile(
        &self,
        name: &str,
        depth: usize,
        deadline: Deadline,
    ) -> CloudResult<Credentials> {
        if depth == MAX_CHAIN {
            return Err(unusable(format!(
                "source_profile leads in a circle, or through over {MAX_CHAIN} profiles"
            ))
            .with_fix(format!("Look at the profile {name}")));
        }
        // A source's own keys end the chain, which lets a profile be its own source.
        let source = Self::load(self.sender, name)?;
        if let Some(keys) = source.fixed_keys()? {
            return Ok(keys);
        }
        source.credentials(depth + 1, deadline)?.ok_or_else(|| {
            unusable(format!(
                "{name}, the source_profile of {}, has no credentials",
                self.name
            ))
        })
    }

    fn credential_source(&self, source: &str, deadline: Deadline) -> CloudResult<Credentials> {
        let found = match source.to_lowercase().as_str() {
            "environment" => keys_in_environment()?,
            "ecscontainer" => container::fetch(deadline)?,
            "ec2instancemetadata" => Some(instance_role(&self.sender.imds, deadline)?),
            _ => None,
        };
        found.ok_or_else(|| {
            unusable(format!(
                "{source}, the credential_source of the profile {}, gives none here",
                self.name
            ))
            .with_fix("Use whichever of Environment, EcsContainer and Ec2InstanceMetadata does")
        })
    }

    fn unsupported(&self, key: &str) -> CloudError {
        unusable(format!("the profile {} uses {key}, which volinit does not support", self.name)).with_fix(format!(
            "Use a profile with: credential_process = aws configure export-credentials --profile {}",
            self.name
        ))
    }
}
