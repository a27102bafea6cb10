//! One module for each command. A command never imports another: what two need is in `shared`.

pub mod check;
pub mod down;
pub mod format;
pub mod group;
pub mod iam_policy;
pub mod shared;
pub mod status;
pub mod up;
pub mod volume;
