//! The guards that go by what the cloud and the kernel say of the volume.

use super::{Finding, Scene, refusals};
use crate::acquire::refusals::{refuse_multi_attach, refuse_superseded, refuse_wrong_source};
use crate::cloud::{AttachmentState, registry};
use crate::error::{Error, Exit};

pub(super) fn reserved_node_tag(scene: &Scene<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for key in &scene.spec.selector.node_tags {
        if let Some(cloud) = registry::reserver_of(key) {
            let what = format!(
                "only {} can put the tag {key} on a volume, so --node-tag may match none",
                cloud.title
            );
            let fix = "Give the instance and the volume a tag of your own";
            findings.push(Finding::Warn(Error::usage(what).fix(fix)));
        }
    }
    findings
}

pub(super) fn shared(scene: &Scene<'_>) -> Vec<Finding> {
    refusals(
        scene
            .volume
            .iter()
            .filter_map(|volume| refuse_multi_attach(volume).err()),
    )
}

pub(super) fn replaced(scene: &Scene<'_>) -> Vec<Finding> {
    refusals(
        scene
            .volume
            .iter()
            .filter_map(|volume| refuse_superseded(volume).err()),
    )
}

pub(super) fn wrong_source(scene: &Scene<'_>) -> Vec<Finding> {
    refusals(
        scene
            .volume
            .iter()
            .filter_map(|volume| refuse_wrong_source(volume).err()),
    )
}

pub(super) fn detaching(scene: &Scene<'_>) -> Vec<Finding> {
    let state = scene
        .volume
        .as_ref()
        .and_then(|volume| volume.state_on(&scene.instance));
    if state != Some(AttachmentState::Detaching) {
        return Vec::new();
    }
    let id = scene.volume_name();
    let what = format!("{id} is detaching from this instance, and goes as soon as it is unmounted");
    refusals([Error::new(Exit::Unavailable, what)
        .fix("Stop the service, and run `volinit down` and `volinit up`")])
}

pub(super) fn other_tenant(scene: &Scene<'_>) -> Vec<Finding> {
    let (Some(name), Some(tenant)) = (&scene.spec.name, &scene.tenant) else {
        return Vec::new();
    };
    // The same mount point under another name is a table that was renamed.
    if tenant.name == *name || scene.plan.mount.as_ref() == Some(&tenant.mount_point) {
        return Vec::new();
    }
    refusals([matches_two(format!(
        "{} matches two of the configured volumes, and is mounted on {} for {}",
        scene.volume_name(),
        tenant.mount_point.display(),
        tenant.name
    ))])
}

pub(super) fn matches_two(what: String) -> Error {
    Error::new(Exit::Ambiguous, what).fix("Give each a tag of its own")
}

pub(super) fn rejected_option(scene: &Scene<'_>) -> Vec<Finding> {
    let Some(rejected) = &scene.rejected_option else {
        return Vec::new();
    };
    let error = rejected.error.clone();
    if rejected.may_suit {
        let fix = "If the volume holds another file system, say so with --fs";
        return vec![Finding::Warn(error.fix(fix))];
    }
    refusals([error])
}

pub(super) fn lost_backups(scene: &Scene<'_>) -> Vec<Finding> {
    refusals(
        scene
            .content
            .iter()
            .filter_map(|content| content.backups.clone()),
    )
}

pub(super) fn near_match(scene: &Scene<'_>) -> Vec<Finding> {
    refusals(
        scene
            .content
            .iter()
            .filter_map(|content| content.near_match.clone()),
    )
}
