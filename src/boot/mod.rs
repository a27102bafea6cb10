//! The ways in from the boot process: systemd units, an initramfs, and PID 1.

pub(crate) mod audit;
pub(crate) mod early;
pub(crate) mod install;
pub(crate) mod needs;
pub(crate) mod pid1;
mod units;
mod writable;
