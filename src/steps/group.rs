//! `volinit group`: an Auto Scaling group's members and capacity.

use serde_json::{Value, json};

use super::volume::this_node;
use super::volume::view::{self, Shown};
use crate::cloud::{Cloud, InstanceGroup, InstanceQuery};
use crate::error::{Error, Exit, Result};

const COLUMNS: [(&str, &str); 7] = [
    ("ID", "id"),
    ("ZONE", "zone"),
    ("STATE", "state"),
    ("HEALTH", "health"),
    ("PRIVATE-IP", "private_ip"),
    ("PUBLIC-IP", "public_ip"),
    ("NAME", "name"),
];

pub fn show(cloud: Cloud<'_>, name: Option<&str>) -> Result<Shown> {
    let group = find(cloud, name)?;
    let ids: Vec<_> = group
        .members
        .iter()
        .map(|member| member.id.clone())
        .collect();
    let instances = cloud
        .call(|provider, deadline| provider.instances(InstanceQuery::Named(&ids), deadline))?;
    let members = group.members.iter().map(|member| {
        // One that is just starting or has just ended has no addresses.
        let instance = instances.iter().find(|instance| instance.id == member.id);
        json!({
            "id": member.id, "zone": member.zone, "state": member.state, "health": member.health,
            "name": instance.map(|it| &it.name).filter(|name| !name.is_empty()),
            "private_ip": instance.and_then(|it| it.private_ip.as_ref()),
            "public_ip": instance.and_then(|it| it.public_ip.as_ref()),
        })
    });
    let members: Vec<Value> = members.collect();
    let mut shown = summary(&group);
    shown.text += &format!("\n{}", view::table(&view::rows(&COLUMNS, &members)));
    shown.json["members"] = members.into();
    Ok(shown)
}

pub fn resize(cloud: Cloud<'_>, name: Option<&str>, size: u32) -> Result<Shown> {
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
    cloud.call(|provider, deadline| provider.resize_group(name, size, deadline))?;
    Ok(summary(&InstanceGroup {
        desired: size,
        ..group
    }))
}

fn find(cloud: Cloud<'_>, name: Option<&str>) -> Result<InstanceGroup> {
    let name = match name {
        Some(name) => name.to_owned(),
        None => {
            let node = this_node(cloud, "the group's name")?.id;
            cloud
                .call(|provider, deadline| provider.group_of(&node, deadline))?
                .ok_or_else(|| {
                    Error::new(
                        Exit::NoMatch,
                        format!("this instance ({node}) is in no Auto Scaling group"),
                    )
                    .fix("Give a group's name")
                })?
        }
    };
    cloud
        .call(|provider, deadline| provider.group(&name, deadline))?
        .ok_or_else(|| {
            Error::new(
                Exit::NoMatch,
                format!("there is no Auto Scaling group {name}"),
            )
            .fix("Check the name and --region")
        })
}

fn summary(
    InstanceGroup {
        name,
        min,
        max,
        desired,
        zones,
        members,
    }: &InstanceGroup,
) -> Shown {
    let (has, places) = (members.len(), zones.join(", "));
    Shown {
        json: json!({"name": name, "min": min, "max": max, "desired": desired, "zones": zones}),
        text: crate::text::printable(&format!(
            "{name}: wants {desired} ({min} to {max}), has {has}, in {places}"
        )),
    }
}
