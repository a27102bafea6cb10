//! Nova's servers, and attaching volumes to them.

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::api::{Api, checked_id, conflict_on_400};
use super::disks::is_uuid;
use super::keystone::CatalogService::Nova;
use crate::clock::Deadline;
use crate::cloud::transport::json::{self, Fields};
use crate::cloud::transport::rest::encode;
use crate::cloud::{CloudError, CloudResult, Fault, Instance, InstanceQuery, TagFilter, Tags};

/// A server as Nova describes it.
#[derive(Deserialize)]
pub struct Server {
    id: String,
    name: String,
    status: String,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    zone: Option<String>,
    metadata: Option<Tags>,
    addresses: Option<Box<RawValue>>,
    /// An object, or an empty string for a server that boots from a volume.
    image: Option<Box<RawValue>>,
}

/// One of a server's IP addresses.
#[derive(Deserialize)]
struct Address {
    addr: String,
    version: Option<u8>,
    #[serde(rename = "OS-EXT-IPS:type")]
    kind: Option<String>,
}

impl Server {
    pub fn boots_from_volume(&self) -> bool {
        self.image
            .as_ref()
            .is_none_or(|image| json::field::<String>(image.get(), "id").is_err())
    }

    /// An address of this kind: IPv4, if there is one.
    fn address(&self, kind: &str) -> Option<String> {
        let networks: Fields<'_> = json::parse(self.addresses.as_ref()?.get()).ok()?;
        let all = networks
            .values()
            .flat_map(|list| json::parse::<Vec<Address>>(list.get()).unwrap_or_default());
        let of_kind = all.filter(|address| address.kind.as_deref().unwrap_or("fixed") == kind);
        Some(
            of_kind
                .min_by_key(|address| address.version != Some(4))?
                .addr,
        )
    }
}

impl From<Server> for Instance {
    fn from(server: Server) -> Self {
        Self {
            private_ip: server.address("fixed"),
            group: None,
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
    let path = format!("/servers/{}", checked_id("server", id)?);
    let call = Nova.call("show server", "GET", &path);
    api.rest().find(call, "server", deadline)
}

pub fn instances(
    api: &Api,
    query: InstanceQuery<'_>,
    deadline: Deadline,
) -> CloudResult<Vec<Instance>> {
    let mut found = Vec::new();
    match query {
        InstanceQuery::Tagged(tags) => {
            found = list(api, "status=ACTIVE", deadline)?;
            found.retain(|server| TagFilter::all_match(tags, &server.tags));
        }
        InstanceQuery::Named(names) => {
            for name in names {
                found.extend(named(api, name, deadline)?);
            }
        }
    }
    Ok(found)
}

fn named(api: &Api, name: &str, deadline: Deadline) -> CloudResult<Vec<Instance>> {
    if is_uuid(name) {
        return Ok(Vec::from_iter(
            server(api, name, deadline)?.map(Instance::from),
        ));
    }
    // The filter is a regular expression in the database's dialect, so it gets the plain start only.
    let start = name
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
        .next();
    let mut found = list(
        api,
        &format!("name={}", encode(start.unwrap_or_default())),
        deadline,
    )?;
    found.retain(|server| server.name == name);
    Ok(found)
}

fn list(api: &Api, filter: &str, deadline: Deadline) -> CloudResult<Vec<Instance>> {
    let path = format!("/servers/detail?{filter}");
    let call = Nova.call("list servers", "GET", &path);
    api.rest()
        .list(call, "servers", deadline, |server: Server| {
            Some(Instance::from(server))
        })
}

pub fn unknown_server(id: &str) -> CloudError {
    CloudError::rejected("Nova", format!("there is no server {id}"))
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
    let call = Nova.call("attach volume", "POST", &path).body(&body);
    api.rest().act(call, deadline).map_err(|error| {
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
    api.rest()
        .act(Nova.call("detach volume", "DELETE", &path), deadline)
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
        let instance = Instance::from(json::parse::<Server>(&server.to_string()).unwrap());
        assert_eq!(instance.private_ip.as_deref(), Some("192.0.2.1"));
        assert_eq!(instance.public_ip.as_deref(), Some("203.0.113.1"));
    }
}
