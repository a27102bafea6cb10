//! Keystone v3: the login request, and the endpoints in its reply.

use serde::Deserialize;
use serde_json::{Value, json};

use super::settings::Settings;
use crate::cloud::transport::http::base_url;
use crate::error::{Error, Result};

/// Cinder's names in a catalog, best first. The older ones count only where they point at the v3 API.
const CINDER_TYPES: [&str; 4] = ["volumev3", "block-storage", "block-store", "volume"];

/// Where and how to log in. It holds a secret, so it has no `Debug`.
pub(crate) struct Login {
    pub url: String,
    pub body: Value,
    pub secret: String,
}

impl Login {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let url = settings
            .get("auth_url")
            .ok_or_else(|| settings.missing("auth_url"))?;
        let url = url.replace(
            "{region_name}",
            settings.get("region_name").unwrap_or("{region_name}"),
        );
        let url = base_url("auth_url", &url).map_err(|error| error.at(&settings.origin))?;
        // Keystone dropped v2.0 long ago, but many settings files still name it.
        let root = url
            .strip_suffix("/v3")
            .or(url.strip_suffix("/v2.0"))
            .unwrap_or(&url);
        let has_credential = ["application_credential_id", "application_credential_name"]
            .iter()
            .any(|key| settings.get(key).is_some());
        let by_credential = match settings.get("auth_type").map(str::to_lowercase).as_deref() {
            None => has_credential,
            Some("password" | "v3password") => has_credential && settings.get("password").is_none(),
            Some("v3applicationcredential" | "applicationcredential") => true,
            Some(other) => {
                return Err(Error::usage(format!(
                    "{}: auth_type {other} is not supported",
                    settings.origin
                ))
                .fix("Use password or v3applicationcredential"));
            }
        };
        let key = if by_credential {
            "application_credential_secret"
        } else {
            "password"
        };
        let secret = settings.get(key).ok_or_else(|| settings.missing(key))?;
        let auth = if by_credential {
            with_credential(settings, secret)?
        } else {
            with_password(settings, secret)?
        };
        Ok(Self {
            url: format!("{root}/v3/auth/tokens"),
            body: json!({"auth": auth}),
            secret: secret.to_owned(),
        })
    }
}

fn with_password(settings: &Settings, password: &str) -> Result<Value> {
    let mut user = user(settings)?;
    user["password"] = password.into();
    let identity = json!({"methods": ["password"], "password": {"user": user}});
    let scope = match (
        settings.get("trust_id"),
        settings.get("project_id"),
        settings.get("project_name"),
    ) {
        (Some(id), ..) => json!({"OS-TRUST:trust": {"id": id}}),
        (_, Some(id), _) => json!({"project": {"id": id}}),
        (.., Some(name)) => {
            json!({"project": {"name": name, "domain": domain(settings, ["project_", "", "user_"])}})
        }
        // The user's default project may be another, where no volume would match and --create would make an empty one.
        _ => return Err(settings.missing("project_name or project_id")),
    };
    Ok(json!({"identity": identity, "scope": scope}))
}

/// An application credential carries its own project, and Keystone refuses one that comes with a scope.
fn with_credential(settings: &Settings, secret: &str) -> Result<Value> {
    let credential = match (
        settings.get("application_credential_id"),
        settings.get("application_credential_name"),
    ) {
        (Some(id), _) => json!({"id": id, "secret": secret}),
        (_, Some(name)) => json!({"name": name, "user": user(settings)?, "secret": secret}),
        _ => return Err(settings.missing("application_credential_id")),
    };
    Ok(
        json!({"identity": {"methods": ["application_credential"], "application_credential": credential}}),
    )
}

fn user(settings: &Settings) -> Result<Value> {
    match (settings.get("user_id"), settings.get("username")) {
        (Some(id), _) => Ok(json!({"id": id})),
        (_, Some(name)) => {
            Ok(json!({"name": name, "domain": domain(settings, ["user_", "", "project_"])}))
        }
        _ => Err(settings.missing("username or user_id")),
    }
}

/// The first domain that is set under one of these prefixes.
fn domain(settings: &Settings, prefixes: [&str; 3]) -> Value {
    for prefix in prefixes {
        for key in ["id", "name"] {
            if let Some(domain) = settings.get(&format!("{prefix}domain_{key}")) {
                return json!({key: domain});
            }
        }
    }
    match (
        settings.get("default_domain_id"),
        settings.get("default_domain_name"),
    ) {
        (None, Some(name)) => json!({"name": name}),
        (id, _) => json!({"id": id.unwrap_or("default")}),
    }
}

/// A service that volinit looks up in the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatalogService {
    Cinder,
    Nova,
}

/// What a token is good for.
#[derive(Deserialize)]
pub struct Catalog {
    project: Option<Project>,
    catalog: Option<Vec<CatalogEntry>>,
}

/// The project that a token is scoped to.
#[derive(Deserialize)]
struct Project {
    id: Option<String>,
}

/// One service of the catalog.
#[derive(Deserialize)]
struct CatalogEntry {
    #[serde(rename = "type")]
    kind: String,
    endpoints: Option<Vec<Endpoint>>,
}

/// One address of a service.
#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    region: Option<String>,
    url: String,
}

impl Endpoint {
    fn region(&self) -> &str {
        self.region_id
            .as_deref()
            .or(self.region.as_deref())
            .unwrap_or_default()
    }
}

impl CatalogService {
    fn title(self) -> &'static str {
        match self {
            Self::Cinder => "Cinder v3",
            Self::Nova => "Nova",
        }
    }

    fn types(self) -> &'static [&'static str] {
        match self {
            Self::Cinder => &CINDER_TYPES,
            Self::Nova => &["compute"],
        }
    }

    /// The setting that replaces the catalog's URL.
    fn override_key(self) -> &'static str {
        match self {
            Self::Cinder => "block_storage_endpoint_override",
            Self::Nova => "compute_endpoint_override",
        }
    }

    /// The service's own setting of this name, or else the cloud's.
    fn setting<'a>(self, settings: &'a Settings, key: &str) -> Option<&'a str> {
        let own = self.override_key().replace("endpoint_override", key);
        settings.get(&own).or(settings.get(key))
    }

    /// What a URL that names no version needs at its end.
    fn version_path(self) -> &'static str {
        match self {
            Self::Cinder => "/v3",
            Self::Nova => "/v2.1",
        }
    }
}

impl Catalog {
    pub fn project_id(&self) -> Option<String> {
        self.project.as_ref()?.id.clone()
    }

    /// The service's URL and, where it is known, its region.
    pub fn locate(
        &self,
        service: CatalogService,
        settings: &Settings,
    ) -> Result<(String, Option<String>)> {
        let name = service.title();
        let region = service.setting(settings, "region_name");
        let project = self.project_id().unwrap_or_default();
        if let Some(url) = settings.get(service.override_key()) {
            let url = url
                .replace("%(project_id)s", &project)
                .replace("%(tenant_id)s", &project);
            return Ok((
                base_url(service.override_key(), &url)?,
                region.map(str::to_owned),
            ));
        }
        let interface = service
            .setting(settings, "interface")
            .unwrap_or("public")
            .to_lowercase();
        let offered = self.endpoints_of(service);
        let mut fitting: Vec<&Endpoint> = Vec::new();
        for choice in interface.split(',') {
            if fitting.is_empty() {
                fitting.extend(offered.iter().filter(|endpoint| {
                    endpoint.interface == choice.trim().trim_end_matches("url")
                        && region.is_none_or(|name| name == endpoint.region())
                }));
            }
        }
        let Some(first) = fitting.first() else {
            let region = region.unwrap_or("any region");
            let what = format!("the catalog has no {interface} endpoint for {name} in {region}");
            return Err(Error::usage(what).fix(how_to_choose(service, &offered)));
        };
        if fitting.iter().any(|other| other.region() != first.region()) {
            let what = format!("the catalog has {name} in several regions");
            return Err(Error::usage(what).fix(how_to_choose(service, &offered)));
        }
        let mut url = base_url(&format!("the catalog's entry for {name}"), &first.url)?;
        if !url.split('/').skip(3).any(is_version) {
            url += service.version_path();
        }
        Ok((
            url,
            Some(first.region().to_owned()).filter(|region| !region.is_empty()),
        ))
    }

    /// The service's usable endpoints, best first.
    fn endpoints_of(&self, service: CatalogService) -> Vec<&Endpoint> {
        let mut endpoints: Vec<&Endpoint> = Vec::new();
        for kind in service.types() {
            let entries = self.catalog.iter().flatten();
            for entry in entries.filter(|entry| entry.kind == *kind) {
                endpoints.extend(entry.endpoints.iter().flatten());
            }
        }
        if service == CatalogService::Cinder {
            endpoints.retain(|endpoint| !is_retired(&endpoint.url));
        }
        endpoints
    }
}

fn how_to_choose(service: CatalogService, offered: &[&Endpoint]) -> String {
    let mut choices: Vec<String> = Vec::new();
    for endpoint in offered {
        let choice = format!("{} ({})", endpoint.region(), endpoint.interface);
        if !choices.contains(&choice) {
            choices.push(choice);
        }
    }
    if choices.is_empty() {
        return format!(
            "Check that the project may use it, or set {}",
            service.override_key()
        );
    }
    format!(
        "Set --region or region_name, and interface, to one of: {}",
        choices.join(", ")
    )
}

fn is_retired(url: &str) -> bool {
    url.split('/')
        .skip(3)
        .any(|part| matches!(part, "v1" | "v2"))
}

fn is_version(part: &str) -> bool {
    part.strip_prefix('v')
        .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(pairs: &str) -> Settings {
        Settings::from_pairs(
            "test",
            pairs.split(' ').filter_map(|pair| pair.split_once('=')),
        )
    }

    fn cinder(endpoints: &[&str], pairs: &str) -> Result<String> {
        let entry = |line: &&str| {
            let part: Vec<_> = line.split(' ').collect();
            json!({"type": part[0], "endpoints": [{"region_id": part[1], "interface": part[2], "url": part[3]}]})
        };
        let token = json!({"catalog": endpoints.iter().map(entry).collect::<Vec<_>>()});
        let catalog = crate::cloud::transport::json::parse::<Catalog>(&token.to_string());
        Ok(catalog
            .unwrap()
            .locate(CatalogService::Cinder, &settings(pairs))?
            .0)
    }

    #[test]
    fn the_auth_url_may_name_any_version_or_none() {
        for end in ["", "/", "/v3", "/v3/", "/v2.0"] {
            let login = Login::new(&settings(&format!(
                "auth_url=http://k/id{end} user_id=u password=p project_id=x"
            )));
            assert_eq!(login.unwrap().url, "http://k/id/v3/auth/tokens");
        }
    }

    #[test]
    fn a_specific_domain_beats_the_shared_one() {
        let pairs = "auth_url=http://k username=u password=p project_name=x domain_id=d user_domain_name=people";
        let auth = &Login::new(&settings(pairs)).unwrap().body["auth"];
        assert_eq!(
            auth["identity"]["password"]["user"]["domain"],
            json!({"name": "people"})
        );
        assert_eq!(auth["scope"]["project"]["domain"], json!({"id": "d"}));
    }

    #[test]
    fn the_endpoint_is_chosen_by_region_and_interface_and_never_guessed() {
        let all = [
            "volumev3 a public http://a/v3/p",
            "volumev3 b public http://b/v3",
            "volume b internal http://i/",
        ];
        assert_eq!(cinder(&all, "region=a").unwrap(), "http://a/v3/p");
        assert_eq!(
            cinder(&all, "endpoint_type=internalURL").unwrap(),
            "http://i/v3"
        );
        assert!(
            cinder(&all, "")
                .unwrap_err()
                .to_string()
                .contains("several regions")
        );
        assert!(
            cinder(&all, "region=c")
                .unwrap_err()
                .to_string()
                .ends_with("a (public), b (public), b (internal)")
        );
    }

    #[test]
    fn a_retired_cinder_api_is_not_used() {
        assert!(cinder(&["volume a public http://a/v2/p"], "").is_err());
    }
}
