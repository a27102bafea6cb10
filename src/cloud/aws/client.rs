//! Signed calls: region, credentials, SigV4 and paging.

use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;

use super::credentials::{self, Credentials};
use super::endpoint::{self, EC2, Service};
use super::faults;
use super::imds::Imds;
use super::query::Query;
use super::settings::AwsSettings;
use super::xml::Element;
use crate::clock::Deadline;
use crate::cloud::http::{Http, Reply, Request};
use crate::cloud::listing::{Listed, Listing};
use crate::cloud::{Cached, CloudError, CloudResult, Fault};
use crate::error::Result;

const FORM: (&str, &str) = (
    "content-type",
    "application/x-www-form-urlencoded; charset=utf-8",
);
pub const PAGE_SIZE: u32 = 500;
const MAX_PAGES: usize = 2000;
/// Smaller differences are latency, and AWS allows several minutes.
const NOTABLE_SKEW_SECONDS: i64 = 60;

/// One request to a service, before it is signed.
pub struct UnsignedCall<'a> {
    pub service: Service,
    pub action: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a str,
}

/// Whose credentials sign a call.
#[derive(Clone, Copy)]
pub enum Signer<'a> {
    /// Those that the chain finds.
    Own,
    Given(&'a Credentials),
    Nobody,
}

pub struct Client {
    pub imds: Imds,
    pub settings: AwsSettings,
    http: Http,
    credentials: Cached<Credentials>,
    /// AWS's clock less ours.
    skew_seconds: AtomicI64,
}

impl Client {
    pub fn new(settings: AwsSettings) -> Result<Self> {
        settings
            .region()
            .as_deref()
            .map(endpoint::check_region)
            .transpose()?;
        endpoint::configured_url(&settings, EC2)?;
        Ok(Self {
            imds: Imds::new(&settings)?,
            http: Http::for_api(
                settings
                    .get("AWS_CA_BUNDLE", "ca_bundle")
                    .as_deref()
                    .map(Path::new),
            )?,
            settings,
            credentials: Cached::default(),
            skew_seconds: AtomicI64::new(0),
        })
    }

    pub fn region(&self, deadline: Deadline) -> CloudResult<String> {
        self.settings
            .region()
            .map_or_else(|| Ok(self.imds.identity(deadline)?.region), Ok)
    }

    pub fn query(&self, query: &Query, deadline: Deadline) -> CloudResult<Element> {
        self.query_as(Signer::Own, query, deadline)
    }

    pub fn query_as(
        &self,
        signer: Signer<'_>,
        query: &Query,
        deadline: Deadline,
    ) -> CloudResult<Element> {
        let call = UnsignedCall {
            service: query.service,
            action: query.action,
            headers: &[FORM],
            body: &query.encode(),
        };
        let reply = self
            .call(signer, &call, deadline)
            .map_err(|error| match error.code() {
                "UnauthorizedOperation" if query.tags_at_creation() => error.with_fix(format!(
                    "Allow ec2:{} and ec2:CreateTags in the IAM policy",
                    query.action
                )),
                _ => error,
            })?;
        // Anything else, such as a proxy's page, must not pass for an empty list.
        let expected = format!("{}Response", query.action);
        let root = Element::parse(&reply.body).and_then(|root| match list_in_reply(query.action) {
            _ if root.name() != expected => Err(format!("it is no {expected}")),
            Some(list) if root.at(list).is_none() => Err(format!("it has no {list}")),
            _ => Ok(root),
        });
        root.map_err(|cause| {
            let fault = if cause.contains("limit") {
                Fault::Rejected
            } else {
                Fault::Transient
            };
            CloudError::new(
                fault,
                query.action,
                format!("the reply is unusable: {cause}"),
            )
            .with_fix("Check that the endpoint is AWS's")
        })
    }

    /// Collects what `read` takes from each page. A page may be empty and still have a successor.
    pub fn pages<T: Listed>(
        &self,
        query: Query,
        deadline: Deadline,
        read: impl Fn(&Element) -> CloudResult<Vec<T>>,
    ) -> CloudResult<Vec<T>> {
        let query = query.with("MaxResults", PAGE_SIZE);
        let mut found = Listing::default();
        let mut token = None;
        for _ in 0..MAX_PAGES {
            let page = self.query(
                &query.clone().with_optional("NextToken", token.as_ref()),
                deadline,
            )?;
            found.add(query.action, read(&page)?)?;
            let Some(next) = page.string("nextToken") else {
                return Ok(found.items);
            };
            if token.as_ref() == Some(&next) {
                break;
            }
            if deadline.passed(Instant::now()) {
                return Err(CloudError::new(
                    Fault::Transient,
                    query.action,
                    "time ran out before the last page",
                ));
            }
            token = Some(next);
        }
        let what = format!("the list does not end within the limit of {MAX_PAGES} pages");
        Err(CloudError::new(Fault::Rejected, query.action, what)
            .with_fix("Narrow it with more tags"))
    }

    /// Signs and sends. A refused signature gets a second try if the clock or the credentials were at fault.
    pub fn call(
        &self,
        signer: Signer<'_>,
        call: &UnsignedCall<'_>,
        deadline: Deadline,
    ) -> CloudResult<Reply> {
        let mut corrected = false;
        loop {
            let credentials = match signer {
                Signer::Own => Some(self.credentials(deadline)?),
                Signer::Given(credentials) => Some(credentials.clone()),
                Signer::Nobody => None,
            };
            let signed_at = self.now();
            let reply = self.send(call, credentials.as_ref(), signed_at, deadline)?;
            if reply.status == 200 {
                return Ok(reply);
            }
            let error = faults::from_reply(call.service, call.action, &reply);
            let Some(credentials) = credentials.filter(|_| faults::is_about_signing(error.code()))
            else {
                return Err(error);
            };
            let is_own = matches!(signer, Signer::Own);
            if !corrected
                && (self.adopt_clock(&reply, signed_at)
                    || (is_own && self.renew(&credentials, deadline)?))
            {
                corrected = true;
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

    pub fn credentials(&self, deadline: Deadline) -> CloudResult<Credentials> {
        // When renewal fails, the old ones may well still work.
        let renew = |old: Option<&Credentials>| {
            credentials::find(self, deadline).or_else(|error| old.cloned().ok_or(error))
        };
        self.credentials
            .get_fresh(|kept| kept.is_fresh(self.now()), renew)
    }

    /// Whether other credentials than the `refused` ones are to be had.
    fn renew(&self, refused: &Credentials, deadline: Deadline) -> CloudResult<bool> {
        self.credentials.forget();
        Ok(self.credentials(deadline)? != *refused)
    }

    /// Whether the reply's date shows that the request was signed at a wrong time.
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

    fn now(&self) -> SystemTime {
        let (now, skew) = (SystemTime::now(), self.skew_seconds.load(Ordering::Relaxed));
        let size = Duration::from_secs(skew.unsigned_abs());
        if skew < 0 { now - size } else { now + size }
    }

    fn send(
        &self,
        call: &UnsignedCall<'_>,
        keys: Option<&Credentials>,
        time: SystemTime,
        deadline: Deadline,
    ) -> CloudResult<Reply> {
        let unusable =
            |cause: &dyn std::fmt::Display| CloudError::new(Fault::Usage, call.action, cause);
        let region = self.region(deadline)?;
        let mut url = endpoint::url(&self.settings, call.service, &region)
            .map_err(|cause| unusable(&cause))?;
        url.push('/');
        let body = call.body.as_bytes();
        let unsigned = Request {
            action: call.action,
            method: "POST",
            url: &url,
            headers: call.headers,
            body,
        };
        let Some(keys) = keys else {
            return self.http.send(&unsigned, deadline);
        };
        let texts = [&keys.key_id, keys.token.as_ref().unwrap_or(&keys.key_id)];
        if !texts
            .iter()
            .all(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(unusable(&format!(
                "the credentials from {} hold stray characters",
                keys.origin
            )));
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
            .region(&region)
            .name(call.service.name)
            .time(time)
            .settings(SigningSettings::default())
            .build()
            .map_err(|cause| unusable(&cause))?;
        let signed = SignableRequest::new(
            "POST",
            &url,
            call.headers.iter().copied(),
            SignableBody::Bytes(body),
        )
        .and_then(|request| sign(request, &parameters.into()))
        .map_err(|cause| unusable(&cause))?;
        let headers: Vec<_> = call
            .headers
            .iter()
            .copied()
            .chain(signed.output().headers())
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

/// The list that the action's reply has even when it is empty.
fn list_in_reply(action: &str) -> Option<&'static str> {
    match action {
        "DescribeVolumes" => Some("volumeSet"),
        "DescribeInstances" => Some("reservationSet"),
        "DescribeSnapshots" => Some("snapshotSet"),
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
