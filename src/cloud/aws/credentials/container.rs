//! The credentials that ECS and EKS Pod Identity serve to a container.

use std::net::IpAddr;
use std::path::Path;

use ureq::http::Uri;

use super::sources::{from_json, unusable};
use crate::clock::Deadline;
use crate::cloud::aws::sender::Credentials;
use crate::cloud::transport::http::{Http, Request};
use crate::cloud::{CloudError, CloudResult, Fault, env};
use crate::files;

const ACTION: &str = "container credentials";
const ECS_AGENT: &str = "169.254.170.2";
const AGENTS: [&str; 4] = [ECS_AGENT, "169.254.170.23", "fd00:ec2::23", "localhost"];

/// `None` outside such a container.
pub(crate) fn fetch(deadline: Deadline) -> CloudResult<Option<Credentials>> {
    let relative = env("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
        .map(|path| format!("http://{ECS_AGENT}{path}"));
    let Some(url) = relative.or_else(|| env("AWS_CONTAINER_CREDENTIALS_FULL_URI")) else {
        return Ok(None);
    };
    if !is_safe(&url) {
        return Err(unusable(
            "the container credentials' URI is neither HTTPS nor the host's own agent",
        )
        .with_fix(
            "Check AWS_CONTAINER_CREDENTIALS_FULL_URI and AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        ));
    }
    let token = token()?;
    let headers: Vec<_> = token
        .iter()
        .map(|token| ("authorization", token.as_str()))
        .collect();
    let request = Request::get(ACTION, &url, &headers);
    let reply = Http::for_metadata().send(&request, deadline)?;
    let refusal = CloudError::transient(ACTION, format!("HTTP {}", reply.status));
    match reply.status {
        200 => from_json(&reply.body, "the container's role").map(Some),
        429 | 500.. => Err(refusal),
        _ => Err(refusal
            .with_fault(Fault::Rejected)
            .with_fix("Check the container's role and its AWS_CONTAINER_* variables")),
    }
}

fn token() -> CloudResult<Option<String>> {
    let Some(file) = env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") else {
        return Ok(env("AWS_CONTAINER_AUTHORIZATION_TOKEN"));
    };
    let text = files::read_utf8(Path::new(&file));
    text.map(|text| Some(text.trim().into()))
        .map_err(|cause| unusable(format!("cannot read {file}: {cause}")))
}

/// Without TLS, the token and the keys must not leave this host.
fn is_safe(url: &str) -> bool {
    let Ok(uri) = url.parse::<Uri>() else {
        return false;
    };
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = AGENTS.contains(&host)
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback());
    uri.scheme_str() == Some("https") || (uri.scheme_str() == Some("http") && is_local)
}

#[cfg(test)]
mod tests {
    use super::is_safe;

    #[test]
    fn plain_http_is_only_for_this_host() {
        for url in [
            "http://169.254.170.2/v2/x",
            "http://[fd00:ec2::23]/",
            "http://[::1]:1/",
            "https://a.test/",
        ] {
            assert!(is_safe(url), "{url}");
        }
        for url in [
            "http://a.test/",
            "http://169.254.170.2.a.test/",
            "http://169.254.170.2@a.test/",
            "/x",
            "",
        ] {
            assert!(!is_safe(url), "{url}");
        }
    }
}
