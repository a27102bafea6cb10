//! LUKS between the disk and the file system, by cryptsetup.
//!
//! The rule for what may be encrypted is in `probe/outer.rs`, and the order that makes it safe to
//! interrupt is in `unlock.rs`.

pub(super) mod cryptsetup;
pub(super) mod key;
pub(super) mod look;
pub(super) mod opened;
pub(super) mod unlock;
