//! What `--zone` means.

use std::collections::BTreeSet;

use crate::acquire::kops;
use crate::acquire::lookup::this_node;
use crate::cloud::{Cloud, InstanceQuery, TagFilter, Tags};
use crate::error::{Error, Exit, Result};
use crate::state::tags::descriptive;
use crate::text::fingerprint;

pub(crate) const AUTO: &str = "auto";

/// The zone for a volume with these tags.
pub(crate) fn choose(cloud: Cloud<'_>, flag: Option<&str>, tags: &Tags) -> Result<String> {
    match flag.or(cloud.profile().default_zone.as_deref()) {
        None => Ok(this_node(cloud, "--zone ZONE, or --zone auto")?.zone),
        Some(AUTO) => among_instances(cloud, tags),
        Some(zone) => {
            refuse_unknown(cloud, zone)?;
            Ok(zone.to_owned())
        }
    }
}

/// The user need not be allowed to list zones. The cloud then refuses a wrong one later.
pub(crate) fn refuse_unknown(cloud: Cloud<'_>, zone: &str) -> Result<()> {
    let zones = cloud
        .try_once(|provider, deadline| provider.account()?.zones(deadline))
        .unwrap_or_default();
    if zones.is_empty() || zones.iter().any(|known| known == zone) {
        return Ok(());
    }
    Err(Error::usage(format!("there is no zone {zone}")).fix(format!("Use {}", zones.join(", "))))
}

/// The tags decide, so that runs which race agree, and different volumes spread out.
fn among_instances(cloud: Cloud<'_>, tags: &Tags) -> Result<String> {
    let mut zones = BTreeSet::new();
    let whose = if let Some(cluster) = kops::cluster(cloud.profile(), tags)? {
        let scope = kops::Scope {
            cluster,
            etcd_clusters: None,
        };
        for tag in scope.cluster_tags() {
            zones.extend(zones_of_instances(cloud, &[tag])?);
        }
        format!("the cluster {}", scope.cluster)
    } else {
        zones.extend(zones_of_instances(cloud, &[])?);
        "this account".to_owned()
    };
    let seed = format!("{:?}", descriptive(tags));
    let Some(zone) = zones
        .into_iter()
        .min_by_key(|zone| fingerprint(&[&seed, zone]))
    else {
        return Err(Error::new(
            Exit::NoMatch,
            format!("--zone auto found no running instance of {whose}"),
        )
        .fix("Name a zone"));
    };
    log::info!("chose {zone}, where {whose} has running instances");
    Ok(zone)
}

fn zones_of_instances(cloud: Cloud<'_>, tags: &[TagFilter]) -> Result<Vec<String>> {
    let running = cloud.instances(InstanceQuery::Tagged(tags))?;
    Ok(running
        .into_iter()
        .map(|instance| instance.zone)
        .filter(|zone| !zone.is_empty())
        .collect())
}
