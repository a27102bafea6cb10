//! Where each service is, in every partition.

use super::region;
use super::service::{ROUTE_53, Service};
use super::settings::AwsSettings;
use crate::cloud::env;
use crate::cloud::transport::http;
use crate::error::Result;

pub(crate) fn url(settings: &AwsSettings, service: Service, region: &str) -> Result<String> {
    region::check(region)?;
    if let Some(url) = configured_url(settings, service)? {
        return Ok(url);
    }
    let fips = settings.is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint");
    let dual_stack = settings.is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint");
    if service == ROUTE_53 {
        return Ok(format!(
            "https://{}",
            route_53_host(region, fips, dual_stack)
        ));
    }
    Ok(format!(
        "https://{}",
        host(service.name, region, fips, dual_stack)
    ))
}

pub(crate) fn configured_url(settings: &AwsSettings, service: Service) -> Result<Option<String>> {
    if settings.is_on(
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
        "ignore_configured_endpoint_urls",
    ) {
        return Ok(None);
    }
    let own = format!("AWS_ENDPOINT_URL_{}", service.setting);
    for variable in [&own, "AWS_ENDPOINT_URL"] {
        if let Some(url) = env(variable) {
            return http::base_url(variable, &url).map(Some);
        }
    }
    let key = format!("{}.endpoint_url", service.setting.to_lowercase());
    match settings
        .in_services(&key)
        .or_else(|| settings.in_profile("endpoint_url"))
    {
        Some(url) => http::base_url("endpoint_url in the AWS config file", &url).map(Some),
        None => Ok(None),
    }
}

/// Route 53 has one endpoint in each partition, and one region to sign for.
pub(crate) fn signing_region(service: Service, region: &str) -> &str {
    if service != ROUTE_53 {
        return region;
    }
    match region::partition_of(region).name {
        "aws-cn" => "cn-northwest-1",
        "aws-us-gov" => "us-gov-west-1",
        "aws-eusc" => "eusc-de-east-1",
        "aws-iso" => "us-iso-east-1",
        "aws-iso-b" => "us-isob-east-1",
        "aws-iso-e" => "eu-isoe-west-1",
        "aws-iso-f" => "us-isof-south-1",
        _ => "us-east-1",
    }
}

fn route_53_host(region: &str, fips: bool, dual_stack: bool) -> String {
    let partition = region::partition_of(region);
    let marker = if fips && partition.name == "aws" {
        "-fips"
    } else {
        ""
    };
    match (partition.name, dual_stack) {
        ("aws-us-gov", true) => format!("route53.us-gov.{}", partition.dual_stack_domain),
        ("aws-us-gov", false) => format!("route53.us-gov.{}", partition.domain),
        ("aws" | "aws-cn", true) => {
            format!("route53{marker}.global.{}", partition.dual_stack_domain)
        }
        _ => format!("route53{marker}.{}", partition.domain),
    }
}

fn host(service: &str, region: &str, fips: bool, dual_stack: bool) -> String {
    let partition = region::partition_of(region);
    let suffix = if dual_stack {
        partition.dual_stack_domain
    } else {
        partition.domain
    };
    // GovCloud's plain hosts are its FIPS hosts, except for KMS.
    let plain_is_fips = region.starts_with("us-gov-") && !dual_stack && service != "kms";
    let marker = if fips && !plain_is_fips { "-fips" } else { "" };
    format!("{service}{marker}.{region}.{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn route_53_has_one_host_in_each_partition() {
        for (region, fips, dual_stack, host, signed_for) in [
            (
                "eu-west-1",
                false,
                false,
                "route53.amazonaws.com",
                "us-east-1",
            ),
            (
                "eu-west-1",
                true,
                true,
                "route53-fips.global.api.aws",
                "us-east-1",
            ),
            (
                "cn-north-1",
                false,
                false,
                "route53.amazonaws.com.cn",
                "cn-northwest-1",
            ),
            (
                "us-gov-east-1",
                true,
                false,
                "route53.us-gov.amazonaws.com",
                "us-gov-west-1",
            ),
            (
                "us-gov-east-1",
                false,
                true,
                "route53.us-gov.api.aws",
                "us-gov-west-1",
            ),
            (
                "us-iso-west-1",
                false,
                false,
                "route53.c2s.ic.gov",
                "us-iso-east-1",
            ),
        ] {
            assert_eq!(route_53_host(region, fips, dual_stack), host);
            assert_eq!(signing_region(ROUTE_53, region), signed_for);
        }
    }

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
}
