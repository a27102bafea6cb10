//! Kubernetes' `cloud.conf`.

use std::path::{Path, PathBuf};

use crate::cloud::ini::{self, Dialect, Ini};
use crate::error::{Error, Result};
use crate::text::parse_bool;

/// Where a server can learn which server it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdentitySource {
    ConfigDrive,
    MetadataService,
}

impl IdentitySource {
    pub const DEFAULT_ORDER: [Self; 2] = [Self::ConfigDrive, Self::MetadataService];

    fn parse(name: &str) -> Result<Self> {
        match name.trim().to_lowercase().as_str() {
            "configdrive" => Ok(Self::ConfigDrive),
            "metadataservice" => Ok(Self::MetadataService),
            _ => Err(Error::usage(format!("search-order has {name:?}"))
                .fix("List configDrive and metadataService")),
        }
    }
}

/// The file, with the settings that are not about the API read out of it.
pub struct CloudConf {
    pub path: PathBuf,
    pub ini: Ini,
    pub ignore_volume_az: bool,
    pub trust_device_path: bool,
    pub search_order: Vec<IdentitySource>,
}

impl CloudConf {
    pub fn read(path: &Path) -> Result<Self> {
        let ini = ini::read(path, Dialect::Gcfg)?;
        let ini = ini.ok_or_else(|| {
            Error::usage(format!("cannot read {}: it does not exist", path.display()))
        })?;
        Self::from_ini(path, ini).map_err(|error| error.at(path.display()))
    }

    pub fn from_ini(path: &Path, ini: Ini) -> Result<Self> {
        let search_order = match value(&ini, "metadata", "search-order") {
            Some(list) => list
                .split(',')
                .map(IdentitySource::parse)
                .collect::<Result<_>>()?,
            None => IdentitySource::DEFAULT_ORDER.to_vec(),
        };
        Ok(Self {
            path: path.to_owned(),
            ignore_volume_az: storage_switch(&ini, "ignore-volume-az")?,
            trust_device_path: storage_switch(&ini, "trust-device-path")?,
            search_order,
            ini,
        })
    }
}

/// A key may have dashes or underscores, and an empty value counts as none.
fn value<'a>(ini: &'a Ini, section: &str, key: &str) -> Option<&'a String> {
    let section = ini.get(section)?;
    section
        .get(key)
        .or_else(|| section.get(&key.replace('-', "_")))
        .filter(|value| !value.is_empty())
}

fn storage_switch(ini: &Ini, key: &str) -> Result<bool> {
    match value(ini, "blockstorage", key) {
        Some(value) => boolean(key, value),
        None => Ok(false),
    }
}

pub(crate) fn boolean(key: &str, value: &str) -> Result<bool> {
    parse_bool(value)
        .ok_or_else(|| Error::usage(format!("{key} is {value:?}")).fix("Write true or false"))
}
