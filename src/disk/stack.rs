//! A volume's disk, and the device on it that holds the file system.

use std::time::Duration;

use super::block::device::Device;
use super::block::mapping::Mapping;
use super::block::retry::retry_until_some;
use super::lock::DiskLock;
use super::plan::Plan;
use crate::clock::Deadline;
use crate::error::{Error, Exit, OrExit, Result};

/// A mapping is suspended for a moment while it grows.
const SUSPENSION_WAIT: Duration = Duration::from_secs(3);

/// Only `disk` is identified and locked, and only `top` is mounted.
#[derive(Clone, Debug)]
pub(crate) struct Stack {
    pub disk: Device,
    /// One partition of the disk, or all of it.
    pub base: Device,
    /// The LUKS mapping that is open on the base, or else the base itself.
    pub top: Device,
}

impl Stack {
    /// Changes nothing. It finds a mapping whether or not the plan has a key.
    pub(crate) fn find(disk: &Device, plan: &Plan) -> Result<Self> {
        let base = disk.part(plan.partition)?;
        let (disk, top) = (disk.clone(), base.clone());
        Self { disk, base, top }.as_it_is_now()
    }

    /// Another run may have opened the layer while this one waited for the lock.
    pub(super) fn as_it_is_now(&self) -> Result<Self> {
        let mut mappings = Mapping::on(self.base.block()).into_iter();
        match mappings.find(Mapping::is_usable) {
            Some(mapping) => self.with_mapping(&mapping),
            None => Ok(self.clone()),
        }
    }

    pub(super) fn with_mapping(&self, mapping: &Mapping) -> Result<Self> {
        // A read would wait for as long as it is suspended, and no signal ends that wait.
        let is_live = || (mapping.block.text("dm/suspended")? == "0").then_some(());
        if retry_until_some(SUSPENSION_WAIT, is_live).is_none() {
            let error = Error::new(Exit::Unavailable, format!("{mapping} is suspended"));
            return Err(error.fix(format!("Run `cryptsetup luksResume {}`", mapping.name)));
        }
        let top = (self.base.open_layer(&mapping.block))
            .or_exit(Exit::Disk, || format!("cannot open {mapping}"))?;
        Ok(Self {
            top,
            ..self.clone()
        })
    }

    /// Whether it has a LUKS mapping on top.
    pub(crate) fn is_open(&self) -> bool {
        self.top.mapping().is_some()
    }

    /// Whether the plan's file system is inside a layer that is yet to be made or opened.
    pub(crate) fn is_locked(&self, plan: &Plan) -> bool {
        plan.luks.is_some() && !self.is_open()
    }

    pub(crate) fn luks_uuid(&self) -> Option<String> {
        Some(self.top.mapping()?.uuid?.to_string())
    }

    /// Fails unless the top is what the plan would mount, now and after a reboot.
    pub(super) fn check_layer(&self, plan: &Plan) -> Result<()> {
        let base = &self.base;
        if self.is_locked(plan) {
            return Err(
                Error::refused(format!("{base} has no open LUKS layer")).fix("Run volinit up")
            );
        }
        if self.is_open() && plan.luks.is_none() {
            let what = format!("{base} has LUKS, and no setting says where its key is");
            return Err(Error::refused(what).fix("Give --luks-key-file or --luks-key-command"));
        }
        Ok(())
    }

    pub(super) fn lock(&self, deadline: Deadline) -> Result<DiskLock> {
        DiskLock::take(&self.disk, &self.top, deadline)
    }
}
