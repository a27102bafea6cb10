//! Showing a volume at its mount points, and taking it away again.

mod call;
pub(crate) mod contents;
pub(crate) mod copy;
pub(crate) mod directories;
mod failure;
pub(crate) mod fstab;
pub(crate) mod guards;
pub(crate) mod layout;
pub(crate) mod mounted;
pub(crate) mod mounter;
pub(crate) mod options;
pub(crate) mod owner_mismatch;
pub(crate) mod ownership;
pub(crate) mod peephole;
pub(crate) mod place;
mod put_back;
pub(crate) mod seal;
pub(crate) mod selinux;
mod stamp;
mod temp;
pub(crate) mod unmount;
pub(crate) mod verify;
mod walk;
