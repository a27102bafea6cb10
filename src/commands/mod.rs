//! One module for each command. A command never imports another: what two need is in `shared`.

pub(crate) mod check;
pub(crate) mod down;
pub(crate) mod format;
pub(crate) mod group;
pub(crate) mod iam_policy;
pub(crate) mod install;
pub(crate) mod shared;
pub(crate) mod status;
pub(crate) mod up;
pub(crate) mod volume;
pub(crate) mod watch;
