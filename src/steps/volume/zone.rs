//! What `--zone` means.

use std::collections::BTreeSet;

use super::{descriptive, this_node};
use crate::cloud::{Cloud, InstanceQuery, TagFilter, Tags};
use crate::error::{Error, Exit, Result};
use crate::steps::claim::kops;

pub const AUTO: &str = "auto";

/// The zone for a volume with these tags.
pub fn choose(cloud: Cloud<'_>, flag: Option<&str>, tags: &Tags) -> Result<String> {
    let configured = cloud.provider.default_zone();
    match flag.or(configured.as_deref()) {
        None => Ok(this_node(cloud, "--zone ZONE, or --zone auto")?.zone),
        Some(AUTO) => among_instances(cloud, tags),
        // Listing zones is a right that the user need not have; the cloud then refuses a wrong one later.
        Some(zone) => match cloud
            .without_denial_retry()
            .try_once(|provider, deadline| provider.zones(deadline))
            .unwrap_or_default()
        {
            zones if zones.is_empty() || zones.iter().any(|known| known == zone) => {
                Ok(zone.to_owned())
            }
            zones => Err(Error::usage(format!("there is no zone {zone}"))
                .fix(format!("Use {}", zones.join(", ")))),
        },
    }
}

/// The tags decide, so that runs which race agree, and different volumes spread out.
fn among_instances(cloud: Cloud<'_>, tags: &Tags) -> Result<String> {
    let cluster = cloud
        .provider
        .cluster_name()
        .map_or_else(|| kops::cluster_of(tags), |name| Ok(Some(name)))?;
    let searches: Vec<Vec<TagFilter>> = match cluster.clone() {
        Some(cluster) => kops::Scope {
            cluster,
            etcd_clusters: None,
        }
        .cluster_tags()
        .map(|tag| vec![tag])
        .into(),
        None => vec![Vec::new()],
    };
    let mut zones = BTreeSet::new();
    for tags in &searches {
        let running = cloud
            .call(|provider, deadline| provider.instances(InstanceQuery::Tagged(tags), deadline))?;
        zones.extend(
            running
                .into_iter()
                .map(|instance| instance.zone)
                .filter(|zone| !zone.is_empty()),
        );
    }
    let whose = cluster.map_or_else(
        || "this account".into(),
        |name| format!("the cluster {name}"),
    );
    let seed = format!("{:?}", descriptive(tags));
    let zone = zones
        .into_iter()
        .min_by_key(|zone| crate::text::fingerprint(&[&seed, zone]))
        .ok_or_else(|| {
            Error::new(
                Exit::NoMatch,
                format!("--zone auto found no running instance of {whose}"),
            )
            .fix("Name a zone")
        })?;
    log::info!("chose {zone}, where {whose} has running instances");
    Ok(zone)
}
