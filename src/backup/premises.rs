//! What a backup needs of the machine that it runs on.

use std::time::Duration;

use crate::cloud::{CloudResult, Snapshot, Volume};
use crate::config::VolumeSpec;
use crate::error::Result;

/// This machine, which may be a laptop with none of the volumes.
pub trait Premises: Sync {
    /// How old the cloud's lists may be.
    fn list_lag(&self) -> Duration;

    /// Whether the volume's disk is here.
    fn has(&self, volume: &Volume) -> Result<bool>;

    fn examine(&self, volume: &Volume, spec: &VolumeSpec) -> Result<Presence>;

    /// Freezes those that are mounted here, for at most `limit`. `None` if none is.
    fn freeze(&self, volumes: &[Volume], limit: Duration) -> Result<Option<Box<dyn Freeze>>>;

    /// Makes one request for each volume, at the same time if that can be done.
    fn request_each(
        &self,
        volumes: &[Volume],
        request: &(dyn Fn(&Volume) -> CloudResult<Snapshot> + Sync),
    ) -> Vec<CloudResult<Snapshot>> {
        volumes.iter().map(request).collect()
    }
}

/// What this machine knows of a volume. For one that is not here, that is at most a doubt.
#[derive(Clone, Debug, Default)]
pub struct Presence {
    /// The UUID of its file system.
    pub lineage: Option<String>,
    /// Whether `format --erase` made that.
    pub is_erasure: bool,
    /// Whether it is mounted where this process can freeze it.
    pub is_mounted: bool,
    /// Whether another machine or a container may be writing to it.
    pub is_beyond_freezing: bool,
    /// Why it may not be the volume that the service uses, as a clause.
    pub doubt: Option<String>,
}

/// File systems that stand still.
pub trait Freeze {
    /// Returns how long they did, or `None` if the limit had ended that already.
    fn thaw(self: Box<Self>) -> Option<Duration>;
}
