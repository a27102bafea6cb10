//! Block devices: find, probe, format, check, mount and grow. Knows no cloud and no config.
//!
//! A volume goes through [`find`] or [`Watcher`], then [`Unlock`] if it has LUKS, [`prepare`] and [`Staged`]. The
//! rule for what may be formatted is in `probe/verdict.rs`, and the order that makes a format safe
//! to interrupt is in `fs/format.rs`.
//!
//! It says how things stand, and does what it is told. Whether a mount would show the right data is
//! for `guards` to judge.

mod block;
mod child;
mod content;
mod erase;
mod fs;
mod lock;
mod look;
mod luks;
mod mount;
pub(crate) mod plan;
mod prepare;
pub(crate) mod probe;
pub(crate) mod readiness;
mod stack;
pub(crate) mod units;
pub(crate) mod usage;

pub(crate) use block::device::Device;
pub(crate) use block::find::{find, first_present, is_located_by};
pub(crate) use block::watch::Watcher;
pub(crate) use content::copy;
pub(crate) use content::directories::{Top, open as open_directory, refuse_symlink};
pub(crate) use content::hand_over::IdChange;
pub(crate) use content::inside::Inside;
pub(crate) use content::owners::{Ids, Owned, Owners};
pub(crate) use content::ownership::Ownership;
pub(crate) use content::survey::has_set_id_file;
pub(crate) use erase::erase_and_format;
pub(crate) use fs::found::{FileSystem, Outermost, contents_of, file_system_of, peek};
pub(crate) use fs::freeze::{DEFAULT_FREEZE_LIMIT, Frozen, freeze, is_beyond_freezing};
pub(crate) use fs::grow::{grow_mounted, rescan_size};
pub(crate) use look::Sight;
pub(crate) use luks::key::Key;
pub(crate) use luks::look::try_key;
pub(crate) use luks::opened::{Opened, close_and_free};
pub(crate) use luks::unlock::Unlock;
pub(crate) use mount::fstab;
pub(crate) use mount::health::{Ailment, Space};
pub(crate) use mount::mounted::{Mounted, Occupant, first_mount_by_name, mounted_at, occupant};
pub(crate) use mount::options::check_known as check_mount_options;
pub(crate) use mount::place::{Place, check_mount_point, resolve, resolve_as_booted};
pub(crate) use mount::seal::seal;
pub(crate) use mount::staged::Staged;
pub(crate) use mount::standing::{Bare, MountPoint, Standing, hides_files};
pub(crate) use mount::unmount::{Leaving, unmount, unmount_all, unmount_together};
pub(crate) use mount::verify::{check_health, verify};
pub(crate) use mount::watched::{Trouble, Watched, WatchedPath};
pub(crate) use plan::history::{Origin, VolumeHistory};
pub(crate) use plan::key_source::KeySource;
pub use plan::mount_options::MountOptions;
pub use plan::options::{Bind, FsKind, Mode, Owner, Subdir};
pub(crate) use plan::options::{ExistingFiles, FormatPolicy, FsckPolicy, OwnerMismatch, UnixGroup};
pub(crate) use plan::{Plan, Site};
pub(crate) use prepare::prepare;
pub(crate) use probe::permit::EraseConsent;
pub(crate) use stack::Stack;
pub(crate) use usage::table::{
    forget as forget_mount_table, is_mounted, mount_rooted_at, mounts_of,
};
pub(crate) use usage::users::{Audience, audience};
