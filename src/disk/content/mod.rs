//! The files on a volume: looking at them, copying them in, and giving them their owner.

mod alter;
pub(crate) mod copy;
pub(crate) mod directories;
pub(crate) mod hand_over;
pub(crate) mod inside;
pub(crate) mod labels;
pub(crate) mod listing;
pub(crate) mod owners;
pub(crate) mod ownership;
pub(crate) mod survey;
mod walk;
