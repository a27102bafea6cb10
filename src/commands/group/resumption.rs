//! Putting back what a leave has undone, once the instance is in service. That run may have been killed.

use std::time::{Duration, Instant};

use super::dependants::systemctl;
use crate::acquire::{self, Remembered};
use crate::address::{self, Pointer, Wanted};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk;
use crate::error::{Error, Exit, Result};
use crate::state::{leaving, publication};

/// No notice is seen meanwhile.
const PUBLISH_TIME: Duration = Duration::from_secs(5);

/// What fails is tried again, after a quarter of the time spent so far.
pub(super) struct Resumption {
    began: Option<Instant>,
    /// `None` once it is done.
    next: Option<Instant>,
}

impl Resumption {
    pub(super) fn due(now: Instant) -> Self {
        Self {
            began: None,
            next: Some(now),
        }
    }

    pub(super) fn advance(&mut self, context: &Context, specs: &[VolumeSpec], units: &[String]) {
        let now = context.cloud().now();
        if self.next.is_none_or(|next| now < next) {
            return;
        }
        let began = *self.began.get_or_insert(now);
        self.next = None;
        if !resume(context, specs, units) {
            let now = context.cloud().now();
            self.next = Some(now + (now - began) / 4);
        }
    }
}

/// Whether all is done. The notes keep what is not.
fn resume(context: &Context, specs: &[VolumeSpec], units: &[String]) -> bool {
    let (unfinished, out_of_service) = (leaving::unfinished(), leaving::out_of_service());
    if !unfinished.exists() && !out_of_service.exists() {
        return true;
    }
    let mut left = out_of_service.read().unwrap_or_default();
    // A killed run may have unmounted a volume whose unit is still active.
    if unfinished.exists() && units.iter().any(|unit| left.contains(unit)) {
        systemctl("reload-or-restart", units);
    }
    // systemd refuses a start while an irreversible stop is queued.
    if systemctl("start", &left) {
        left.clear();
    }
    left.retain(|unit| !systemctl("start", std::slice::from_ref(unit)));
    let mut is_done = left.is_empty();
    let context = &context.with_new_deadline(PUBLISH_TIME);
    context.ledger.refresh();
    for spec in specs {
        if let Err(error) = publish_again(context, spec) {
            log::warn!("the addresses are not back yet: {error}");
            is_done = false;
        }
    }
    if is_done {
        unfinished.clear();
        out_of_service.clear();
    } else if out_of_service.exists() {
        out_of_service.write(&left);
    }
    is_done
}

/// For a volume that has stayed mounted, and so may see no `up`.
fn publish_again(context: &Context, spec: &VolumeSpec) -> Result<()> {
    let unpublished = || {
        let mut all = acquire::remembered(context, spec, None);
        all.retain(|one| {
            one.record.published.is_none() && disk::is_mounted(&one.device).unwrap_or(false)
        });
        all
    };
    if spec.addresses.is_empty() || unpublished().is_empty() {
        return Ok(());
    }
    let cloud = context.cloud();
    let _lock = context.lock(&spec.selector.key())?;
    for Remembered { mut record, .. } in unpublished() {
        let Some(wanted) = Wanted::of(&spec.addresses, &record.to_volume())? else {
            continue;
        };
        let check_lock = &|| match acquire::device_of(context, spec, &record) {
            Some(_) => Ok(()),
            None => Err(Error::new(
                Exit::Unavailable,
                "the volume has left this node",
            )),
        };
        publication::announce(&record.volume, &spec.addresses, cloud.deadline);
        record.published = Some(address::publish_again(
            &Pointer { cloud, check_lock },
            &wanted,
        )?);
        context.ledger.save(&record);
    }
    Ok(())
}
