//! Which volumes go into a set.

use super::premises::{Premises, Presence};
use super::selection::{Selection, outlast_lag, refuse_twice};
use crate::acquire::refusals::{refuse_abandoned, why_given_up};
use crate::cloud::{Cloud, TagFilter, Volume};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::sets::{SnapshotSet, Subject};
use crate::state::sets::{self, MAX_MEMBERS, OWN_TAGS};
use crate::state::tags::{MoveStage, OWN_PREFIX, is_reserved};

pub(super) struct Member<'a> {
    pub spec: &'a VolumeSpec,
    pub volume: Volume,
    pub presence: Presence,
    /// The selector that chose it.
    pub subject: Subject,
    /// Its part of the set's scope.
    identity: String,
}

pub(super) struct Members<'a>(pub Vec<Member<'a>>);

impl<'a> Members<'a> {
    pub(super) fn choose(
        cloud: Cloud<'_>,
        premises: &dyn Premises,
        specs: &'a [VolumeSpec],
    ) -> Result<Self> {
        let mut members = Vec::new();
        for spec in specs {
            let selection = outlast_lag(cloud, &mut || {
                let selection = Selection::of(cloud, spec)?;
                Ok(match selection.matches[..] {
                    [] => Err(selection.none_matches()),
                    _ => Ok(selection),
                })
            })?;
            for volume in chosen_by(premises, &selection)? {
                check_room_for_tags(cloud, volume)?;
                let member = Member::new(premises, &selection, volume)?;
                member.refuse_if_left_behind(cloud, premises)?;
                members.push(member);
            }
        }
        refuse_twice(members.iter().map(|member| &member.volume))?;
        if members.len() > MAX_MEMBERS {
            let what = format!("a set takes at most {MAX_MEMBERS} volumes");
            return Err(Error::usage(what).fix("Name fewer"));
        }
        Ok(Self(members))
    }

    pub(super) fn scope(&self) -> String {
        sets::digest(
            self.0
                .iter()
                .map(|member| member.identity.as_str())
                .collect(),
        )
    }

    pub(super) fn volumes(&self) -> Vec<Volume> {
        self.0.iter().map(|member| member.volume.clone()).collect()
    }

    /// A joint call copies the tags that a volume has at that instant, and without them no selector finds the set.
    pub(super) fn refuse_untagged(&self, set: &SnapshotSet) -> Result<()> {
        for Member {
            volume, subject, ..
        } in &self.0
        {
            let mut own = set.members.iter().filter(|one| one.volume_id == volume.id);
            let mut wanted = subject.tags.clone();
            wanted.retain(|tag| !is_reserved(&tag.key) && !tag.key.starts_with(OWN_PREFIX));
            if own.any(|snapshot| !TagFilter::all_match(&wanted, &snapshot.tags)) {
                let what = format!(
                    "{} had just lost its tags, so its snapshot lacks them",
                    volume.id
                );
                return Err(Error::new(Exit::Unavailable, what).fix("Run it again"));
            }
        }
        Ok(())
    }
}

impl<'a> Member<'a> {
    fn new(premises: &dyn Premises, selection: &Selection<'a>, volume: &Volume) -> Result<Self> {
        let is_one_of_several = selection.matches.len() > 1;
        let takes_any = selection.spec.selector.takes_any();
        let mut presence = premises.examine(volume, selection.spec)?;
        if is_one_of_several && !takes_any {
            presence.doubt = Some(selection.several_match().what().to_owned());
        }
        presence.doubt = why_given_up(volume).or(presence.doubt);
        // Volumes that share their tags, as in a pool, each have a history of their own.
        let identity = if takes_any || is_one_of_several {
            volume.id.to_string()
        } else {
            selection.subject.key.clone()
        };
        Ok(Self {
            spec: selection.spec,
            volume: volume.clone(),
            presence,
            subject: selection.subject.clone(),
            identity,
        })
    }

    /// A new set would make a node that still serves the replaced volume look well.
    fn refuse_if_left_behind(&self, cloud: Cloud<'_>, premises: &dyn Premises) -> Result<()> {
        if self.presence.is_mounted && self.spec.disk.mount.is_some() {
            refuse_abandoned(&self.volume)?;
        }
        if self.presence.doubt.is_some()
            && let Some(MoveStage::From(id)) = MoveStage::of(&self.volume.tags)
            && let Some(old) = cloud.describe(&id)?
            && premises.has(&old)?
        {
            refuse_abandoned(&old)?;
        }
        Ok(())
    }
}

/// Among several matches, this node's own are those that it holds.
fn chosen_by<'s>(premises: &dyn Premises, selection: &'s Selection<'_>) -> Result<Vec<&'s Volume>> {
    let selector = &selection.spec.selector;
    let is_the_only = selection.matches.len() == 1 && !selector.takes_any();
    let mut chosen = Vec::new();
    for volume in &selection.matches {
        if is_the_only || premises.has(volume)? {
            chosen.push(volume);
        }
    }
    if chosen.is_empty() && selector.takes_any() {
        let what = format!(
            "none of the volumes that match {} is attached here",
            selection.subject.wanted
        );
        return Err(Error::new(Exit::NoMatch, what).fix("Run this on the node, or give --id"));
    }
    if chosen.len() != 1 && !selector.kops {
        return Err(selection.several_match());
    }
    Ok(chosen)
}

fn check_room_for_tags(cloud: Cloud<'_>, volume: &Volume) -> Result<()> {
    let most = cloud.profile().tag_limits.count - OWN_TAGS;
    if volume.tags.keys().filter(|key| !is_reserved(key)).count() > most {
        let what = format!(
            "{} has more than {most} tags, which leaves its snapshot no room for the set's",
            volume.id
        );
        return Err(Error::usage(what).fix("Remove some"));
    }
    Ok(())
}
