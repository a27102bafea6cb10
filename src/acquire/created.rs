//! Following a new volume until it is ready, has failed or has vanished.

use std::time::{Duration, Instant};

use super::refusals::with_failure_reason;
use crate::cloud::{Cloud, CreateSafety, Fault, NewVolume, Volume, VolumeState};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::wait::{EAGER_POLL, Wait};

/// How long a volume that may exist is given to be listed.
pub(crate) const LISTING_TIME: Duration = Duration::from_secs(10);
const NEW_FOR: Duration = Duration::from_secs(60);

/// A volume that this run asked for.
pub(crate) struct CreatedVolume {
    pub id: VolumeId,
    /// False if a token may have led back to an older volume, which may hold data.
    pub is_new: bool,
    /// The volume existed by then.
    pub answered_at: Instant,
    request: NewVolume,
    /// What to look at if it fails.
    advice: String,
    last_heard_of: Instant,
    was_listed: bool,
}

impl CreatedVolume {
    /// `reply` is the cloud's answer to `request`.
    pub(crate) fn new(cloud: Cloud<'_>, reply: &Volume, request: NewVolume) -> Self {
        let profile = cloud.profile();
        // The account can encrypt by default, so the reply counts as well as the request.
        let mut key = request
            .options
            .kms_key
            .as_deref()
            .or(reply.kms_key.as_deref());
        if key.is_none() && reply.encrypted && profile.has_account_key {
            key = Some("of the account");
        }
        let advice = match key {
            Some(key) => format!(
                "Check that the KMS key {key} exists and is enabled, and that this role may use it"
            ),
            None => "See the cloud's events for it".into(),
        };
        // A replayed token may repeat its first reply, state and all. The creation time then gives it away.
        let age = reply
            .created
            .and_then(|time| cloud.clock.time_of_day().duration_since(time).ok())
            .unwrap_or_default();
        let is_new =
            !profile.has_create_tokens() || (reply.state == VolumeState::Creating && age < NEW_FOR);
        Self {
            id: reply.id.clone(),
            is_new,
            answered_at: cloud.now(),
            request,
            advice,
            last_heard_of: cloud.now(),
            was_listed: false,
        }
    }

    /// A key that cannot be used makes every new volume vanish, so a second try is pointless.
    pub(crate) fn names_a_key(&self) -> bool {
        self.request.options.kms_key.is_some()
    }

    /// An error if the description shows that the cloud failed to create it.
    pub(crate) fn note_description(&mut self, cloud: Cloud<'_>, volume: &Volume) -> Result<()> {
        self.last_heard_of = cloud.now();
        self.was_listed = true;
        if volume.state != VolumeState::Failed {
            return Ok(());
        }
        let what = format!(
            "the cloud failed to create {}: its state is {}",
            volume.id, volume.status
        );
        let error = Error::new(Exit::Cloud, what)
            .fix(format!("Delete it before trying again. {}", self.advice));
        Err(with_failure_reason(cloud, volume, error))
    }

    /// For a volume that is not listed. That may only be lag, but a token that is spent is proof.
    pub(crate) fn has_vanished(&mut self, cloud: Cloud<'_>) -> bool {
        let silence = cloud.now() - self.last_heard_of;
        // A name is free again once its volume is deleted, so a replay would make another.
        if cloud.profile().create_safety != CreateSafety::Token {
            return silence >= LISTING_TIME;
        }
        if !self.was_listed && silence < EAGER_POLL {
            return false;
        }
        self.last_heard_of = cloud.now();
        self.was_listed = false;
        let is_spent = cloud.try_once(|provider, deadline| {
            match provider.provisioning()?.create(&self.request, deadline) {
                Ok(volume) => Ok(volume.is_gone()),
                Err(error) if matches!(error.fault(), Fault::TokenSpent | Fault::TokenMismatch) => {
                    Ok(true)
                }
                Err(error) => Err(error),
            }
        });
        is_spent == Some(true)
    }

    pub(crate) fn not_listed_yet(&self) -> Wait {
        Wait::new(
            Exit::Cloud,
            format!("the new volume {} is not listed yet", self.id),
            &self.advice,
        )
        .brief()
    }

    pub(crate) fn vanished(&self) -> Error {
        Error::new(
            Exit::Cloud,
            format!("{} vanished after it was created", self.id),
        )
        .fix(&self.advice)
    }
}
