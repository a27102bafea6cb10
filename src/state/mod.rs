//! All that outlives a run, apart from the marker on the disk and the installed units.

pub(crate) mod intent;
pub(crate) mod locks;
pub(crate) mod record;
pub mod tags;
