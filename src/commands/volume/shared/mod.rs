//! What more than one `volume` command needs.

pub mod deletion;
pub mod details;
pub mod instances;
pub mod lookup;
pub mod snapshots;
pub mod tags;
pub mod zone;
