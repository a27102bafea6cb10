//! The ways in from before the real init: an initramfs, and PID 1.

pub(crate) mod early;
mod luks_needs;
pub(crate) mod needs;
pub(crate) mod pid1;
mod writable;
