//! Names whatever uses a directory, a file system or a device.

mod audience;
mod device;
mod directory;
mod mounts;
mod process;
mod tree;
mod whereabouts;

pub(crate) use audience::{Audience, audience};
pub(crate) use device::{built_on, in_use, in_use_by, of_mappings};
pub(crate) use directory::{Hidden, hidden_under, under};
pub(crate) use mounts::{of_file_system, outlasting, worker_on};

const MOST_NAMED: usize = 8;
