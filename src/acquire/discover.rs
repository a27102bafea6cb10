//! The first question to the cloud, and what to go by if no answer comes.

use std::collections::BTreeSet;
use std::time::Duration;

use super::kops::{self, KopsNode, Membership, Scope};
use super::refusals::refuse_superseded;
use super::remembered::{self, Remembered};
use super::search::{Matches, Search};
use super::standby;
use crate::cloud::{Cloud, Node, Volume};
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::error::{Error, Exit, Result};
use crate::order::gather;
use crate::state::record::RecordKey;
use crate::wait::{Polling, Wait};

/// One volume to be had, and the way to it.
pub(crate) enum Target<'a> {
    /// The cloud answered, and the volume is to be chosen among its matches.
    FromCloud(Box<Candidates<'a>>),
    /// The cloud is out of reach, but what was last mounted is still attached.
    FromRecord(Box<Remembered>),
    /// `--no-attach`: something else attaches the volume.
    External,
}

impl Target<'_> {
    pub(crate) fn etcd_cluster(&self) -> Option<&str> {
        match self {
            Self::FromCloud(candidates) => candidates.key.etcd_cluster.as_deref(),
            Self::FromRecord(remembered) => remembered.record.etcd_cluster.as_deref(),
            Self::External => None,
        }
    }
}

/// The cloud's first answer for one volume, and the search that can ask again.
#[derive(Clone)]
pub(crate) struct Candidates<'a> {
    pub node: Node,
    pub key: RecordKey,
    pub kops: Option<KopsNode>,
    pub search: Search<'a>,
    pub matches: Matches,
}

/// Why the caller asks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To bring the volumes up, which is worth a wait and needs all of them.
    BringUp,
    /// To see how things stand.
    Inspect,
}

/// The selector's targets. There is one, except with `--kops`, which has one for each etcd cluster.
pub(crate) fn discover<'a>(
    context: &Context,
    cloud: Cloud<'_>,
    spec: &'a VolumeSpec,
    purpose: Purpose,
) -> Result<Vec<Target<'a>>> {
    if purpose == Purpose::BringUp {
        standby::await_return(super::cloud_for(cloud, spec))?;
    }
    if spec.selector.no_attach {
        return Ok(vec![Target::External]);
    }
    let grace = remembered::with_grace(cloud);
    let mut discovery = Discovery {
        context,
        cloud,
        grace,
        spec,
        purpose,
        fallback: Vec::new(),
    };
    let answer = match discovery.ask() {
        Ok(answer) => answer,
        Err(error) => return discovery.fall_back(error),
    };
    let all = if spec.selector.kops {
        discovery.split_by_etcd_cluster(answer)?
    } else {
        vec![answer]
    };
    Ok(all
        .into_iter()
        .map(|candidates| Target::FromCloud(Box::new(candidates)))
        .collect())
}

/// One call of [`discover`], under way.
struct Discovery<'c, 'a> {
    context: &'c Context,
    cloud: Cloud<'c>,
    /// The same cloud, with only a moment for all of the first calls together.
    grace: Cloud<'c>,
    spec: &'a VolumeSpec,
    purpose: Purpose,
    /// What to go by if the cloud does not answer.
    fallback: Vec<Remembered>,
}

impl<'c, 'a> Discovery<'c, 'a> {
    fn ask(&mut self) -> Result<Candidates<'a>> {
        self.recall(None);
        let node = self.cloud_or_grace().node()?;
        if self.cloud.profile().renames_instances {
            self.context.ledger.follow_rename(&node.id);
        }
        if self
            .fallback
            .first()
            .is_none_or(|one| one.record.instance != node.id)
        {
            self.recall(Some(&node.id));
        }
        self.require_publication(node.private_ip.as_deref());
        let key = RecordKey::new(&node.id, &self.spec.selector, None);
        let mut search = Search::for_node(self.cloud, &self.spec.selector, &node);
        search.last_mount = self.context.ledger.last_mount_for(&key, self.spec);
        let matches = search.run(self.cloud_or_grace())?;
        if self.purpose == Purpose::BringUp {
            self.note_replacements(&matches);
        }
        Ok(Candidates {
            node,
            key,
            kops: None,
            search,
            matches,
        })
    }

    fn recall(&mut self, instance: Option<&str>) {
        self.fallback = remembered::remembered(self.context, self.spec, instance);
        // Half of a kops node's volumes are not enough to boot by.
        let is_fit = remembered::is_complete(&self.fallback)
            && !self.fallback.iter().any(|one| one.record.is_replaced);
        if self.purpose == Purpose::BringUp && !is_fit {
            self.fallback.clear();
        }
        self.require_publication(None);
    }

    /// An abandoned volume can stay attached, and a later boot without the cloud would mount it.
    fn note_replacements(&self, matches: &Matches) {
        for Remembered { record, .. } in &self.fallback {
            let id = &record.volume;
            let listed = matches.volumes.iter().find(|volume| volume.id == *id);
            let current = listed
                .cloned()
                .or_else(|| self.grace.describe(id).ok().flatten());
            if current.is_some_and(|volume| refuse_superseded(&volume).is_err()) {
                let mut replaced = record.clone();
                replaced.is_replaced = true;
                self.context.ledger.save(&replaced);
            }
        }
    }

    /// Nothing is published from the record alone, so a node that has yet to publish needs the cloud.
    fn require_publication(&mut self, private_ip: Option<&str>) {
        let mut records = self.fallback.iter().map(|one| &one.record);
        if self.purpose == Purpose::BringUp
            && !records.all(|record| record.is_published(self.spec, private_ip))
        {
            self.fallback.clear();
        }
    }

    /// A node that has a fallback gives the cloud only a moment.
    fn cloud_or_grace(&self) -> Cloud<'c> {
        if self.fallback.is_empty() {
            self.cloud
        } else {
            self.grace
        }
    }

    fn fall_back(self, error: Error) -> Result<Vec<Target<'a>>> {
        if self.fallback.is_empty() || !matches!(error.exit, Exit::Cloud | Exit::Usage) {
            return Err(error);
        }
        let volumes: Vec<_> = self
            .fallback
            .iter()
            .map(|one| one.record.volume.as_str())
            .collect();
        log::warn!(
            "no usable answer from the cloud, so going by this node's record of {}: {error}",
            volumes.join(", ")
        );
        Ok(self
            .fallback
            .into_iter()
            .map(|one| Target::FromRecord(Box::new(one)))
            .collect())
    }

    /// Gives each etcd cluster a search of its own, those that this node mounted before included.
    fn split_by_etcd_cluster(&self, mut all: Candidates<'a>) -> Result<Vec<Candidates<'a>>> {
        let cluster = self.await_kops_volumes(&mut all)?;
        let mut served = served_in_zone(&all);
        let records = self.context.ledger.records(Some(&all.key.instance));
        for record in records.for_selector(all.key.selector.clone()) {
            served.extend(record.etcd_cluster.clone().map(|name| gather([name])));
        }
        let groups = kops::group(served);
        warn_of_distant_clusters(&all.matches.volumes, &groups);
        let kops = KopsNode {
            cluster: cluster.clone(),
            private_ip: all.node.private_ip.clone(),
            etcd_clusters: groups.iter().map(kops::name_of_group).collect(),
        };
        let mut split = Vec::new();
        for group in groups {
            let key = RecordKey::new(
                &all.node.id,
                &self.spec.selector,
                Some(kops::name_of_group(&group)),
            );
            let scope = Scope {
                cluster: cluster.clone(),
                etcd_clusters: Some(group),
            };
            let covered = all
                .matches
                .volumes
                .iter()
                .filter(|volume| scope.covers(volume) == Ok(true));
            let matches = Matches::complete(covered.cloned().collect());
            let mut search = all.search.clone();
            search.kops = Some(scope);
            search.last_mount = self.context.ledger.last_mount(&key);
            split.push(Candidates {
                node: all.node.clone(),
                key,
                kops: Some(kops.clone()),
                search,
                matches,
            });
        }
        Ok(split)
    }

    /// Waits until the kops cluster has volumes in this zone, and returns the cluster's name.
    fn await_kops_volumes(&self, all: &mut Candidates<'a>) -> Result<String> {
        let cloud = match self.purpose {
            Purpose::BringUp => self.cloud,
            Purpose::Inspect => self.cloud.within(Duration::ZERO),
        };
        let mut waiter = cloud.waiter(Polling::Claim);
        loop {
            let cluster = all
                .search
                .kops
                .as_ref()
                .map(|scope| scope.cluster.clone())
                .unwrap_or_default();
            if !served_in_zone(all).is_empty() {
                return Ok(cluster);
            }
            let reason = format!(
                "the kops cluster {cluster} has no control-plane volume in the zone {}",
                all.node.zone
            );
            let no_volume = Wait::new(Exit::NoMatch, reason, "Check the volumes' tags and zones");
            if self.purpose == Purpose::BringUp {
                standby::give_way(cloud)?;
            }
            waiter.wait(all.matches.blocked.take().unwrap_or(no_volume))?;
            all.matches = all.search.run(cloud)?;
        }
    }
}

/// For each matching volume in this node's zone, the etcd clusters that it serves.
fn served_in_zone(all: &Candidates<'_>) -> Vec<BTreeSet<String>> {
    let near = all
        .matches
        .volumes
        .iter()
        .filter(|volume| all.search.is_in_zone(volume));
    near.filter_map(served_by).collect()
}

fn served_by(volume: &Volume) -> Option<BTreeSet<String>> {
    Some(Membership::parse(&volume.tags).ok()?.etcd_clusters())
}

fn warn_of_distant_clusters(volumes: &[Volume], groups: &[BTreeSet<String>]) {
    let anywhere: BTreeSet<String> = gather(volumes.iter().filter_map(served_by).flatten());
    for name in anywhere {
        if !name.is_empty() && groups.iter().all(|group| !group.contains(&name)) {
            log::warn!(
                "the etcd cluster {name} has volumes only in other zones, so this node mounts none for it"
            );
        }
    }
}
