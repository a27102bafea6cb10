//! All that outlives a run, apart from the marker on the disk and the installed units.

pub mod intent;
pub mod locks;
pub mod record;
pub mod tags;
