//! The kernel's block devices: finding one, waiting for it and reading it.

pub mod device;
pub mod find;
pub mod ioctl;
pub mod retry;
pub mod sysfs;
pub mod watch;
