//! `volinit group`: an Auto Scaling group's members, capacity and lifecycle hooks.

mod allowance;
mod dependants;
mod drain;
mod freeing;
pub(crate) mod leave;
pub(crate) mod ready;
mod resumption;

use serde_json::{Value, json};

use super::shared::view::{self, Shown};
use crate::acquire::lookup::this_node;
use crate::cloud::{Cloud, GroupMember, Instance, InstanceGroup, InstanceQuery};
use crate::error::{Error, Exit, Result};
use crate::text::printable;

const COLUMNS: [(&str, &str); 7] = [
    ("ID", "id"),
    ("ZONE", "zone"),
    ("STATE", "state"),
    ("HEALTH", "health"),
    ("PRIVATE-IP", "private_ip"),
    ("PUBLIC-IP", "public_ip"),
    ("NAME", "name"),
];

pub(crate) fn show(cloud: Cloud<'_>, name: Option<&str>) -> Result<Shown> {
    let group = find(cloud, name)?;
    let ids: Vec<_> = group
        .members
        .iter()
        .map(|member| member.id.clone())
        .collect();
    let instances = cloud.instances(InstanceQuery::Named(&ids))?;
    let members: Vec<_> = group
        .members
        .iter()
        .map(|member| member_json(member, &instances))
        .collect();

    let mut shown = summary(&group);
    shown.text += &format!("\n{}", view::table(&view::rows(&COLUMNS, &members)));
    shown.json["members"] = members.into();
    Ok(shown)
}

fn member_json(member: &GroupMember, instances: &[Instance]) -> Value {
    // One that is just starting or has just ended has no addresses.
    let instance = instances.iter().find(|instance| instance.id == member.id);
    json!({
        "id": member.id,
        "zone": member.zone,
        "state": member.state,
        "health": member.health,
        "name": instance.map(|instance| &instance.name).filter(|name| !name.is_empty()),
        "private_ip": instance.and_then(|instance| instance.private_ip.as_ref()),
        "public_ip": instance.and_then(|instance| instance.public_ip.as_ref()),
    })
}

pub(crate) fn resize(cloud: Cloud<'_>, name: Option<&str>, size: u32) -> Result<Shown> {
    let group = find(cloud, name)?;
    let InstanceGroup {
        name,
        min,
        max,
        desired,
        ..
    } = &group;
    if !(*min..=*max).contains(&size) {
        return Err(Error::usage(format!(
            "the group {name} takes {min} to {max} instances, not {size}"
        ))
        .fix("Stay within that, or change the group's limits first"));
    }
    if size < *desired {
        log::warn!(
            "the group's termination policy chooses which instances go, whatever volumes they hold"
        );
    }
    // The description may be old, so the cloud is told even when nothing seems to change.
    cloud.call(|provider, deadline| provider.groups()?.resize(name, size, deadline))?;
    Ok(summary(&InstanceGroup {
        desired: size,
        ..group
    }))
}

fn find(cloud: Cloud<'_>, name: Option<&str>) -> Result<InstanceGroup> {
    let name = match name {
        Some(name) => name.to_owned(),
        None => own_group(cloud)?,
    };
    let group = cloud.call(|provider, deadline| provider.groups()?.describe(&name, deadline))?;
    group.ok_or_else(|| {
        Error::new(
            Exit::NoMatch,
            format!("there is no Auto Scaling group {name}"),
        )
        .fix("Check the name and --region")
    })
}

fn own_group(cloud: Cloud<'_>) -> Result<String> {
    let instance = this_node(cloud, "the group's name")?.id;
    let place =
        cloud.call(|provider, deadline| provider.groups()?.place_of(&instance, deadline))?;
    place.map(|place| place.group).ok_or_else(|| {
        Error::new(
            Exit::NoMatch,
            format!("this instance ({instance}) is in no Auto Scaling group"),
        )
        .fix("Give a group's name")
    })
}

fn summary(group: &InstanceGroup) -> Shown {
    let InstanceGroup {
        name,
        min,
        max,
        desired,
        zones,
        members,
        ..
    } = group;
    let text = format!(
        "{name}: wants {desired} ({min} to {max}), has {}, in {}",
        members.len(),
        zones.join(", ")
    );
    Shown {
        json: json!({"name": name, "min": min, "max": max, "desired": desired, "zones": zones}),
        text: printable(&text),
    }
}
