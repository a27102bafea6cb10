//! The `[Global]` section of Kubernetes' cloud config. Its other keys are about load balancers and routes.

use std::path::Path;

use super::endpoint;
use crate::cloud::ini::{self, Dialect, Section};
use crate::error::{Error, Result};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct CloudConfig {
    pub zone: Option<String>,
    pub region: Option<String>,
    pub role_arn: Option<String>,
    pub cluster: Option<String>,
}

impl CloudConfig {
    pub fn read(path: &Path) -> Result<Self> {
        let refuse = |what: &str| {
            Error::usage(format!("{} {what}", path.display())).fix("Check --k8s-cloud-config")
        };
        let file = ini::read(path, Dialect::Gcfg)?.ok_or_else(|| refuse("does not exist"))?;
        // Clusters often have an empty file.
        let global = match file.get("global") {
            None if file.keys().all(|name| name.starts_with("serviceoverride")) => {
                return Ok(Self::default());
            }
            global => global.ok_or_else(|| refuse("has no [Global] section"))?,
        };
        Self::parse(global).map_err(|error| error.at(path.display()))
    }

    fn parse(global: &Section) -> Result<Self> {
        let get = |key: &str| global.get(key).filter(|value| !value.is_empty()).cloned();
        let is_strict = match get("disablestrictzonecheck")
            .map(|value| value.to_lowercase())
            .as_deref()
        {
            None | Some("false" | "no" | "off" | "0") => true,
            Some("true" | "yes" | "on" | "1") => false,
            Some(_) => {
                return Err(Error::usage(
                    "DisableStrictZoneCheck is neither true nor false",
                ));
            }
        };
        let zone = get("zone");
        let region = zone.as_deref().map(|zone| {
            let region = region_of(zone).filter(|region| !is_strict || endpoint::is_in_aws_style(region));
            region.map(str::to_owned).ok_or_else(|| {
                Error::usage(format!("Zone is \"{zone}\", which is not an AWS zone"))
                    .fix("Write it like eu-west-1a; for a cloud that imitates AWS, set DisableStrictZoneCheck")
            })
        });
        Ok(Self {
            region: region.transpose()?,
            zone,
            role_arn: get("rolearn"),
            cluster: get("kubernetesclusterid").or_else(|| get("kubernetesclustertag")),
        })
    }
}

/// A region ends with its first number, so that `us-west-2-lax-1a` is in `us-west-2`.
fn region_of(zone: &str) -> Option<&str> {
    let number = zone.find(|character: char| character.is_ascii_digit())?;
    Some(&zone[..number + zone[number..].find(|character: char| !character.is_ascii_digit())?])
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
