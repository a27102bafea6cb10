//! Calls to the Compute Engine API: where they go, and what lets them in.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::faults;
use super::metadata::{Identity, MetadataServer, firmware_says_google, is_project};
use super::names::is_in_region;
use crate::clock::Deadline;
use crate::cloud::transport::http::{Conventions, Http, Reply, base_url};
use crate::cloud::transport::json::{self, Fields, JsonError};
use crate::cloud::transport::rest::{Call, Dialect, Pass, Rest, encode, required};
use crate::cloud::transport::tls::Tls;
use crate::cloud::{Cached, CloudError, CloudResult, Node, env};

pub(super) const TOKEN_VARIABLE: &str = "CLOUDSDK_AUTH_ACCESS_TOKEN";
const PROJECT_VARIABLE: &str = "CLOUDSDK_CORE_PROJECT";
const ENDPOINT_VARIABLE: &str = "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE";
const ENDPOINT: &str = "https://compute.googleapis.com/compute/v1";
pub(super) const NEXT_PAGE: &str = "nextPageToken";
const SETTINGS: &str = "the settings";
/// A token is renewed this long before it expires.
const TOKEN_MARGIN: Duration = Duration::from_secs(60);
const CONVENTIONS: Conventions = Conventions {
    request_id_headers: &[],
    untrusted_fix: "Check the endpoint, and any proxy in front of it",
    unreachable_fix: "Check the network. An instance with no external address needs Private Google Access or Cloud NAT",
};

#[derive(Clone)]
struct Token {
    text: String,
    renew_at: Instant,
}

pub(super) struct Api {
    pub metadata: MetadataServer,
    /// Lists leave out every other region. It may be one zone, for the day when another is dead.
    pub region: Option<String>,
    /// From gcloud's variable. It takes the place of the service account's.
    pub given_token: Option<String>,
    http: OnceLock<CloudResult<Http>>,
    identity: Cached<Identity>,
    /// Whether the metadata has answered on a machine that may be outside the cloud.
    is_a_node: OnceLock<bool>,
    token: Cached<Token>,
}

impl Api {
    pub(super) fn new(region: Option<String>) -> Self {
        Self {
            metadata: MetadataServer::default(),
            region,
            given_token: env(TOKEN_VARIABLE),
            http: OnceLock::new(),
            identity: Cached::default(),
            is_a_node: OnceLock::new(),
            token: Cached::default(),
        }
    }

    /// Refuses settings that hide this machine's own disks, since `--create` would then make an empty twin.
    pub(super) fn node(&self, deadline: Deadline) -> CloudResult<Node> {
        let Identity { node, project } = self.identity(deadline)?;
        let (what, fix) = match &self.region {
            Some(region) if !is_in_region(&node.zone, region) => (&node.zone, "Drop --region"),
            _ if self.project(deadline)? != project => (&project, "Unset CLOUDSDK_CORE_PROJECT"),
            _ => return Ok(node),
        };
        let what = format!("this instance is in {what}, which they leave out");
        Err(CloudError::usage(SETTINGS, what).with_fix(fix))
    }

    /// `None` for a command that runs outside the cloud, or looks at another project or region.
    pub(super) fn node_if_any(&self, deadline: Deadline) -> CloudResult<Option<Node>> {
        let may_be_outside = self.given_token.is_some() && !firmware_says_google();
        if may_be_outside
            && !self
                .is_a_node
                .get_or_init(|| self.identity(deadline).is_ok())
        {
            return Ok(None);
        }
        self.identity(deadline)?;
        Ok(self.node(deadline).ok())
    }

    /// gcloud's project goes with gcloud's token. The instance's token is for the instance's project.
    pub(super) fn project(&self, deadline: Deadline) -> CloudResult<String> {
        match self.given_token.as_ref().and(env(PROJECT_VARIABLE)) {
            Some(project) if is_project(&project) => Ok(project),
            Some(_) => Err(CloudError::usage(
                PROJECT_VARIABLE,
                "it is not a project's ID",
            )),
            None => Ok(self.identity(deadline)?.project),
        }
    }

    fn identity(&self, deadline: Deadline) -> CloudResult<Identity> {
        let fetch_token = || drop(self.token(None, deadline));
        self.identity
            .get(|| self.metadata.identity(&fetch_token, deadline))
    }

    fn token(&self, refused: Option<&str>, deadline: Deadline) -> CloudResult<String> {
        if let Some(given) = &self.given_token {
            return Ok(given.clone());
        }
        let is_good =
            |token: &Token| Instant::now() < token.renew_at && Some(&*token.text) != refused;
        let token = self
            .token
            .get_fresh(is_good, |_| self.new_token(deadline))?;
        Ok(token.text)
    }

    fn new_token(&self, deadline: Deadline) -> CloudResult<Token> {
        let reply: Value =
            json::parse(&self.metadata.of_account("token", deadline)?).unwrap_or_default();
        let text = required(
            "get a token",
            "access_token",
            reply["access_token"].as_str(),
        )?;
        let seconds = reply["expires_in"].as_u64().unwrap_or_default();
        let life = Duration::from_secs(seconds.min(u32::MAX.into()));
        Ok(Token {
            text: text.into(),
            renew_at: Instant::now() + life.saturating_sub(TOKEN_MARGIN),
        })
    }

    /// `action` is the method's name in Google's reference, and `path` follows the project's.
    pub(super) fn get(&self, action: &str, path: &str, deadline: Deadline) -> CloudResult<Value> {
        self.send(Call::new(action, "GET", path), deadline)
    }

    pub(super) fn post(
        &self,
        action: &str,
        path: &str,
        body: &Value,
        deadline: Deadline,
    ) -> CloudResult<Value> {
        self.send(Call::new(action, "POST", path).body(body), deadline)
    }

    pub(super) fn send(&self, call: Call<'_>, deadline: Deadline) -> CloudResult<Value> {
        Rest(&self.connection()?).value(call, deadline)
    }

    pub(super) fn connection(&self) -> CloudResult<Connection<'_>> {
        let http = self.http.get_or_init(|| {
            Http::for_api(&Tls::default(), CONVENTIONS)
                .map_err(|error| CloudError::from_settings(SETTINGS, error))
        });
        let http = http.as_ref().map_err(Clone::clone)?;
        Ok(Connection { api: self, http })
    }
}

/// The API, once its connections can be made.
pub(super) struct Connection<'a> {
    api: &'a Api,
    http: &'a Http,
}

impl Dialect for Connection<'_> {
    fn http(&self) -> &Http {
        self.http
    }

    fn pass(&self, _: &str, refused: Option<&str>, deadline: Deadline) -> CloudResult<Pass> {
        let endpoint = base_url(
            ENDPOINT_VARIABLE,
            env(ENDPOINT_VARIABLE).as_deref().unwrap_or(ENDPOINT),
        )
        .map_err(|error| CloudError::from_settings(SETTINGS, error))?;
        Ok(Pass {
            base_url: format!("{endpoint}/projects/{}/", self.api.project(deadline)?),
            token: self.api.token(refused, deadline)?,
        })
    }

    fn refusal(&self, action: &str, reply: &Reply) -> CloudError {
        faults::of_reply(action, reply, self.api.given_token.is_some())
    }

    fn page_query(&self, marker: Option<&str>) -> String {
        match marker {
            Some(token) => format!("prettyPrint=false&pageToken={}", encode(token)),
            None => "prettyPrint=false".into(),
        }
    }

    fn next_marker(&self, body: &str, _: &str) -> Result<Option<String>, JsonError> {
        match json::parse::<Fields<'_>>(body)?.get(NEXT_PAGE) {
            Some(token) => {
                Ok(Some(json::parse::<String>(token.get())?).filter(|token| !token.is_empty()))
            }
            None => Ok(None),
        }
    }
}
