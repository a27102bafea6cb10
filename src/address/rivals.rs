//! Refuses two volumes of the config whose Elastic IPs would go on one interface, which holds only one.
//!
//! This comes before anything changes, so it goes by what is known then. `turn.rs` stops the rest.

use super::pointer::look;
use crate::acquire::search::Search;
use crate::acquire::{host, with_grace};
use crate::cloud::{Address, Cloud, DevicePath, TagFilter, Tagged};
use crate::config::{AddressSettings, Neighbour, Selector, VolumeSpec, unit_of};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::units::is_installed;

/// One volume's Elastic IP, and where it goes.
struct Placement {
    elastic_ip: Vec<TagFilter>,
    /// Empty for the machine's first.
    interface: Vec<TagFilter>,
}

/// Asks the cloud only if several volumes have an Elastic IP, and their selectors do not say which.
pub(crate) fn refuse_rivals(context: &Context, cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<()> {
    let settings = &spec.addresses;
    if spec.table.is_none() || settings.elastic_ip_tags.is_empty() {
        return Ok(());
    }
    let mut others = Vec::from_iter(&spec.neighbours);
    others.retain(|other| {
        !other.addresses.elastic_ip_tags.is_empty()
            && other.addresses.interface_tags.is_empty() == settings.interface_tags.is_empty()
            && is_for_this_node(context, spec, other)
    });
    if others.is_empty() {
        return Ok(());
    }
    let cloud = with_grace(cloud);
    let Some(own) = Placement::of(cloud, &spec.selector, settings) else {
        return Ok(());
    };
    for other in others {
        if let Some(theirs) = Placement::of(cloud, &other.selector, &other.addresses)
            && own.is_rival_of(cloud, &theirs)
        {
            let what = format!(
                "its Elastic IP and that of {} would push each other off one interface",
                other.name
            );
            let fix = "Keep one, or give each volume an interface of its own with interface-tag";
            return Err(Error::usage(what).fix(fix));
        }
    }
    Ok(())
}

/// One config may serve several nodes, each of which brings up only its own volumes.
fn is_for_this_node(context: &Context, spec: &VolumeSpec, other: &Neighbour) -> bool {
    let records = context.ledger.records(None);
    spec.run_names.contains(&other.name)
        || is_installed(&unit_of(&other.name))
        || records.for_selector(other.selector.key()).any(|record| {
            let (cloud, volume) = (context.cloud(), record.to_volume());
            let device = host::find_device(cloud, &volume, &record.instance, DevicePath::Trusted);
            matches!(device, Ok(Some(_)))
        })
}

impl Placement {
    /// `None` if that is not known yet.
    fn of(cloud: Cloud<'_>, selector: &Selector, settings: &AddressSettings) -> Option<Self> {
        if let Some(known) = Self::among(&selector.tags, settings) {
            return Some(known);
        }
        let mut search = Search::for_node(cloud, selector, &cloud.node().ok()?);
        let volumes = search.run(cloud).ok()?.volumes;
        if let [volume] = &volumes[..] {
            let own = volume.tags.iter();
            search
                .tags
                .extend(own.map(|(key, value)| TagFilter::equals(key, value)));
        }
        Self::among(&search.tags, settings)
    }

    fn among(tags: &[TagFilter], settings: &AddressSettings) -> Option<Self> {
        Some(Self {
            elastic_ip: values_among(tags, &settings.elastic_ip_tags)?,
            interface: values_among(tags, &settings.interface_tags)?,
        })
    }

    fn is_rival_of(&self, cloud: Cloud<'_>, other: &Self) -> bool {
        if !are_same(&self.interface, &other.interface)
            || are_same(&self.elastic_ip, &other.elastic_ip)
        {
            return false;
        }
        let is_contradicted = |own: &TagFilter| {
            other
                .elastic_ip
                .iter()
                .any(|tag| tag.key == own.key && tag != own)
        };
        // Different keys can lead to one address.
        self.elastic_ip.iter().any(is_contradicted)
            || matches!((self.id(cloud), other.id(cloud)), (Some(own), Some(theirs)) if own != theirs)
    }

    fn id(&self, cloud: Cloud<'_>) -> Option<String> {
        let address = Address::ElasticIp {
            tagged: Tagged {
                tags: self.elastic_ip.clone(),
                selector: Vec::new(),
            },
            interface: None,
        };
        Some(look(cloud, &address).ok()?.id).filter(|id| !id.is_empty())
    }
}

pub(super) fn values_among(tags: &[TagFilter], keys: &[String]) -> Option<Vec<TagFilter>> {
    let mut found = Vec::new();
    for key in keys {
        let tag = tags
            .iter()
            .find(|tag| tag.key == *key && tag.value.is_some())?;
        found.push(tag.clone());
    }
    Some(found)
}

fn are_same(one: &[TagFilter], other: &[TagFilter]) -> bool {
    one.iter().all(|tag| other.contains(tag)) && other.iter().all(|tag| one.contains(tag))
}
