//! The ways in from the boot process: systemd units, an initramfs, and PID 1.

pub mod early;
pub mod install;
pub mod needs;
pub mod pid1;
mod units;
mod writable;
