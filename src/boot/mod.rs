//! The ways in from the boot process: systemd units, an initramfs, and PID 1.

pub(crate) mod audit;
pub(crate) mod early;
pub(crate) mod install;
pub(crate) mod leave;
pub(crate) mod needs;
pub(crate) mod pid1;
pub(crate) mod ready;
mod units;
mod writable;
