//! What a selector means to a command that need not run on the node.

use crate::acquire::search::Search;
use crate::cloud::{Cloud, Snapshot, TagFilter, Volume};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::text::fingerprint;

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
        let mut terms: Vec<String> = self.tags.iter().map(TagFilter::to_string).collect();
        terms.extend(self.spec.selector.id.iter().map(ToString::to_string));
        terms.sort_unstable();
        terms.dedup();
        fingerprint(&Vec::from_iter(terms.iter().map(String::as_str)))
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
