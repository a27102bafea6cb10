//! Whether this instance's group has the lifecycle hooks that the config names.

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
