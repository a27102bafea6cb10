//! Regions, and the partition that each is in.

use crate::error::{Error, Result};

/// A set of regions with its own domain and its own accounts.
pub(crate) struct Partition {
    region_prefix: &'static str,
    /// Its name in ARNs.
    pub name: &'static str,
    pub domain: &'static str,
    pub dual_stack_domain: &'static str,
}

const fn partition(
    region_prefix: &'static str,
    name: &'static str,
    domain: &'static str,
    dual_stack_domain: &'static str,
) -> Partition {
    Partition {
        region_prefix,
        name,
        domain,
        dual_stack_domain,
    }
}

static COMMERCIAL: Partition = partition("", "aws", "amazonaws.com", "api.aws");
static OTHERS: [Partition; 7] = [
    partition(
        "cn-",
        "aws-cn",
        "amazonaws.com.cn",
        "api.amazonwebservices.com.cn",
    ),
    partition(
        "eusc-",
        "aws-eusc",
        "amazonaws.eu",
        "api.amazonwebservices.eu",
    ),
    partition("us-gov-", "aws-us-gov", "amazonaws.com", "api.aws"),
    partition("us-iso-", "aws-iso", "c2s.ic.gov", "api.aws.ic.gov"),
    partition("us-isob-", "aws-iso-b", "sc2s.sgov.gov", "api.aws.scloud"),
    partition(
        "eu-isoe-",
        "aws-iso-e",
        "cloud.adc-e.uk",
        "api.cloud-aws.adc-e.uk",
    ),
    partition(
        "us-isof-",
        "aws-iso-f",
        "csp.hci.ic.gov",
        "api.aws.hci.ic.gov",
    ),
];

pub(crate) fn partition_of(region: &str) -> &'static Partition {
    OTHERS
        .iter()
        .find(|partition| region.starts_with(partition.region_prefix))
        .unwrap_or(&COMMERCIAL)
}

/// A region becomes part of a host name, so it must be one label.
pub(crate) fn check(region: &str) -> Result<()> {
    let is_label = region
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    if is_label && region.len() < 64 && region.ends_with(|last: char| last.is_ascii_digit()) {
        return Ok(());
    }
    Err(Error::usage(format!("\"{region}\" is not an AWS region"))
        .fix("Write it like eu-west-1, without a zone letter"))
}

/// True for `eu-west-1` and `us-gov-east-1`, but not for OpenStack's `RegionOne` or `eu-de-1`.
pub(crate) fn is_in_aws_style(region: &str) -> bool {
    const DIRECTIONS: [&str; 5] = ["north", "south", "east", "west", "central"];
    let [_, .., word, _] = region.split('-').collect::<Vec<_>>()[..] else {
        return false;
    };
    DIRECTIONS
        .iter()
        .any(|direction| word.starts_with(direction))
}

/// A region ends with its first number, so that `us-west-2-lax-1a` is in `us-west-2`.
pub(crate) fn of_zone(zone: &str) -> Option<&str> {
    let number = zone.find(|character: char| character.is_ascii_digit())?;
    let length = zone[number..].find(|character: char| !character.is_ascii_digit())?;
    Some(&zone[..number + length])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_clouds_regions_are_not_taken_for_aws() {
        assert!(
            ["eu-west-1", "us-gov-east-1", "ap-southeast-2"]
                .into_iter()
                .all(is_in_aws_style)
        );
        assert!(
            !["RegionOne", "eu-de-1", "GRA11", "west-1"]
                .into_iter()
                .any(is_in_aws_style)
        );
    }

    #[test]
    fn a_region_cannot_name_another_host() {
        for region in ["", "us-east-1a", "example.test/1", "a b1"] {
            assert!(check(region).is_err(), "{region}");
        }
    }
}
