//! The one list of what cannot be moved or replaced. Nothing has been changed yet.

use super::{Holders, Kind, Succession, aside};
use crate::acquire::refusals::{
    condition, refuse_multi_attach, refuse_superseded, refuse_wrong_source,
};
use crate::backup::premises::Premises;
use crate::cloud::{Cloud, TagFilter, Volume, registry};
use crate::error::{Error, Exit, Result};
use crate::state::tags::{
    self, CREATE_TAG, CreateMark, RESTORE_TAG, SLOT_TAG, is_leaving, pending,
};
use crate::wait::Wait;

impl Succession<'_> {
    /// Set while an old volume is described as attached. One whose disk is here is so for sure, which is an error.
    pub(in crate::backup) fn obstacle(&self, premises: &dyn Premises) -> Result<Option<Wait>> {
        let mut obstacle = None;
        for old in self
            .olds()
            .filter(|old| !self.has_begun_with(old) && self.is_held(old))
        {
            if self.kind == Kind::Move {
                refuse_wrong_source(old)?;
            }
            let wait = self.in_use(old);
            match self.holders() {
                Holders::Tolerated => {
                    log::warn!("{}, and must be free for the restore", condition(old))
                }
                _ if premises.has(old)? => {
                    return Err(wait
                        .into_error()
                        .fix("That is this machine: stop the service, and run `volinit down`"));
                }
                Holders::Refused => obstacle = Some(wait),
                Holders::Abandoned => {}
            }
        }
        Ok(obstacle)
    }

    /// An earlier move may have finished, which only the cloud's current word can tell.
    fn has_begun_with(&self, old: &Volume) -> bool {
        self.kind == Kind::Move && is_leaving(&old.tags)
    }

    /// A volume that has failed can be replaced, but not moved.
    pub(super) fn is_held(&self, old: &Volume) -> bool {
        match self.kind {
            Kind::Move => !old.is_free(),
            Kind::Restore(_) => !old.attachments.is_empty() || old.has_anonymous_holder(),
        }
    }

    pub(super) fn in_use(&self, old: &Volume) -> Wait {
        let (verb, if_dead) = match self.kind {
            Kind::Move => ("move", "`volinit restore --abandon` goes on from a backup"),
            Kind::Restore(_) => ("be replaced", "add --abandon, with --zone for another zone"),
        };
        Wait::new(
            Exit::Unavailable,
            format!("{}, and only a free volume can {verb}", condition(old)),
            format!(
                "Stop the service and run `volinit down` there. If that node cannot be reached, {if_dead}"
            ),
        )
    }

    pub(in crate::backup) fn refuse(&mut self) -> Result<()> {
        let cloud = self.cloud;
        // Tags lead only to volumes that are still to be replaced, but an ID can name any.
        let is_by_id = |old: &Volume| {
            let mut places = self.places.iter().filter(|place| place.selector.is_empty());
            places.any(|place| place.olds.contains(old))
        };
        for old in self.olds().filter(|old| !self.has_begun_with(old)) {
            // A run that has lost can name its draft on a volume that has its tags back.
            let is_at_rest =
                !old.tags.contains_key(RESTORE_TAG) && !old.tags.contains_key(tags::RUN_TAG);
            if is_by_id(old) && is_at_rest && aside::is_all_aside(old) {
                refuse_superseded(old)?;
            }
            refuse_multi_attach(old)?;
            refuse_multi_zone(old)?;
            aside::check_fit(old, cloud.profile().tag_limits, self.kind)?;
            refuse_unused_duplicate(cloud, old)?;
            warn_of_reserved_tags(old);
        }
        for place in self.places.iter_mut().filter(|place| place.heir.is_none()) {
            // A move that is called off needs no key.
            if place.mark.is_some() || place.request.zone.as_ref() != Some(&place.olds[0].zone) {
                cloud.call(|provider, deadline| {
                    provider
                        .provisioning()?
                        .prepare(&mut place.request, deadline)
                })?;
            }
        }
        Ok(())
    }

    /// Without the permission to remove tags, a run could be neither finished nor called off.
    pub(in crate::backup) fn check_permission(&self) -> Result<()> {
        for old in self.olds() {
            self.cloud.remove_tags(&old.id, &[tags::CHECK_TAG.into()])?;
        }
        Ok(())
    }
}

fn refuse_multi_zone(old: &Volume) -> Result<()> {
    if !old.multi_zone {
        return Ok(());
    }
    let what = format!(
        "{} is a regional or Multi-AZ volume, and a new one would have no replica",
        old.id
    );
    Err(Error::refused(what).fix(
        "Use it in its other zone; a Multi-AZ one needs FailoverVolumes first. To restore it all the same, take its tags off first",
    ))
}

fn refuse_unused_duplicate(cloud: Cloud<'_>, old: &Volume) -> Result<()> {
    let own_tags = tags::put_back(&old.tags);
    let Some(mark) = CreateMark::of(&own_tags) else {
        return Ok(());
    };
    for other in cloud.list(&[TagFilter::equals(CREATE_TAG, pending(mark.purpose))])? {
        let competes = other.zone == old.zone || !own_tags.contains_key(SLOT_TAG);
        if competes && other.id != old.id && !other.is_gone() {
            let what = format!(
                "{} is an unused duplicate of {}, which a node would take while the tags are aside",
                other.id, old.id
            );
            return Err(Error::refused(what).fix(format!("Run volinit volume delete {}", other.id)));
        }
    }
    Ok(())
}

fn warn_of_reserved_tags(old: &Volume) {
    for key in old.tags.keys() {
        if let Some(owner) = registry::reserver_of(key) {
            log::warn!(
                "the tag {key} is {}'s own, so it stays on {}, and the new volume will not have it",
                owner.title,
                old.id
            );
        }
    }
}
