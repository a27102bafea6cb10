//! Block devices: find, probe, format, check, mount and grow. Knows no cloud and no config.
//!
//! A volume goes through [`find`] or [`Watcher`], then [`prepare`], then [`mount`]. The rule for what may be
//! formatted is in `probe/verdict.rs`, and the order that makes a format safe to interrupt is in `format.rs`.

mod claim;
mod device;
mod find;
mod format;
mod freeze;
mod fsck;
pub mod fstab;
mod grow;
pub mod layout;
pub mod mkfs_args;
mod mount;
mod mount_options;
mod mount_point;
pub mod mountinfo;
mod mounts;
mod options;
mod ownership;
mod patience;
mod plan;
mod prepare;
mod probe;
pub mod readiness;
mod seal;
mod stage;
mod sys;
mod sysfs;
mod tool;
mod unmount;
mod users;
mod watch;

pub use claim::wait_until_free;
pub use device::Device;
pub use find::{Identity, Locator, find, first_present};
pub use freeze::{Frozen, freeze};
pub use grow::{grow_mounted, rescan_size};
pub use mount::mount;
pub use mount_options::MountOptions;
pub use mount_point::{check_mount_point, is_mounted_as_planned};
pub use mountinfo::MountEntry;
pub use mounts::{Mounted, mounted_at, mounts_of};
pub use options::{
    Bind, ExistingFiles, FormatPolicy, FsKind, FsckPolicy, Mode, Owner, Subdir, UnixGroup,
};
pub use plan::{Facts, Plan};
pub use prepare::{FileSystem, Preview, erase_and_format, peek, prepare, preview};
pub use seal::seal;
pub use unmount::{unmount, unmount_all};
pub use watch::Watcher;
