//! What uses a device: its mounts, and the processes that keep them busy.

pub mod mountinfo;
pub mod table;
pub mod users;
