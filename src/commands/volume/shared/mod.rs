//! What more than one `volume` command needs.

pub(crate) mod deletion;
pub(crate) mod details;
pub(crate) mod instances;
pub(crate) mod lookup;
pub(crate) mod selection;
pub(crate) mod snapshots;
pub(crate) mod tags;
pub(crate) mod zone;
