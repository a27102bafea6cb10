//! What a selector means to a command that need not run on the node.

use crate::acquire::refuse_if_unasked;
use crate::acquire::search::Search;
use crate::cloud::{Cloud, DESCRIPTION_LAG, Volume};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::sets::Subject;
use crate::wait::{Polling, Wait};

/// A selector with this node's tags filled in, and what it matches in all zones.
pub(crate) struct Selection<'a> {
    pub spec: &'a VolumeSpec,
    pub subject: Subject,
    pub matches: Vec<Volume>,
}

impl<'a> Selection<'a> {
    pub(crate) fn of(cloud: Cloud<'_>, spec: &'a VolumeSpec) -> Result<Self> {
        let (mut subject, matches) = Search::everywhere(cloud, &spec.selector)?;
        // The tags say nothing of the cluster, so only the volumes themselves can tell whose a snapshot is.
        if spec.selector.kops {
            subject.tags.clear();
        }
        Ok(Self {
            spec,
            subject,
            matches,
        })
    }

    /// For a command that needs one volume, and has nothing but the selector to tell which.
    pub(super) fn of_one(cloud: Cloud<'_>, spec: &'a VolumeSpec) -> Result<Self> {
        if spec.selector.takes_any() {
            return Err(
                Error::usage("with --pool or --kops, nothing says which member is meant")
                    .fix("Give its ID, or a tag that only it has"),
            );
        }
        let selection = Self::of(cloud, spec)?;
        if selection.matches.len() > 1 {
            return Err(selection.several_match());
        }
        Ok(selection)
    }

    pub(super) fn none_matches(&self) -> Wait {
        let what = format!("no volume matches {}", self.subject.wanted);
        Wait::new(
            Exit::NoMatch,
            what,
            "Check the tags and --region with `volinit volume list`",
        )
    }

    pub(super) fn several_match(&self) -> Error {
        let ids = Vec::from_iter(self.matches.iter().take(8).map(|volume| volume.id.as_str()));
        let what = format!(
            "{} volumes match {}, such as {}",
            self.matches.len(),
            self.subject.wanted,
            ids.join(", ")
        );
        Error::new(Exit::Ambiguous, what).fix("Narrow the selector, or give the ID of one")
    }
}

/// The one volume that a table of the config stands for.
pub(crate) fn id_of(cloud: Cloud<'_>, spec: &VolumeSpec) -> Result<VolumeId> {
    refuse_if_unasked(cloud, &spec.selector)?;
    if let Some(id) = &spec.selector.id {
        return Ok(id.clone());
    }
    let mut selection = Selection::of_one(cloud, spec)?;
    match selection.matches.pop() {
        Some(volume) => Ok(volume.id),
        None => Err(selection.none_matches().into_error()),
    }
}

pub(super) fn refuse_twice<'v>(volumes: impl Iterator<Item = &'v Volume>) -> Result<()> {
    let mut seen = Vec::new();
    for Volume { id, .. } in volumes {
        if seen.contains(&id) {
            let what = format!("{id} matches two of the configured volumes");
            return Err(Error::new(Exit::Ambiguous, what).fix("Give each a tag of its own"));
        }
        seen.push(id);
    }
    Ok(())
}

/// Looks until nothing stands in the way, or until an old description can no longer be the cause.
pub(super) fn outlast_lag<T>(
    cloud: Cloud<'_>,
    look: &mut dyn FnMut() -> Result<Result<T, Wait>>,
) -> Result<T> {
    let mut waiter = cloud.waiter(Polling::Command);
    loop {
        let is_last = waiter.elapsed() >= DESCRIPTION_LAG;
        match look()? {
            Ok(found) => return Ok(found),
            Err(wait) if is_last => return Err(wait.into_error()),
            Err(wait) => waiter.wait(wait)?,
        }
    }
}
