//! Nova's servers, and attaching volumes to them.

use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, Call, encode};
use super::keystone::CatalogService::Nova;
use super::{checked_id, conflict_on_400, is_uuid};
use crate::clock::Deadline;
use crate::cloud::{CloudError, CloudResult, Fault, Instance, InstanceQuery, TagFilter, Tags};

#[derive(Deserialize)]
pub struct Server {
    id: String,
    name: String,
    status: String,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    zone: Option<String>,
    metadata: Option<Tags>,
    #[serde(default)]
    addresses: Value,
    #[serde(default)]
    image: Value,
}

impl Server {
    pub fn boots_from_volume(&self) -> bool {
        self.image["id"].is_null()
    }

    /// IPv4 where there is one.
    fn address(&self, kind: &str) -> Option<String> {
        let networks = self
            .addresses
            .as_object()?
            .values()
            .filter_map(Value::as_array);
        let of_kind = networks
            .flatten()
            .filter(|it| it["OS-EXT-IPS:type"].as_str().unwrap_or("fixed") == kind);
        Some(
            of_kind.min_by_key(|address| address["version"] != 4)?["addr"]
                .as_str()?
                .to_owned(),
        )
    }
}

impl From<Server> for Instance {
    fn from(server: Server) -> Self {
        Self {
            private_ip: server.address("fixed"),
            public_ip: server.address("floating"),
            id: server.id,
            name: server.name,
            zone: server.zone.unwrap_or_default(),
            state: server.status.to_lowercase(),
            tags: server.metadata.unwrap_or_default(),
        }
    }
}

pub fn server(api: &Api, id: &str, deadline: Deadline) -> CloudResult<Option<Server>> {
    api.find(
        Call::new(
            "show server",
            Nova,
            "GET",
            &format!("/servers/{}", checked_id("server", id)?),
        ),
        "server",
        deadline,
    )
}

pub fn instances(
    api: &Api,
    query: InstanceQuery<'_>,
    deadline: Deadline,
) -> CloudResult<Vec<Instance>> {
    let list = |filter: &str| {
        let path = format!("/servers/detail?{filter}");
        let keep = |server: Server| Some(Instance::from(server));
        api.list(
            Call::new("list servers", Nova, "GET", &path),
            "servers",
            deadline,
            keep,
        )
        .map(Vec::into_iter)
    };
    let mut found = Vec::new();
    match query {
        InstanceQuery::Tagged(tags) => {
            found.extend(
                list("status=ACTIVE")?.filter(|server| TagFilter::all_match(tags, &server.tags)),
            );
        }
        InstanceQuery::Named(names) => {
            for name in names {
                if is_uuid(name) {
                    found.extend(server(api, name, deadline)?.map(Instance::from));
                } else {
                    // The filter is a regular expression in the database's dialect, so it gets the plain start only.
                    let start = name
                        .split(|it: char| !it.is_ascii_alphanumeric() && it != '-')
                        .next();
                    let filter = format!("name={}", encode(start.unwrap_or_default()));
                    found.extend(list(&filter)?.filter(|server| server.name == *name));
                }
            }
        }
    }
    Ok(found)
}

pub fn unknown_server(id: &str) -> CloudError {
    CloudError::new(Fault::Rejected, "Nova", format!("there is no server {id}"))
        .with_fix("Check that the credentials are for the server's project and region")
}

fn attachments_path(server: &str) -> CloudResult<String> {
    Ok(format!(
        "/servers/{}/os-volume_attachments",
        checked_id("server", server)?
    ))
}

pub fn attach(api: &Api, volume: &str, server: &str, deadline: Deadline) -> CloudResult<()> {
    let body = json!({"volumeAttachment": {"volumeId": checked_id("volume", volume)?}});
    let path = attachments_path(server)?;
    api.send(
        Call::new("attach volume", Nova, "POST", &path).body(&body),
        deadline,
    )
    .map(drop)
    .map_err(|error| {
        if error.message().contains("availability_zone") {
            error.with_fix(
                "This cloud does not attach across zones: use a server in the volume's zone",
            )
        } else if error.fault() == Fault::NotFound && error.message().contains(server) {
            unknown_server(server)
        } else if error.fault() == Fault::Denied
            && error.message().contains("number of disk devices")
        {
            error
                .with_fault(Fault::Rejected)
                .with_fix("Detach a volume that this server does not need")
        } else if error.message().contains("multiattach") {
            error
        } else {
            conflict_on_400(error)
        }
    })
}

pub fn detach(api: &Api, volume: &str, server: &str, deadline: Deadline) -> CloudResult<()> {
    let path = format!(
        "{}/{}",
        attachments_path(server)?,
        checked_id("volume", volume)?
    );
    api.send(Call::new("detach volume", Nova, "DELETE", &path), deadline)
        .map(drop)
        .map_err(|error| match error.fault() {
            Fault::NotFound => error.with_fault(Fault::Conflict),
            _ if error.message().contains("root device") => error,
            _ => conflict_on_400(error),
        })
}

/// Whether Nova calls this a server's first disk.
pub fn is_first_disk(device: &str) -> bool {
    matches!(
        device.trim_start_matches("/dev/"),
        "vda" | "sda" | "xvda" | "hda"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_private_address_is_fixed_and_ipv4_where_there_is_one() {
        let address = |addr, version: u8, kind| json!({"addr": addr, "version": version, "OS-EXT-IPS:type": kind});
        let all = [
            address("2001:db8::1", 6, "fixed"),
            address("203.0.113.1", 4, "floating"),
            address("192.0.2.1", 4, "fixed"),
        ];
        let server = json!({"id": "s", "name": "n", "status": "ACTIVE", "addresses": {"net": all}});
        let instance = Instance::from(serde_json::from_value::<Server>(server).unwrap());
        assert_eq!(instance.private_ip.as_deref(), Some("192.0.2.1"));
        assert_eq!(instance.public_ip.as_deref(), Some("203.0.113.1"));
    }
}
