//! Work on a file system: recognising, making, checking, growing and freezing it.

pub(crate) mod format;
pub(crate) mod found;
pub(crate) mod freeze;
pub(crate) mod fsck;
pub(crate) mod grow;
pub(crate) mod marking;
pub(crate) mod tool;
