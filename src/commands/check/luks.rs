//! Whether a LUKS volume would open at the next boot.

use super::findings::{Findings, Topic};
use crate::disk::readiness::{self, Driver};
use crate::disk::{self, Key, Plan, Site, Stack};

pub(super) fn check_machine(plan: &Plan, findings: &mut Findings) {
    if plan.luks.is_none() {
        return;
    }
    let found = readiness::cryptsetup().map(|path| format!("found {}", path.display()));
    findings.judge(Topic::Tools, found);
    match readiness::dm_crypt() {
        Driver::Unknown => findings.unchecked(
            Topic::Kernel,
            "dm-crypt is not loaded, and /lib/modules has no list",
        ),
        _ => findings.judge(
            Topic::Kernel,
            readiness::check_dm_crypt().map(|()| "it has dm-crypt".into()),
        ),
    }
}

/// `stack` is `None` if the volume is not here.
pub(super) fn check_key(key: &Key<'_>, stack: Option<&Stack>, findings: &mut Findings) {
    let source = key.source;
    if source.is_credential()
        && std::env::var_os("CREDENTIALS_DIRECTORY").is_none()
        && key.check_source().is_err()
    {
        let what = format!("{source} is not in /etc/credstore, so only its unit can try it");
        return findings.unchecked(Topic::Key, what);
    }
    let outcome = match stack {
        Some(stack) => disk::try_key(stack, key, Site::HERE),
        None => key.fetch().map(|()| false),
    };
    match (outcome, stack) {
        (Err(error), _) => findings.fail(Topic::Key, error),
        (Ok(true), _) => findings.ok(Topic::Key, format!("{source} opens the volume")),
        (Ok(false), Some(_)) => findings.ok(Topic::Key, format!("{source} gives a key")),
        (Ok(false), None) => findings.unchecked(
            Topic::Key,
            format!("{source} gives a key, but the volume is not here to try it on"),
        ),
    }
}
