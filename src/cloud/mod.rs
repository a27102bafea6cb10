//! Clouds: one [`Provider`] trait, and what its implementations share. Knows nothing of disks.

#[cfg(feature = "aws")]
pub mod aws;
mod cached;
pub mod dmi;
mod error;
pub mod http;
pub mod ini;
mod json;
mod listing;
mod local;
mod model;
#[cfg(feature = "openstack")]
pub mod openstack;
mod provider;
mod retry;
mod select;

use std::path::PathBuf;

pub use cached::Cached;
pub use error::{CloudError, CloudResult, Fault};
pub use model::*;
pub use provider::Provider;
pub use retry::{Cloud, Pace};
pub use select::ProviderKind;

/// The flags that say how to reach a cloud.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CloudSettings {
    pub region: Option<String>,
    pub profile: Option<String>,
    pub role_arn: Option<String>,
    pub os_cloud: Option<String>,
    pub k8s_cloud_config: Option<PathBuf>,
}

/// An environment variable, trimmed. Empty counts as unset.
pub fn env(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}
