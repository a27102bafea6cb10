//! Asking the cloud which volumes a selector matches.

use std::collections::{BTreeMap, BTreeSet};

use super::{Rules, Wait, kops, race};
use crate::cloud::{Among, Cloud, Node, Page, TagFilter, Volume, VolumeState};
use crate::config::{Selector, VolumeSpec};
use crate::error::{Error, Exit, Result};

/// What one round of asking showed.
#[derive(Clone, Debug, Default)]
pub struct Look {
    pub matches: Vec<Volume>,
    /// Leftovers of a race to create, each with the ID of the volume that beat it.
    pub losers: Vec<(Volume, String)>,
    /// Only some free volumes of a large pool, which says nothing about its size.
    pub partial: bool,
    /// Set while the selector cannot be worked out yet.
    pub blocked: Option<Wait>,
}

#[derive(Clone)]
pub struct Search<'a> {
    pub node: Node,
    selector: &'a Selector,
    /// The selector's tags, with this instance's values filled in once they are known.
    pub tags: Vec<TagFilter>,
    pub kops: Option<kops::Scope>,
    /// The volume that this node last mounted for the selector, and the file that says so.
    pub recorded: Option<(String, String)>,
    any_zone: bool,
    /// It spans pages, and nothing of it was attached here.
    pool_is_large: bool,
    resolved: bool,
    wanted: String,
    root_disks: BTreeMap<String, bool>,
    warned_of: BTreeSet<String>,
}

impl<'a> Search<'a> {
    pub fn new(cloud: Cloud<'_>, node: Node, selector: &'a Selector) -> Self {
        Self {
            node,
            selector,
            tags: selector.tags.clone(),
            kops: None,
            recorded: None,
            any_zone: selector.any_zone || cloud.provider.ignores_zones(),
            resolved: selector.node_tags.is_empty() && !selector.kops,
            pool_is_large: false,
            wanted: selector.to_string(),
            root_disks: BTreeMap::new(),
            warned_of: BTreeSet::new(),
        }
    }

    pub fn rules(&self, spec: &VolumeSpec) -> Rules<'_> {
        Rules {
            wanted: &self.wanted,
            instance: &self.node.id,
            zone: self.zone(),
            takes_any: self.selector.takes_any(),
            create: spec.create,
            pool_size: spec.pool_size,
            recorded: self
                .recorded
                .as_ref()
                .map(|(id, file)| (id.as_str(), file.as_str())),
            ..Rules::default()
        }
    }

    /// For a zone that the user named, which holds even where the cloud ignores zones.
    pub fn insist_on_zone(&mut self) {
        self.any_zone = false;
    }

    /// `None` if any zone will do.
    pub fn zone(&self) -> Option<&str> {
        (!self.any_zone).then_some(&self.node.zone)
    }

    pub fn is_in_zone(&self, volume: &Volume) -> bool {
        self.zone().is_none_or(|zone| zone == volume.zone)
    }

    pub fn is_here(&self, volume: &Volume) -> bool {
        volume.attachment_to(&self.node.id).is_some()
    }

    pub fn look(&mut self, cloud: Cloud<'_>) -> Result<Look> {
        self.look_including(cloud, None)
    }

    /// A search by tag lags behind one by ID, so a volume that was just `created` is asked for by name.
    pub fn look_including(&mut self, cloud: Cloud<'_>, created: Option<&str>) -> Result<Look> {
        if let Some(wait) = self.resolve(cloud)? {
            return Ok(Look {
                blocked: Some(wait),
                ..Look::default()
            });
        }
        let (mut listed, partial) = match self.selector.pool && !self.selector.kops {
            true => self.list_pool(cloud)?,
            false => (self.list(cloud)?, false),
        };
        if let Some(id) = created.filter(|id| listed.iter().all(|volume| volume.id != *id)) {
            listed.extend(
                cloud
                    .call(|provider, deadline| provider.volume(id, deadline))?
                    .map(still_tagged(&self.tags))
                    .transpose()?,
            );
        }
        let mut matches = Vec::with_capacity(listed.len());
        for volume in listed {
            if volume.state != VolumeState::Gone && self.is_eligible(cloud, &volume)? {
                matches.push(volume);
            }
        }
        Ok(Look {
            partial,
            ..self.without_losers(matches, created)
        })
    }

    /// Fills in what comes from the instance's tags. A missing one never widens the selector.
    fn resolve(&mut self, cloud: Cloud<'_>) -> Result<Option<Wait>> {
        if self.resolved {
            return Ok(None);
        }
        let keys = &self.selector.node_tags;
        let node_tags = cloud.call(|provider, deadline| provider.node_tags(keys, deadline))?;
        let missing = |tag: &str| {
            let reason = format!("this instance ({}) has no tag {tag}", self.node.id);
            Ok(Some(Wait::new(
                Exit::NoMatch,
                reason,
                "Tag the instance; keys are case-sensitive",
            )))
        };
        if let Some(key) = keys.iter().find(|key| !node_tags.contains_key(*key)) {
            return missing(key);
        }
        if self.selector.kops {
            match cloud
                .provider
                .cluster_name()
                .map_or_else(|| kops::cluster_of(&node_tags), |name| Ok(Some(name)))?
            {
                Some(cluster) => {
                    self.kops = Some(kops::Scope {
                        cluster,
                        etcd_clusters: None,
                    })
                }
                None => return missing("KubernetesCluster or kubernetes.io/cluster/NAME"),
            }
        }
        self.tags.extend(
            keys.iter()
                .map(|key| TagFilter::equals(key, &node_tags[key])),
        );
        let id = self.selector.id.clone();
        let cluster = self
            .kops
            .iter()
            .map(|scope| format!("the kops cluster {}", scope.cluster));
        let terms: Vec<_> = id
            .into_iter()
            .chain(cluster)
            .chain(self.tags.iter().map(TagFilter::to_string))
            .collect();
        self.wanted = terms.join(" and ");
        self.resolved = true;
        Ok(None)
    }

    fn list(&self, cloud: Cloud<'_>) -> Result<Vec<Volume>> {
        if let Some(id) = &self.selector.id {
            let volume = cloud.call(|provider, deadline| provider.volume(id, deadline))?;
            return Ok(Vec::from_iter(
                volume.filter(|volume| TagFilter::all_match(&self.tags, &volume.tags)),
            ));
        }
        let Some(scope) = &self.kops else {
            return Ok(cloud.call(|provider, deadline| provider.volumes(&self.tags, deadline))?);
        };
        let mut volumes = BTreeMap::new();
        for cluster_tag in scope.cluster_tags() {
            let tags = [self.tags.as_slice(), &[cluster_tag]].concat();
            let found = cloud.call(|provider, deadline| provider.volumes(&tags, deadline))?;
            volumes.extend(found.into_iter().map(|volume| (volume.id.clone(), volume)));
        }
        Ok(volumes.into_values().collect())
    }

    /// A fleet that paged through a large pool on every try would starve itself of calls. While nothing
    /// is attached here, some free volumes are enough. Also says whether the list is only those.
    fn list_pool(&mut self, cloud: Cloud<'_>) -> Result<(Vec<Volume>, bool)> {
        let page = |among| {
            cloud.call(|provider, deadline| provider.first_page(&self.tags, among, deadline))
        };
        let Some(zone) = self.zone() else {
            return Ok((self.list(cloud)?, false));
        };
        if !self.pool_is_large {
            if let Page {
                volumes,
                complete: true,
            } = page(Among::All)?
            {
                return Ok((volumes, false));
            }
            let here = page(Among::AttachedTo(&self.node.id))?;
            if !here.complete || !here.volumes.is_empty() {
                return Ok((self.list(cloud)?, false));
            }
        }
        let mut free = page(Among::FreeIn(zone))?.volumes;
        self.pool_is_large = true;
        free.retain(|volume| !volume.multi_attach);
        Ok(if free.is_empty() {
            (self.list(cloud)?, false)
        } else {
            (free, true)
        })
    }

    fn is_eligible(&mut self, cloud: Cloud<'_>, volume: &Volume) -> Result<bool> {
        match self
            .kops
            .as_ref()
            .map_or(Ok(true), |scope| scope.covers(volume))
        {
            Ok(true) => {}
            Ok(false) => return Ok(false),
            Err(why) => {
                self.warn_once(&volume.id, &format!("skipping {}: {why}", volume.id));
                return Ok(false);
            }
        }
        let is_root = match self.root_disks.get(&volume.id) {
            Some(known) => *known,
            None if volume.attachments.is_empty() => return Ok(true),
            None => cloud.call(|provider, deadline| provider.is_root_disk(volume, deadline))?,
        };
        self.root_disks.insert(volume.id.clone(), is_root);
        if is_root && self.selector.id.is_some() {
            let what = format!(
                "{} is the root disk of {}",
                volume.id,
                volume.holders().join(", ")
            );
            return Err(Error::new(Exit::Refused, what).fix("Give the ID of a data volume"));
        }
        Ok(!is_root)
    }

    fn without_losers(&mut self, mut matches: Vec<Volume>, created: Option<&str>) -> Look {
        let may_lose = |volume: &&Volume| {
            self.recorded
                .as_ref()
                .is_none_or(|(id, _)| *id != volume.id)
        };
        // Comparing each volume with every other would take minutes in a large pool.
        let mut twins = BTreeMap::<_, Vec<_>>::new();
        for volume in &matches {
            twins
                .entry(race::mark(volume).map(|(_, purpose)| purpose))
                .or_default()
                .push(volume);
        }
        let beaten = |volume: &Volume| {
            let (tags, pool, purpose) = (&self.tags, self.selector.pool, race::mark(volume)?.1);
            let winner = match created == Some(&volume.id) {
                true => race::winner_over(volume, &matches, tags, pool, true),
                false => race::winner_over(
                    volume,
                    twins[&Some(purpose)].iter().copied(),
                    tags,
                    pool,
                    false,
                ),
            }?;
            Some((volume.clone(), winner.id.clone()))
        };
        let losers: Vec<_> = matches.iter().filter(may_lose).filter_map(beaten).collect();
        for (Volume { id, .. }, winner) in &losers {
            self.warn_once(
                id,
                &format!(
                    "ignoring {id}, which lost a race to {winner} and is not marked as ever used"
                ),
            );
        }
        let lost: BTreeSet<_> = losers.iter().map(|(loser, _)| &loser.id).collect();
        matches.retain(|volume| !lost.contains(&volume.id));
        Look {
            matches,
            losers,
            ..Look::default()
        }
    }

    fn warn_once(&mut self, volume: &str, warning: &str) {
        if self.warned_of.insert(volume.to_owned()) {
            log::warn!("{warning}");
        }
    }
}

/// A token can lead back to a volume whose tags were taken away; that one may hold the data.
pub(super) fn still_tagged(tags: &[TagFilter]) -> impl Fn(Volume) -> Result<Volume> {
    move |volume| {
        if volume.state == VolumeState::Gone || TagFilter::all_match(tags, &volume.tags) {
            return Ok(volume);
        }
        let what = format!(
            "{} was created for this selector and still exists, but no longer has its tags",
            volume.id
        );
        Err(Error::new(Exit::Refused, what)
            .fix("Tag it again, or delete it to start with an empty volume"))
    }
}
