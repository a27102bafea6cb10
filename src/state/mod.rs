//! All that outlives a run, apart from the marker on the disk, and the installed units.

pub(crate) mod backups;
pub(crate) mod intent;
pub(crate) mod leaving;
pub(crate) mod ledger;
pub(crate) mod locks;
pub(crate) mod publication;
pub(crate) mod record;
pub mod sets;
pub(crate) mod showing;
pub(crate) mod stamp;
pub mod tags;
pub(crate) mod tenancy;
