//! From a selector to a volume whose disk is here.
//!
//! [`discover`] asks the cloud once and gives a [`Target`] for each volume to be had. An
//! [`Acquirer`] turns a target into an [`Attached`], whichever way the volume comes. [`locate`]
//! makes the same first decision without acting on it.

mod acquirer;
pub(crate) mod attach;
pub(crate) mod before_create;
mod choose;
pub(crate) mod claim;
pub(crate) mod create;
pub(crate) mod created;
pub(crate) mod deletion;
pub(crate) mod detach;
mod discover;
pub(crate) mod duplicates;
pub(crate) mod external;
mod history;
pub(crate) mod hold;
pub(crate) mod host;
mod in_flight;
pub mod kops;
pub(crate) mod latest;
mod locate;
pub(crate) mod lookup;
mod near_miss;
pub(crate) mod new_volume;
pub mod race;
pub(crate) mod refusals;
mod remembered;
pub(crate) mod search;
mod spelling;
pub(crate) mod standby;
pub(crate) mod taken;
pub(crate) mod zone;

pub(crate) use crate::disk::Origin;
pub(crate) use acquirer::{Acquirer, Attached};
pub(crate) use detach::{await_detach, detach_and_wait, request_detach};
pub(crate) use discover::{Candidates, Purpose, Target, discover};
pub(crate) use external::{cloud_for, refuse_if_unasked, unasked};
pub(crate) use in_flight::{await_arrival, await_departure, note_departing_name};
pub(crate) use locate::{Located, Next, Start, locate, locate_as_replacement, locate_target};
pub(crate) use remembered::{
    Remembered, device_of, is_by_name, is_complete, remembered, with_grace,
};
