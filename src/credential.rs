//! Where a systemd credential may be.

use std::path::{Path, PathBuf};

use crate::{files, inherited};

const VARIABLE: &str = "CREDENTIALS_DIRECTORY";
const OF_UNITS: &str = "/run/credentials";
/// Where `LoadCredential=NAME` looks, so that a run by hand finds what the unit has.
const STORES: [&str; 2] = ["/etc/credstore", "/run/credstore"];

/// In the order to try. `root` is an initramfs's new root.
pub(crate) fn places(name: &Path, units: &[String], root: Option<&Path>) -> Vec<PathBuf> {
    let mut directories = Vec::from_iter(std::env::var_os(VARIABLE).map(PathBuf::from));
    // systemd sets the variable only for a unit's start, but keeps the files until its stop.
    directories.extend(units.iter().map(|unit| Path::new(OF_UNITS).join(unit)));
    directories.extend(STORES.map(|store| files::under(root, Path::new(store))));
    Vec::from_iter(directories.iter().map(|directory| directory.join(name)))
}

/// volinit's units that have credentials now, for one that all volumes share.
pub(crate) fn own_units() -> Vec<String> {
    let mut units = files::names_in(Path::new(OF_UNITS)).unwrap_or_default();
    units.retain(|unit| unit.starts_with("volinit"));
    units
}

/// If this is the only credential that systemd has given, returns its file, and tells no later program of it.
pub(crate) fn take_if_alone(name: &str) -> Option<PathBuf> {
    let directory = PathBuf::from(std::env::var_os(VARIABLE)?);
    if files::names_in(&directory).ok()? != [name] {
        return None;
    }
    inherited::withhold(VARIABLE);
    Some(directory.join(name))
}
