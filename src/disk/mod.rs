//! Block devices: find, probe, format, check, mount and grow. Knows no cloud and no config.
//!
//! A volume goes through [`find`] or [`Watcher`], then [`prepare`] and [`mount`]. The
//! rule for what may be formatted is in `probe/verdict.rs`, and the order that makes a format safe
//! to interrupt is in `fs/format.rs`.
//!
//! Each of these uses only the ones before it: `units`, `plan`, `block`, `usage`, `lock`, `probe`,
//! `fs`, `mount`, and then `prepare`, `preview` and `readiness`.

mod block;
mod content;
mod fs;
mod lock;
mod mount;
pub(crate) mod plan;
mod prepare;
mod preview;
pub(crate) mod probe;
pub(crate) mod readiness;
pub(crate) mod units;
pub(crate) mod usage;

pub(crate) use block::device::Device;
pub(crate) use block::find::{find, first_present, is_located_by};
pub(crate) use block::watch::Watcher;
pub(crate) use fs::found::{FileSystem, peek};
pub(crate) use fs::freeze::{DEFAULT_FREEZE_LIMIT, Frozen, freeze, is_beyond_freezing};
pub(crate) use fs::grow::{grow_mounted, rescan_size};
pub(crate) use lock::wait_until_free;
pub(crate) use mount::fstab;
pub(crate) use mount::guards::{check_bare_mount_points, check_others_would_see};
pub(crate) use mount::mounted::{Mounted, Occupant, first_mount_by_name, mounted_at, occupant};
pub(crate) use mount::mounter::mount;
pub(crate) use mount::options::check_known as check_mount_options;
pub(crate) use mount::place::{check_mount_point, resolve};
pub(crate) use mount::seal::seal;
pub(crate) use mount::unmount::{Leaving, Unmounted, unmount, unmount_all, unmount_together};
pub(crate) use mount::verify::{check_earlier_mounts, verify};
pub(crate) use plan::history::VolumeHistory;
pub use plan::mount_options::MountOptions;
pub use plan::options::{Bind, FsKind, Mode, Owner, Subdir};
pub(crate) use plan::options::{ExistingFiles, FormatPolicy, FsckPolicy, OwnerMismatch, UnixGroup};
pub(crate) use plan::{Plan, Site};
pub(crate) use prepare::{erase_and_format, prepare};
pub(crate) use preview::preview;
pub(crate) use probe::permit::EraseConsent;
pub(crate) use usage::table::{is_mounted, mounts_of};
