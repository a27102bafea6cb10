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
    let domain = if dual_stack {
        partition.dual_stack_domain
    } else {
        partition.domain
    };
    let name = match (partition.name, fips, dual_stack) {
        // GovCloud's one host is a FIPS host.
        ("aws-us-gov", ..) => "route53.us-gov",
        ("aws", true, true) => "route53-fips.global",
        ("aws" | "aws-cn" | "aws-eusc", false, true) => "route53.global",
        (_, true, _) => "route53-fips",
        (_, false, _) => "route53",
    };
    format!("{name}.{domain}")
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
        // The hosts are the plain one, with dual-stack, with FIPS, and with both.
        let rows = [
            "eu-west-1 us-east-1 route53.amazonaws.com route53.global.api.aws
             route53-fips.amazonaws.com route53-fips.global.api.aws",
            "cn-north-1 cn-northwest-1 route53.amazonaws.com.cn route53.global.api.amazonwebservices.com.cn
             route53-fips.amazonaws.com.cn route53-fips.api.amazonwebservices.com.cn",
            "us-gov-east-1 us-gov-west-1 route53.us-gov.amazonaws.com route53.us-gov.api.aws
             route53.us-gov.amazonaws.com route53.us-gov.api.aws",
            "eusc-de-east-1 eusc-de-east-1 route53.amazonaws.eu route53.global.api.amazonwebservices.eu
             route53-fips.amazonaws.eu route53-fips.api.amazonwebservices.eu",
            "us-iso-west-1 us-iso-east-1 route53.c2s.ic.gov route53.api.aws.ic.gov
             route53-fips.c2s.ic.gov route53-fips.api.aws.ic.gov",
            "us-isob-east-1 us-isob-east-1 route53.sc2s.sgov.gov route53.api.aws.scloud
             route53-fips.sc2s.sgov.gov route53-fips.api.aws.scloud",
            "eu-isoe-west-1 eu-isoe-west-1 route53.cloud.adc-e.uk route53.api.cloud-aws.adc-e.uk
             route53-fips.cloud.adc-e.uk route53-fips.api.cloud-aws.adc-e.uk",
            "us-isof-south-1 us-isof-south-1 route53.csp.hci.ic.gov route53.api.aws.hci.ic.gov
             route53-fips.csp.hci.ic.gov route53-fips.api.aws.hci.ic.gov",
        ];
        for row in rows {
            let words = Vec::from_iter(row.split_whitespace());
            let (region, signed_for, hosts) = (words[0], words[1], &words[2..]);
            let settings = [(false, false), (false, true), (true, false), (true, true)];
            let derived =
                settings.map(|(fips, dual_stack)| route_53_host(region, fips, dual_stack));
            assert_eq!(derived, hosts);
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
