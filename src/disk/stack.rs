//! A volume's disk, and the device on it that holds the file system.

use super::block::device::Device;
use super::block::mapping::Mapping;
use super::lock::DiskLock;
use super::plan::Plan;
use super::probe;
use crate::clock::Deadline;
use crate::error::{Error, Exit, OrExit, Result};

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
        mapping.refuse_suspended()?;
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
        if let Some(mapping) = self.top.mapping()
            && mapping.is_usable()
            && mapping.is_read_only()
            && !plan.is_read_only()
        {
            let error = Error::new(Exit::Disk, format!("{mapping} is open read-only"));
            return Err(error.fix("Close it with `volinit down --keep-attached`"));
        }
        Ok(())
    }

    /// Fails if a mapping is open that could not be opened again. Closed, its volume might even pass for blank.
    pub(super) fn check_header(&self) -> Result<()> {
        match self.top.mapping() {
            Some(mapping) if mapping.uuid != probe::luks_uuid(&self.base)? => {
                let what = format!(
                    "{} is open as {mapping}, but its LUKS header is lost, or kept elsewhere",
                    self.base
                );
                Err(Error::refused(what).fix("Keep it open, and copy its files to another volume"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn lock(&self, deadline: Deadline) -> Result<DiskLock> {
        DiskLock::take(&self.disk, &self.top, deadline)
    }
}
