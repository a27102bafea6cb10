//! Whose files become the owner's, when its name has another ID than on an earlier machine.

use rustix::fs::FileType;

use super::scene::OwnerFacts;
use super::{Finding, Scene};
use crate::disk::{IdChange, Ids, Owned, OwnerMismatch, Owners, Ownership};
use crate::error::Error;

const ROOT: u32 = 0;
const READ: u32 = 0o4;
const WRITE: u32 = 0o2;
const SEARCH: u32 = 0o1;

/// Who had the files before the owner that is asked for now.
pub(super) enum Earlier<'a> {
    /// The same IDs, or nobody whose files the service needs.
    Nobody,
    Known(Ids),
    /// Nothing says, or it was root. The service could not use this file.
    InDoubt(&'a Owned),
}

impl Earlier<'_> {
    pub(super) fn ids(&self) -> Option<Ids> {
        match self {
            Self::Nobody => None,
            Self::Known(ids) => Some(*ids),
            Self::InDoubt(file) => Some(file.ids),
        }
    }
}

pub(super) fn earlier<'a>(facts: &'a OwnerFacts, ownership: &Ownership) -> Earlier<'a> {
    let (Some(user), Some(found)) = (ownership.user(), &facts.found) else {
        return Earlier::Nobody;
    };
    let has_files = |id| found.sample.iter().any(|file| file.ids.0 == id);
    let finished = found
        .unfinished
        .as_ref()
        .map(|change| (change.user, change.group));
    // The ledger is out of date if a person has since given everything to someone else.
    let noted = facts
        .noted
        .filter(|(id, _)| *id == user || *id == found.top.0 || has_files(*id));
    let told = finished.or(noted).filter(|(id, _)| *id != ROOT);
    let (from_user, from_group) = told.unwrap_or(found.top);

    let is_explained =
        told.is_some() || has_files(user) || (from_user != ROOT && has_files(from_user));
    // An earlier owner would have been given the top directory.
    let has_run_as_root = noted.is_some() || (facts.was_served && found.top.0 == ROOT);
    if !is_explained && let Some(file) = unusable(found, ownership, has_run_as_root) {
        return Earlier::InDoubt(file);
    }
    if from_user == ROOT || ownership.is((from_user, from_group)) {
        return Earlier::Nobody;
    }
    Earlier::Known((from_user, from_group))
}

/// Root's files may be there for the service only to read, unless the service `has_run_as_root`.
fn unusable<'a>(
    found: &'a Owners,
    ownership: &Ownership,
    has_run_as_root: bool,
) -> Option<&'a Owned> {
    if ownership.user() == Some(ROOT) || ownership.shares_with_group() {
        return None;
    }
    found.sample.iter().find(|file| {
        let (user, group) = file.ids;
        // Root gives a file another group so that its members can use it.
        let is_in_group = Some(group) == ownership.group() || (user == ROOT && group != ROOT);
        let allowed = if is_in_group {
            file.mode >> 3
        } else {
            file.mode
        };
        let mut needed = if user == ROOT && !has_run_as_root {
            READ
        } else {
            READ | WRITE
        };
        if FileType::from_raw_mode(file.mode) == FileType::Directory {
            needed |= SEARCH;
        }
        allowed & needed != needed
    })
}

pub(super) fn other_owner(scene: &Scene<'_>) -> Vec<Finding> {
    let (Some(content), Some(user)) = (&scene.content, scene.ownership.user()) else {
        return Vec::new();
    };
    let Some(found) = &content.owner.found else {
        return Vec::new();
    };
    let earlier = earlier(&content.owner, &scene.ownership);
    let begun = found.unfinished.as_ref().map(|change| change.from_user);
    let other_user = earlier.ids().map(|(id, _)| id).filter(|id| *id != user);
    let at = content.own.now.mount_point().to_string_lossy();
    let accepting = |error: Error, kind| {
        let change = format!("{:?} {user} {:?}", earlier.ids(), scene.ownership.group());
        Finding::Refuse(error.unless_accepted(kind, &[&at, content.own.identity(), &change]))
    };
    let mismatch = |id| {
        format!("the files in {at} belong to the user ID {id}, but the owner has the ID {user}")
    };

    let finding = match (scene.plan.owner_mismatch, &earlier, other_user.or(begun)) {
        (OwnerMismatch::Chown, Earlier::InDoubt(file), _) => {
            let what = format!(
                "{}, and could not use {:?}",
                mismatch(file.ids.0),
                file.path
            );
            let fix = "Use --owner-mismatch warn to leave them as they are. The token gives them to the owner";
            accepting(Error::refused(what).fix(fix), "other-owner")
        }
        (OwnerMismatch::Chown, ..) if content.owner.would_empower => {
            let what = format!("a program in {at} would become set-user-ID or set-group-ID root");
            accepting(Error::refused(what).fix("Check --owner"), "set-id-root")
        }
        (OwnerMismatch::Chown, ..) | (.., None) => return Vec::new(),
        _ if found.sample.is_empty() => return Vec::new(),
        (policy, _, Some(id)) => {
            let fix = "Give the user the ID that it had, or use --owner-mismatch chown";
            let error = Error::refused(mismatch(id)).fix(fix);
            match policy {
                OwnerMismatch::Warn => Finding::Warn(error),
                _ => Finding::Refuse(error),
            }
        }
    };
    vec![finding]
}

impl Scene<'_> {
    /// The changes of owner to make, in order, once the guards have passed.
    pub(crate) fn owner_changes(&self) -> Vec<IdChange> {
        let (Some(content), Some(user)) = (&self.content, self.ownership.user()) else {
            return Vec::new();
        };
        if self.plan.owner_mismatch != OwnerMismatch::Chown {
            return Vec::new();
        }
        let unfinished = content
            .owner
            .found
            .iter()
            .filter_map(|found| found.unfinished.clone());
        let mut changes = Vec::from_iter(unfinished);
        if let Some((from_user, from_group)) = earlier(&content.owner, &self.ownership).ids() {
            let group = self.ownership.group().unwrap_or(from_group);
            changes.push(IdChange {
                from_user,
                from_group,
                user,
                group,
            });
        }
        changes
    }

    /// Whose the files are once this run is through, for the ledger.
    pub(super) fn next_owner(&self) -> Option<Ids> {
        let facts = &self.content.as_ref()?.owner;
        let Some(user) = self.ownership.user() else {
            return facts.noted;
        };
        let has_files = facts
            .found
            .as_ref()
            .is_some_and(|found| !found.sample.is_empty());
        match earlier(facts, &self.ownership) {
            Earlier::Known(ids)
                if has_files && self.plan.owner_mismatch != OwnerMismatch::Chown =>
            {
                Some(ids)
            }
            earlier => {
                let kept = earlier
                    .ids()
                    .or(facts.noted)
                    .or(facts.found.as_ref().map(|found| found.top));
                Some((
                    user,
                    self.ownership.group().unwrap_or(kept.unwrap_or_default().1),
                ))
            }
        }
    }
}
