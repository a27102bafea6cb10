//! Calls to Hetzner's API: its paging, and what its errors mean.

use serde_json::Value;

use super::LABELS;
use super::token::{self, Token};
use crate::clock::Deadline;
use crate::cloud::transport::http::{Conventions, Http, Reply, base_url};
use crate::cloud::transport::json::{self, JsonError};
use crate::cloud::transport::listing::Listed;
use crate::cloud::transport::rest::{Call, Dialect, Pass, Rest, encode, required, whole};
use crate::cloud::transport::tls::Tls;
use crate::cloud::{CloudError, CloudResult, TagFilter, env};
use crate::error::Result;

const ENDPOINT_VARIABLE: &str = "HCLOUD_ENDPOINT";
const ENDPOINT: &str = "https://api.hetzner.cloud/v1";
/// The most that the API gives.
const PAGE_SIZE: usize = 50;
const CONVENTIONS: Conventions = Conventions {
    request_id_headers: &["x-correlation-id"],
    unreachable_fix: "Check the network, DNS, and any proxy or endpoint setting; the API needs a route to the internet",
    untrusted_fix: "Check HCLOUD_ENDPOINT, and any proxy",
};

/// A client of one project.
pub(super) struct Api {
    pub token: Token,
    endpoint: String,
    http: Http,
}

impl Api {
    pub(super) fn new() -> Result<Self> {
        let endpoint = env(ENDPOINT_VARIABLE).unwrap_or_else(|| ENDPOINT.into());
        Ok(Self {
            token: token::find()?,
            endpoint: base_url(ENDPOINT_VARIABLE, &endpoint)?,
            http: Http::for_api(&Tls::default(), CONVENTIONS)?,
        })
    }

    pub(super) fn rest(&self) -> Rest<'_> {
        Rest(self)
    }

    /// All the `kind` that `query` selects. One that cannot be read fails the list, since it may be the one.
    pub(super) fn list<T: Listed>(
        &self,
        kind: &str,
        query: &str,
        deadline: Deadline,
        read: fn(&Value) -> Option<T>,
    ) -> CloudResult<Vec<T>> {
        let (action, path) = (format!("list {kind}"), format!("/{kind}?{query}sort=id"));
        let earlier_total = std::cell::Cell::new(None);
        self.rest()
            .pages(Call::new(&action, "GET", &path), kind, deadline, &|reply| {
                let page = whole(&action, reply)?;
                // Pages go by number, so a change among the earlier ones would skip or repeat an item.
                let total = page["meta"]["pagination"]["total_entries"].as_u64();
                if earlier_total
                    .replace(total)
                    .is_some_and(|earlier| Some(earlier) != total)
                {
                    return Err(CloudError::transient(
                        &action,
                        "the list changed between its pages",
                    ));
                }
                let items = required(&action, kind, page[kind].as_array())?;
                required(&action, kind, items.iter().map(read).collect())
            })
    }
}

/// The query for these tags, with an `&` at its end. `None` if nothing can have them.
pub(super) fn selecting(tags: &[TagFilter]) -> CloudResult<Option<String>> {
    let Some(labels) = LABELS.narrow(tags)? else {
        return Ok(None);
    };
    let terms = Vec::from_iter(labels.iter().map(TagFilter::to_string));
    if terms.is_empty() {
        return Ok(Some(String::new()));
    }
    Ok(Some(format!(
        "label_selector={}&",
        encode(&terms.join(","))
    )))
}

/// An ID goes into a URL's path, where any other text could name something else.
pub(super) fn number(kind: &str, id: &str) -> CloudResult<u64> {
    let number = id
        .parse()
        .ok()
        .filter(|number: &u64| number.to_string() == id);
    number.ok_or_else(|| {
        CloudError::usage("Hetzner", format!("{id} is not the ID of a {kind}"))
            .with_fix("Give its number")
    })
}

impl Dialect for Api {
    fn http(&self) -> &Http {
        &self.http
    }

    fn pass(&self, _: &str, _: Option<&str>, _: Deadline) -> CloudResult<Pass> {
        // The file may be put right during a long wait, and is empty for a moment as it is written.
        let token = token::find().map_or_else(|_| self.token.secret.clone(), |token| token.secret);
        Ok(Pass {
            base_url: self.endpoint.clone(),
            token,
        })
    }

    fn refusal(&self, action: &str, reply: &Reply) -> CloudError {
        let error: Value = json::field(&reply.body, "error").unwrap_or_default();
        let refusal =
            super::replies::failure(action, &error, reply.status, reply.request_id.clone());
        let origin = &self.token.origin;
        match refusal.code() {
            "unauthorized" => refusal.with_fix(format!(
                "Check the token in {origin}; it may have been revoked"
            )),
            "token_readonly" | "forbidden" => {
                refusal.with_fix(format!("Put a Read & Write token in {origin}"))
            }
            _ => refusal,
        }
    }

    fn page_query(&self, marker: Option<&str>) -> String {
        format!("per_page={PAGE_SIZE}&page={}", marker.unwrap_or("1"))
    }

    fn next_marker(&self, body: &str, _: &str) -> Result<Option<String>, JsonError> {
        let meta: Value = json::field(body, "meta")?;
        match meta["pagination"].get("next_page") {
            Some(Value::Null) => Ok(None),
            Some(page) if page.is_u64() => Ok(Some(page.to_string())),
            _ => Err(JsonError::Malformed),
        }
    }
}
