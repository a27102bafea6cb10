//! Showing a volume at its mount points, and taking it away again.

mod directories;
pub(crate) mod fstab;
pub(crate) mod mounted;
pub(crate) mod mounter;
pub(crate) mod ownership;
pub(crate) mod place;
pub(crate) mod seal;
mod temp;
pub(crate) mod unmount;
