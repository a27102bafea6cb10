//! Which server this is. That needs no token.

use super::Hetzner;
use super::api::number;
use crate::clock::Deadline;
use crate::cloud::transport::http::{Http, Request, base_url};
use crate::cloud::{CloudError, CloudResult, Metadata, Node, Tags, env, is_plain_id};

const URL_VARIABLE: &str = "VOLINIT_METADATA_URL";
const URL: &str = "http://169.254.169.254";
const ACTION: &str = "read the metadata";

impl Metadata for Hetzner {
    fn node(&self, deadline: Deadline) -> CloudResult<Node> {
        self.node.get(|| {
            let base = base_url(
                URL_VARIABLE,
                &env(URL_VARIABLE).unwrap_or_else(|| URL.into()),
            )
            .map_err(|error| CloudError::from_settings(ACTION, error))?;
            let http = Http::for_metadata();
            let id = read(&http, &base, "instance-id", deadline)?;
            number("server", &id).map_err(|_| unusable("instance-id"))?;
            // A volume belongs to a location, which is hel1 of hel1-dc2.
            let datacenter = read(&http, &base, "availability-zone", deadline)?;
            let location = datacenter.split('-').next().unwrap_or_default();
            Ok(Node {
                id,
                zone: location.to_owned(),
                private_ip: None,
            })
        })
    }

    fn node_tags(&self, _: &[String], deadline: Deadline) -> CloudResult<Tags> {
        Ok(self.own_server(deadline)?.tags)
    }

    fn standby_reason(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }
}

fn read(http: &Http, base: &str, key: &str, deadline: Deadline) -> CloudResult<String> {
    let url = format!("{base}/hetzner/v1/metadata/{key}");
    let reply = http.send(&Request::get(ACTION, &url, &[]), deadline)?;
    let word = reply.body.trim();
    if reply.status != 200 || !is_plain_id(word) {
        return Err(unusable(key));
    }
    Ok(word.to_owned())
}

fn unusable(key: &str) -> CloudError {
    CloudError::transient(ACTION, format!("it has no usable {key}"))
        .with_fix("Check that this is a Hetzner Cloud server, and its route to the metadata")
}
