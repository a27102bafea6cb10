//! Where each service is, in every partition.

use super::settings::AwsSettings;
use crate::cloud::{CloudSettings, env, http};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    /// In host names, signatures and IAM actions.
    pub name: &'static str,
    /// In `AWS_ENDPOINT_URL_<SERVICE>`.
    pub setting: &'static str,
    pub api_version: &'static str,
}

pub const EC2: Service = Service {
    name: "ec2",
    setting: "EC2",
    api_version: "2016-11-15",
};
pub const STS: Service = Service {
    name: "sts",
    setting: "STS",
    api_version: "2011-06-15",
};
pub const KMS: Service = Service {
    name: "kms",
    setting: "KMS",
    api_version: "2014-11-01",
};
pub const AUTO_SCALING: Service = Service {
    name: "autoscaling",
    setting: "AUTO_SCALING",
    api_version: "2011-01-01",
};

/// Region prefix, host suffix and dual-stack host suffix. The first match holds.
const PARTITIONS: [(&str, &str, &str); 7] = [
    ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    ("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
    ("", "amazonaws.com", "api.aws"),
];

pub fn url(settings: &AwsSettings, service: Service, region: &str) -> Result<String> {
    check_region(region)?;
    if let Some(url) = configured_url(settings, service)? {
        return Ok(url);
    }
    let fips = settings.is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint");
    let dual_stack = settings.is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint");
    Ok(format!(
        "https://{}",
        host(service.name, region, fips, dual_stack)
    ))
}

pub fn configured_url(settings: &AwsSettings, service: Service) -> Result<Option<String>> {
    if settings.is_on(
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
        "ignore_configured_endpoint_urls",
    ) {
        return Ok(None);
    }
    let own = format!("AWS_ENDPOINT_URL_{}", service.setting);
    let in_file = || {
        let key = format!("{}.endpoint_url", service.setting.to_lowercase());
        settings
            .in_services(&key)
            .or_else(|| settings.in_profile("endpoint_url"))
    };
    let found = (env(&own).map(|url| (own.as_str(), url)))
        .or_else(|| env("AWS_ENDPOINT_URL").map(|url| ("AWS_ENDPOINT_URL", url)))
        .or_else(|| in_file().map(|url| ("endpoint_url in the AWS config file", url)));
    found
        .map(|(setting, url)| http::base_url(setting, &url))
        .transpose()
}

/// A region becomes part of a host name, so it must be one label.
pub fn check_region(region: &str) -> Result<()> {
    let is_label = region
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    if is_label && region.len() < 64 && region.ends_with(|last: char| last.is_ascii_digit()) {
        return Ok(());
    }
    Err(Error::usage(format!("\"{region}\" is not an AWS region"))
        .fix("Write it like eu-west-1, without a zone letter"))
}

/// Whether a machine outside every cloud is set up for AWS, and for no other.
pub fn is_meant(flags: &CloudSettings) -> bool {
    let region = || AwsSettings::load(flags).ok()?.region();
    env("OS_CLOUD").or_else(|| env("OS_AUTH_URL")).is_none()
        && region().is_some_and(|name| is_in_aws_style(&name))
}

/// Such as `eu-west-1` and `us-gov-east-1`, but not OpenStack's `RegionOne` or `eu-de-1`.
pub fn is_in_aws_style(region: &str) -> bool {
    let is_compass = |word: &str| {
        ["north", "south", "east", "west", "central"]
            .iter()
            .any(|it| word.starts_with(it))
    };
    matches!(region.split('-').collect::<Vec<_>>()[..], [_, .., word, _] if is_compass(word))
}

fn host(service: &str, region: &str, fips: bool, dual_stack: bool) -> String {
    let partition = PARTITIONS
        .iter()
        .find(|(prefix, ..)| region.starts_with(prefix));
    let suffix = partition.map_or(
        "",
        |&(_, plain, dual)| if dual_stack { dual } else { plain },
    );
    // GovCloud's plain hosts are its FIPS hosts, except for KMS.
    let plain_is_fips = region.starts_with("us-gov-") && !dual_stack && service != "kms";
    let marker = if fips && !plain_is_fips { "-fips" } else { "" };
    format!("{service}{marker}.{region}.{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_follow_the_partition() {
        for (service, region, fips, dual_stack, expected) in [
            (
                "ec2",
                "eu-west-1",
                false,
                false,
                "ec2.eu-west-1.amazonaws.com",
            ),
            ("ec2", "us-east-1", true, true, "ec2-fips.us-east-1.api.aws"),
            (
                "ec2",
                "cn-north-1",
                false,
                false,
                "ec2.cn-north-1.amazonaws.com.cn",
            ),
            (
                "ec2",
                "cn-north-1",
                false,
                true,
                "ec2.cn-north-1.api.amazonwebservices.com.cn",
            ),
            (
                "ec2",
                "eusc-de-east-1",
                false,
                false,
                "ec2.eusc-de-east-1.amazonaws.eu",
            ),
            (
                "ec2",
                "us-iso-east-1",
                false,
                false,
                "ec2.us-iso-east-1.c2s.ic.gov",
            ),
            (
                "ec2",
                "us-isob-east-1",
                false,
                false,
                "ec2.us-isob-east-1.sc2s.sgov.gov",
            ),
            (
                "ec2",
                "eu-isoe-west-1",
                false,
                false,
                "ec2.eu-isoe-west-1.cloud.adc-e.uk",
            ),
            (
                "ec2",
                "us-isof-south-1",
                false,
                false,
                "ec2.us-isof-south-1.csp.hci.ic.gov",
            ),
            (
                "ec2",
                "us-gov-west-1",
                true,
                false,
                "ec2.us-gov-west-1.amazonaws.com",
            ),
            (
                "ec2",
                "us-gov-west-1",
                true,
                true,
                "ec2-fips.us-gov-west-1.api.aws",
            ),
            (
                "kms",
                "us-gov-west-1",
                true,
                false,
                "kms-fips.us-gov-west-1.amazonaws.com",
            ),
        ] {
            assert_eq!(host(service, region, fips, dual_stack), expected);
        }
    }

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
            assert!(check_region(region).is_err(), "{region}");
        }
    }
}
