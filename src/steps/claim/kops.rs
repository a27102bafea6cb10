//! kops' tags and mount points.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Look, Patience, Search, Wait};
use crate::cloud::{Cloud, TagFilter, Tags, Volume};
use crate::error::{Error, Exit, Result};
use crate::files;

const OLD_CLUSTER_TAG: &str = "KubernetesCluster";
const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster/";
pub const ROLE_TAGS: [&str; 2] = ["k8s.io/role/control-plane", "k8s.io/role/master"];
const MASTER_ID_TAG: &str = "k8s.io/master/id";
const ETCD_TAG_PREFIX: &str = "k8s.io/etcd/";

/// The control-plane volumes of one cluster.
#[derive(Clone, Debug)]
pub struct Scope {
    pub cluster: String,
    /// Narrows it to the volumes that serve any of these. "" stands for a volume that serves none.
    pub etcd_clusters: Option<BTreeSet<String>>,
}

/// What a volume's tags say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub master_id: Option<i64>,
    pub etcd: Vec<EtcdMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdMember {
    pub cluster: String,
    pub member: String,
    /// Every member, this one included.
    pub peers: Vec<String>,
}

impl Scope {
    pub fn cluster_tags(&self) -> [TagFilter; 2] {
        let current = TagFilter::equals(format!("{CLUSTER_TAG_PREFIX}{}", self.cluster), "owned");
        [current, TagFilter::equals(OLD_CLUSTER_TAG, &self.cluster)]
    }

    /// An error says which tag does not parse.
    pub fn covers(&self, volume: &Volume) -> Result<bool, String> {
        if !ROLE_TAGS.iter().any(|role| volume.tags.contains_key(*role)) {
            return Ok(false);
        }
        let membership = Membership::parse(&volume.tags)?;
        // The instance's role tag also lands on its other disks.
        let is_member = membership != Membership::default();
        Ok(is_member
            && self
                .etcd_clusters
                .as_ref()
                .is_none_or(|wanted| !wanted.is_disjoint(&membership.etcd_clusters())))
    }
}

impl Membership {
    pub fn parse(tags: &Tags) -> Result<Self, String> {
        let not_a_number = |id| format!("its tag {MASTER_ID_TAG} is \"{id}\", not a number");
        let master_id = tags
            .get(MASTER_ID_TAG)
            .map(|id| id.trim().parse().map_err(|_| not_a_number(id)))
            .transpose()?;
        let etcd_tags = tags
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(ETCD_TAG_PREFIX)?, value)));
        let etcd = etcd_tags.map(|(cluster, value)| {
            EtcdMember::parse(cluster, value).ok_or_else(|| {
                format!(
                    "its tag {ETCD_TAG_PREFIX}{cluster} is \"{value}\", not of the form a/a,b,c"
                )
            })
        });
        Ok(Self {
            master_id,
            etcd: etcd.collect::<Result<_, _>>()?,
        })
    }

    fn etcd_clusters(&self) -> BTreeSet<String> {
        let names = self.etcd.iter().map(|member| member.cluster.clone());
        names
            .chain(self.etcd.is_empty().then(String::new))
            .collect()
    }
}

impl EtcdMember {
    fn parse(cluster: &str, value: &str) -> Option<Self> {
        let (member, list) = value.split_once('/')?;
        let peers: Vec<_> = list.split(',').map(|peer| peer.trim().to_owned()).collect();
        let member = member.trim().to_owned();
        let valid = !cluster.is_empty()
            && !list.contains('/')
            && peers.contains(&member)
            && !peers.contains(&String::new());
        valid.then(|| Self {
            cluster: cluster.into(),
            member,
            peers,
        })
    }
}

/// The cluster that an instance's tags name.
pub fn cluster_of(tags: &Tags) -> Result<Option<String>> {
    let current = tags
        .keys()
        .filter_map(|key| key.strip_prefix(CLUSTER_TAG_PREFIX));
    let names: BTreeSet<_> = current
        .chain(tags.get(OLD_CLUSTER_TAG).map(String::as_str))
        .collect();
    if names.len() > 1 {
        let what = format!(
            "this instance is tagged for several clusters: {}",
            Vec::from_iter(names).join(", ")
        );
        return Err(Error::new(Exit::Ambiguous, what).fix("Remove all but one of those tags"));
    }
    Ok(names.first().map(|name| (*name).to_owned()))
}

/// Waits until this zone has volumes, then gives one search for each etcd cluster, those in `mounted_before` included.
pub fn split<'a>(
    cloud: Cloud<'_>,
    mut search: Search<'a>,
    mut look: Look,
    mounted_before: &[String],
) -> Result<Vec<(String, Search<'a>, Look)>> {
    let mut patience = Patience::new(cloud);
    loop {
        let served = |volume: &Volume| Some(Membership::parse(&volume.tags).ok()?.etcd_clusters());
        let near: Vec<_> = look
            .matches
            .iter()
            .filter(|volume| search.is_in_zone(volume))
            .filter_map(served)
            .collect();
        if let Some(Scope { cluster, .. }) = search.kops.as_ref().filter(|_| !near.is_empty()) {
            let groups = group(
                near.into_iter()
                    .chain(mounted_before.iter().map(|name| [name.clone()].into())),
            );
            let anywhere: BTreeSet<_> = look.matches.iter().filter_map(served).flatten().collect();
            for name in anywhere
                .iter()
                .filter(|name| !name.is_empty() && groups.iter().all(|it| !it.contains(*name)))
            {
                log::warn!(
                    "the etcd cluster {name} has volumes only in other zones, so this node mounts none for it"
                );
            }
            let part = |names: BTreeSet<String>| {
                let name = names
                    .iter()
                    .min_by_key(|name| rank(name))
                    .cloned()
                    .unwrap_or_default();
                let scope = Scope {
                    cluster: cluster.clone(),
                    etcd_clusters: Some(names),
                };
                let matches = look
                    .matches
                    .iter()
                    .filter(|volume| scope.covers(volume) == Ok(true))
                    .cloned()
                    .collect();
                let mut search = search.clone();
                search.kops = Some(scope);
                (
                    name,
                    search,
                    Look {
                        matches,
                        ..Look::default()
                    },
                )
            };
            return Ok(groups.into_iter().map(part).collect());
        }
        let cluster = search.kops.as_ref().map_or("", |scope| &scope.cluster);
        let reason = format!(
            "the kops cluster {cluster} has no control-plane volume in the zone {}",
            search.node.zone
        );
        patience.wait(look.blocked.unwrap_or_else(|| {
            Wait::new(Exit::NoMatch, reason, "Check the volumes' tags and zones")
        }))?;
        look = search.look(cloud)?;
    }
}

/// Etcd clusters that share a volume are claimed together, so that none gets two.
fn group(volumes: impl Iterator<Item = BTreeSet<String>>) -> Vec<BTreeSet<String>> {
    let mut groups: Vec<BTreeSet<String>> = Vec::new();
    for names in volumes {
        let overlapping = groups
            .extract_if(.., |group| !group.is_disjoint(&names))
            .flatten();
        let merged = overlapping.chain(names.iter().cloned()).collect();
        groups.push(merged);
    }
    groups.sort_by_key(|names| names.iter().map(|name| rank(name)).min());
    groups
}

/// Orders etcd clusters: `main` first, then by name.
pub fn rank(etcd_cluster: &str) -> (bool, String) {
    (etcd_cluster != "main", etcd_cluster.to_owned())
}

/// By the volume's name where the cloud has names, as etcd-manager does.
pub fn mount_point(volume: &Volume, root: Option<&Path>) -> PathBuf {
    let is_one_component = |name: &&String| !name.is_empty() && !name.contains(['/', '\0']);
    let name = volume
        .name
        .as_ref()
        .filter(is_one_component)
        .unwrap_or(&volume.id);
    let parent = if files::under(root, Path::new("/mnt/disks")).is_dir() {
        "/mnt/disks"
    } else {
        "/mnt"
    };
    Path::new(parent).join(format!("master-{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_member_must_be_among_its_peers() {
        assert_eq!(
            EtcdMember::parse("main", "b/a,b,c").unwrap().peers,
            ["a", "b", "c"]
        );
        for value in ["", "a", "/", "d/a,b", "a/a/b", "a/a,,b"] {
            assert_eq!(EtcdMember::parse("main", value), None, "{value}");
        }
    }

    #[test]
    fn clusters_that_share_a_volume_are_one_claim() {
        let set = |names: &[&str]| {
            names
                .iter()
                .map(|name| (*name).to_owned())
                .collect::<BTreeSet<_>>()
        };
        let volumes = [
            set(&["cilium"]),
            set(&["events"]),
            set(&["main"]),
            set(&["events", "main"]),
        ];
        assert_eq!(
            group(volumes.into_iter()),
            [set(&["events", "main"]), set(&["cilium"])]
        );
    }
}
