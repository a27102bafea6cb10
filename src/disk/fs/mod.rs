//! Work on a file system: recognising, making, checking, growing and freezing it.

pub mod format;
pub mod found;
pub mod freeze;
pub mod fsck;
pub mod grow;
pub mod tool;
