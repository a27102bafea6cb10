//! Where the API settings come from: `cloud.conf`, `clouds.yaml` or `OS_*` variables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::cloud_conf::{CloudConf, boolean};
use super::yaml::{self, Yaml};
use crate::cloud::{CloudSettings, env};
use crate::error::{Error, Exit, OrExit, Result};
use crate::files;
use crate::order::gather;

/// The parser may hold a whole `[...]` before it yields anything, at about 100 times its size.
const MAX_YAML_BYTES: usize = 128 << 10;
const VARIABLES: &str = "the OS_* variables";

/// Other spellings, from older clients and from `cloud.conf`, and the name that `clouds.yaml` uses today.
const ALIASES: [(&str, &str); 17] = [
    ("volume_region_name", "block_storage_region_name"),
    ("volume_interface", "block_storage_interface"),
    ("default_domain", "default_domain_id"),
    ("tenant_id", "project_id"),
    ("tenant_name", "project_name"),
    ("tenant_domain_id", "project_domain_id"),
    ("tenant_domain_name", "project_domain_name"),
    ("user_name", "username"),
    ("region", "region_name"),
    ("endpoint_type", "interface"),
    ("os_endpoint_type", "interface"),
    ("ca_file", "cacert"),
    ("cert_file", "cert"),
    ("key_file", "key"),
    ("tls_insecure", "insecure"),
    (
        "volume_endpoint_override",
        "block_storage_endpoint_override",
    ),
    (
        "volumev3_endpoint_override",
        "block_storage_endpoint_override",
    ),
];

/// What the environment may add to a file. A stray user or project must not change whose volumes are seen.
const FROM_ENVIRONMENT: [&str; 4] = [
    "password",
    "application_credential_secret",
    "region_name",
    "cacert",
];

/// One cloud's settings, under the names that `clouds.yaml` gives them.
#[derive(Default)]
pub struct Settings {
    values: BTreeMap<String, String>,
    /// Where they came from, for messages.
    pub origin: String,
}

impl Settings {
    pub fn load(flags: &CloudSettings, cloud_conf: Option<&CloudConf>) -> Result<Self> {
        let environment = Self::from_environment();
        let name = flags.os_cloud.as_deref();
        let region = flags.region.as_deref();
        let file = match (cloud_conf, name.or(environment.get("cloud"))) {
            (Some(cloud_conf), _) => Some(Self::from_cloud_conf(cloud_conf, name, region)?),
            (None, None) if environment.get("auth_url").is_some() => None,
            (None, name) => Some(Self::from_clouds_yaml(None, name, region)?),
        };
        let mut settings = match file {
            Some(mut file) => {
                for key in FROM_ENVIRONMENT {
                    file.add(key, environment.get(key).unwrap_or_default());
                }
                file
            }
            None => environment,
        };
        if let Some(region) = &flags.region {
            settings.values.insert("region_name".into(), region.clone());
        }
        log::debug!("OpenStack settings: {}", settings.origin);
        Ok(settings)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// `None` if the switch is not set.
    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };
        boolean(key, value)
            .map(Some)
            .map_err(|error| error.at(&self.origin))
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        let path = self.get(key)?;
        Some(match (path.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => path.into(),
        })
    }

    pub fn missing(&self, what: &str) -> Error {
        let variable = what.split(' ').next().unwrap_or_default().to_uppercase();
        let fix = if let Some(profile) = self.get("profile") {
            format!("volinit does not read vendor profiles such as {profile}, so add it there")
        } else if self.origin == VARIABLES {
            format!("Set OS_{variable}")
        } else {
            "Add it there".to_owned()
        };
        Error::usage(format!("{}: {what} is not set", self.origin)).fix(fix)
    }

    /// The first value given for a key stays.
    fn add(&mut self, key: &str, value: &str) {
        let key = key.trim().to_lowercase().replace('-', "_");
        let alias = ALIASES.iter().find(|(alias, _)| *alias == key);
        let key = alias.map(|(_, name)| *name).unwrap_or(&key);
        // A space can be part of a password. A line end is left over from how the value was stored.
        let value = if is_secret(key) {
            value.trim_end_matches(['\r', '\n'])
        } else {
            value.trim()
        };
        if !value.is_empty() {
            self.values
                .entry(key.to_owned())
                .or_insert_with(|| value.to_owned());
        }
    }

    pub(super) fn from_pairs<'a>(
        origin: &str,
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut settings = Self {
            origin: origin.to_owned(),
            ..Self::default()
        };
        for (key, value) in pairs {
            settings.add(key, value);
        }
        settings
    }

    fn from_environment() -> Self {
        let text = std::env::vars_os()
            .filter_map(|(key, value)| key.into_string().ok().zip(value.into_string().ok()));
        // In order, so that OS_PROJECT_* comes before an old OS_TENANT_*.
        let variables: BTreeMap<String, String> = gather(text);
        let ours = variables
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix("OS_")?, value.as_str())));
        Self::from_pairs(VARIABLES, ours)
    }

    /// `name` picks a `[Global "name"]` section, or else the entry of `clouds.yaml` that `use-clouds` reads.
    fn from_cloud_conf(conf: &CloudConf, name: Option<&str>, region: Option<&str>) -> Result<Self> {
        let origin = conf.path.display().to_string();
        let named =
            name.and_then(|name| conf.ini.get(&format!("global \"{}\"", name.to_lowercase())));
        let section = named.or(conf.ini.get("global")).ok_or_else(|| {
            Error::usage(format!("{origin} has no [Global] section"))
                .fix("Add one, or pick a [Global \"NAME\"] with --os-cloud NAME")
        })?;
        let mut settings = Self::from_pairs(
            &origin,
            section.iter().map(|(key, value)| (&**key, &**value)),
        );
        // With a trust, Kubernetes logs in as the trustee.
        if settings.get("trust_id").is_some() {
            for (key, trustees) in [("user_id", "trustee_id"), ("password", "trustee_password")] {
                if let Some(value) = settings.values.remove(trustees) {
                    settings.values.insert(key.into(), value);
                }
            }
        }
        let unused_name = if named.is_none() { name } else { None };
        if settings.flag("use_clouds")? == Some(true) {
            let cloud = unused_name
                .or(settings.get("cloud"))
                .map(str::to_owned)
                .or_else(|| env("OS_CLOUD"));
            let rest = Self::from_clouds_yaml(
                settings.path("clouds_file"),
                cloud.as_deref(),
                region.or(settings.get("region_name")),
            )?;
            settings.origin = format!("{origin} and {}", rest.origin);
            for (key, value) in &rest.values {
                settings.add(key, value);
            }
        } else if let Some(name) = unused_name {
            return Err(
                Error::usage(format!("{origin} has no [Global \"{name}\"] section"))
                    .fix("Drop --os-cloud"),
            );
        }
        Ok(settings)
    }

    /// Without a name, the file's only cloud.
    fn from_clouds_yaml(
        path: Option<PathBuf>,
        name: Option<&str>,
        region: Option<&str>,
    ) -> Result<Self> {
        let Some(path) = path.or_else(|| find("OS_CLIENT_CONFIG_FILE", "clouds")) else {
            let fix = "Write /etc/openstack/clouds.yaml, set the OS_* variables, or give --k8s-cloud-config";
            return Err(match name {
                Some(name) => Error::usage(format!(
                    "there is no clouds.yaml to look up the cloud {name} in"
                ))
                .fix(fix),
                None => Error::new(Exit::Cloud, "there are no credentials").fix(fix),
            });
        };
        let public = read_yaml(&path)?;
        let secure = match find("OS_CLIENT_SECURE_FILE", "secure") {
            Some(path) => read_yaml(&path)?,
            None => Yaml::Null,
        };
        let name = choose_cloud(&path, &public, &secure, name)?;
        let mut settings = Self {
            origin: format!("{}, cloud {name}", path.display()),
            ..Self::default()
        };
        let entries = [
            secure.get("clouds").get(name),
            public.get("clouds").get(name),
        ];
        // A region's own values come before the cloud's general ones.
        if let Some(region) = chosen_region(entries, region) {
            settings.add("region_name", region_name(region).unwrap_or_default());
            settings.add_cloud(region.get("values"))?;
        }
        for cloud in entries {
            settings.add_cloud(cloud)?;
        }
        Ok(settings)
    }

    fn add_cloud(&mut self, cloud: &Yaml) -> Result<()> {
        // As in OpenStack's own clients, a key beside `auth` beats the same one inside.
        for (key, value) in cloud.entries().chain(cloud.get("auth").entries()) {
            match value {
                Yaml::Text(text) => self.add(key, text),
                Yaml::List(choices) if key.ends_with("interface") => {
                    self.add(
                        key,
                        &Vec::from_iter(choices.iter().filter_map(Yaml::text)).join(","),
                    );
                }
                Yaml::List(_) | Yaml::Map(_) if is_secret(key) => {
                    return Err(Error::usage(format!("{}: {key} is not text", self.origin))
                        .fix("Put it in quotes"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The item of `regions` that the flag, the entry or the environment names, or else the first.
fn chosen_region<'a>(entries: [&'a Yaml; 2], flag: Option<&str>) -> Option<&'a Yaml> {
    let regions = entries
        .iter()
        .find_map(|cloud| match cloud.get("regions") {
            Yaml::List(regions) => Some(regions),
            _ => None,
        })?;
    let in_entry = entries
        .iter()
        .find_map(|cloud| cloud.get("region_name").text());
    let from_environment = env("OS_REGION_NAME");
    match flag.or(in_entry).or(from_environment.as_deref()) {
        Some(name) => regions
            .iter()
            .find(|region| region_name(region) == Some(name)),
        None => regions.first(),
    }
}

fn region_name(region: &Yaml) -> Option<&str> {
    region.text().or(region.get("name").text())
}

/// The name of the cloud to use. `public` is the content of the file at `path`.
fn choose_cloud<'a>(
    path: &Path,
    public: &'a Yaml,
    secure: &Yaml,
    wanted: Option<&'a str>,
) -> Result<&'a str> {
    if let Some(name) = wanted
        && [public, secure]
            .iter()
            .any(|file| *file.get("clouds").get(name) != Yaml::Null)
    {
        return Ok(name);
    }
    let names: Vec<&str> = public
        .get("clouds")
        .entries()
        .map(|(name, _)| name.as_str())
        .collect();
    let problem = match (wanted, names.as_slice()) {
        (_, []) => {
            let what = format!("{} defines no cloud", path.display());
            return Err(
                Error::usage(what).fix("Indent each cloud's name under a top-level `clouds:`")
            );
        }
        (None, [only]) => return Ok(only),
        (None, _) => "defines several clouds".to_owned(),
        (Some(name), _) => format!("has no settings for a cloud named {name}"),
    };
    Err(
        Error::usage(format!("{} {problem}", path.display())).fix(format!(
            "Give --os-cloud or OS_CLOUD one of: {}",
            names.join(", ")
        )),
    )
}

fn is_secret(key: &str) -> bool {
    matches!(
        key,
        "password" | "trustee_password" | "application_credential_secret"
    )
}

/// The file that `variable` names, or the first of this name where OpenStack's clients look.
fn find(variable: &str, stem: &str) -> Option<PathBuf> {
    // systemd sets no HOME for root, whose home then comes from the password file.
    let user = env("XDG_CONFIG_HOME")
        .or_else(|| Some(format!("{}/.config", std::env::home_dir()?.display())))
        .map(|config| config + "/openstack");
    let directories = [
        Some(".".to_owned()),
        user,
        Some("/etc/openstack".to_owned()),
    ]
    .into_iter()
    .flatten();
    let mut usual = directories
        .flat_map(|dir| ["yaml", "yml", "json"].map(|end| format!("{dir}/{stem}.{end}")));
    env(variable)
        .or_else(|| usual.find(|path| Path::new(path).exists()))
        .map(PathBuf::from)
}

fn read_yaml(path: &Path) -> Result<Yaml> {
    let text = files::read_edited(path)
        .or_exit(Exit::Usage, || format!("cannot read {}", path.display()))?;
    if text.len() > MAX_YAML_BYTES {
        return Err(Error::usage(format!(
            "{} is larger than the limit of 128 KiB",
            path.display()
        )));
    }
    yaml::parse(&text).map_err(|error| error.at(path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::ini::{self, Dialect};
    use crate::cloud::openstack::cloud_conf::IdentitySource;

    fn cloud_conf(text: &str) -> Result<CloudConf> {
        CloudConf::from_ini(Path::new("cloud.conf"), ini::parse(text, Dialect::Gcfg)?)
    }

    #[test]
    fn every_spelling_of_a_key_is_one_setting() {
        for key in ["tenant-name", "TENANT_NAME", "project_name"] {
            assert_eq!(
                Settings::from_pairs("", [(key, " demo\r")]).get("project_name"),
                Some("demo")
            );
        }
    }

    #[test]
    fn a_password_keeps_its_spaces() {
        assert_eq!(
            Settings::from_pairs("", [("password", " a \r\n")]).get("password"),
            Some(" a ")
        );
    }

    #[test]
    fn the_first_listed_region_is_the_default() {
        for (text, region) in [
            ("regions: [a, b]", "a"),
            ("regions: [{name: a}]", "a"),
            ("{regions: [a, b], region_name: b}", "b"),
        ] {
            let cloud = yaml::parse(text).unwrap();
            let chosen = chosen_region([&Yaml::Null, &cloud], None);
            assert_eq!(chosen.and_then(region_name), Some(region));
        }
    }

    #[test]
    fn cloud_conf_names_a_section_or_says_that_it_lacks_it() {
        let conf = cloud_conf("[Global]\nregion=a\n[Global \"B\"]\nregion=b\n").unwrap();
        assert_eq!(
            Settings::from_cloud_conf(&conf, None, None)
                .unwrap()
                .get("region_name"),
            Some("a")
        );
        assert_eq!(
            Settings::from_cloud_conf(&conf, Some("B"), None)
                .unwrap()
                .get("region_name"),
            Some("b")
        );
        assert!(Settings::from_cloud_conf(&conf, Some("c"), None).is_err());
    }

    #[test]
    fn cloud_conf_switches_are_off_unless_clearly_on() {
        let conf = cloud_conf(
            "[BlockStorage]\nignore-volume-az=Yes\n[Metadata]\nsearch-order=metadataService",
        )
        .unwrap();
        assert!(conf.ignore_volume_az && !conf.trust_device_path);
        assert_eq!(conf.search_order, [IdentitySource::MetadataService]);
        assert!(cloud_conf("[BlockStorage]\ntrust-device-path=ture").is_err());
    }
}
