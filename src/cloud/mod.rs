//! Clouds: the [`Provider`] traits, a folder for each cloud, and what they share. Knows nothing of disks.

mod addresses;
#[cfg(feature = "aws")]
pub(crate) mod aws;
mod cached;
pub(crate) mod dmi;
mod error;
#[cfg(feature = "gce")]
pub(crate) mod gce;
#[cfg(feature = "hetzner")]
pub(crate) mod hetzner;
pub mod ini;
mod kind;
pub(crate) mod labels;
mod local;
mod model;
pub(crate) mod needs;
#[cfg(feature = "openstack")]
pub(crate) mod openstack;
mod operation;
mod platforms;
pub mod registry;
mod retry;
mod settings;
mod traits;
pub(crate) mod transport;

pub use addresses::*;
pub(crate) use cached::Cached;
pub(crate) use error::unless_silent;
pub use error::{CloudError, CloudResult, Fault};
pub(crate) use kind::{NvmeDisks, ProviderKind};
pub use model::*;
pub use operation::{Activity, Operation, Progress};
pub use retry::{Cloud, Pace};
pub use settings::CloudSettings;
pub(crate) use settings::env;
pub use traits::*;
