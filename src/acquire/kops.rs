//! kops' tags and mount points.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::cloud::{Profile, TagFilter, Tags, Volume};
use crate::config::VolumeSpec;
use crate::disk::{Plan, Site};
use crate::error::{Error, Exit, Result};
use crate::files;
use crate::order::Order;
use crate::order::gather;
use crate::state::record::Record;

const OLD_CLUSTER_TAG: &str = "KubernetesCluster";
const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster/";
pub const ROLE_TAGS: [&str; 2] = ["k8s.io/role/control-plane", "k8s.io/role/master"];
const MASTER_ID_TAG: &str = "k8s.io/master/id";
const ETCD_TAG_PREFIX: &str = "k8s.io/etcd/";

/// What is known of a node that takes kops' volumes.
#[derive(Clone, Debug)]
pub struct KopsNode {
    pub cluster: String,
    pub private_ip: Option<String>,
    /// The etcd clusters for which it takes a volume.
    pub etcd_clusters: Vec<String>,
}

impl KopsNode {
    pub fn from_record(record: &Record) -> Option<Self> {
        Some(Self {
            cluster: record.kops_cluster.clone()?,
            private_ip: record.private_ip.clone(),
            etcd_clusters: record.all_etcd_clusters.clone(),
        })
    }

    pub fn add_to(&self, record: &mut Record) {
        record.kops_cluster = Some(self.cluster.clone());
        record.private_ip.clone_from(&self.private_ip);
        record.all_etcd_clusters.clone_from(&self.etcd_clusters);
    }
}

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

/// A volume's place in one etcd cluster.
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
    /// An error says which tag does not parse.
    pub fn parse(tags: &Tags) -> Result<Self, String> {
        let mut membership = Self::default();
        if let Some(id) = tags.get(MASTER_ID_TAG) {
            let number = id
                .trim()
                .parse()
                .map_err(|_| format!("its tag {MASTER_ID_TAG} is \"{id}\", not a number"))?;
            membership.master_id = Some(number);
        }
        for (key, value) in tags {
            let Some(cluster) = key.strip_prefix(ETCD_TAG_PREFIX) else {
                continue;
            };
            let member = EtcdMember::parse(cluster, value)
                .ok_or_else(|| format!("its tag {key} is \"{value}\", not of the form a/a,b,c"))?;
            membership.etcd.push(member);
        }
        Ok(membership)
    }

    /// The etcd clusters that the volume serves. A volume that serves none has the one name "".
    pub fn etcd_clusters(&self) -> BTreeSet<String> {
        if self.etcd.is_empty() {
            return gather([String::new()]);
        }
        gather(self.etcd.iter().map(|member| member.cluster.clone()))
    }
}

impl EtcdMember {
    fn parse(cluster: &str, value: &str) -> Option<Self> {
        let (member, list) = value.split_once('/')?;
        let peers: Vec<_> = list.split(',').map(|peer| peer.trim().to_owned()).collect();
        let member = member.trim().to_owned();
        if cluster.is_empty()
            || list.contains('/')
            || !peers.contains(&member)
            || peers.contains(&String::new())
        {
            return None;
        }
        Some(Self {
            cluster: cluster.into(),
            member,
            peers,
        })
    }
}

/// The cluster that the cloud's settings name, or else the one that `tags` name.
pub fn cluster(profile: &Profile, tags: &Tags) -> Result<Option<String>> {
    match &profile.cluster_name {
        Some(name) => Ok(Some(name.clone())),
        None => cluster_of(tags),
    }
}

/// Whether only one cluster's volumes have the tag.
pub fn names_cluster(tag: &TagFilter) -> bool {
    tag.key.starts_with(CLUSTER_TAG_PREFIX) || (tag.key == OLD_CLUSTER_TAG && tag.value.is_some())
}

/// The cluster that an instance's tags name.
pub fn cluster_of(tags: &Tags) -> Result<Option<String>> {
    let current = tags
        .keys()
        .filter_map(|key| key.strip_prefix(CLUSTER_TAG_PREFIX));
    let names: BTreeSet<_> = gather(current.chain(tags.get(OLD_CLUSTER_TAG).map(String::as_str)));
    if names.len() > 1 {
        let what = format!(
            "this instance is tagged for several clusters: {}",
            Vec::from_iter(names).join(", ")
        );
        return Err(Error::new(Exit::Ambiguous, what).fix("Remove all but one of those tags"));
    }
    Ok(names.first().map(|name| (*name).to_owned()))
}

/// Etcd clusters that share a volume are claimed together, so that none gets two.
pub fn group(volumes: Vec<BTreeSet<String>>) -> Vec<BTreeSet<String>> {
    let mut groups: Vec<BTreeSet<String>> = Vec::new();
    for names in volumes {
        let overlapping = groups
            .extract_if(.., |group| !group.is_disjoint(&names))
            .flatten();
        let merged = gather(overlapping.chain(names.iter().cloned()));
        groups.push(merged);
    }
    groups.order_by_key(|names| names.iter().map(|name| rank(name)).min());
    groups
}

/// A group of etcd clusters goes by the name of its first.
pub fn name_of_group(group: &BTreeSet<String>) -> String {
    group
        .iter()
        .min_by_key(|name| rank(name))
        .cloned()
        .unwrap_or_default()
}

/// Orders etcd clusters: `main` first, then by name.
pub fn rank(etcd_cluster: &str) -> (bool, String) {
    (etcd_cluster != "main", etcd_cluster.to_owned())
}

/// The spec's plan for `volume`. With `--kops`, the volume decides the mount point.
pub fn plan_for(spec: &VolumeSpec, volume: Option<&Volume>, site: Site<'_>) -> Plan {
    let mut plan = spec.disk.clone();
    if spec.selector.kops
        && let Some(volume) = volume
    {
        plan.mount = Some(mount_point(volume, site.root));
    }
    plan
}

/// Goes by the volume's name where the cloud has names, as etcd-manager does.
pub fn mount_point(volume: &Volume, root: Option<&Path>) -> PathBuf {
    let name = match &volume.name {
        Some(name) if !name.is_empty() && !name.contains(['/', '\0']) => name,
        _ => volume.id.as_str(),
    };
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
            group(volumes.into()),
            [set(&["events", "main"]), set(&["cilium"])]
        );
    }
}
