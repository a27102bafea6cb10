//! Backups, and what replaces a volume: taking and pruning sets, restoring them, and moving to another zone.
//!
//! Nothing here touches this machine but through [`Premises`], so that a model can drive this very code.

mod branch;
mod copies;
mod create;
mod descent;
mod lock;
mod members;
mod moments;
mod moving;
mod optional;
mod premises;
mod restore;
mod retention;
mod room;
mod selection;
mod source;
mod succession;
mod survey;
mod taking;

pub(crate) use copies::tags_of_copy;
pub use create::{SetRequest, SnapshotWait, TakenSet, take_set};
pub(crate) use descent::subject_of;
pub use moving::{Moved, move_volumes, volume_to_move};
pub(crate) use optional::{leave_out_absent, leave_out_unsaved};
pub use premises::{Freeze, Premises, Presence};
pub use restore::{Outlook, RestoreRequest, Restored, restore};
pub(crate) use selection::{Selection, id_of};
pub(crate) use taking::{joint_call, take_loose};
