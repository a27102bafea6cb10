//! Clouds: the [`Provider`] traits, a folder for each cloud, and what they share. Knows nothing of disks.

#[cfg(feature = "aws")]
pub mod aws;
mod cached;
pub mod dmi;
mod error;
pub mod ini;
mod kind;
mod local;
mod model;
pub mod needs;
#[cfg(feature = "openstack")]
pub mod openstack;
pub mod registry;
mod retry;
mod settings;
mod traits;
pub mod transport;

pub use cached::Cached;
pub use error::{CloudError, CloudResult, Fault};
pub use kind::{NvmeDisks, ProviderKind};
pub use model::*;
pub use retry::{Cloud, Pace};
pub use settings::{CloudSettings, env};
pub use traits::*;
