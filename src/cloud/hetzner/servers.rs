//! The project's servers and locations.

use std::path::Path;

use serde_json::Value;

use super::api::{number, selecting};
use super::{Hetzner, replies};
use crate::clock::Deadline;
use crate::cloud::transport::rest::{Call, encode, required};
use crate::cloud::{
    Account, CloudError, CloudResult, Instance, InstanceQuery, Metadata, Node, TagFilter, Volume,
};
use crate::files;

const SHOW: &str = "show server";

impl Hetzner {
    /// To a token of another project, this server's volumes seem not to exist.
    pub(super) fn confirm_project(&self, deadline: Deadline) -> CloudResult<()> {
        if !self.node.is_known() {
            return Ok(());
        }
        self.sees_this_server
            .get(|| self.own_server(deadline).map(drop))
    }

    /// Whether this server has a volume that is none of these, which may then be another project's with the same labels.
    pub(super) fn holds_none_of(&self, volumes: &[Volume], deadline: Deadline) -> bool {
        let is_listed = |node: Node| volumes.iter().any(|one| one.state_on(&node.id).is_some());
        let links = || files::names_in(Path::new("/dev/disk/by-id")).unwrap_or_default();
        self.node.is_known()
            && !self.node(deadline).is_ok_and(is_listed)
            && links()
                .iter()
                .any(|link| link.starts_with("scsi-0HC_Volume_"))
    }

    pub(super) fn own_server(&self, deadline: Deadline) -> CloudResult<Instance> {
        self.existing_server(&self.node(deadline)?.id, deadline)
    }

    pub(super) fn existing_server(&self, id: &str, deadline: Deadline) -> CloudResult<Instance> {
        self.server(number("server", id)?, deadline)?
            .ok_or_else(|| {
                CloudError::rejected(SHOW, format!("the token's project has no server {id}"))
                    .with_fix("Use a token of the server's project")
            })
    }

    fn server(&self, id: u64, deadline: Deadline) -> CloudResult<Option<Instance>> {
        let path = format!("/servers/{id}");
        match self
            .api()?
            .rest()
            .find::<Value>(Call::new(SHOW, "GET", &path), "server", deadline)?
        {
            Some(raw) => required(SHOW, "server", replies::server(&raw)).map(Some),
            None => Ok(None),
        }
    }

    fn servers(&self, query: &str, deadline: Deadline) -> CloudResult<Vec<Instance>> {
        self.api()?
            .list("servers", query, deadline, replies::server)
    }
}

impl Account for Hetzner {
    /// A token sees every location.
    fn region(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(None)
    }

    fn zones(&self, deadline: Deadline) -> CloudResult<Vec<String>> {
        let call = Call::new("list locations", "GET", "/locations?per_page=50");
        let locations: Value = self.api()?.rest().fetch(call, "locations", deadline)?;
        let locations = locations.as_array().into_iter().flatten();
        Ok(Vec::from_iter(
            locations.filter_map(|one| Some(one["name"].as_str()?.to_owned())),
        ))
    }

    fn instances(
        &self,
        query: InstanceQuery<'_>,
        deadline: Deadline,
    ) -> CloudResult<Vec<Instance>> {
        let mut found = Vec::new();
        match query {
            InstanceQuery::Tagged(tags) => {
                if let Some(query) = selecting(tags)? {
                    found = self.servers(&query, deadline)?;
                }
                found.retain(|server| {
                    server.state == "running" && TagFilter::all_match(tags, &server.tags)
                });
            }
            InstanceQuery::Named(names) => {
                for name in names {
                    match number("server", name) {
                        Ok(id) => found.extend(self.server(id, deadline)?),
                        Err(_) => found
                            .extend(self.servers(&format!("name={}&", encode(name)), deadline)?),
                    }
                }
            }
        }
        Ok(found)
    }
}
