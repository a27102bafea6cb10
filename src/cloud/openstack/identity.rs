//! Which server this is, from the config drive or the metadata service.

use std::time::Duration;

use super::cloud_conf::IdentitySource;
use super::config_drive;
use super::disks::is_uuid;
use crate::clock::Deadline;
use crate::cloud::transport::http::{Http, Request, base_url};
use crate::cloud::transport::json;
use crate::cloud::{CloudError, CloudResult, Fault, Node, dmi, env};

const ACTION: &str = "read the server's metadata";
const DOCUMENT: &str = "openstack/latest/meta_data.json";
const URL_VARIABLE: &str = "VOLINIT_OPENSTACK_METADATA_URL";
const DEFAULT_URL: &str = "http://169.254.169.254";
/// Nova builds the document on the first request, which takes seconds on a busy cloud.
const SERVICE_TIME: Duration = Duration::from_secs(15);

/// What the server's metadata says of it.
pub(crate) struct ServerIdentity {
    pub node: Node,
    pub project: Option<String>,
}

pub(crate) fn firmware_says_openstack() -> bool {
    const NOVA: [&str; 2] = ["OpenStack Nova", "OpenStack Compute"];
    const RESELLERS: [&str; 4] = [
        "OpenTelekomCloud",
        "HUAWEICLOUD",
        "SAP CCloud VM",
        "Samsung Cloud Platform",
    ];
    is_any("sys_vendor", &["OpenStack Foundation"])
        || is_any("product_name", &NOVA)
        || is_any("chassis_asset_tag", &[NOVA.as_slice(), &RESELLERS].concat())
}

fn is_any(field: &str, values: &[&str]) -> bool {
    dmi::field(field).is_some_and(|value| values.contains(&value.as_str()))
}

/// Tries each source in turn.
pub(crate) fn discover(
    order: &[IdentitySource],
    deadline: Deadline,
) -> CloudResult<ServerIdentity> {
    let mut causes = Vec::new();
    let mut fault = Fault::Transient;
    for source in order {
        let (name, found) = match source {
            IdentitySource::ConfigDrive => ("config drive", from_config_drive()),
            IdentitySource::MetadataService => ("metadata service", from_service(deadline)),
        };
        match found {
            Ok(identity) => {
                log::debug!(
                    "the {name} says that this is server {} in zone {}",
                    identity.node.id,
                    identity.node.zone
                );
                return Ok(identity);
            }
            Err(error) => {
                log::debug!("{name}: {}", error.message());
                causes.push(format!("{name}: {}", error.message()));
                if error.fault() != Fault::Transient {
                    fault = error.fault();
                }
            }
        }
    }
    Err(CloudError::new(fault, ACTION, causes.join("; ")).with_fix(
        "Check the route to the metadata service, or boot the server with a config drive",
    ))
}

/// A drive, its module or the network may all still be on their way.
fn not_yet(why: impl std::fmt::Display) -> CloudError {
    CloudError::transient(ACTION, why)
}

fn from_config_drive() -> CloudResult<ServerIdentity> {
    parse(
        &config_drive::read(DOCUMENT)
            .map_err(not_yet)?
            .ok_or_else(|| not_yet("none found"))?,
    )
}

fn from_service(deadline: Deadline) -> CloudResult<ServerIdentity> {
    let base = base_url(
        URL_VARIABLE,
        env(URL_VARIABLE).as_deref().unwrap_or(DEFAULT_URL),
    )
    .map_err(|error| CloudError::usage(ACTION, error))?;
    let url = format!("{base}/{DOCUMENT}");
    let request = Request::get(ACTION, &url, &[]);
    let reply = Http::for_metadata()
        .with_time_limit(SERVICE_TIME)
        .send(&request, deadline)?;
    match reply.status {
        200 => parse(&reply.body),
        // Neutron answers 404 until it knows the port.
        status => Err(not_yet(format!("HTTP {status}"))),
    }
}

/// The document also holds a random seed and may hold a password, so no error quotes it.
fn parse(text: &str) -> CloudResult<ServerIdentity> {
    let id = json::field::<String>(text, "uuid")
        .ok()
        .filter(|id| is_uuid(id));
    let id = id.ok_or_else(|| not_yet("meta_data.json is not JSON with the server's uuid"))?;
    let zone = json::field(text, "availability_zone").unwrap_or_default();
    let node = Node {
        id: id.to_lowercase(),
        zone,
        private_ip: None,
    };
    Ok(ServerIdentity {
        node,
        project: json::field(text, "project_id").ok(),
    })
}
