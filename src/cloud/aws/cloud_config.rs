//! The `[Global]` section of Kubernetes' cloud config. Its other keys are about load balancers and routes.

use std::path::Path;

use super::region;
use crate::cloud::ini::{self, Dialect, Section};
use crate::error::{Error, Result};
use crate::text::parse_bool;

/// The settings that volinit takes from the file.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct CloudConfig {
    pub zone: Option<String>,
    pub region: Option<String>,
    pub role_arn: Option<String>,
    pub cluster: Option<String>,
}

impl CloudConfig {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let file =
            ini::read(path, Dialect::Gcfg)?.ok_or_else(|| unusable(path, "does not exist"))?;
        match file.get("global") {
            Some(global) => Self::parse(global).map_err(|error| error.at(path.display())),
            // Clusters often have an empty file.
            None if file.keys().all(|name| name.starts_with("serviceoverride")) => {
                Ok(Self::default())
            }
            None => Err(unusable(path, "has no [Global] section")),
        }
    }

    fn parse(global: &Section) -> Result<Self> {
        let switch = value(global, "disablestrictzonecheck").unwrap_or_else(|| "false".into());
        let accepts_any_zone = parse_bool(&switch)
            .ok_or_else(|| Error::usage("DisableStrictZoneCheck is neither true nor false"))?;
        let mut config = Self {
            zone: value(global, "zone"),
            region: None,
            role_arn: value(global, "rolearn"),
            cluster: value(global, "kubernetesclusterid")
                .or_else(|| value(global, "kubernetesclustertag")),
        };
        if let Some(zone) = &config.zone {
            config.region = match region::of_zone(zone) {
                Some(region) if accepts_any_zone || region::is_in_aws_style(region) => {
                    Some(region.to_owned())
                }
                _ => {
                    return Err(Error::usage(format!("Zone is \"{zone}\", which is not an AWS zone"))
                        .fix("Write it like eu-west-1a; for a cloud that imitates AWS, set DisableStrictZoneCheck"));
                }
            };
        }
        Ok(config)
    }
}

/// An empty value counts as none.
fn value(section: &Section, key: &str) -> Option<String> {
    section.get(key).filter(|value| !value.is_empty()).cloned()
}

fn unusable(path: &Path, why: &str) -> Error {
    Error::usage(format!("{} {why}", path.display())).fix("Check --k8s-cloud-config")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn region(text: &str) -> Result<Option<String>> {
        let file = ini::parse(&format!("[Global]\n{text}"), Dialect::Gcfg)?;
        CloudConfig::parse(&file["global"]).map(|config| config.region)
    }

    #[test]
    fn the_region_comes_from_the_zone() {
        for (zone, expected) in [
            ("eu-west-1a", "eu-west-1"),
            ("us-west-2-lax-1a", "us-west-2"),
            ("us-gov-east-1b", "us-gov-east-1"),
        ] {
            assert_eq!(
                region(&format!("Zone = {zone}")).unwrap().as_deref(),
                Some(expected)
            );
        }
        assert!(region("Zone = eu-west-1").is_err());
    }

    #[test]
    fn a_foreign_zone_needs_the_check_switched_off() {
        assert!(region("Zone = lab-1a").is_err());
        assert_eq!(
            region("Zone = lab-1a\nDisableStrictZoneCheck = true")
                .unwrap()
                .as_deref(),
            Some("lab-1")
        );
    }
}
