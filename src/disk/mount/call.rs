//! The call to mount(2) that shows a device's file system, with the flags and options that a plan asks for.

use std::ffi::CString;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::mount::MountFlags;

use super::selinux;
use crate::disk::block::device::Device;
use crate::disk::block::retry::retry_for;
use crate::disk::plan::Plan;
use crate::disk::plan::options::FsKind;
use crate::disk::usage::mountinfo::MountEntry;
use crate::error::{Exit, OrExit, Result};

const BUSY_WAIT: Duration = Duration::from_secs(3);

/// The arguments of mount(2), apart from the two paths.
pub(super) struct MountCall {
    driver: String,
    flags: MountFlags,
    data: CString,
}

impl MountCall {
    /// `earlier` is a mount that the file system has already.
    pub(super) fn new(kind: FsKind, plan: &Plan, earlier: Option<&MountEntry>) -> Result<Self> {
        let options = &plan.mount_options;
        let mut flags = options.flags();
        flags.set(
            MountFlags::RDONLY,
            plan.is_read_only() && !is_read_only_beside_a_writer(plan, earlier),
        );
        let mut data = selinux::usable_data(options);
        // A restored snapshot has its source's UUID, and the source may be mounted too.
        if kind == FsKind::Xfs && !options.has("nouuid") {
            data.push("nouuid");
        }
        let data =
            CString::new(data.join(",")).or_exit(Exit::Usage, || "bad mount options".into())?;
        // A file system that is already mounted must be mounted again under the same driver's name.
        let driver = match earlier {
            Some(earlier) => earlier.fs.clone(),
            None => kind.name().to_owned(),
        };
        Ok(Self {
            driver,
            flags,
            data,
        })
    }

    pub(super) fn make(&self, fs_device: &Device, at: &Path) -> Result<(), Errno> {
        retry_for(
            BUSY_WAIT,
            || {
                rustix::mount::mount(
                    fs_device.path(),
                    at,
                    &self.driver,
                    self.flags,
                    Some(&*self.data),
                )
            },
            |cause| *cause == Errno::BUSY,
        )
    }
}

/// The kernel refuses to mount a writable file system again as read-only. It must be mounted as
/// it is, and that one mount made read-only.
pub(super) fn is_read_only_beside_a_writer(plan: &Plan, earlier: Option<&MountEntry>) -> bool {
    plan.is_read_only() && earlier.is_some_and(MountEntry::fs_is_writable)
}
