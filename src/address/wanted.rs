//! From the settings and a volume's tags to its addresses.

use std::net::IpAddr;

use super::rivals::values_among;
use crate::cloud::{Address, Registration, Sighting, TagFilter, Tagged, Volume};
use crate::config::AddressSettings;
use crate::error::{Error, Result};

/// One volume's addresses, with the values of its tags filled in.
pub(crate) struct Wanted {
    settings: AddressSettings,
    dns_name: Option<String>,
    interface_tags: Vec<TagFilter>,
    elastic_ip_tags: Vec<TagFilter>,
    selector: Vec<TagFilter>,
}

impl Wanted {
    /// `None` if no address is configured.
    pub(crate) fn of(settings: &AddressSettings, volume: &Volume) -> Result<Option<Self>> {
        if settings.is_empty() {
            return Ok(None);
        }
        let mut dns_name = None;
        if let Some(template) = &settings.dns_name {
            dns_name = Some(
                template
                    .fill(&volume.tags)
                    .map_err(|why| unfit(volume, "dns-name", &why))?,
            );
        }
        let keys = settings.selector_keys.iter();
        let selector = keys.filter_map(|key| Some(TagFilter::equals(key, volume.tags.get(key)?)));
        Ok(Some(Self {
            selector: selector.chain(settings.shared_tags.clone()).collect(),
            settings: settings.clone(),
            dns_name,
            interface_tags: values_of(volume, &settings.interface_tags, "interface-tag")?,
            elastic_ip_tags: values_of(volume, &settings.elastic_ip_tags, "elastic-ip-tag")?,
        }))
    }

    /// For a volume that is yet to be chosen or made: the interface and Elastic IP, if the selector's `tags` name them.
    pub(crate) fn by_selector(settings: &AddressSettings, tags: &[TagFilter]) -> Self {
        let mut selector = [tags, &settings.shared_tags].concat();
        selector.retain(|tag| tag.value.is_some() && settings.selector_keys.contains(&tag.key));
        Self {
            settings: AddressSettings::default(),
            dns_name: None,
            interface_tags: values_among(tags, &settings.interface_tags).unwrap_or_default(),
            elastic_ip_tags: values_among(tags, &settings.elastic_ip_tags).unwrap_or_default(),
            selector,
        }
    }

    /// Only what `down` releases, which a name is not. `None` if that is nothing.
    pub(crate) fn to_release(settings: &AddressSettings, volume: &Volume) -> Result<Option<Self>> {
        Self::of(
            &AddressSettings {
                dns_name: None,
                dns_zone: None,
                ..settings.clone()
            },
            volume,
        )
    }

    pub(super) fn settings_key(&self) -> String {
        self.settings.key()
    }

    pub(crate) fn dns_name(&self) -> Option<&str> {
        self.dns_name.as_deref()
    }

    /// It comes first, since the others lead to it.
    pub(super) fn interface(&self) -> Option<Address> {
        if self.interface_tags.is_empty() {
            return None;
        }
        Some(Address::Interface(self.tagged(&self.interface_tags)))
    }

    fn tagged(&self, tags: &[TagFilter]) -> Tagged {
        Tagged {
            tags: tags.to_vec(),
            selector: self.selector.clone(),
        }
    }

    /// Those that are found by fewer keys than the volume, and so could be another service's.
    pub(super) fn in_doubt(&self) -> Vec<Address> {
        let mut all = Vec::new();
        let is_open = |tags: &[TagFilter]| {
            let is_among = |own: &TagFilter| tags.iter().any(|tag| tag.key == own.key);
            !tags.is_empty() && !self.selector.iter().all(is_among)
        };
        if is_open(&self.interface_tags) {
            all.extend(self.interface());
        }
        if is_open(&self.elastic_ip_tags) {
            all.push(Address::ElasticIp {
                tagged: self.tagged(&self.elastic_ip_tags),
                interface: None,
            });
        }
        all
    }

    pub(super) fn others(&self, node_ip: IpAddr, interface: Option<&Sighting>) -> Vec<Address> {
        let mut all = Vec::new();
        if !self.elastic_ip_tags.is_empty() {
            all.push(Address::ElasticIp {
                tagged: self.tagged(&self.elastic_ip_tags),
                interface: interface.map(|seen| seen.id.clone()),
            });
        }
        if let (Some(zone), Some(name)) = (self.settings.dns_zone.clone(), self.dns_name.clone()) {
            let ip = interface.and_then(|seen| seen.ip).unwrap_or(node_ip);
            all.push(Address::Name { zone, name, ip });
        }
        for group in &self.settings.target_groups {
            all.push(Address::TargetGroup(Registration {
                group: group.clone(),
                interface: interface.and_then(|seen| seen.ip),
            }));
        }
        all
    }
}

/// A missing tag must never widen the search.
fn values_of(volume: &Volume, keys: &[String], setting: &str) -> Result<Vec<TagFilter>> {
    let mut tags = Vec::new();
    for key in keys {
        let value = volume
            .tags
            .get(key)
            .ok_or_else(|| unfit(volume, setting, &format!("it has no tag {key}")))?;
        tags.push(TagFilter::equals(key, value));
    }
    Ok(tags)
}

fn unfit(volume: &Volume, setting: &str, why: &str) -> Error {
    Error::usage(format!("{setting} does not fit {}: {why}", volume.id))
        .fix("Correct the setting, or the tag with `volinit volume tag`")
}
