//! The AWS services that volinit calls.

/// One of AWS's APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    /// Its name in host names, signatures and IAM actions.
    pub name: &'static str,
    /// Its name in `AWS_ENDPOINT_URL_<SERVICE>`.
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
pub const LOAD_BALANCING: Service = Service {
    name: "elasticloadbalancing",
    setting: "ELASTIC_LOAD_BALANCING_V2",
    api_version: "2015-12-01",
};
pub const ROUTE_53: Service = Service {
    name: "route53",
    setting: "ROUTE_53",
    api_version: "2013-04-01",
};
