//! HTTP, with a limit on the size and time of every reply.

use std::io::ErrorKind;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustls::CertificateError::{
    self, Expired, ExpiredContext, NotValidYet, NotValidYetContext, UnknownIssuer,
};
use serde_json::Value;
use ureq::http::{self, HeaderMap, Response, Uri};
use ureq::tls::TlsConfig;
use ureq::{Agent, Body, Proxy};

use super::tls::{self, Tls};
use super::{connect, json, proxy};
use crate::clock::{Deadline, Took};
use crate::cloud::{CloudError, CloudResult};
use crate::error::{Error, Result};
use crate::metrics;

const USER_AGENT: &str = concat!("volinit/", env!("CARGO_PKG_VERSION"));
const BUFFER_BYTES: usize = 32 << 10;
/// Even `--timeout 0` gets one fair try.
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
/// A shorter secret is not masked, since it would also be found in innocent text.
const SHORTEST_SECRET: usize = 8;

/// What one exchange may cost.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub bytes: u64,
    pub time: Duration,
}

impl Limits {
    pub(crate) const API: Self = Self {
        bytes: 8 << 20,
        time: Duration::from_secs(20),
    };
    pub(crate) const METADATA: Self = Self {
        bytes: 256 << 10,
        time: Duration::from_secs(2),
    };
}

/// One request, ready to send.
pub(crate) struct Request<'a> {
    /// What the log and errors call this request.
    pub action: &'a str,
    pub method: &'a str,
    pub url: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a [u8],
}

impl<'a> Request<'a> {
    pub(crate) fn get(action: &'a str, url: &'a str, headers: &'a [(&'a str, &'a str)]) -> Self {
        Self {
            action,
            method: "GET",
            url,
            headers,
            body: &[],
        }
    }
}

/// A server's answer, of any status.
pub struct Reply {
    pub status: u16,
    pub body: String,
    pub headers: HeaderMap,
    /// The cloud's name for this exchange, which its support asks for.
    pub request_id: Option<String>,
}

/// What differs between the clouds' APIs at this level.
#[derive(Clone, Copy)]
pub(crate) struct Conventions {
    pub request_id_headers: &'static [&'static str],
    /// What to do about a certificate that is not trusted.
    pub untrusted_fix: &'static str,
    pub unreachable_fix: &'static str,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// A JSON refusal may quote a secret, with any escapes, and is logged.
    pub(crate) fn hide(&mut self, secret: &str) {
        if let Ok(refusal) = json::parse::<Value>(&self.body) {
            let quoted = Value::from(secret).to_string();
            self.body = refusal
                .to_string()
                .replace(&quoted[1..quoted.len() - 1], "***");
        }
    }
}

/// A pool of connections, and the rules for using it.
pub(crate) struct Http {
    agents: Agents,
    /// The user's settings, if they leave the choice of whom to trust to volinit.
    open_trust: Option<Tls>,
    /// Set once the built-in roots have failed or the user names others, since reading these would slow
    /// every boot. They are then tried first.
    with_system_roots: OnceLock<Option<Agents>>,
    limits: Limits,
    conventions: Conventions,
}

/// One agent for each way to a host.
struct Agents {
    direct: Agent,
    /// For each scheme, where the environment names a proxy.
    http_proxy: Option<Agent>,
    https_proxy: Option<Agent>,
}

impl Agents {
    fn new(tls: TlsConfig) -> Result<Self> {
        Ok(Self {
            http_proxy: proxy::named_by("http_proxy")?.map(|proxy| agent(tls.clone(), Some(proxy))),
            https_proxy: proxy::named_by("https_proxy")?
                .map(|proxy| agent(tls.clone(), Some(proxy))),
            direct: agent(tls, None),
        })
    }

    fn to(&self, uri: &Uri) -> &Agent {
        let proxied = if uri.scheme_str() == Some("https") {
            &self.https_proxy
        } else {
            &self.http_proxy
        };
        match proxied {
            Some(agent) if !proxy::is_exempt(uri) => agent,
            _ => &self.direct,
        }
    }
}

impl Http {
    /// For a metadata service, which must never be reached through a proxy.
    pub(crate) fn for_metadata() -> Self {
        Self {
            agents: Agents {
                direct: agent(tls::built_in(), None),
                http_proxy: None,
                https_proxy: None,
            },
            open_trust: None,
            with_system_roots: OnceLock::new(),
            limits: Limits::METADATA,
            conventions: Conventions {
                request_id_headers: &[],
                untrusted_fix: "Check the endpoint",
                unreachable_fix: "Check the network",
            },
        }
    }

    pub(crate) fn for_api(tls: &Tls, conventions: Conventions) -> Result<Self> {
        Ok(Self {
            agents: Agents::new(tls.load()?)?,
            open_trust: Some(tls.clone()).filter(|tls| tls.ca_file.is_none()),
            with_system_roots: OnceLock::new(),
            limits: Limits::API,
            conventions,
        })
    }

    /// Gives each exchange up to `time`.
    #[must_use]
    pub(crate) fn with_time_limit(mut self, time: Duration) -> Self {
        self.limits.time = time;
        self
    }

    /// Any status is a reply; only a failed exchange is an error.
    pub(crate) fn send(&self, request: &Request<'_>, deadline: Deadline) -> CloudResult<Reply> {
        let mut builder = http::Request::builder()
            .method(request.method)
            .uri(request.url);
        for (name, value) in request.headers {
            builder = builder.header(*name, *value);
        }
        let head = builder
            .body(())
            .map_err(|cause| CloudError::rejected(request.action, cause))?;
        let began = Instant::now();
        let mut first = &self.agents;
        if self.with_system_roots.get().is_some() || tls::is_bundle_named() {
            first = self.with_system_roots().unwrap_or(first);
        }
        let mut exchange = self.exchange(first, &head, request, deadline);
        // A refused handshake has sent nothing.
        if let Err(cause) = &exchange
            && matches!(certificate_problem(cause), Some(UnknownIssuer))
            && let Some(system) = self.with_system_roots()
        {
            let other = if std::ptr::eq(first, system) {
                &self.agents
            } else {
                system
            };
            exchange = self.exchange(other, &head, request, deadline);
        }
        note_exchange(request.action, &exchange, Took(began.elapsed()));
        exchange.map_err(|cause| self.explain(request.action, head.uri(), &cause))
    }

    fn exchange(
        &self,
        agents: &Agents,
        head: &http::Request<()>,
        request: &Request<'_>,
        deadline: Deadline,
    ) -> Result<Reply, ureq::Error> {
        let agent = agents.to(head.uri());
        let time = deadline
            .left(Instant::now())
            .clamp(SHORTEST_ATTEMPT, self.limits.time);
        let outgoing = agent
            .configure_request(head.clone())
            .timeout_global(Some(time))
            .build();
        let response = if request.method == "GET" {
            agent.run(outgoing)?
        } else {
            agent.run(outgoing.map(|()| request.body))?
        };
        self.read_reply(response, request)
    }

    fn with_system_roots(&self) -> Option<&Agents> {
        let agents = self.with_system_roots.get_or_init(|| {
            let tls = Tls {
                ca_file: Some(tls::system_bundle()?),
                ..self.open_trust.clone()?
            };
            tls.load()
                .and_then(Agents::new)
                .inspect_err(|error| log::debug!("{error}"))
                .ok()
        });
        agents.as_ref()
    }

    fn read_reply(
        &self,
        response: Response<Body>,
        request: &Request<'_>,
    ) -> Result<Reply, ureq::Error> {
        let (head, mut body) = response.into_parts();
        let bytes = body.with_config().limit(self.limits.bytes).read_to_vec()?;
        let body = if head.status.is_success() {
            String::from_utf8(bytes).map_err(|_| std::io::Error::other("the reply is not UTF-8"))?
        } else {
            // A refusal's code still counts if its explanation is garbled.
            without_secrets(String::from_utf8_lossy(&bytes).into_owned(), request)
        };
        let mut reply = Reply {
            status: head.status.as_u16(),
            body,
            headers: head.headers,
            request_id: None,
        };
        let mut id_headers = self.conventions.request_id_headers.iter();
        reply.request_id = id_headers
            .find_map(|name| reply.header(name))
            .map(str::to_owned);
        Ok(reply)
    }

    fn explain(&self, action: &str, uri: &Uri, cause: &ureq::Error) -> CloudError {
        let host = uri
            .authority()
            .map(|authority| authority.as_str())
            .unwrap_or_default();
        match (certificate_problem(cause), cause) {
            // Time synchronisation may still be starting.
            (
                Some(Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }),
                _,
            ) => {
                let what = format!("the TLS certificate of {host} is not valid at this time");
                CloudError::transient(action, what).with_fix("Check this machine's clock")
            }
            (Some(problem), _) if format!("{problem:?}").contains("CaUsedAsEndEntity") => {
                let what = format!(
                    "{host} uses a CA's certificate as its own, which volinit cannot accept"
                );
                CloudError::rejected(action, what).with_fix(
                    "Give the server one that is no CA; for `openssl req -x509`, add -addext basicConstraints=CA:FALSE",
                )
            }
            (Some(problem), _) => {
                let what = format!("the TLS certificate of {host} is not trusted: {problem}");
                CloudError::rejected(action, what).with_fix(self.conventions.untrusted_fix)
            }
            (None, ureq::Error::BodyExceedsLimit(bytes)) => {
                let what = format!(
                    "the reply from {host} is larger than the limit of {} KiB",
                    bytes >> 10
                );
                CloudError::rejected(action, what)
                    .with_fix("Check that the endpoint is the cloud's")
            }
            (None, ureq::Error::LargeResponseHeader(..)) => {
                let what =
                    format!("the reply's headers from {host} are larger than the limit of 16 KiB");
                CloudError::rejected(action, what)
            }
            (None, _) => CloudError::transient(action, format!("no answer from {host}: {cause}"))
                .with_fix(self.conventions.unreachable_fix),
        }
    }
}

/// Puts an exchange in the metrics and in the debug log.
fn note_exchange(action: &str, exchange: &Result<Reply, ureq::Error>, took: Took) {
    let has_failed = !exchange.as_ref().is_ok_and(|reply| reply.status < 400);
    metrics::count_call(action, took.0, has_failed);
    match exchange {
        Ok(Reply {
            status,
            request_id: Some(id),
            ..
        }) => log::debug!("{action}: HTTP {status}, request {id} ({took})"),
        Ok(Reply { status, .. }) => log::debug!("{action}: HTTP {status} ({took})"),
        Err(cause) => log::debug!("{action}: {cause} ({took})"),
    }
}

/// A refusal is logged, and may quote the request: AWS's for a bad signature includes the session token.
fn without_secrets(mut body: String, request: &Request<'_>) -> String {
    for (name, value) in request.headers {
        let is_secret =
            name.eq_ignore_ascii_case("authorization") || name.to_lowercase().ends_with("-token");
        if is_secret && value.len() >= SHORTEST_SECRET {
            // JSON may escape a slash.
            body = body
                .replace(value, "***")
                .replace(&value.replace('/', "\\/"), "***");
        }
    }
    body
}

/// Checks a URL from the user's settings, and drops its last slash.
pub(crate) fn base_url(setting: &str, url: &str) -> Result<String> {
    let parsed = url.trim().parse::<Uri>().ok();
    let usable = parsed.is_some_and(|uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some()
    });
    // Paths are appended to it, and would be lost in a query or a fragment.
    if !usable || url.contains(['@', '?', '#']) {
        return Err(Error::usage(format!("{setting} is not a usable URL"))
            .fix("Write it as https://HOST[:PORT]"));
    }
    Ok(url.trim().trim_end_matches('/').to_owned())
}

fn agent(tls: TlsConfig, proxy: Option<Proxy>) -> Agent {
    let config = Agent::config_builder()
        .tls_config(tls)
        .proxy(proxy)
        .user_agent(USER_AGENT)
        .http_status_as_error(false)
        // A redirect could carry a token to another host.
        .max_redirects(0)
        .max_idle_connections(32)
        .max_idle_connections_per_host(16)
        .max_response_header_size(BUFFER_BYTES / 2)
        .input_buffer_size(BUFFER_BYTES)
        .output_buffer_size(BUFFER_BYTES);
    connect::agent(config.build())
}

fn certificate_problem(cause: &ureq::Error) -> Option<&CertificateError> {
    let tls = match cause {
        ureq::Error::Rustls(tls) => tls,
        ureq::Error::Io(io) if io.kind() == ErrorKind::InvalidData => {
            io.get_ref()?.downcast_ref()?
        }
        _ => return None,
    };
    match tls {
        rustls::Error::InvalidCertificate(problem) => Some(problem),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Exit;

    #[test]
    fn a_base_url_is_one_that_a_path_can_follow() {
        assert_eq!(
            base_url("url", " https://cloud.test:5000/v3/ ").unwrap(),
            "https://cloud.test:5000/v3"
        );
        for url in [
            "cloud.test",
            "https://me:secret@cloud.test",
            "https://cloud.test/?a",
            "https://cloud.test/#a b",
        ] {
            assert_eq!(base_url("url", url).unwrap_err().exit, Exit::Usage, "{url}");
        }
    }
}
