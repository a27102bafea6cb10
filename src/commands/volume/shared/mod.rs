//! What more than one `volume` command needs.

pub(crate) mod details;
pub(crate) mod instances;
pub(crate) mod premises;
