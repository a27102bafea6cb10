//! Showing a volume at its mount points, and taking it away again.

mod call;
mod failure;
pub(crate) mod fstab;
pub(crate) mod health;
pub(crate) mod mounted;
pub(crate) mod options;
pub(crate) mod peephole;
pub(crate) mod place;
mod pulse;
mod put_back;
pub(crate) mod seal;
pub(crate) mod selinux;
pub(crate) mod staged;
pub(crate) mod standing;
pub(super) mod temp;
pub(crate) mod unmount;
pub(crate) mod verify;
pub(crate) mod watched;
