//! Which provider to use. It is never guessed by probing the network.

use std::path::Path;
use std::str::FromStr;

use super::{CloudSettings, Provider, dmi, local};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProviderKind {
    #[cfg(feature = "aws")]
    Aws,
    #[cfg(feature = "openstack")]
    OpenStack,
    Local,
}

const NAMES: &[(&str, ProviderKind)] = &[
    #[cfg(feature = "aws")]
    ("aws", ProviderKind::Aws),
    #[cfg(feature = "openstack")]
    ("openstack", ProviderKind::OpenStack),
    ("local", ProviderKind::Local),
];

fn choices() -> String {
    NAMES
        .iter()
        .map(|(name, _)| *name)
        .collect::<Vec<_>>()
        .join(", ")
}

impl FromStr for ProviderKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = NAMES
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text));
        known
            .map(|(_, kind)| *kind)
            .ok_or_else(|| format!("use one of {}", choices()))
    }
}

impl ProviderKind {
    /// From the firmware, or else from a flag that only one cloud has.
    pub fn detect(settings: &CloudSettings) -> Result<Self> {
        #[cfg(feature = "aws")]
        if dmi::is_ec2() || settings.profile.is_some() || settings.role_arn.is_some() {
            return Ok(Self::Aws);
        }
        #[cfg(feature = "openstack")]
        if dmi::is_openstack() || settings.os_cloud.is_some() {
            return Ok(Self::OpenStack);
        }
        let vendor = dmi::field("sys_vendor").unwrap_or_else(|| "unknown".into());
        Err(Error::usage(format!(
            "cannot tell which cloud this machine is in (its DMI vendor is {vendor})"
        ))
        .fix(format!("Give --provider, as one of {}", choices())))
    }

    /// For commands that also run outside the cloud: there, a region in AWS's style is enough.
    pub fn detect_from_afar(settings: &CloudSettings) -> Result<Self> {
        let detected = Self::detect(settings);
        #[cfg(feature = "aws")]
        if detected.is_err() && super::aws::is_meant(settings) {
            return Ok(Self::Aws);
        }
        detected
    }

    pub fn open(self, settings: &CloudSettings, state_dir: &Path) -> Result<Box<dyn Provider>> {
        Ok(match self {
            #[cfg(feature = "aws")]
            Self::Aws => Box::new(super::aws::Aws::new(settings)?),
            #[cfg(feature = "openstack")]
            Self::OpenStack => Box::new(super::openstack::OpenStack::new(settings)?),
            Self::Local => Box::new(local::Local::new(state_dir)),
        })
    }
}
