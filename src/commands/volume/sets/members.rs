//! Which volumes go into a set.

use crate::cloud::{Among, Cloud, Volume};
use crate::commands::volume::shared::lookup::local_device;
use crate::commands::volume::shared::selection::Selection;
use crate::commands::volume::shared::tags::is_reserved;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk::{self, Device};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::sets::{self, MAX_MEMBERS, OWN_TAGS};

pub(super) struct Member {
    pub volume: Volume,
    /// Set if it is attached to this machine.
    pub device: Option<Device>,
    /// What makes it the same member as in an earlier set.
    identity: String,
}

pub(super) struct Members(pub Vec<Member>);

/// One call that takes all members, as an instance's volumes less the others.
pub(super) struct JointCall {
    pub instance: String,
    pub excluded: Vec<VolumeId>,
}

impl Members {
    pub(super) fn choose(context: &Context, specs: &[VolumeSpec]) -> Result<Self> {
        let cloud = context.cloud();
        let mut members: Vec<Member> = Vec::new();
        for spec in specs {
            for member in chosen_by(cloud, &Selection::of(cloud, spec)?)? {
                let id = &member.volume.id;
                if members.iter().any(|other| other.volume.id == *id) {
                    return Err(Error::new(
                        Exit::Ambiguous,
                        format!("{id} matches two of the configured volumes"),
                    )
                    .fix("Give each a tag of its own"));
                }
                check_room_for_tags(cloud, &member.volume)?;
                if let Err(error) =
                    disk::check_mount_point(member.device.as_ref(), &spec.disk, context.site())
                {
                    log::warn!(
                        "{id} may not be the volume that the service uses: {}",
                        error.into_parts().0
                    );
                }
                members.push(member);
            }
        }
        if members.len() > MAX_MEMBERS {
            return Err(
                Error::usage(format!("a set takes at most {MAX_MEMBERS} volumes"))
                    .fix("Name fewer"),
            );
        }
        Ok(Self(members))
    }

    pub(super) fn scope(&self) -> String {
        sets::scope(
            self.0
                .iter()
                .map(|member| member.identity.as_str())
                .collect(),
        )
    }

    pub(super) fn devices(&self) -> Vec<&Device> {
        self.0
            .iter()
            .filter_map(|member| member.device.as_ref())
            .collect()
    }

    /// A member that another machine or a container may be writing to.
    pub(super) fn beyond_freezing(&self) -> Option<&Volume> {
        let member = self.0.iter().find(|member| match &member.device {
            Some(device) => disk::is_beyond_freezing(device),
            None => !member.volume.attachments.is_empty(),
        })?;
        Some(&member.volume)
    }

    /// `None` unless there are several on one instance, and the cloud has such a call.
    pub(super) fn joint_call(&self, cloud: Cloud<'_>) -> Result<Option<JointCall>> {
        let [first, _, ..] = &self.0[..] else {
            return Ok(None);
        };
        let [instance] = first.volume.holders()[..] else {
            return Ok(None);
        };
        let Some(most) = cloud.call(|provider, _| Ok(provider.snapshots()?.most_exclusions()))?
        else {
            return Ok(None);
        };
        if self
            .0
            .iter()
            .any(|member| member.volume.holders() != [instance])
        {
            return Ok(None);
        }
        let attached = cloud.call(|provider, deadline| {
            provider
                .volumes()?
                .first_page(&[], Among::AttachedTo(instance), deadline)
        })?;
        let mut excluded = Vec::new();
        for volume in attached.volumes {
            if self.0.iter().all(|member| member.volume.id != volume.id)
                && !cloud.is_root_disk(&volume)?
            {
                excluded.push(volume.id);
            }
        }
        if excluded.len() > most || !attached.is_complete {
            return Ok(None);
        }
        Ok(Some(JointCall {
            instance: instance.to_owned(),
            excluded,
        }))
    }
}

/// Among several matches, this node's own are those that it holds.
fn chosen_by(cloud: Cloud<'_>, selection: &Selection<'_>) -> Result<Vec<Member>> {
    let selector = &selection.spec.selector;
    let mut members = Vec::new();
    for volume in &selection.matches {
        let device = local_device(cloud, volume)?;
        if device.is_some() || (selection.matches.len() == 1 && !selector.takes_any()) {
            // Volumes that share their tags, as in a pool, each have a history of their own.
            let identity = if selector.takes_any() || selection.matches.len() > 1 {
                volume.id.to_string()
            } else {
                selection.key()
            };
            members.push(Member {
                volume: volume.clone(),
                device,
                identity,
            });
        }
    }
    if selection.matches.is_empty() {
        let what = format!("no volume matches {}", selection.wanted);
        return Err(Error::new(Exit::NoMatch, what).fix("Compare with `volinit volume list`"));
    }
    if members.is_empty() && selector.takes_any() {
        let what = format!(
            "none of the volumes that match {} is attached here",
            selection.wanted
        );
        return Err(Error::new(Exit::NoMatch, what).fix("Run this on the node, or give --id"));
    }
    if members.len() != 1 && !selector.kops {
        return Err(selection.several_match());
    }
    Ok(members)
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
