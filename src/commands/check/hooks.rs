//! Whether this instance's group has the lifecycle hooks that the config names, and whether it may complete them.

use super::access::Access;
use super::findings::{Findings, Topic};
use crate::cloud::Fault;
use crate::commands::shared::hooks::no_such_hook;
use crate::config::Globals;

pub(super) fn check(access: &Access<'_>, globals: &Globals, findings: &mut Findings) {
    let named: Vec<_> = globals
        .launch_hook
        .iter()
        .chain(&globals.terminate_hook)
        .collect();
    if named.is_empty() {
        return;
    }
    let cloud = access.cloud();
    let group = match cloud
        .call(|provider, deadline| provider.groups()?.place_of(&access.node.id, deadline))
    {
        Ok(Some(place)) => place.group,
        Ok(None) => {
            return findings.warn(
                Topic::Hooks,
                "this instance is in no Auto Scaling group",
                "Remove the hooks, unless its replacements will be in one",
            );
        }
        Err(error) if error.fault() == Fault::Usage => {
            return findings.unchecked(Topic::Hooks, error.summary());
        }
        Err(error) => return findings.fail(Topic::Hooks, error),
    };
    try_completing(access, &group, findings);
    let hooks = match cloud.call(|provider, deadline| provider.groups()?.hooks(&group, deadline)) {
        Ok(hooks) => hooks,
        Err(error) => {
            return findings.unchecked(
                Topic::Hooks,
                format!("which hooks {group} has: {}", error.summary()),
            );
        }
    };
    for hook in named {
        if hooks.contains(hook) {
            findings.ok(Topic::Hooks, format!("{group} has the hook {hook}"));
        } else {
            findings.fail(Topic::Hooks, no_such_hook(&group, hook, &hooks));
        }
    }
}

/// Auto Scaling has no dry run. But IAM judges the call by its group alone, and a made-up hook holds nothing back.
fn try_completing(access: &Access<'_>, group: &str, findings: &mut Findings) {
    let made_up = format!("volinit-check-{:016x}", fastrand::u64(..));
    let answer = access.cloud().call(|provider, deadline| {
        provider
            .groups()?
            .complete_hook(group, &made_up, &access.node.id, deadline)
    });
    let what = format!("may complete the hooks of {group}");
    match answer {
        Err(error) if error.fault() == Fault::Denied => findings.fail(Topic::Permission, error),
        Err(error) if error.fault() != Fault::Conflict => {
            findings.unchecked(
                Topic::Permission,
                format!("whether it {what}: {}", error.summary()),
            );
        }
        _ => findings.ok(Topic::Permission, what),
    }
}
