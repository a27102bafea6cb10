//! What uses a device: its mounts, and the processes that keep them busy.

pub mod mountinfo;
mod snapshot;
pub(crate) mod table;
pub(crate) mod users;
