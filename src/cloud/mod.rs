//! Clouds: the [`Provider`] traits, a folder for each cloud, and what they share. Knows nothing of disks.

mod addresses;
#[cfg(feature = "aws")]
pub(crate) mod aws;
mod cached;
pub(crate) mod dmi;
mod error;
pub mod ini;
mod kind;
mod local;
mod model;
pub(crate) mod needs;
#[cfg(feature = "openstack")]
pub(crate) mod openstack;
mod platforms;
pub mod registry;
mod retry;
mod settings;
mod traits;
pub(crate) mod transport;

pub use addresses::*;
pub(crate) use cached::Cached;
pub use error::{CloudError, CloudResult, Fault};
pub(crate) use kind::{NvmeDisks, ProviderKind};
pub use model::*;
pub use retry::{Cloud, Pace};
pub use settings::CloudSettings;
pub(crate) use settings::env;
pub use traits::*;
