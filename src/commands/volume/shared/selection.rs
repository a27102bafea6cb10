//! What a selector means to a command that need not run on the node.

use crate::acquire::search::Search;
use crate::cloud::{Cloud, Snapshot, TagFilter, Volume};
use crate::config::{VolumeSpec, fingerprints};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::{MoveStage, STAGE_TAG, put_back};

/// A selector with this node's tags filled in, and what it matches in all zones.
pub(crate) struct Selection<'a> {
    pub spec: &'a VolumeSpec,
    pub tags: Vec<TagFilter>,
    pub matches: Vec<Volume>,
    /// The selector, for messages.
    pub wanted: String,
}

impl<'a> Selection<'a> {
    pub(crate) fn of(cloud: Cloud<'_>, spec: &'a VolumeSpec) -> Result<Self> {
        let mut search = Search::in_zone(&spec.selector, None);
        let matches = search.run(cloud)?;
        if let Some(wait) = matches.blocked {
            return Err(wait.into_error());
        }
        Ok(Self {
            spec,
            wanted: search.wanted().to_owned(),
            tags: search.tags,
            matches: matches.volumes,
        })
    }

    /// Stands for the selector in tags. The order of its parts does not matter.
    pub(crate) fn key(&self) -> String {
        fingerprints::selection(&self.tags, self.spec.selector.id.as_ref())
    }

    /// Whether the snapshot is of this selector's volume, or of one that it has replaced.
    pub(crate) fn owns(&self, snapshot: &Snapshot) -> bool {
        let selector = &self.spec.selector;
        if selector.kops {
            return self
                .matches
                .iter()
                .any(|volume| volume.id == snapshot.volume_id);
        }
        selector
            .id
            .as_ref()
            .is_none_or(|id| *id == snapshot.volume_id)
            && TagFilter::all_match(&self.tags, &snapshot.tags)
    }

    pub(crate) fn several_match(&self) -> Error {
        let ids: Vec<_> = self
            .matches
            .iter()
            .take(8)
            .map(|volume| volume.id.as_str())
            .collect();
        let what = format!(
            "{} volumes match {}, such as {}",
            self.matches.len(),
            self.wanted,
            ids.join(", ")
        );
        Error::new(Exit::Ambiguous, what).fix("Narrow the selector, or give --id")
    }
}

/// Finds a volume for tags that none has.
type Fallback = fn(Cloud<'_>, &[TagFilter]) -> Result<Option<VolumeId>>;

/// The one volume that a table of the config stands for.
pub(crate) fn id_of(cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<VolumeId> {
    only_match(cloud, spec, |_, _| Ok(None))
}

/// As [`id_of`], but a move that was cut short is found again.
pub(crate) fn id_to_move(cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<VolumeId> {
    only_match(cloud, spec, source_of_latest_move)
}

fn only_match(cloud: Cloud<'_>, spec: &VolumeSpec, fallback: Fallback) -> Result<VolumeId> {
    if let Some(id) = &spec.selector.id {
        return Ok(id.clone());
    }
    if spec.selector.takes_any() {
        return Err(
            Error::usage("with pool or kops, a name does not say which member is meant")
                .fix("Give its ID"),
        );
    }
    let selection = Selection::of(cloud, spec)?;
    let found = match selection.matches.as_slice() {
        [] => fallback(cloud, &selection.tags)?,
        [volume] => Some(volume.id.clone()),
        _ => return Err(selection.several_match().fix("Give the ID of one")),
    };
    found.ok_or_else(|| {
        Error::new(
            Exit::NoMatch,
            format!("no volume matches {}", selection.wanted),
        )
        .fix("Check the tags and --region")
    })
}

/// While a move is unfinished, its source has the tags aside. So have the sources of earlier moves.
fn source_of_latest_move(cloud: Cloud<'_>, tags: &[TagFilter]) -> Result<Option<VolumeId>> {
    let mut sources = cloud.list(&[TagFilter::any_value(STAGE_TAG)])?;
    sources.retain(|volume| {
        let stage = MoveStage::of(&volume.tags);
        matches!(stage, Some(MoveStage::Started | MoveStage::To(_)))
            && !volume.is_gone()
            && TagFilter::all_match(tags, &put_back(&volume.tags))
    });
    let latest = sources.into_iter().max_by_key(|volume| volume.created);
    Ok(latest.map(|volume| volume.id))
}
