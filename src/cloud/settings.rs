//! What the user says about how to reach a cloud.

use std::path::PathBuf;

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
pub(crate) fn env(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}
