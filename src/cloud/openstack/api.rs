//! Calls to Cinder and Nova: the token, its renewal, paging, and what an error reply means.

use std::sync::Arc;
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::keystone::{Catalog, CatalogService, Login};
use super::settings::Settings;
use crate::clock::Deadline;
use crate::cloud::http::{Http, Reply, Request, Tls};
use crate::cloud::listing::{Listed, Listing};
use crate::cloud::{Cached, CloudError, CloudResult, Fault};
use crate::error::{Error, Exit, Result};

const LOG_IN: &str = "log in to Keystone";
/// Keeps a page far below the limit on a reply.
const PAGE_SIZE: usize = 200;
const MAX_PAGES: usize = 500;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub action: &'a str,
    pub service: CatalogService,
    pub method: &'a str,
    pub path: &'a str,
    pub body: Option<&'a Value>,
    pub headers: &'a [(&'a str, &'a str)],
}

impl<'a> Call<'a> {
    pub fn new(action: &'a str, service: CatalogService, method: &'a str, path: &'a str) -> Self {
        Self {
            action,
            service,
            method,
            path,
            body: None,
            headers: &[],
        }
    }

    pub fn body(self, body: &'a Value) -> Self {
        Self {
            body: Some(body),
            ..self
        }
    }

    pub fn headers(self, headers: &'a [(&'a str, &'a str)]) -> Self {
        Self { headers, ..self }
    }
}

struct Session {
    token: String,
    catalog: Catalog,
}

pub struct Api {
    settings: Settings,
    login: Login,
    http: Http,
    /// A refusal is kept too: Keystone may lock an account after a few wrong passwords.
    session: Cached<CloudResult<Arc<Session>>>,
}

impl Api {
    pub fn new(settings: Settings) -> Result<Self> {
        let login = Login::new(&settings)?;
        // As in Python's clients, `verify` is a switch or the path of a CA file.
        let verify_with = settings
            .path("verify")
            .filter(|path| path.to_string_lossy().contains(['/', '.']));
        let verify = if verify_with.is_some() {
            None
        } else {
            settings.flag("verify")?
        };
        let unverified = settings.flag("insecure")? == Some(true) || verify == Some(false);
        if unverified {
            log::warn!(
                "TLS certificates are not checked, as set in {}; cacert is safer",
                settings.origin
            );
        }
        let client = settings
            .path("cert")
            .map(|cert| (cert.clone(), settings.path("key").unwrap_or(cert)));
        let http = Http::with_tls(&Tls {
            ca_file: settings.path("cacert").or(verify_with),
            client,
            unverified,
        })?;
        Ok(Self {
            settings,
            login,
            http,
            session: Cached::default(),
        })
    }

    pub fn region(&self, deadline: Deadline) -> CloudResult<Option<String>> {
        match self.settings.get("region_name") {
            Some(region) => Ok(Some(region.to_owned())),
            None => Ok(self
                .locate(&*self.session(None, deadline)?, CatalogService::Cinder)?
                .1),
        }
    }

    /// Returns where the credentials came from.
    pub fn sign_in(&self, deadline: Deadline) -> CloudResult<String> {
        self.session(None, deadline)
            .map(|_| self.settings.origin.clone())
    }

    pub fn project(&self, deadline: Deadline) -> CloudResult<Option<String>> {
        Ok(self.session(None, deadline)?.catalog.project["id"]
            .as_str()
            .map(str::to_owned))
    }

    /// Only a 2xx is a reply. An error's code is `HTTP` and the status.
    pub fn send(&self, call: Call<'_>, deadline: Deadline) -> CloudResult<Reply> {
        let mut session = self.session(None, deadline)?;
        let mut reply = self.send_as(&session, call, deadline)?;
        if reply.status == 401 {
            session = self.session(Some(&session), deadline)?;
            reply = self.send_as(&session, call, deadline)?;
        }
        match reply.status {
            200..300 => Ok(reply),
            _ => Err(refusal(call.action, &reply, &session.token)),
        }
    }

    /// The value under `key` in the reply.
    pub fn fetch<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
        key: &str,
        deadline: Deadline,
    ) -> CloudResult<T> {
        field(call.action, &self.send(call, deadline)?, key)
    }

    /// As [`Self::fetch`], but what does not exist is `None`.
    pub fn find<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
        key: &str,
        deadline: Deadline,
    ) -> CloudResult<Option<T>> {
        match self.fetch(call, key, deadline) {
            Err(error) if error.fault() == Fault::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// What `keep` makes of the items under `key`, from every page.
    pub fn list<Raw: DeserializeOwned, T: Listed>(
        &self,
        call: Call<'_>,
        key: &str,
        deadline: Deadline,
        keep: impl Fn(Raw) -> Option<T>,
    ) -> CloudResult<Vec<T>> {
        let first = format!(
            "{}{}limit={PAGE_SIZE}",
            call.path,
            if call.path.contains('?') { '&' } else { '?' }
        );
        let mut path = first.clone();
        let mut all = Listing::default();
        for _ in 0..MAX_PAGES {
            let reply = self
                .send(
                    Call {
                        path: &path,
                        ..call
                    },
                    deadline,
                )
                .map_err(|error| match error.fault() {
                    // The last item of the page before has been deleted meanwhile.
                    Fault::NotFound if path != first => error.with_fault(Fault::Transient),
                    _ => error,
                })?;
            let mut page: Value = serde_json::from_str(&reply.body).unwrap_or_default();
            let links = page[format!("{key}_links")].as_array();
            let more = links.is_some_and(|links| links.iter().any(|link| link["rel"] == "next"));
            // The link itself is not followed: behind a load balancer it often has the wrong scheme or host.
            let last = page[key]
                .as_array()
                .and_then(|items| items.last()?["id"].as_str());
            let next = last
                .filter(|_| more)
                .map(|id| format!("{first}&marker={}", encode(id)));
            all.add(
                call.action,
                take::<Vec<Raw>>(call.action, &mut page, key)?
                    .into_iter()
                    .filter_map(&keep),
            )?;
            match next {
                Some(next) if next == path => break,
                Some(_) if deadline.passed(Instant::now()) => {
                    return Err(CloudError::new(
                        Fault::Transient,
                        call.action,
                        "time ran out before the last page",
                    ));
                }
                Some(next) => path = next,
                None => return Ok(all.items),
            }
        }
        let what =
            format!("the list repeats itself or is longer than the limit of {MAX_PAGES} pages");
        Err(CloudError::new(Fault::Rejected, call.action, what))
    }

    fn send_as(&self, session: &Session, call: Call<'_>, deadline: Deadline) -> CloudResult<Reply> {
        let url = self.locate(session, call.service)?.0 + call.path;
        let headers = [&[("X-Auth-Token", session.token.as_str())], call.headers].concat();
        self.exchange(
            Call {
                path: &url,
                headers: &headers,
                ..call
            },
            deadline,
        )
    }

    /// Here the call's path is a whole URL.
    fn exchange(&self, call: Call<'_>, deadline: Deadline) -> CloudResult<Reply> {
        let body = call.body.map(Value::to_string).unwrap_or_default();
        let mut headers = [call.headers, &[("Accept", "application/json")]].concat();
        headers.extend(call.body.map(|_| ("Content-Type", "application/json")));
        let Call {
            action,
            method,
            path: url,
            ..
        } = call;
        self.http.send(
            &Request {
                action,
                method,
                url,
                headers: &headers,
                body: body.as_bytes(),
            },
            deadline,
        )
    }

    fn locate(
        &self,
        session: &Session,
        service: CatalogService,
    ) -> CloudResult<(String, Option<String>)> {
        session
            .catalog
            .locate(service, &self.settings)
            .map_err(|error| settings_error(&error))
    }

    /// The current session, unless that is the `expired` one. Threads share one login.
    fn session(
        &self,
        expired: Option<&Arc<Session>>,
        deadline: Deadline,
    ) -> CloudResult<Arc<Session>> {
        let is_expired = |session| expired.is_some_and(|expired| Arc::ptr_eq(expired, &session));
        let log_in = |_: Option<&_>| match self.log_in(deadline) {
            Err(error) if error.fault() != Fault::Rejected => Err(error),
            lasting => Ok(lasting.map(Arc::new)),
        };
        self.session
            .get_fresh(|kept| !kept.clone().is_ok_and(is_expired), log_in)?
    }

    fn log_in(&self, deadline: Deadline) -> CloudResult<Session> {
        let call = Call::new(LOG_IN, CatalogService::Cinder, "POST", &self.login.url)
            .body(&self.login.body);
        let reply = self.exchange(call, deadline)?;
        let origin = &self.settings.origin;
        let wrong_url = |error: CloudError| error.with_fix(format!("Check auth_url in {origin}"));
        if !(200..300).contains(&reply.status) {
            let error = refusal(LOG_IN, &reply, &self.login.secret);
            return Err(match error.fault() {
                Fault::Transient | Fault::Throttled => error,
                _ if explanation(&reply.body).is_none() => {
                    wrong_url(error.with_fault(Fault::Rejected))
                }
                _ => error.with_fault(Fault::Rejected).with_fix(format!(
                    "Check the credentials, project and domains in {origin}"
                )),
            });
        }
        let no_token = || {
            wrong_url(CloudError::new(
                Fault::Rejected,
                LOG_IN,
                "the reply has no token",
            ))
        };
        let token = reply
            .header("X-Subject-Token")
            .ok_or_else(no_token)?
            .to_owned();
        Ok(Session {
            token,
            catalog: field(LOG_IN, &reply, "token")?,
        })
    }
}

/// Settings are read when a call first needs them, so their errors surface as that call's.
pub fn settings_error(error: &Error) -> CloudError {
    CloudError::new(
        if error.exit == Exit::Usage {
            Fault::Usage
        } else {
            Fault::Rejected
        },
        "OpenStack",
        error,
    )
}

pub fn field<T: DeserializeOwned>(action: &str, reply: &Reply, key: &str) -> CloudResult<T> {
    take(
        action,
        &mut serde_json::from_str(&reply.body).unwrap_or_default(),
        key,
    )
}

fn take<T: DeserializeOwned>(action: &str, body: &mut Value, key: &str) -> CloudResult<T> {
    body.get_mut(key)
        .and_then(|value| serde_json::from_value(value.take()).ok())
        .ok_or_else(|| {
            CloudError::new(
                Fault::Transient,
                action,
                format!("the reply is not JSON with a usable \"{key}\""),
            )
            .with_fix("Check the endpoint, and any proxy in front of it")
        })
}

pub fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// The message of an OpenStack error, which sits under one key whose name varies.
fn explanation(body: &str) -> Option<String> {
    let body: Value = serde_json::from_str(body).ok()?;
    body.as_object()?
        .values()
        .find_map(|error| error["message"].as_str())
        .map(str::to_owned)
}

fn refusal(action: &str, reply: &Reply, secret: &str) -> CloudError {
    let message = explanation(&reply.body).map(|message| message.replace(secret, "***"));
    let (fault, fix) = classify(reply.status, message.is_some());
    let error = CloudError::new(
        fault,
        action,
        message.as_deref().unwrap_or("the reply gives no reason"),
    )
    .with_code(format!("HTTP {}", reply.status), reply.request_id());
    fix.into_iter().fold(error, CloudError::with_fix)
}

fn classify(status: u16, from_openstack: bool) -> (Fault, Option<&'static str>) {
    match status {
        401 | 403 => (
            Fault::Denied,
            Some("Check the user's role in the project (member) and any access rules"),
        ),
        // A web server's own 404 must not pass for "there is no such volume".
        404 if from_openstack => (Fault::NotFound, None),
        300..=399 | 404 | 405 => (
            Fault::Rejected,
            Some("Check the endpoint in the catalog, and the interface setting"),
        ),
        406 => (
            Fault::Rejected,
            Some("This needs a newer OpenStack release"),
        ),
        409 => (Fault::Conflict, None),
        413 => (
            Fault::Rejected,
            Some("Raise the project's quota, or delete what is unused"),
        ),
        429 => (Fault::Throttled, None),
        408 | 412 | 500.. => (Fault::Transient, None),
        _ => (Fault::Rejected, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_message_is_found_under_any_key() {
        assert_eq!(
            explanation(r#"{"itemNotFound": {"code": 404, "message": "gone"}}"#).as_deref(),
            Some("gone")
        );
        for body in [
            "",
            "<html>Not Found</html>",
            "[]",
            r#"{"message": "no route"}"#,
        ] {
            assert_eq!(explanation(body), None, "{body}");
        }
    }

    #[test]
    fn only_openstack_itself_can_say_that_something_does_not_exist() {
        assert_eq!(classify(404, true).0, Fault::NotFound);
        assert_eq!(classify(404, false).0, Fault::Rejected);
    }
}
