//! The AWS services that volinit calls.

/// One of AWS's APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    /// Its name in host names, signatures and IAM actions.
    pub name: &'static str,
    /// Its name in `AWS_ENDPOINT_URL_<SERVICE>`.
    pub setting: &'static str,
    pub api_version: &'static str,
    pub protocol: Protocol,
}

/// The form of a service's replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Xml,
    Json,
}

pub const EC2: Service = Service {
    name: "ec2",
    setting: "EC2",
    api_version: "2016-11-15",
    protocol: Protocol::Xml,
};
pub const STS: Service = Service {
    name: "sts",
    setting: "STS",
    api_version: "2011-06-15",
    protocol: Protocol::Xml,
};
pub const KMS: Service = Service {
    name: "kms",
    setting: "KMS",
    api_version: "2014-11-01",
    protocol: Protocol::Json,
};
pub const AUTO_SCALING: Service = Service {
    name: "autoscaling",
    setting: "AUTO_SCALING",
    api_version: "2011-01-01",
    protocol: Protocol::Xml,
};
