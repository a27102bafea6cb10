//! All that outlives a run, apart from the marker and the stamp on the disk, and the installed units.

pub(crate) mod intent;
pub(crate) mod locks;
pub(crate) mod publication;
pub(crate) mod record;
pub(crate) mod sets;
pub mod tags;
pub(crate) mod tenancy;
