//! Links to a disk or a snapshot in a request's body.
//!
//! Google's reference promises numbers only in paths. So a link has the number, and if that is refused,
//! the name that the number has now. A name can pass on at any moment, so the caller checks what came of it.

use serde_json::Value;

use super::api::Api;
use super::replies::text;
use crate::clock::Deadline;
use crate::cloud::{CloudResult, Fault};

/// Which field links to what.
pub(super) struct Link<'a> {
    pub field: &'a str,
    /// It ends in a number.
    pub path: &'a str,
    /// Is called before a name is sent.
    pub before_name: &'a dyn Fn(),
}

impl<'a> Link<'a> {
    pub(super) fn new(field: &'a str, path: &'a str) -> Self {
        Self {
            field,
            path,
            before_name: &|| {},
        }
    }
}

impl Api {
    pub(super) fn post_with_link(
        &self,
        action: &str,
        target: &str,
        mut body: Value,
        link: &Link<'_>,
        deadline: Deadline,
    ) -> CloudResult<Value> {
        let Link {
            field,
            path,
            before_name,
        } = *link;
        let project = self.project(deadline)?;
        body[field] = format!("projects/{project}/{path}").into();
        match self.post(action, target, &body, deadline) {
            Err(error)
                if matches!(error.fault(), Fault::Rejected | Fault::NotFound)
                    && error.message().contains(path) => {}
            answer => return answer,
        }
        let source = self.get(action, path, deadline)?;
        let (collection, _number) = path.rsplit_once('/').unwrap_or_default();
        body[field] = format!("projects/{project}/{collection}/{}", text(&source, "name")).into();
        before_name();
        self.post(action, target, &body, deadline)
    }
}
