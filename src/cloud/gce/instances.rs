//! The project's instances and zones.

use serde_json::Value;

use super::Gce;
use super::lists::{Query, identity_filter, label_filter};
use super::replies::{self, text};
use crate::clock::Deadline;
use crate::cloud::{Account, CloudResult, Instance, InstanceQuery, TagFilter};

impl Account for Gce {
    /// Lists cover every region, unless `--region` names one.
    fn region(&self, _: Deadline) -> CloudResult<Option<String>> {
        Ok(self.api.region.clone())
    }

    fn zones(&self, deadline: Deadline) -> CloudResult<Vec<String>> {
        let query = Query {
            action: "zones.list",
            collection: "zones",
            filter: "",
            page_size: 500,
        };
        let mut zones = Vec::new();
        let mut keep = |zone: &Value| {
            let name = text(zone, "name");
            if self.api.covers(name) {
                zones.push(name.to_owned());
            }
            Ok(())
        };
        let is_complete = self.api.first_page(&query, &mut keep, deadline)?;
        // A part of the list would have a good zone refused.
        Ok(if is_complete { zones } else { Vec::new() })
    }

    fn instances(
        &self,
        query: InstanceQuery<'_>,
        deadline: Deadline,
    ) -> CloudResult<Vec<Instance>> {
        let mut all = Vec::new();
        match query {
            InstanceQuery::Named(names) => {
                for name in names {
                    all.extend(self.instances_named(name, deadline)?);
                }
            }
            InstanceQuery::Tagged(tags) => {
                if let Some(filter) = label_filter(tags)? {
                    all = self.instances_where(&(filter + "(status = \"RUNNING\")"), deadline)?;
                    all.retain(|instance| TagFilter::all_match(tags, &instance.tags));
                }
            }
        }
        Ok(all)
    }
}

impl Gce {
    pub(super) fn instance(
        &self,
        zone: &str,
        name: &str,
        deadline: Deadline,
    ) -> CloudResult<Value> {
        self.api.get(
            "instances.get",
            &format!("zones/{zone}/instances/{name}"),
            deadline,
        )
    }

    /// `asked` is `NAME`, `ZONE/NAME` or a number.
    fn instances_named(&self, asked: &str, deadline: Deadline) -> CloudResult<Vec<Instance>> {
        let (zone, name) = asked.split_once('/').unwrap_or(("", asked));
        let Some(filter) = identity_filter(name) else {
            return Ok(Vec::new());
        };
        let mut found = self.instances_where(&filter, deadline)?;
        found.retain(|instance| zone.is_empty() || instance.zone == zone);
        let is_name_shared = found.len() > 1 || !zone.is_empty();
        let node = self.api.node_if_any(deadline)?;
        for instance in &mut found {
            let is_this_node = node.as_ref().is_some_and(|node| node.id == instance.id);
            if is_name_shared && !is_this_node {
                instance.id = format!("{}/{}", instance.zone, instance.name);
            }
            // The caller goes by what each answers to.
            if !instance.answers_to(asked) {
                asked.clone_into(&mut instance.name);
            }
        }
        Ok(found)
    }

    fn instances_where(&self, filter: &str, deadline: Deadline) -> CloudResult<Vec<Instance>> {
        let query = Query {
            action: "instances.aggregatedList",
            collection: "aggregated/instances",
            filter,
            // Each comes with its scripts.
            page_size: 50,
        };
        let node = self.api.node_if_any(deadline)?;
        let read = |instance: &Value| replies::instance(instance, node.as_ref()).map(Some);
        let (found, silence) = self.api.list(&query, deadline, &read)?;
        if found.is_empty() {
            silence.refuse()?;
        }
        Ok(found)
    }
}
