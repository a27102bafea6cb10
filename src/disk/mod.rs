//! Block devices: find, probe, format, check, mount and grow. Knows no cloud and no config.
//!
//! A volume goes through [`find`] or [`Watcher`], then [`prepare`], [`mount`] and [`verify`]. The
//! rule for what may be formatted is in `probe/verdict.rs`, and the order that makes a format safe
//! to interrupt is in `fs/format.rs`.
//!
//! Each of these uses only the ones before it: `units`, `plan`, `block`, `usage`, `lock`, `probe`,
//! `fs`, `mount`, and then `prepare` and `readiness`.

mod block;
mod fs;
mod lock;
mod mount;
pub mod plan;
mod prepare;
pub mod probe;
pub mod readiness;
pub mod units;
pub mod usage;

pub use block::device::Device;
pub use block::find::{find, first_present, is_located_by};
pub use block::watch::Watcher;
pub use fs::found::{FileSystem, peek};
pub use fs::freeze::{Frozen, freeze};
pub use fs::grow::{grow_mounted, rescan_size};
pub use lock::wait_until_free;
pub use mount::fstab;
pub use mount::mounted::{Mounted, mounted_at};
pub use mount::mounter::{mount, verify};
pub use mount::place::{check_mount_point, is_mounted_as_planned};
pub use mount::seal::seal;
pub use mount::unmount::{unmount, unmount_all};
pub use plan::history::VolumeHistory;
pub use plan::mount_options::MountOptions;
pub use plan::options::{
    Bind, ExistingFiles, FormatPolicy, FsKind, FsckPolicy, Mode, Owner, Subdir, UnixGroup,
};
pub use plan::{Plan, Site};
pub use prepare::{erase_and_format, prepare, preview};
pub use probe::permit::EraseConsent;
pub use usage::table::{is_mounted, mounts_of};
