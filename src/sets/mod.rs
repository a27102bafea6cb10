//! Reading sets: which snapshots form one, whose it is, and which is the latest. `backup` makes and uses them.

mod catalog;
mod latest;
mod loose;
mod set;
mod subject;

pub(crate) use catalog::Catalog;
pub(crate) use latest::{Source, latest, two_moments};
pub use set::SnapshotSet;
pub(crate) use set::{is_original, is_own, key_of};
pub(crate) use subject::Subject;
