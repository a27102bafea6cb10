//! Calls to Cinder and Nova: the token, its renewal, paging, and what an error reply means.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::disks::is_uuid;
use super::keystone::{Catalog, CatalogService, Login};
use super::settings::Settings;
use crate::clock::Deadline;
use crate::cloud::transport::http::{Conventions, Http, Reply};
use crate::cloud::transport::json::{self, Fields, JsonError};
use crate::cloud::transport::rest::{Call, Dialect, Pass, Rest, encode, exchange, field};
use crate::cloud::transport::tls::Tls;
use crate::cloud::{Cached, CloudError, CloudResult, Fault, Tags};
use crate::error::{Error, Exit, Result};

const LOG_IN: &str = "log in to Keystone";
/// Keeps a page far below the limit on a reply.
const PAGE_SIZE: usize = 200;
/// The longest name that Cinder takes.
const MAX_NAME_CHARS: usize = 255;
const CONVENTIONS: Conventions = Conventions {
    request_id_headers: &["x-openstack-request-id", "x-compute-request-id"],
    unreachable_fix: "Check the network, DNS, and any proxy or endpoint setting",
    untrusted_fix: "Check the endpoint, or name its CA file in OS_CACERT",
};

const NOVA: &str = "nova";

impl CatalogService {
    pub(super) fn call<'a>(self, action: &'a str, method: &'a str, path: &'a str) -> Call<'a> {
        let service = match self {
            Self::Cinder => "cinder",
            Self::Nova => NOVA,
        };
        Call {
            service,
            ..Call::new(action, method, path)
        }
    }
}

/// What a login gave.
struct Session {
    token: String,
    catalog: Catalog,
}

/// A client of one cloud, which logs in when it first has to.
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
        let http = Http::for_api(&tls_settings(&settings)?, CONVENTIONS)?;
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
        Ok(self.session(None, deadline)?.catalog.project_id())
    }

    /// An error's code is `HTTP` and the status.
    pub(super) fn rest(&self) -> Rest<'_> {
        Rest(self)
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

    /// The current session, unless its token is the `expired` one. Threads share one login.
    fn session(&self, expired: Option<&str>, deadline: Deadline) -> CloudResult<Arc<Session>> {
        self.session.get_fresh(
            |kept| match (kept, expired) {
                (Ok(session), Some(expired)) => session.token != expired,
                _ => true,
            },
            |_| match self.log_in(deadline) {
                Ok(session) => Ok(Ok(Arc::new(session))),
                Err(refusal) if refusal.fault() == Fault::Rejected => Ok(Err(refusal)),
                Err(passing) => Err(passing),
            },
        )?
    }

    fn log_in(&self, deadline: Deadline) -> CloudResult<Session> {
        let call = Call::new(LOG_IN, "POST", &self.login.url).body(&self.login.body);
        let mut reply = exchange(&self.http, call, deadline)?;
        let origin = &self.settings.origin;
        let check_url = format!("Check auth_url in {origin}");
        if !(200..300).contains(&reply.status) {
            reply.hide(&self.login.secret);
            let error = refusal(LOG_IN, &reply);
            return Err(match error.fault() {
                Fault::Transient | Fault::Throttled => error,
                _ if explanation(&reply.body).is_none() => {
                    error.with_fault(Fault::Rejected).with_fix(check_url)
                }
                _ => error.with_fault(Fault::Rejected).with_fix(format!(
                    "Check the credentials, project and domains in {origin}"
                )),
            });
        }
        let Some(token) = reply.header("X-Subject-Token") else {
            return Err(CloudError::rejected(LOG_IN, "the reply has no token").with_fix(check_url));
        };
        Ok(Session {
            token: token.to_owned(),
            catalog: field(LOG_IN, &reply, "token")?,
        })
    }
}

impl Dialect for Api {
    fn http(&self) -> &Http {
        &self.http
    }

    fn pass(&self, service: &str, refused: Option<&str>, deadline: Deadline) -> CloudResult<Pass> {
        let service = match service {
            NOVA => CatalogService::Nova,
            _ => CatalogService::Cinder,
        };
        let session = self.session(refused, deadline)?;
        Ok(Pass {
            base_url: self.locate(&session, service)?.0,
            token: session.token.clone(),
        })
    }

    fn credential(&self, token: &str) -> (&'static str, String) {
        ("X-Auth-Token", token.to_owned())
    }

    fn refusal(&self, action: &str, reply: &Reply) -> CloudError {
        refusal(action, reply)
    }

    fn page_query(&self, marker: Option<&str>) -> String {
        match marker {
            Some(id) => format!("limit={PAGE_SIZE}&marker={}", encode(id)),
            None => format!("limit={PAGE_SIZE}"),
        }
    }

    fn next_marker(&self, body: &str, key: &str) -> Result<Option<String>, JsonError> {
        next_marker(body, key)
    }
}

/// Settings are read when a call first needs them, so their errors surface as that call's.
pub(crate) fn settings_error(error: &Error) -> CloudError {
    let fault = match error.exit {
        Exit::Usage => Fault::Usage,
        _ => Fault::Rejected,
    };
    CloudError::new(fault, "OpenStack", error)
}

/// The ID after which the next page starts, if the list under `key` has another.
fn next_marker(body: &str, key: &str) -> Result<Option<String>, JsonError> {
    /// A link in a reply, such as to the next page.
    #[derive(Deserialize)]
    struct Link {
        rel: Option<String>,
    }
    let fields: Fields<'_> = json::parse(body)?;
    let Some(links) = fields.get(&format!("{key}_links")) else {
        return Ok(None);
    };
    // Links that cannot be read are an error, or a part of the list would pass for all of it.
    let links: Option<Vec<Option<Link>>> = json::parse(links.get())?;
    let mut links = links.into_iter().flatten().flatten();
    if !links.any(|link| link.rel.as_deref() == Some("next")) {
        return Ok(None);
    }
    let items: Vec<&RawValue> = json::field(body, key)?;
    match items.last() {
        Some(last) => json::field(last.get(), "id").map(Some),
        None => Ok(None),
    }
}

fn tls_settings(settings: &Settings) -> Result<Tls> {
    let mut tls = Tls {
        ca_file: settings.path("cacert"),
        client: settings
            .path("cert")
            .map(|cert| (cert.clone(), settings.path("key").unwrap_or(cert))),
        unverified: settings.flag("insecure")? == Some(true),
    };
    // As in Python's clients, `verify` is a switch or the path of a CA file.
    if settings
        .get("verify")
        .is_some_and(|value| value.contains(['/', '.']))
    {
        tls.ca_file = tls.ca_file.or(settings.path("verify"));
    } else if settings.flag("verify")? == Some(false) {
        tls.unverified = true;
    }
    if tls.unverified {
        log::warn!(
            "TLS certificates are not checked, as set in {}; cacert is safer",
            settings.origin
        );
    }
    Ok(tls)
}

/// An ID goes into a URL's path, where any other text could name something else.
pub(crate) fn checked_id(kind: &str, id: &str) -> CloudResult<String> {
    if is_uuid(id) {
        return Ok(id.to_lowercase());
    }
    Err(
        CloudError::usage("OpenStack", format!("{id} is not the ID of a {kind}"))
            .with_fix("Give its UUID"),
    )
}

/// Cinder and Nova answer 400 when a volume is in the wrong state.
pub(crate) fn conflict_on_400(error: CloudError) -> CloudError {
    if error.code() == "HTTP 400" {
        error.with_fault(Fault::Conflict)
    } else {
        error
    }
}

/// The name of a new volume or snapshot: the `Name` tag, as in AWS's console, or else the user's tag values.
pub(crate) fn display_name(tags: &Tags) -> String {
    let mut words = vec!["volinit"];
    for (key, value) in tags {
        if !key.starts_with("volinit:") && !value.is_empty() {
            words.push(value);
        }
    }
    let name = tags.get("Name").cloned().unwrap_or_else(|| words.join("-"));
    name.chars().take(MAX_NAME_CHARS).collect()
}

/// The message of an OpenStack error, which sits under one key whose name varies.
fn explanation(body: &str) -> Option<String> {
    let errors: Fields<'_> = json::parse(body).ok()?;
    errors
        .values()
        .find_map(|error| json::field(error.get(), "message").ok())
}

fn refusal(action: &str, reply: &Reply) -> CloudError {
    let message = explanation(&reply.body);
    let (fault, fix) = classify(reply.status, message.is_some());
    let error = CloudError::new(
        fault,
        action,
        message.as_deref().unwrap_or("the reply gives no reason"),
    )
    .with_code(format!("HTTP {}", reply.status), reply.request_id.clone());
    match fix {
        Some(fix) => error.with_fix(fix),
        None => error,
    }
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

    #[test]
    fn odd_links_never_end_a_list_early() {
        let marker = |links: &str| {
            next_marker(
                &format!(r#"{{"volumes": [{{"id": "a"}}], "volumes_links": {links}}}"#),
                "volumes",
            )
        };
        assert_eq!(marker(r#"[null, {"rel": "next"}]"#), Ok(Some("a".into())));
        assert_eq!(
            marker(r#"[{"rel": 1}, {"rel": "next"}]"#),
            Err(JsonError::Malformed)
        );
        assert_eq!(marker(r#"[{"rel": "previous"}]"#), Ok(None));
        assert_eq!(marker("null"), Ok(None));
    }
}
