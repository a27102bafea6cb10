//! HTTP and TLS, with a limit on the size and time of every reply.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::crypto::CryptoProvider;
use rustls::sign::CertifiedKey;
use ureq::http::{self, HeaderMap, Uri};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::{CloudError, CloudResult, Fault, json};
use crate::clock::{Deadline, Took};
use crate::error::{Error, Exit, OrExit, Result};
use crate::{files, metrics};

const USER_AGENT: &str = concat!("volinit/", env!("CARGO_PKG_VERSION"));
const BUFFER_BYTES: usize = 32 << 10;
/// Even `--timeout 0` gets one fair try.
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
/// Anything shorter would be found in innocent text.
const SHORTEST_SECRET: usize = 8;

/// What one exchange may cost.
#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: u64,
    pub time: Duration,
}

impl Limits {
    pub const API: Self = Self {
        bytes: 8 << 20,
        time: Duration::from_secs(20),
    };
    pub const METADATA: Self = Self {
        bytes: 256 << 10,
        time: Duration::from_secs(2),
    };
}

pub struct Request<'a> {
    /// What the log and errors call this request.
    pub action: &'a str,
    pub method: &'a str,
    pub url: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a [u8],
}

pub struct Reply {
    pub status: u16,
    pub body: String,
    pub headers: HeaderMap,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn request_id(&self) -> Option<String> {
        let names = [
            "x-amzn-requestid",
            "x-amz-request-id",
            "x-openstack-request-id",
            "x-compute-request-id",
        ];
        names
            .iter()
            .find_map(|name| self.header(name))
            .map(str::to_owned)
    }
}

/// Whom to trust, and who we are. By default: the built-in roots, and nobody.
#[derive(Default)]
pub struct Tls {
    /// Replaces the built-in roots.
    pub ca_file: Option<PathBuf>,
    /// The PEM files of a client certificate and of its key.
    pub client: Option<(PathBuf, PathBuf)>,
    pub unverified: bool,
}

pub struct Http {
    direct: Agent,
    /// The agents for `http` and `https`, where the environment names a proxy.
    proxied: [Option<Agent>; 2],
    limits: Limits,
}

impl Http {
    /// For a metadata service, which must never be reached through a proxy.
    pub fn for_metadata() -> Self {
        let tls = tls_config(RootCerts::WebPki, None, false);
        Self {
            direct: agent(tls, None),
            proxied: [None, None],
            limits: Limits::METADATA,
        }
    }

    /// Gives each exchange up to `time`.
    #[must_use]
    pub fn patient(self, time: Duration) -> Self {
        Self {
            limits: Limits {
                time,
                ..self.limits
            },
            ..self
        }
    }

    /// For a cloud's API. `ca_file` replaces the built-in roots.
    pub fn for_api(ca_file: Option<&Path>) -> Result<Self> {
        Self::with_tls(&Tls {
            ca_file: ca_file.map(Path::to_owned),
            ..Tls::default()
        })
    }

    pub fn with_tls(tls: &Tls) -> Result<Self> {
        let roots = match &tls.ca_file {
            Some(path) => RootCerts::new_with_certs(&read_certificates("CA file", path)?),
            None => RootCerts::WebPki,
        };
        let client = tls
            .client
            .as_ref()
            .map(|(certificate, key)| read_client(certificate, key))
            .transpose()?;
        let tls = tls_config(roots, client, tls.unverified);
        let through = |variable| {
            Ok::<_, Error>(proxy(variable)?.map(|proxy| agent(tls.clone(), Some(proxy))))
        };
        let proxied = [through("http_proxy")?, through("https_proxy")?];
        Ok(Self {
            direct: agent(tls, None),
            proxied,
            limits: Limits::API,
        })
    }

    /// Any status is a reply; only a failed exchange is an error.
    pub fn send(&self, request: &Request<'_>, deadline: Deadline) -> CloudResult<Reply> {
        let mut builder = http::Request::builder()
            .method(request.method)
            .uri(request.url);
        for (name, value) in request.headers {
            builder = builder.header(*name, *value);
        }
        let outgoing = builder
            .body(request.body)
            .map_err(|cause| CloudError::new(Fault::Rejected, request.action, cause))?;
        let uri = outgoing.uri().clone();
        let agent = self.agent_for(&uri);
        let began = Instant::now();
        let time = deadline
            .left(began)
            .clamp(SHORTEST_ATTEMPT, self.limits.time);
        let outgoing = agent
            .configure_request(outgoing)
            .timeout_global(Some(time))
            .build();
        let exchange = agent.run(outgoing).and_then(|response| {
            let (head, mut body) = response.into_parts();
            let body = as_text(body.with_config().limit(self.limits.bytes).read_to_vec()?);
            let body = if head.status.is_success() {
                body
            } else {
                without_secrets(body, request)
            };
            Ok(Reply {
                status: head.status.as_u16(),
                body,
                headers: head.headers,
            })
        });
        let took = Took(began.elapsed());
        metrics::count_call(
            request.action,
            took.0,
            !exchange.as_ref().is_ok_and(|reply| reply.status < 400),
        );
        match &exchange {
            Ok(reply) => {
                let id = reply
                    .request_id()
                    .map(|id| format!(", request {id}"))
                    .unwrap_or_default();
                log::debug!("{}: HTTP {}{id} ({took})", request.action, reply.status);
            }
            Err(cause) => log::debug!("{}: {cause} ({took})", request.action),
        }
        let reply = exchange.map_err(|cause| explain(request.action, &uri, &cause))?;
        match json::excess(&reply.body) {
            Some(limit) => Err(too_large(request.action, &uri, &limit)),
            None => Ok(reply),
        }
    }

    fn agent_for(&self, uri: &Uri) -> &Agent {
        let exempt = either_case("no_proxy").is_some_and(|list| is_exempt(&list, uri));
        let proxied = &self.proxied[usize::from(uri.scheme_str() == Some("https"))];
        proxied.as_ref().filter(|_| !exempt).unwrap_or(&self.direct)
    }
}

/// A byte that is not UTF-8 becomes `?`. The usual replacement character would triple the size.
fn as_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|bad| {
        let chunks = bad.as_bytes().utf8_chunks();
        chunks
            .flat_map(|chunk| {
                [
                    chunk.valid(),
                    if chunk.invalid().is_empty() { "" } else { "?" },
                ]
            })
            .collect()
    })
}

/// A refusal is logged, and may quote the request: AWS's for a bad signature includes the session token.
fn without_secrets(body: String, request: &Request<'_>) -> String {
    let is_secret = |name: &str| {
        name.eq_ignore_ascii_case("authorization") || name.to_lowercase().ends_with("-token")
    };
    let secrets = request
        .headers
        .iter()
        .filter(|(name, value)| is_secret(name) && value.len() >= SHORTEST_SECRET);
    // JSON may escape a slash.
    secrets.fold(body, |body, (_, secret)| {
        body.replace(secret, "***")
            .replace(&secret.replace('/', "\\/"), "***")
    })
}

/// Checks a URL from the user's settings, and drops its last slash.
pub fn base_url(setting: &str, url: &str) -> Result<String> {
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

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but is smaller and starts much faster"
)]
fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn tls_config(roots: RootCerts, client: Option<ClientCert>, unverified: bool) -> TlsConfig {
    let builder = TlsConfig::builder()
        .root_certs(roots)
        .client_cert(client)
        .disable_verification(unverified);
    builder.unversioned_rustls_crypto_provider(crypto()).build()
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
    config.build().new_agent()
}

fn read_pem(what: &str, path: &Path) -> Result<String> {
    files::read_edited(path).or_exit(Exit::Usage, || {
        format!("cannot read the {what} {}", path.display())
    })
}

fn read_client(certificate: &Path, key: &Path) -> Result<ClientCert> {
    let chain = read_certificates("client certificate", certificate)?;
    let pem = read_pem("client key", key)?;
    // ureq panics on a key that does not fit, so rustls is asked first.
    let fits = |key: &PrivateKey<'_>| {
        let leaf = vec![chain[0].der().to_vec().into()];
        key.der()
            .to_vec()
            .try_into()
            .is_ok_and(|key| CertifiedKey::from_der(leaf, key, &crypto()).is_ok())
    };
    let fitting = PrivateKey::from_pem(pem.as_bytes())
        .ok()
        .filter(fits)
        .ok_or_else(|| {
            Error::usage(format!(
                "{} does not hold the private key of {}",
                key.display(),
                certificate.display()
            ))
            .fix("Give that key, in PEM and unencrypted")
        })?;
    Ok(ClientCert::new_with_certs(&chain, fitting))
}

fn read_certificates(what: &str, path: &Path) -> Result<Vec<Certificate<'static>>> {
    let pem = read_pem(what, path)?;
    let certificates: Vec<_> = ureq::tls::parse_pem(pem.as_bytes())
        .filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        })
        .collect();
    if certificates.is_empty() {
        return Err(Error::usage(format!(
            "the {what} {} holds no certificate",
            path.display()
        ))
        .fix("Give a PEM file"));
    }
    Ok(certificates)
}

fn either_case(variable: &str) -> Option<String> {
    super::env(variable).or_else(|| super::env(&variable.to_uppercase()))
}

fn proxy(variable: &str) -> Result<Option<Proxy>> {
    // The value stays out of the message, since it may hold a password.
    let invalid = |_| {
        Error::usage(format!("{} is not a usable proxy", variable.to_uppercase()))
            .fix("Write it as http://HOST:PORT")
    };
    either_case(variable)
        .map(|url| Proxy::new(&url).map_err(invalid))
        .transpose()
}

/// Whether a `NO_PROXY` list names this host, or a domain above it.
fn is_exempt(list: &str, uri: &Uri) -> bool {
    let host = uri
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_lowercase();
    let with_port = uri
        .authority()
        .map(|authority| authority.as_str().to_lowercase());
    list.split([',', ' '])
        .filter(|entry| !entry.is_empty())
        .any(|entry| {
            let domain = entry.trim_start_matches(['*', '.']).to_lowercase();
            let covers = |name: &str| {
                name.strip_suffix(&domain)
                    .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            };
            entry == "*" || covers(&host) || with_port.as_deref().is_some_and(covers)
        })
}

fn too_large(action: &str, uri: &Uri, limit: &str) -> CloudError {
    let host = uri.authority().map_or("", |authority| authority.as_str());
    CloudError::new(
        Fault::Rejected,
        action,
        format!("the reply from {host} is larger than the limit of {limit}"),
    )
    .with_fix("Check that the endpoint is the cloud's")
}

fn explain(action: &str, uri: &Uri, cause: &ureq::Error) -> CloudError {
    let host = uri.authority().map_or("", |authority| authority.as_str());
    let failed = |fault, what: String| CloudError::new(fault, action, what);
    let tls = match cause {
        ureq::Error::Rustls(tls) => Some(tls),
        ureq::Error::Io(io) if io.kind() == ErrorKind::InvalidData => {
            io.get_ref().and_then(|inner| inner.downcast_ref())
        }
        _ => None,
    };
    if let Some(rustls::Error::InvalidCertificate(problem)) = tls {
        use rustls::CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
        let what = format!("the TLS certificate of {host} is not trusted: {problem}");
        return match problem {
            // Time synchronisation may still be starting.
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => failed(
                Fault::Transient,
                format!("the TLS certificate of {host} is not valid at this time"),
            )
            .with_fix("Check this machine's clock"),
            _ => failed(Fault::Rejected, what)
                .with_fix("Check the endpoint, or name its CA file in AWS_CA_BUNDLE or OS_CACERT"),
        };
    }
    match cause {
        ureq::Error::BodyExceedsLimit(bytes) => {
            too_large(action, uri, &format!("{} KiB", bytes >> 10))
        }
        ureq::Error::LargeResponseHeader(..) => failed(
            Fault::Rejected,
            format!("the reply's headers from {host} are larger than the limit of 16 KiB"),
        ),
        _ => failed(Fault::Transient, format!("no answer from {host}: {cause}"))
            .with_fix("Check the network, DNS, and any proxy or endpoint setting"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn no_proxy_covers_a_host_and_its_subdomains_only() {
        let uri = "https://ec2.example.test:8443/".parse().unwrap();
        for list in [
            "*",
            "a, example.test",
            ".example.test",
            "*.EXAMPLE.test",
            "ec2.example.test:8443",
        ] {
            assert!(is_exempt(list, &uri), "{list}");
        }
        for list in ["", ",", "ample.test", "ec2.example", "ec2.example.test:1"] {
            assert!(!is_exempt(list, &uri), "{list}");
        }
    }
}
