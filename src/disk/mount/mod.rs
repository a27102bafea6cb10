//! Showing a volume at its mount points, and taking it away again.

mod directories;
pub mod fstab;
pub mod mounted;
pub mod mounter;
pub mod ownership;
pub mod place;
pub mod seal;
mod temp;
pub mod unmount;
