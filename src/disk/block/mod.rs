//! The kernel's block devices: finding one, waiting for it and reading it.

pub(crate) mod device;
pub(crate) mod find;
pub(crate) mod ioctl;
pub(crate) mod mapping;
mod nvme;
pub(crate) mod retry;
mod roster;
pub(crate) mod sysfs;
pub(crate) mod watch;
