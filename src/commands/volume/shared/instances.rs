//! What `--instance` means.

use crate::acquire::lookup::this_node;
use crate::cloud::{Cloud, InstanceQuery, TagFilter, Volume};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::order::Order;

/// An instance as the user named it, and the instances that have this ID or node name.
pub(crate) struct NamedInstance {
    pub name: String,
    ids: Vec<String>,
}

impl NamedInstance {
    pub(crate) fn holds(&self, volume: &Volume) -> bool {
        self.ids.iter().any(|id| volume.attachment_to(id).is_some())
    }
}

pub(crate) fn resolve(cloud: Cloud<'_>, names: &[String]) -> Result<Vec<NamedInstance>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let found = cloud.instances(InstanceQuery::Named(names))?;
    let mut all = Vec::new();
    for name in names {
        let matching = found.iter().filter(|instance| instance.answers_to(name));
        let mut ids: Vec<_> = matching.map(|instance| instance.id.clone()).collect();
        ids.order();
        ids.dedup();
        if ids.is_empty() {
            log::warn!("there is no instance {name}");
        }
        all.push(NamedInstance {
            name: name.clone(),
            ids,
        });
    }
    Ok(all)
}

/// The ID of the one instance that `name` means, if there is such an instance. The default is this one.
pub(crate) fn resolve_one(
    cloud: Cloud<'_>,
    volume: &Volume,
    name: Option<&str>,
) -> Result<Option<String>> {
    let Some(name) = name else {
        return Ok(Some(this_node(cloud, "--instance")?.id));
    };
    // An attachment can outlast its instance.
    if volume.holders().contains(&name) {
        return Ok(Some(name.into()));
    }
    let mut ids: Vec<_> = resolve(cloud, &[name.into()])?
        .into_iter()
        .flat_map(|named| named.ids)
        .collect();
    if ids.len() > 1 {
        let what = format!(
            "{} instances are named {name}: {}",
            ids.len(),
            ids.join(", ")
        );
        return Err(Error::new(Exit::Ambiguous, what).fix("Give --instance one of these IDs"));
    }
    Ok(ids.pop())
}

/// Gives each `node-tag` the value that it has on this instance, which need not be this machine.
pub(crate) fn as_on_instance(cloud: Cloud<'_>, specs: &mut [VolumeSpec], name: &str) -> Result<()> {
    let mut found = cloud.instances(InstanceQuery::Named(&[name.into()]))?;
    found.retain(|instance| instance.answers_to(name));
    let [instance] = &found[..] else {
        let exit = if found.is_empty() {
            Exit::NoMatch
        } else {
            Exit::Ambiguous
        };
        let what = format!("{} instances are named {name}", found.len());
        return Err(
            Error::new(exit, what).fix("Give --instance the ID of the node, or of its replacement")
        );
    };
    for selector in specs.iter_mut().map(|spec| &mut spec.selector) {
        for key in std::mem::take(&mut selector.node_tags) {
            let Some(value) = instance.tags.get(&key) else {
                let what = format!("{} has no tag {key}", instance.id);
                return Err(Error::new(Exit::NoMatch, what)
                    .fix("Tag the instance; keys are case-sensitive"));
            };
            selector.tags.push(TagFilter::equals(key, value));
        }
    }
    Ok(())
}
