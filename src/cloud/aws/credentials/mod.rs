//! The chain of places that credentials come from.

mod container;
mod process;
mod profile;
mod sources;
mod sts;

use self::profile::SharedProfile;
use self::sources::unusable;
use self::sts::Role;
use super::sender::{Credentials, Sender};
use crate::clock::Deadline;
use crate::cloud::{CloudResult, env};

pub(crate) fn find(sender: &Sender, deadline: Deadline) -> CloudResult<Credentials> {
    let own = first_in_chain(sender, deadline)?;
    match sender.settings.role_arn() {
        Some(arn) => Role::new(arn).assume(sender, &own, deadline),
        None => Ok(own),
    }
}

/// The first source that is set up decides. If it fails, no other identity stands in.
fn first_in_chain(sender: &Sender, deadline: Deadline) -> CloudResult<Credentials> {
    // A profile named on the command line beats the environment.
    let heeds_environment = sender.settings.flags.profile.is_none();
    if heeds_environment && let Some(keys) = sources::keys_in_environment()? {
        return Ok(keys);
    }
    let profile = SharedProfile::load(sender, &sender.settings.profile_name)?;
    if let Some(file) = env("AWS_WEB_IDENTITY_TOKEN_FILE")
        && heeds_environment
        && profile.get("role_arn").is_none()
    {
        let arn = env("AWS_ROLE_ARN")
            .ok_or_else(|| unusable("AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN"))?;
        return Role::new(arn).assume_with_token(sender, &file, deadline);
    }
    if let Some(found) = profile.credentials(0, deadline)? {
        return Ok(found);
    }
    if let Some(found) = container::fetch(deadline)? {
        return Ok(found);
    }
    sources::instance_role(&sender.imds, deadline)
}
