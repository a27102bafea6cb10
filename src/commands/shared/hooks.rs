//! Completing a lifecycle hook. The answer is always CONTINUE: a refusal that abandoned its
//! instance would have every member of a cluster replaced at once.

use std::time::Duration;

use crate::cloud::{Cloud, Fault, GroupPlace, Notice};
use crate::error::{Error, Exit, Result};
use crate::wait::{Polling, Wait};

/// How long the state may go on saying that the instance waits, after its hook is done.
const STATE_LAG: Duration = Duration::from_secs(10);

/// Which of an instance's changes of state a hook holds up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Passage {
    /// A new instance goes into the warm pool.
    Warming,
    IntoService,
    /// The group has given notice.
    OutOfService,
    /// The group need not know yet that the instance is going.
    Interrupted,
}

impl Passage {
    /// Whether the hook is still to come, in this lifecycle state.
    pub(crate) fn is_ahead_of(self, state: &str) -> bool {
        match self {
            Self::Warming => state == "Warmed:Pending",
            Self::IntoService => state == "Pending" || state.starts_with("Warmed:"),
            Self::OutOfService => [
                "InService",
                "Terminating",
                "Warmed:Pending",
                "Warmed:Terminating",
            ]
            .contains(&state),
            Self::Interrupted => false,
        }
    }
}

/// As [`complete`], but a caller that knows the group saves a call.
pub(crate) fn complete_in(
    cloud: Cloud<'_>,
    group: Option<&str>,
    hook: &str,
    passage: Passage,
) -> Result<()> {
    if let Some(group) = group
        && answer(cloud, group, hook)?
    {
        return Ok(());
    }
    complete(cloud, hook, passage)
}

/// A hook that is not pending, as on a reboot, is success.
pub(crate) fn complete(cloud: Cloud<'_>, hook: &str, passage: Passage) -> Result<()> {
    let instance = cloud.node()?.id;
    let mut waiter = cloud.waiter(Polling::Command);
    let mut first_miss = None;
    loop {
        let Some(GroupPlace { group, state }) =
            cloud.call(|provider, deadline| provider.groups()?.place_of(&instance, deadline))?
        else {
            if cloud.call(|provider, deadline| provider.groups()?.is_member(deadline))? {
                let reason = "Auto Scaling does not list this instance, although its metadata has it in a group";
                waiter.wait(Wait::new(
                    Exit::Cloud,
                    reason,
                    "Check the credentials' account and region",
                ))?;
                continue;
            }
            log::warn!(
                "this instance is in no Auto Scaling group, so there is no hook {hook} to complete"
            );
            return Ok(());
        };
        // The same hook fires again for the entry into service, which must wait for the volumes.
        if passage == Passage::Warming && !state.starts_with("Warmed:") {
            return Ok(());
        }
        if answer(cloud, &group, hook)? {
            return Ok(());
        }
        if passage == Passage::OutOfService && is_back_in_service(cloud) {
            log::info!("the hook {hook} is not pending: this instance is back in service");
            return Ok(());
        }
        if !passage.is_ahead_of(&state) {
            if !state.ends_with(":Wait") {
                log::info!("the hook {hook} is not pending: this instance is {state}");
                return Ok(());
            }
            let is_known = knows_hook(cloud, &group, hook)?;
            if cloud.now() - *first_miss.get_or_insert(cloud.now()) >= STATE_LAG {
                let what = format!("this instance is {state}, but not for the hook {hook}");
                if !is_known {
                    return Err(Error::new(Exit::Cloud, what).fix("Check the hook's name"));
                }
                log::info!("{what}");
                return Ok(());
            }
        }
        let reason = format!("this instance is {state}, and the hook {hook} is not pending");
        waiter.wait(Wait::new(Exit::Cloud, reason, "Check the hook's name"))?;
    }
}

/// An instance can pass through the warm pool while `group leave` is still at work.
fn is_back_in_service(cloud: Cloud<'_>) -> bool {
    cloud.try_once(|provider, deadline| provider.groups()?.notice(deadline)) == Some(None)
}

/// The notice as it stands now. Only a return to the warm pool can be taken back, so only that costs a look.
pub(crate) fn renewed(cloud: Cloud<'_>, notice: Notice) -> Option<Notice> {
    if notice != Notice::WarmPool {
        return Some(notice);
    }
    let now = cloud.try_once(|provider, deadline| provider.groups()?.notice(deadline));
    now.unwrap_or(Some(notice))
}

/// False if the hook is not pending.
fn answer(cloud: Cloud<'_>, group: &str, hook: &str) -> Result<bool> {
    let instance = cloud.node()?.id;
    match cloud.call(|provider, deadline| {
        provider
            .groups()?
            .complete_hook(group, hook, &instance, deadline)
    }) {
        Ok(()) => {
            log::info!("completed the hook {hook}");
            Ok(true)
        }
        Err(error) if error.fault() == Fault::Conflict => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// False if the group's hooks may not be listed. A name that is not among them is an error.
fn knows_hook(cloud: Cloud<'_>, group: &str, hook: &str) -> Result<bool> {
    match cloud.try_once(|provider, deadline| provider.groups()?.hooks(group, deadline)) {
        Some(hooks) if !hooks.iter().any(|known| known == hook) => {
            Err(no_such_hook(group, hook, &hooks))
        }
        listed => Ok(listed.is_some()),
    }
}

pub(crate) fn no_such_hook(group: &str, hook: &str, hooks: &[String]) -> Error {
    let fix = match hooks {
        [] => "It has none; add one".to_owned(),
        _ => format!("It has {}", hooks.join(", ")),
    };
    Error::usage(format!("the group {group} has no lifecycle hook {hook}")).fix(fix)
}
