//! The one client for JSON APIs: the credential and its renewal, refusals, absence and paging.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::http::{Http, Reply, Request};
use super::json::{self, JsonError, MAX_ITEMS};
use super::listing::{Listed, all_pages};
use crate::budget;
use crate::clock::Deadline;
use crate::cloud::{CloudError, CloudResult, Fault, Tags};

/// One request, before it has a host and a credential.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    /// What the log, the metrics and errors call it.
    pub action: &'a str,
    /// Which of the cloud's services it is for, where there are several.
    pub service: &'a str,
    pub method: &'a str,
    pub path: &'a str,
    pub body: Option<&'a Value>,
    pub headers: &'a [(&'a str, &'a str)],
}

impl<'a> Call<'a> {
    pub(crate) fn new(action: &'a str, method: &'a str, path: &'a str) -> Self {
        Self {
            action,
            service: "",
            method,
            path,
            body: None,
            headers: &[],
        }
    }

    pub(crate) fn body(self, body: &'a Value) -> Self {
        Self {
            body: Some(body),
            ..self
        }
    }

    pub(crate) fn headers(self, headers: &'a [(&'a str, &'a str)]) -> Self {
        Self { headers, ..self }
    }
}

/// Where a call goes, and what lets it in.
pub(crate) struct Pass {
    /// The call's path follows this.
    pub base_url: String,
    pub token: String,
}

/// What differs between JSON APIs. [`Rest`] does the rest.
pub(crate) trait Dialect {
    fn http(&self) -> &Http;

    /// `refused` is a token that has just had a 401. The call is sent again if another is returned.
    fn pass(&self, service: &str, refused: Option<&str>, deadline: Deadline) -> CloudResult<Pass>;

    /// The header that carries the token.
    fn credential(&self, token: &str) -> (&'static str, String) {
        ("Authorization", format!("Bearer {token}"))
    }

    /// What a reply other than a 2xx means. Only the cloud's own word may be [`Fault::NotFound`].
    fn refusal(&self, action: &str, reply: &Reply) -> CloudError;

    /// The query that asks for one page. `marker` is `None` for the first.
    fn page_query(&self, marker: Option<&str>) -> String;

    /// The marker of the next page, if the list under `key` has one. Links in replies are never followed.
    fn next_marker(&self, body: &str, key: &str) -> Result<Option<String>, JsonError>;
}

/// Calls in some [`Dialect`].
#[derive(Clone, Copy)]
pub(crate) struct Rest<'a>(pub &'a dyn Dialect);

impl Rest<'_> {
    /// Only a 2xx is a reply.
    pub(crate) fn send(self, call: Call<'_>, deadline: Deadline) -> CloudResult<Reply> {
        let mut pass = self.0.pass(call.service, None, deadline)?;
        let mut reply = self.send_with(&pass, call, deadline)?;
        if reply.status == 401 {
            let renewed = self.0.pass(call.service, Some(&pass.token), deadline)?;
            if renewed.token != pass.token {
                pass = renewed;
                reply = self.send_with(&pass, call, deadline)?;
            }
        }
        if (200..300).contains(&reply.status) {
            return Ok(reply);
        }
        reply.hide(&pass.token);
        Err(self.0.refusal(call.action, &reply))
    }

    /// For a call whose reply says nothing more than that it worked.
    pub(crate) fn act(self, call: Call<'_>, deadline: Deadline) -> CloudResult<()> {
        self.send(call, deadline).map(drop)
    }

    /// The whole reply.
    pub(crate) fn value(self, call: Call<'_>, deadline: Deadline) -> CloudResult<Value> {
        whole(call.action, &self.send(call, deadline)?)
    }

    /// The value under `key` in the reply.
    pub(crate) fn fetch<T: DeserializeOwned>(
        self,
        call: Call<'_>,
        key: &str,
        deadline: Deadline,
    ) -> CloudResult<T> {
        field(call.action, &self.send(call, deadline)?, key)
    }

    /// As [`Self::fetch`], but what does not exist is `None`.
    pub(crate) fn find<T: DeserializeOwned>(
        self,
        call: Call<'_>,
        key: &str,
        deadline: Deadline,
    ) -> CloudResult<Option<T>> {
        if_found(self.fetch(call, key, deadline))
    }

    /// What `keep` makes of the items under `key`, from every page.
    pub(crate) fn list<Raw: DeserializeOwned, T: Listed>(
        self,
        call: Call<'_>,
        key: &str,
        deadline: Deadline,
        keep: impl Fn(Raw) -> Option<T>,
    ) -> CloudResult<Vec<T>> {
        self.pages(call, key, deadline, &|reply| {
            let items: Vec<Raw> = field(call.action, reply, key)?;
            Ok(items.into_iter().filter_map(&keep).collect())
        })
    }

    /// What `read` makes of every page.
    pub(crate) fn pages<T: Listed>(
        self,
        call: Call<'_>,
        key: &str,
        deadline: Deadline,
        read: &dyn Fn(&Reply) -> CloudResult<Vec<T>>,
    ) -> CloudResult<Vec<T>> {
        all_pages(call.action, deadline, &|marker, deadline| {
            let reply = self.page(call, marker, deadline)?;
            let items = read(&reply)?;
            let next = self.0.next_marker(&reply.body, key);
            Ok((
                items,
                next.map_err(|cause| unreadable(call.action, key, &cause))?,
            ))
        })
    }

    fn page(self, call: Call<'_>, marker: Option<&str>, deadline: Deadline) -> CloudResult<Reply> {
        let joint = if call.path.contains('?') { '&' } else { '?' };
        let path = &format!("{}{joint}{}", call.path, self.0.page_query(marker));
        match self.send(Call { path, ..call }, deadline) {
            // The last item of the page before has been deleted meanwhile.
            Err(error) if error.fault() == Fault::NotFound && marker.is_some() => {
                Err(error.with_fault(Fault::Transient))
            }
            reply => reply,
        }
    }

    fn send_with(self, pass: &Pass, call: Call<'_>, deadline: Deadline) -> CloudResult<Reply> {
        let path = &format!("{}{}", pass.base_url, call.path);
        let (name, value) = self.0.credential(&pass.token);
        let headers = &[&[(name, value.as_str())], call.headers].concat();
        budget::count_call();
        exchange(
            self.0.http(),
            Call {
                path,
                headers,
                ..call
            },
            deadline,
        )
    }
}

/// Sends a call whose path is a whole URL, with no credential. Any status is a reply.
pub(crate) fn exchange(http: &Http, call: Call<'_>, deadline: Deadline) -> CloudResult<Reply> {
    let body = call.body.map(Value::to_string).unwrap_or_default();
    let mut headers = [call.headers, &[("Accept", "application/json")]].concat();
    if call.body.is_some() {
        headers.push(("Content-Type", "application/json"));
    }
    let request = Request {
        action: call.action,
        method: call.method,
        url: call.path,
        headers: &headers,
        body: body.as_bytes(),
    };
    http.send(&request, deadline)
}

/// What does not exist is `None`.
pub(crate) fn if_found<T>(answer: CloudResult<T>) -> CloudResult<Option<T>> {
    match answer {
        Err(error) if error.fault() == Fault::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn whole(action: &str, reply: &Reply) -> CloudResult<Value> {
    json::parse(&reply.body).map_err(|cause| unreadable(action, "object", &cause))
}

/// The value under `key` in a reply.
pub(crate) fn field<T: DeserializeOwned>(action: &str, reply: &Reply, key: &str) -> CloudResult<T> {
    json::field(&reply.body, key).map_err(|cause| unreadable(action, key, &cause))
}

/// A value that the reply must have under `key`.
pub(crate) fn required<T>(action: &str, key: &str, value: Option<T>) -> CloudResult<T> {
    value.ok_or_else(|| unreadable(action, key, &JsonError::Malformed))
}

/// An object of texts, such as labels. One that is left out is empty.
pub(crate) fn texts(object: &Value) -> Option<Tags> {
    let mut texts = Tags::new();
    if !object.is_null() {
        for (key, value) in object.as_object()? {
            texts.insert(key.clone(), value.as_str()?.to_owned());
        }
    }
    Some(texts)
}

fn unreadable(action: &str, key: &str, cause: &JsonError) -> CloudError {
    match cause {
        JsonError::Malformed => CloudError::transient(
            action,
            format!("the reply is not JSON with a usable \"{key}\""),
        )
        .with_fix("Check the endpoint, and any proxy in front of it"),
        JsonError::TooLarge => CloudError::rejected(
            action,
            format!("the reply has more than the limit of {MAX_ITEMS} items"),
        )
        .with_fix("Check that the endpoint is the cloud's"),
    }
}

/// Text as it can stand in a query.
pub(crate) fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
