//! Asking the cloud which volumes a selector matches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::before_create::is_current;
use super::kops;
use super::race::{Loser, Race};
use super::refusals::refuse_superseded;
use crate::cloud::{Among, Cloud, Node, Page, TagFilter, Tags, Volume};
use crate::config::Selector;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::order::gather;
use crate::sets::Subject;
use crate::state::record::LastMount;
use crate::state::tags;
use crate::wait::Wait;

/// What one search showed.
#[derive(Clone, Debug)]
pub struct Matches {
    pub volumes: Vec<Volume>,
    /// Leftovers of a race to create. They are not among `volumes`.
    pub losers: Vec<Loser>,
    /// `volumes` are only some free members of a large pool.
    pub is_partial: bool,
    /// Set while the selector cannot be worked out yet.
    pub blocked: Option<Wait>,
}

impl Matches {
    pub fn complete(volumes: Vec<Volume>) -> Self {
        Self {
            volumes,
            losers: Vec::new(),
            is_partial: false,
            blocked: None,
        }
    }

    pub fn find(&self, id: &VolumeId) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.id == *id)
    }
}

/// A selector as a question to the cloud, which can be asked again and again.
#[derive(Clone)]
pub struct Search<'a> {
    selector: &'a Selector,
    /// `None` for a command that searches from outside any instance.
    instance: Option<String>,
    /// `None` if any zone will do.
    zone: Option<String>,
    /// The selector's tags, with this instance's values filled in once they are known.
    pub tags: Vec<TagFilter>,
    pub kops: Option<kops::Scope>,
    pub last_mount: LastMount,
    /// Narrows a pool to the member that has this node's data.
    pub only: Option<VolumeId>,
    /// When the latest search began. A slow reply is older than it looks.
    pub(super) asked_at: Option<Instant>,
    /// For messages. It is looked up only once a search has found nothing.
    pub(super) region: Option<String>,
    pub(super) may_have_unseen_heir: bool,
    needs_instance_tags: bool,
    /// The pool spans pages, and nothing of it was attached here.
    is_large_pool: bool,
    wanted: String,
    /// For each attached volume that was seen, whether it is some instance's root disk.
    root_disks: BTreeMap<VolumeId, bool>,
    warned_of: BTreeSet<VolumeId>,
}

impl<'a> Search<'a> {
    /// For the volumes that `node` can use.
    pub fn for_node(cloud: Cloud<'_>, selector: &'a Selector, node: &Node) -> Self {
        let ignores_zones = selector.any_zone || cloud.profile().ignores_zones;
        let zone = if ignores_zones {
            None
        } else {
            Some(node.zone.clone())
        };
        Self {
            instance: Some(node.id.clone()),
            may_have_unseen_heir: cloud.profile().lists_can_miss_zones,
            ..Self::in_zone(selector, zone)
        }
    }

    /// For a zone that the user named, which holds even where the cloud ignores zones.
    pub fn in_zone(selector: &'a Selector, zone: Option<String>) -> Self {
        Self {
            selector,
            instance: None,
            zone,
            tags: selector.tags.clone(),
            kops: None,
            last_mount: LastMount::None,
            only: None,
            asked_at: None,
            region: None,
            may_have_unseen_heir: false,
            needs_instance_tags: selector.kops || !selector.node_tags.is_empty(),
            is_large_pool: false,
            wanted: selector.to_string(),
            root_disks: BTreeMap::new(),
            warned_of: BTreeSet::new(),
        }
    }

    /// What a selector matches in all zones, for a command that need not run on the node.
    pub(crate) fn everywhere(
        cloud: Cloud<'_>,
        selector: &'a Selector,
    ) -> Result<(Subject, Vec<Volume>)> {
        super::refuse_if_unasked(cloud, selector)?;
        let mut search = Self::in_zone(selector, None);
        let matches = search.run(cloud)?;
        if let Some(wait) = matches.blocked {
            return Err(wait.into_error());
        }
        let mut subject = search.subject();
        // The selector may give a name, and snapshots know only the ID.
        if let (Some(_), [volume]) = (&selector.id, &matches.volumes[..]) {
            subject.volumes = vec![volume.id.clone()];
        }
        Ok((subject, matches.volumes))
    }

    pub(crate) fn subject(&self) -> Subject {
        Subject::new(self.tags.clone(), self.selector.id.clone(), &self.wanted)
    }

    /// The selector, for messages.
    pub fn wanted(&self) -> &str {
        &self.wanted
    }

    /// `None` if any zone will do.
    pub fn zone(&self) -> Option<&str> {
        self.zone.as_deref()
    }

    pub(super) fn is_for_a_node(&self) -> bool {
        self.instance.is_some()
    }

    pub fn is_in_zone(&self, volume: &Volume) -> bool {
        self.zone().is_none_or(|zone| zone == volume.zone)
    }

    /// Whether the description shows an attachment to this instance, in any state.
    pub fn is_here(&self, volume: &Volume) -> bool {
        self.instance
            .as_ref()
            .is_some_and(|instance| volume.attachment_to(instance).is_some())
    }

    pub(super) fn has_seen_as_root_disk(&self, volume: &Volume) -> bool {
        self.root_disks.get(&volume.id) == Some(&true)
    }

    pub fn race(&self) -> Race<'_> {
        Race {
            tags: &self.tags,
            is_pool: self.selector.pool,
        }
    }

    pub fn run(&mut self, cloud: Cloud<'_>) -> Result<Matches> {
        self.run_including(cloud, None)
    }

    /// A search by tag lags behind one by ID, so a volume that was just `created` is asked for by its ID.
    pub fn run_including(
        &mut self,
        cloud: Cloud<'_>,
        created: Option<&VolumeId>,
    ) -> Result<Matches> {
        if self.needs_instance_tags
            && let Some(wait) = self.fill_in_instance_tags(cloud)?
        {
            return Ok(Matches {
                blocked: Some(wait),
                ..Matches::complete(Vec::new())
            });
        }
        self.asked_at = Some(cloud.now());
        let mut matches = match self.shortcut_for_pool(cloud)? {
            Some(matches) => matches,
            None => Matches::complete(self.list(cloud)?),
        };
        if let Some(id) = created
            && matches.find(id).is_none()
            && let Some(volume) = cloud.describe(id)?
        {
            self.refuse_untagged(&volume)?;
            matches.volumes.push(volume);
        }
        for volume in std::mem::take(&mut matches.volumes) {
            if !volume.is_gone()
                && self.only.as_ref().is_none_or(|only| *only == volume.id)
                && self.is_in_kops_scope(&volume)
                && !self.is_root_disk(cloud, &volume)?
            {
                matches.volumes.push(volume);
            }
        }
        self.take_out_outvoted(&mut matches, tags::is_void);
        self.take_out_losers(&mut matches, created);
        self.take_out_outvoted(&mut matches, tags::is_unused);
        if matches.volumes.is_empty() && self.region.is_none() {
            self.region = cloud
                .try_once(|provider, deadline| provider.account()?.region(deadline))
                .flatten();
        }
        Ok(matches)
    }

    /// A token can lead back to a volume whose tags were taken away. That one may hold the data.
    pub fn refuse_untagged(&self, created: &Volume) -> Result<()> {
        if created.is_gone() || TagFilter::all_match(&self.tags, &created.tags) {
            return Ok(());
        }
        refuse_superseded(created)?;
        let what = format!(
            "{} was created for this selector and still exists, but no longer has its tags",
            created.id
        );
        Err(Error::new(Exit::Refused, what)
            .fix("Tag it again, or delete it to start with an empty volume"))
    }

    /// Returns what to wait for if a tag is missing, since that must never widen the selector.
    fn fill_in_instance_tags(&mut self, cloud: Cloud<'_>) -> Result<Option<Wait>> {
        let keys = &self.selector.node_tags;
        let limits = cloud.profile().tag_limits;
        if self.selector.kops
            && limits
                .check(&kops::ROLE_TAGS.map(TagFilter::any_value))
                .is_err()
        {
            return Err(
                Error::usage("--kops does not know kops's labels in this cloud")
                    .fix("Select the volume with --tag"),
            );
        }
        let instance_tags =
            cloud.call(|provider, deadline| provider.metadata()?.node_tags(keys, deadline))?;
        if let Some(key) = keys.iter().find(|key| !instance_tags.contains_key(*key)) {
            return Ok(Some(self.missing_tag(key)));
        }

        let mut terms = Vec::from_iter(self.selector.id.as_ref().map(VolumeId::to_string));
        if self.selector.kops {
            let Some(cluster) = kops::cluster(cloud.profile(), &instance_tags)? else {
                return Ok(Some(
                    self.missing_tag("KubernetesCluster or kubernetes.io/cluster/NAME"),
                ));
            };
            terms.push(format!("the kops cluster {cluster}"));
            self.kops = Some(kops::Scope {
                cluster,
                etcd_clusters: None,
            });
        }
        self.tags.extend(
            keys.iter()
                .map(|key| TagFilter::equals(key, &instance_tags[key])),
        );
        terms.extend(self.tags.iter().map(TagFilter::to_string));
        self.wanted = terms.join(" and ");
        self.needs_instance_tags = false;
        Ok(None)
    }

    fn missing_tag(&self, key: &str) -> Wait {
        let reason = match &self.instance {
            Some(instance) => format!("this instance ({instance}) has no tag {key}"),
            None => format!("this instance has no tag {key}"),
        };
        Wait::new(
            Exit::NoMatch,
            reason,
            "Tag the instance; keys are case-sensitive",
        )
    }

    fn list(&self, cloud: Cloud<'_>) -> Result<Vec<Volume>> {
        if let Some(id) = &self.selector.id {
            let mut volumes = if (cloud.profile().is_name)(id.as_str()) {
                cloud.call(|provider, deadline| provider.volumes()?.named(id, deadline))?
            } else {
                Vec::from_iter(cloud.describe(id)?)
            };
            volumes.retain(|volume| TagFilter::all_match(&self.tags, &volume.tags));
            return Ok(volumes);
        }
        let Some(scope) = &self.kops else {
            return self.list_by(cloud, &self.tags);
        };
        let mut volumes = BTreeMap::new();
        for cluster_tag in scope.cluster_tags() {
            let tags = [self.tags.as_slice(), &[cluster_tag]].concat();
            for volume in self.list_by(cloud, &tags)? {
                volumes.insert(volume.id.clone(), volume);
            }
        }
        Ok(volumes.into_values().collect())
    }

    /// A dead zone does not keep a node or a backup from a volume elsewhere, unless that one is new and may yet
    /// have to give way to a volume there. Whatever leads to a create takes a whole list.
    fn list_by(&self, cloud: Cloud<'_>, tags: &[TagFilter]) -> Result<Vec<Volume>> {
        let is_enough = |volume: &Volume| {
            self.is_in_zone(volume)
                && is_current(volume)
                && !tags::is_unused(&volume.tags)
                && (self.selector.pool || !tags::is_pending(&volume.tags))
        };
        Ok(cloud.call(|provider, deadline| {
            provider
                .volumes()?
                .list_in_reach(tags, &is_enough, deadline)
        })?)
    }

    /// A fleet that paged through a large pool on every try would starve itself of calls. While nothing
    /// is attached here, some free volumes are enough. `None` if the whole list is needed.
    fn shortcut_for_pool(&mut self, cloud: Cloud<'_>) -> Result<Option<Matches>> {
        let (Some(instance), Some(zone)) = (&self.instance, &self.zone) else {
            return Ok(None);
        };
        if !self.selector.pool || self.selector.kops || self.only.is_some() {
            return Ok(None);
        }
        if cloud.profile().lists_can_miss_zones {
            return Ok(None);
        }
        if !self.is_large_pool {
            let all = self.first_page(cloud, Among::All)?;
            if all.is_complete {
                return Ok(Some(Matches::complete(all.volumes)));
            }
            let here = self.first_page(cloud, Among::AttachedTo(instance))?;
            if !here.is_complete || !here.volumes.is_empty() {
                return Ok(None);
            }
        }
        let mut free = self.first_page(cloud, Among::FreeIn(zone))?.volumes;
        self.is_large_pool = true;
        free.retain(|volume| !volume.multi_attach);
        if free.is_empty() {
            return Ok(None);
        }
        Ok(Some(Matches {
            is_partial: true,
            ..Matches::complete(free)
        }))
    }

    fn first_page(&self, cloud: Cloud<'_>, among: Among<'_>) -> Result<Page> {
        Ok(cloud.call(|provider, deadline| {
            provider.volumes()?.first_page(&self.tags, among, deadline)
        })?)
    }

    fn is_in_kops_scope(&mut self, volume: &Volume) -> bool {
        let Some(scope) = &self.kops else { return true };
        scope.covers(volume).unwrap_or_else(|why| {
            self.warn_once(&volume.id, &format!("skipping {}: {why}", volume.id));
            false
        })
    }

    /// A root disk that was asked for by its ID is an error.
    fn is_root_disk(&mut self, cloud: Cloud<'_>, volume: &Volume) -> Result<bool> {
        let is_root = match self.root_disks.get(&volume.id) {
            Some(known) => *known,
            None if volume.attachments.is_empty() => return Ok(false),
            None => cloud.is_root_disk(volume)?,
        };
        // An instance that is still being made cannot say so yet.
        if is_root || !volume.may_be_root_disk {
            self.root_disks.insert(volume.id.clone(), is_root);
        }
        if is_root && self.selector.id.is_some() {
            let what = format!(
                "{} is the root disk of {}",
                volume.id,
                volume.holders().join(", ")
            );
            return Err(Error::new(Exit::Refused, what).fix("Give the ID of a data volume"));
        }
        Ok(is_root)
    }

    /// A restore that has lost may have been killed before it could take its volume's tags back.
    fn take_out_outvoted(&self, matches: &mut Matches, has_lost: fn(&Tags) -> bool) {
        let is_out = |volume: &Volume| has_lost(&volume.tags) && !self.is_here(volume);
        if !self.selector.takes_any() && !matches.volumes.iter().all(is_out) {
            matches.volumes.retain(|volume| !is_out(volume));
        }
    }

    pub(super) fn take_out_losers(&mut self, matches: &mut Matches, created: Option<&VolumeId>) {
        matches.losers = self.race().losers(&matches.volumes, created);
        // What this node has mounted holds its data, whatever the tags say.
        matches
            .losers
            .retain(|loser| !self.last_mount.is(&loser.volume.id));
        for Loser { volume, winner } in &matches.losers {
            let warning = format!(
                "ignoring {}, which lost a race to {winner} and is not marked as ever used",
                volume.id
            );
            self.warn_once(&volume.id, &warning);
        }
        let lost: BTreeSet<_> = gather(matches.losers.iter().map(|loser| &loser.volume.id));
        matches.volumes.retain(|volume| !lost.contains(&volume.id));
    }

    fn warn_once(&mut self, volume: &VolumeId, warning: &str) {
        if self.warned_of.insert(volume.clone()) {
            log::warn!("{warning}");
        }
    }
}
