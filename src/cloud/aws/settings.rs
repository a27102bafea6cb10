//! AWS's standard settings: flags, then the environment, then the shared files.

use std::path::PathBuf;

use super::cloud_config::CloudConfig;
use crate::cloud::ini::{self, Dialect, Ini, Section};
use crate::cloud::{CloudSettings, env};
use crate::error::{Error, Result};

/// Everything that the flags, the environment and the files say about AWS.
pub(crate) struct AwsSettings {
    pub flags: CloudSettings,
    pub profile_name: String,
    pub kubernetes: CloudConfig,
    config: Ini,
    /// The profile as the credentials file had it at the start. People keep a region there too.
    overrides: Section,
}

impl AwsSettings {
    pub(crate) fn load(flags: &CloudSettings) -> Result<Self> {
        let named = flags
            .profile
            .clone()
            .or_else(|| env("AWS_PROFILE"))
            .or_else(|| env("AWS_DEFAULT_PROFILE"));
        let profile_name = named.clone().unwrap_or_else(|| "default".into());
        // A damaged credentials file is reported when credentials are needed.
        let secrets = ini::read(&credentials_file(), Dialect::Aws).ok().flatten();
        let kubernetes = match &flags.k8s_cloud_config {
            Some(path) => CloudConfig::read(path)?,
            None => CloudConfig::default(),
        };
        let settings = Self {
            overrides: secrets
                .and_then(|mut file| file.remove(&profile_name))
                .unwrap_or_default(),
            flags: flags.clone(),
            profile_name,
            kubernetes,
            config: unquote_names(ini::read(&config_file(), Dialect::Aws)?.unwrap_or_default()),
        };
        // A mistyped profile must not fall through to some other identity.
        if let Some(name) = named.filter(|name| name != "default")
            && settings.profile(&name)?.is_none()
        {
            return Err(Error::usage(format!(
                "the AWS profile {name} is in neither {} nor {}",
                config_file().display(),
                credentials_file().display()
            ))
            .fix("Check --profile and AWS_PROFILE"));
        }
        Ok(settings)
    }

    /// A profile's keys from both files. The credentials file is read anew, since tools rotate it.
    pub(crate) fn profile(&self, name: &str) -> Result<Option<Section>> {
        let secrets =
            ini::read(&credentials_file(), Dialect::Aws)?.and_then(|mut file| file.remove(name));
        let mut profile = self.config_section(name).cloned();
        if let Some(secrets) = secrets {
            let profile = profile.get_or_insert_default();
            if secrets.contains_key("aws_access_key_id") {
                profile.remove("aws_session_token");
            }
            profile.extend(secrets);
        }
        Ok(profile)
    }

    /// The environment's `variable`, or else the profile's `key`.
    pub(crate) fn get(&self, variable: &str, key: &str) -> Option<String> {
        env(variable).or_else(|| self.in_profile(key))
    }

    pub(crate) fn is_on(&self, variable: &str, key: &str) -> bool {
        self.get(variable, key)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(crate) fn in_profile(&self, key: &str) -> Option<String> {
        let value = self
            .overrides
            .get(key)
            .or_else(|| self.config_section(&self.profile_name)?.get(key));
        value.filter(|value| !value.is_empty()).cloned()
    }

    /// A key of the `[services NAME]` section that the profile points to.
    pub(crate) fn in_services(&self, key: &str) -> Option<String> {
        self.config
            .get(&format!("services {}", self.in_profile("services")?))?
            .get(key)
            .cloned()
    }

    pub(crate) fn region(&self) -> Option<String> {
        self.region_and_origin().map(|(region, _)| region)
    }

    /// The region, and for messages the setting that gives it.
    pub(crate) fn region_and_origin(&self) -> Option<(String, String)> {
        let in_profile = format!(
            "the profile {} in {}",
            self.profile_name,
            config_file().display()
        );
        let sources = [
            (self.flags.region.clone(), "--region"),
            (self.kubernetes.region.clone(), "--k8s-cloud-config"),
            (env("AWS_REGION"), "AWS_REGION"),
            (env("AWS_DEFAULT_REGION"), "AWS_DEFAULT_REGION"),
            (self.in_profile("region"), &in_profile),
        ];
        sources
            .into_iter()
            .find_map(|(region, origin)| Some((region?, origin.to_owned())))
    }

    /// The role to assume with whatever credentials are found.
    pub(crate) fn role_arn(&self) -> Option<String> {
        self.flags
            .role_arn
            .clone()
            .or_else(|| self.kubernetes.role_arn.clone())
    }

    fn config_section(&self, profile: &str) -> Option<&Section> {
        match self.config.get(&format!("profile {profile}")) {
            None if profile == "default" => self.config.get("default"),
            section => section,
        }
    }
}

/// AWS's tools write `[profile 'db ops']`, and read the heading as a shell would.
fn unquote_names(config: Ini) -> Ini {
    let mut plain = Ini::new();
    for (heading, section) in config {
        let name = match shlex::split(&heading).as_deref() {
            Some([kind, name]) => format!("{kind} {name}"),
            _ => heading,
        };
        plain.entry(name).or_default().extend(section);
    }
    plain
}

fn config_file() -> PathBuf {
    shared_file("AWS_CONFIG_FILE", "config")
}

fn credentials_file() -> PathBuf {
    shared_file("AWS_SHARED_CREDENTIALS_FILE", "credentials")
}

fn shared_file(variable: &str, name: &str) -> PathBuf {
    // Early boot has no HOME, or has the kernel's "/".
    let home = PathBuf::from(
        env("HOME")
            .filter(|home| home != "/")
            .unwrap_or_else(|| "/root".into()),
    );
    let Some(path) = env(variable) else {
        return home.join(".aws").join(name);
    };
    match path.strip_prefix("~/") {
        Some(rest) => home.join(rest),
        None => PathBuf::from(path),
    }
}
