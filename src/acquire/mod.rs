//! From a selector to a volume whose disk is here.
//!
//! [`discover`] asks the cloud once and gives a [`Target`] for each volume to be had. An
//! [`Acquirer`] turns a target into an [`Attached`], whichever way the volume comes. [`locate`]
//! makes the same first decision without acting on it.

mod acquirer;
pub mod attach;
mod choose;
pub mod claim;
pub mod create;
pub mod created;
mod detach;
mod discover;
pub mod duplicates;
pub mod external;
mod history;
pub mod host;
pub mod kops;
mod locate;
pub mod new_volume;
pub mod race;
pub mod refusals;
mod remembered;
pub mod search;

pub use acquirer::{Acquirer, Attached};
pub use detach::detach_and_wait;
pub use discover::{Candidates, Purpose, Target, discover};
pub use history::Origin;
pub use locate::{Located, Next, locate, locate_among};
pub use remembered::{CLOUD_GRACE, remembered};
