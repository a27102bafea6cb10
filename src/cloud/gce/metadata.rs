//! The metadata server, which says who this machine is and hands out its service account's tokens.

use std::sync::OnceLock;
use std::thread;

use super::names::{is_name, last_part};
use crate::clock::Deadline;
use crate::cloud::transport::http::{Http, Request, base_url};
use crate::cloud::{CloudError, CloudResult, Fault, Node, env, platforms};
use crate::text::is_alphanumeric_or;

const HOST_VARIABLE: &str = "GCE_METADATA_HOST";
/// By its address, since names may not resolve yet at boot.
const HOST: &str = "169.254.169.254";
const ACTION: &str = "read metadata";
const FLAVOR: (&str, &str) = ("Metadata-Flavor", "Google");
const FROM_OUTSIDE: &str = "Outside Compute Engine, set CLOUDSDK_CORE_PROJECT, and CLOUDSDK_AUTH_ACCESS_TOKEN to what `gcloud auth print-access-token` prints";

/// This machine, and its project.
#[derive(Clone)]
pub(super) struct Identity {
    pub node: Node,
    pub project: String,
}

#[derive(Default)]
pub(super) struct MetadataServer {
    http: OnceLock<Http>,
}

impl MetadataServer {
    /// The questions, and `meanwhile`, go side by side, since a boot waits for them all. One
    /// question for the whole tree would also fetch the user's scripts and secrets.
    pub(super) fn identity(
        &self,
        meanwhile: &dyn Fn(),
        deadline: Deadline,
    ) -> CloudResult<Identity> {
        let paths = [
            "instance/name",
            "instance/zone",
            "project/project-id",
            "instance/network-interfaces/0/ip",
        ];
        let answers = [const { OnceLock::new() }; 4];
        thread::scope(|scope| {
            for (path, answer) in paths.iter().zip(&answers) {
                scope.spawn(move || drop(answer.set(self.get(path, deadline))));
            }
            meanwhile();
        });
        let answer = |index: usize| answers[index].wait().clone();
        let name = answer(0)?.unwrap_or_default();
        let zone = last_part(&answer(1)?.unwrap_or_default()).to_owned();
        let project = answer(2)?.unwrap_or_default();
        if !is_name(&name) || !is_name(&zone) || !is_project(&project) {
            let what = "the reply does not name an instance, its zone and its project";
            return Err(CloudError::transient(ACTION, what));
        }
        let node = Node {
            id: name,
            zone,
            private_ip: answer(3)?.filter(|ip| ip.parse::<std::net::IpAddr>().is_ok()),
        };
        Ok(Identity { node, project })
    }

    /// What the server says of the machine's service account.
    pub(super) fn of_account(&self, what: &str, deadline: Deadline) -> CloudResult<String> {
        let path = format!("instance/service-accounts/default/{what}");
        self.get(&path, deadline)?.ok_or_else(|| {
            CloudError::new(Fault::Denied, ACTION, "this instance has no service account").lasting().with_fix(
                "Give it one, with the scope cloud-platform and the role that `volinit iam-policy` prints",
            )
        })
    }

    /// `None` if the server has no such entry.
    pub(super) fn get(&self, path: &str, deadline: Deadline) -> CloudResult<Option<String>> {
        let url = format!("{}/computeMetadata/v1/{path}", address()?);
        let http = self.http.get_or_init(Http::for_metadata);
        let reply = http
            .send(&Request::get(ACTION, &url, &[FLAVOR]), deadline)
            .map_err(|error| error.with_fix(format!("Check the network. {FROM_OUTSIDE}")))?;
        // Other clouds have a server at the same address.
        let is_google = reply.header(FLAVOR.0) == Some(FLAVOR.1);
        match reply.status {
            200 if is_google => Ok(Some(reply.body.trim().to_owned())),
            404 if is_google => Ok(None),
            200 | 404 => Err(
                CloudError::rejected(ACTION, "the server is not Compute Engine's")
                    .with_fix(format!("Check --provider and {HOST_VARIABLE}")),
            ),
            status => Err(CloudError::transient(
                ACTION,
                format!("HTTP {status} for {path}"),
            )),
        }
    }
}

pub(super) fn is_project(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric()) && is_alphanumeric_or(text, "-.:")
}

pub(super) fn firmware_says_google() -> bool {
    (platforms::GCE.hosts_this_machine)()
}

fn address() -> CloudResult<String> {
    match env(HOST_VARIABLE) {
        Some(host) => base_url(HOST_VARIABLE, &format!("http://{host}")).map_err(|error| {
            CloudError::from_settings(ACTION, error.fix("Write it as HOST[:PORT]"))
        }),
        None if firmware_says_google() => Ok(format!("http://{HOST}")),
        None => {
            let what = "the firmware does not show this machine as a Compute Engine instance";
            let fix = format!("{FROM_OUTSIDE}. On an instance, set {HOST_VARIABLE} to {HOST}");
            Err(CloudError::usage(ACTION, what).with_fix(fix))
        }
    }
}
