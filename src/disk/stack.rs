//! A volume's disk, and the device on it that holds the file system.

use super::block::device::Device;
use super::lock::DiskLock;
use super::plan::Plan;
use crate::clock::Deadline;
use crate::error::Result;

/// Only `disk` is identified and locked, and only `top` is mounted.
#[derive(Clone, Debug)]
pub(crate) struct Stack {
    pub disk: Device,
    /// One partition of the disk, or all of it.
    pub top: Device,
}

impl Stack {
    /// Changes nothing.
    pub(crate) fn find(disk: &Device, plan: &Plan) -> Result<Self> {
        Ok(Self {
            disk: disk.clone(),
            top: disk.fs_device(plan.partition)?,
        })
    }

    pub(super) fn lock(&self, deadline: Deadline) -> Result<DiskLock> {
        DiskLock::take(&self.disk, &self.top, deadline)
    }
}
