//! Signs and sends one call, with the credentials that it is given.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4;

use super::imds::Imds;
use super::query::Query;
use super::service::{EC2, Service};
use super::settings::AwsSettings;
use super::xml::{Element, XmlError};
use super::{endpoint, faults, region};
use crate::clock::Deadline;
use crate::cloud::transport::http::{Conventions, Http, Reply, Request};
use crate::cloud::transport::tls::Tls;
use crate::cloud::{CloudError, CloudResult, Fault};
use crate::error::Result;

const FORM: (&str, &str) = (
    "content-type",
    "application/x-www-form-urlencoded; charset=utf-8",
);
/// A smaller difference between the clocks is latency, and AWS allows several minutes.
const NOTABLE_SKEW_SECONDS: i64 = 60;
const CONVENTIONS: Conventions = Conventions {
    request_id_headers: &["x-amzn-requestid", "x-amz-request-id"],
    untrusted_fix: "Check the endpoint, or name its CA file in AWS_CA_BUNDLE",
    unreachable_fix: "Check the network, DNS, and any proxy or endpoint setting; a subnet with only IPv6 needs AWS_USE_DUALSTACK_ENDPOINT=true",
};

/// One request to a service, before it is signed.
pub(crate) struct UnsignedCall<'a> {
    pub service: Service,
    pub action: &'a str,
    pub method: &'a str,
    /// With the query string, if there is one.
    pub path: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a str,
}

/// A set of AWS keys. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Credentials {
    pub key_id: String,
    pub secret: String,
    pub token: Option<String>,
    pub expires: Option<SystemTime>,
    /// Where they came from, for messages.
    pub origin: String,
}

/// Whose credentials sign a call.
pub(crate) trait Signer {
    /// `None` for a call that goes unsigned.
    fn credentials(&self, deadline: Deadline) -> CloudResult<Option<Credentials>>;

    /// Whether other credentials than the `refused` ones are to be had.
    fn renew(&self, refused: &Credentials, deadline: Deadline) -> CloudResult<bool>;
}

/// Signs with these credentials, or not at all.
pub(crate) struct FixedSigner<'a>(pub Option<&'a Credentials>);

impl Signer for FixedSigner<'_> {
    fn credentials(&self, _: Deadline) -> CloudResult<Option<Credentials>> {
        Ok(self.0.cloned())
    }

    fn renew(&self, _: &Credentials, _: Deadline) -> CloudResult<bool> {
        Ok(false)
    }
}

/// The way to AWS's endpoints. It has no credentials of its own, so finding credentials can use it.
pub(crate) struct Sender {
    pub imds: Imds,
    pub settings: AwsSettings,
    http: Http,
    /// How far AWS's clock is ahead of ours.
    skew_seconds: AtomicI64,
}

impl Sender {
    pub(crate) fn new(settings: AwsSettings) -> Result<Self> {
        if let Some(region) = settings.region() {
            region::check(&region)?;
        }
        endpoint::configured_url(&settings, EC2)?;
        let tls = Tls {
            ca_file: settings
                .get("AWS_CA_BUNDLE", "ca_bundle")
                .map(PathBuf::from),
            ..Tls::default()
        };
        Ok(Self {
            imds: Imds::new(&settings)?,
            http: Http::for_api(&tls, CONVENTIONS)?,
            settings,
            skew_seconds: AtomicI64::new(0),
        })
    }

    pub(crate) fn region(&self, deadline: Deadline) -> CloudResult<String> {
        match self.settings.region() {
            Some(region) => Ok(region),
            None => Ok(self.imds.identity(deadline)?.region),
        }
    }

    /// The time by AWS's clock, as far as that is known.
    pub(crate) fn now(&self) -> SystemTime {
        let skew = self.skew_seconds.load(Ordering::Relaxed);
        let size = Duration::from_secs(skew.unsigned_abs());
        if skew < 0 {
            SystemTime::now() - size
        } else {
            SystemTime::now() + size
        }
    }

    /// Makes a call in the query protocol, and returns the reply's XML.
    pub(crate) fn query(
        &self,
        signer: &dyn Signer,
        query: &Query,
        deadline: Deadline,
    ) -> CloudResult<Element> {
        let action = query.action;
        let call = UnsignedCall {
            service: query.service,
            action,
            method: "POST",
            path: "/",
            headers: &[FORM],
            body: &query.encode(),
        };
        let reply = match self.call(signer, &call, deadline) {
            Err(error) if error.code() == "UnauthorizedOperation" && query.tags_at_creation() => {
                let allow = format!("Allow ec2:{action} and ec2:CreateTags in the IAM policy");
                return Err(faults::advise_on_denial(error, allow));
            }
            reply => reply?,
        };
        xml_of(action, &reply)
    }

    /// Signs and sends. A refused signature gets a second try if the clock or the credentials were at fault.
    pub(crate) fn call(
        &self,
        signer: &dyn Signer,
        call: &UnsignedCall<'_>,
        deadline: Deadline,
    ) -> CloudResult<Reply> {
        let mut is_second_try = false;
        loop {
            let credentials = signer.credentials(deadline)?;
            let signed_at = self.now();
            let reply = self.send(call, credentials.as_ref(), signed_at, deadline)?;
            if reply.status == 200 {
                return Ok(reply);
            }
            let error = faults::from_reply(call.service, call.action, &reply);
            let credentials = match credentials {
                Some(credentials) if faults::is_about_signing(error.code()) => credentials,
                _ => return Err(error),
            };
            if !is_second_try
                && (self.adopt_clock(&reply, signed_at) || signer.renew(&credentials, deadline)?)
            {
                is_second_try = true;
                continue;
            }
            // A role's credentials may be too new to be known everywhere; fixed keys stay wrong.
            let fault = if credentials.expires.is_some() {
                Fault::Denied
            } else {
                Fault::Rejected
            };
            return Err(error
                .with_fault(fault)
                .with_fix(format!("Check the credentials from {}", credentials.origin)));
        }
    }

    /// Takes AWS's time from the reply, if that shows that the request was signed at a wrong one.
    fn adopt_clock(&self, reply: &Reply, signed_at: SystemTime) -> bool {
        let Some(theirs) = reply
            .header("date")
            .and_then(|date| httpdate::parse_http_date(date).ok())
        else {
            return false;
        };
        if seconds_between(signed_at, theirs).abs() < NOTABLE_SKEW_SECONDS {
            return false;
        }
        let skew = seconds_between(SystemTime::now(), theirs);
        self.skew_seconds.store(skew, Ordering::Relaxed);
        log::warn!("this machine's clock differs from AWS's by {skew} s; signing with AWS's time");
        true
    }

    fn send(
        &self,
        call: &UnsignedCall<'_>,
        keys: Option<&Credentials>,
        time: SystemTime,
        deadline: Deadline,
    ) -> CloudResult<Reply> {
        let region = self.region(deadline)?;
        let url = endpoint::url(&self.settings, call.service, &region)
            .map_err(|cause| unsendable(call, cause))?
            + call.path;
        let unsigned = Request {
            action: call.action,
            method: call.method,
            url: &url,
            headers: call.headers,
            body: call.body.as_bytes(),
        };
        let Some(keys) = keys else {
            return self.http.send(&unsigned, deadline);
        };
        let signature = signature(
            call,
            &url,
            endpoint::signing_region(call.service, &region),
            keys,
            time,
        )?;
        let headers: Vec<_> = call
            .headers
            .iter()
            .copied()
            .chain(signature.headers())
            .collect();
        self.http.send(
            &Request {
                headers: &headers,
                ..unsigned
            },
            deadline,
        )
    }
}

fn signature(
    call: &UnsignedCall<'_>,
    url: &str,
    region: &str,
    keys: &Credentials,
    time: SystemTime,
) -> CloudResult<SigningInstructions> {
    let mut in_headers = keys
        .key_id
        .chars()
        .chain(keys.token.as_deref().unwrap_or_default().chars());
    if !in_headers.all(|character| character.is_ascii_graphic()) {
        return Err(unsendable(
            call,
            format!("the credentials from {} hold stray characters", keys.origin),
        ));
    }
    let identity = aws_credential_types::Credentials::new(
        &keys.key_id,
        &keys.secret,
        keys.token.clone(),
        None,
        "",
    )
    .into();
    let parameters = v4::SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(call.service.name)
        .time(time)
        .settings(SigningSettings::default())
        .build()
        .map_err(|cause| unsendable(call, cause))?;
    let body = SignableBody::Bytes(call.body.as_bytes());
    let signed = SignableRequest::new(call.method, url, call.headers.iter().copied(), body)
        .and_then(|request| sign(request, &parameters.into()))
        .map_err(|cause| unsendable(call, cause))?;
    Ok(signed.into_parts().0)
}

fn unsendable(call: &UnsignedCall<'_>, cause: impl Display) -> CloudError {
    CloudError::usage(call.action, cause)
}

pub(crate) fn xml_of(action: &str, reply: &Reply) -> CloudResult<Element> {
    read_reply(action, &reply.body).map_err(|cause| {
        let fault = match cause {
            XmlError::Malformed(_) => Fault::Transient,
            XmlError::TooLarge(_) => Fault::Rejected,
        };
        CloudError::new(fault, action, format!("the reply is unusable: {cause}"))
            .with_fix("Check that the endpoint is AWS's")
    })
}

/// Refuses any other document, such as a proxy's page, which must not pass for an empty list.
fn read_reply(action: &str, body: &str) -> Result<Element, XmlError> {
    let root = Element::parse(body)?;
    let expected = format!("{action}Response");
    if root.name() != expected {
        return Err(XmlError::Malformed(format!("it is no {expected}")));
    }
    if let Some(list) = list_in_reply(action)
        && root.at(list).is_none()
    {
        return Err(XmlError::Malformed(format!("it has no {list}")));
    }
    Ok(root)
}

/// The list that the action's reply has even when it is empty.
fn list_in_reply(action: &str) -> Option<&'static str> {
    match action {
        "DescribeVolumes" => Some("volumeSet"),
        "DescribeInstances" => Some("reservationSet"),
        "DescribeSnapshots" => Some("snapshotSet"),
        "DescribeRegions" => Some("regionInfo"),
        "DescribeNetworkInterfaces" => Some("networkInterfaceSet"),
        "DescribeAddresses" => Some("addressesSet"),
        "ListResourceRecordSets" => Some("ResourceRecordSets"),
        "DescribeAutoScalingGroups" => Some("DescribeAutoScalingGroupsResult/AutoScalingGroups"),
        _ => None,
    }
}

fn seconds_between(from: SystemTime, to: SystemTime) -> i64 {
    match to.duration_since(from) {
        Ok(ahead) => ahead.as_secs().cast_signed(),
        Err(behind) => -behind.duration().as_secs().cast_signed(),
    }
}
