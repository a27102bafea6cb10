//! The instance metadata service, version 2 only.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Deserialize;

use super::firmware;
use super::settings::AwsSettings;
use crate::clock::Deadline;
use crate::cloud::transport::http::{self, Http, Reply, Request};
use crate::cloud::{Cached, CloudError, CloudResult, Fault, env};
use crate::error::{Error, Result};

const IPV4: &str = "http://169.254.169.254";
const IPV6: &str = "http://[fd00:ec2::254]";
const ACTION: &str = "instance metadata";
const ELSEWHERE: &str = "This does not look like an EC2 instance. Run this on the node; for the volume and group commands, give credentials and --region";

/// What the service says of this instance.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct IdentityDocument {
    pub instance_id: String,
    pub region: String,
    pub availability_zone: String,
    pub private_ip: Option<String>,
}

/// A client of the service, which keeps its token and its identity document.
pub(crate) struct Imds {
    http: Http,
    /// Tried in turn until one answers. Empty when metadata is switched off.
    endpoints: Vec<String>,
    current: AtomicUsize,
    /// On a laptop the service will never come up, so it is not waited for.
    expected: bool,
    token: Cached<String>,
    identity: Cached<IdentityDocument>,
}

impl Imds {
    pub(crate) fn new(settings: &AwsSettings) -> Result<Self> {
        let url = settings.get(
            "AWS_EC2_METADATA_SERVICE_ENDPOINT",
            "ec2_metadata_service_endpoint",
        );
        let mode = settings.get(
            "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
            "ec2_metadata_service_endpoint_mode",
        );
        let disabled = env("AWS_EC2_METADATA_DISABLED")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"));
        Ok(Self {
            http: Http::for_metadata(),
            endpoints: if disabled {
                Vec::new()
            } else {
                endpoints(url.as_deref(), mode.as_deref())?
            },
            current: AtomicUsize::new(0),
            expected: url.is_some() || firmware::is_ec2(),
            token: Cached::default(),
            identity: Cached::default(),
        })
    }

    pub(crate) fn identity(&self, deadline: Deadline) -> CloudResult<IdentityDocument> {
        self.identity.get(|| {
            let document = self.get("dynamic/instance-identity/document", deadline)?;
            let document =
                document.ok_or_else(|| not_yet("there is no instance identity document".into()))?;
            serde_json::from_str(&document)
                .map_err(|cause| not_yet(format!("bad instance identity document: {cause}")))
        })
    }

    /// The text under `/latest/`, or `None` where there is none.
    pub(crate) fn get(&self, path: &str, deadline: Deadline) -> CloudResult<Option<String>> {
        let mut reply = self.get_with_token(path, deadline)?;
        if reply.status == 401 {
            self.token.forget();
            reply = self.get_with_token(path, deadline)?;
        }
        match reply.status {
            200 => Ok(Some(reply.body)),
            404 => Ok(None),
            status => Err(refusal(path, status)),
        }
    }

    fn get_with_token(&self, path: &str, deadline: Deadline) -> CloudResult<Reply> {
        let token = self.token.get(|| self.new_token(deadline))?;
        self.send("GET", path, ("x-aws-ec2-metadata-token", &token), deadline)
    }

    fn new_token(&self, deadline: Deadline) -> CloudResult<String> {
        let reply = self.send(
            "PUT",
            "api/token",
            ("x-aws-ec2-metadata-token-ttl-seconds", "21600"),
            deadline,
        )?;
        match reply.status {
            200 => Ok(reply.body.trim().to_owned()),
            status => Err(refusal("api/token", status)),
        }
    }

    fn send(
        &self,
        method: &str,
        path: &str,
        header: (&str, &str),
        deadline: Deadline,
    ) -> CloudResult<Reply> {
        let index = self.current.load(Ordering::Relaxed);
        let Some(endpoint) = self.endpoints.get(index) else {
            return Err(CloudError::rejected(ACTION, "it is switched off by AWS_EC2_METADATA_DISABLED")
                .with_fix("Unset that, or give credentials, --region, --zone and --instance as the command needs"));
        };
        let action = format!("{ACTION} {path}");
        let url = format!("{endpoint}/latest/{path}");
        let request = Request {
            action: &action,
            method,
            url: &url,
            headers: &[header],
            body: &[],
        };
        self.http.send(&request, deadline).map_err(|error| {
            self.current.store((index + 1) % self.endpoints.len(), Ordering::Relaxed);
            match (error.fault(), self.expected) {
                (Fault::Transient, true) if !firmware::is_ec2() => error.with_fix(ELSEWHERE),
                (Fault::Transient, true) => error.with_fix(
                    "Check that the network is up; in a container, the instance's metadata hop limit must be at least 2",
                ),
                (Fault::Transient, false) => error
                    .with_fault(Fault::Rejected)
                    .with_fix(ELSEWHERE),
                _ => error,
            }
        })
    }
}

/// With no setting, IPv6 is the second try: an IPv6-only subnet has nothing else.
fn endpoints(url: Option<&str>, mode: Option<&str>) -> Result<Vec<String>> {
    match (url, mode.map(str::to_lowercase).as_deref()) {
        (Some(url), _) => Ok(vec![http::base_url(
            "AWS_EC2_METADATA_SERVICE_ENDPOINT",
            url,
        )?]),
        (None, None) => Ok(vec![IPV4.into(), IPV6.into()]),
        (None, Some("ipv4")) => Ok(vec![IPV4.into()]),
        (None, Some("ipv6")) => Ok(vec![IPV6.into()]),
        (None, Some(other)) => Err(Error::usage(format!(
            "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE is \"{other}\""
        ))
        .fix("Use IPv4 or IPv6")),
    }
}

fn not_yet(what: String) -> CloudError {
    CloudError::transient(ACTION, what)
}

fn refusal(path: &str, status: u16) -> CloudError {
    let error = CloudError::transient(format!("{ACTION} {path}"), format!("HTTP {status}"));
    match status {
        400 | 403 | 405 => error
            .with_fault(Fault::Rejected)
            .with_fix("Enable the instance's metadata endpoint; volinit needs IMDSv2"),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_follows_the_settings() {
        assert_eq!(endpoints(None, None).unwrap(), [IPV4, IPV6]);
        assert_eq!(endpoints(None, Some("IPv6")).unwrap(), [IPV6]);
        assert_eq!(
            endpoints(Some("http://[::1]:9/"), Some("IPv4")).unwrap(),
            ["http://[::1]:9"]
        );
        assert!(endpoints(None, Some("6")).is_err());
    }
}
