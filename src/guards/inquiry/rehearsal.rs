//! The guards of the data's identity, for a model that has stamps but no disks.

use std::time::{Duration, SystemTime};

use super::{arrival, companions};
use crate::acquire::refusals::refuse_superseded;
use crate::cloud::{Cloud, Volume};
use crate::config::Selector;
use crate::error::{Error, Result};
use crate::guards::lineage::{self, Contradiction};
use crate::guards::testimony::{Holds, Testimony};
use crate::state::showing::Showing;

/// A volume with files, as the guards hear it.
pub struct Heard(Testimony);

impl Heard {
    /// `own` and `companion` are the stamp's entries.
    pub fn new(
        cloud: Cloud<'_>,
        volume: &Volume,
        mut now: Showing,
        own: Option<Showing>,
        companion: Option<Showing>,
        last_write: SystemTime,
    ) -> Result<Self> {
        refuse_superseded(volume)?;
        if let Some(earlier) = &own {
            now.generation = earlier.generation;
            now.replaces.clone_from(&earlier.replaces);
            now.succeed(earlier);
        }
        now.arrival = match (&own, &volume.source) {
            (None, None) => arrival::of_empty(Some(volume), false),
            _ => arrival::of_used(cloud, volume, own.as_ref())?,
        };
        Ok(Self(Testimony {
            now,
            holds: Holds::Files,
            served: Vec::from_iter(own),
            companions: Vec::from_iter(companion),
            last_write: Some(last_write).into(),
            ..Testimony::default()
        }))
    }

    pub fn showing(&self) -> &Showing {
        &self.0.now
    }

    /// What this volume's stamp has against the data of `other`.
    pub fn other_data(&self, other: &Self) -> Option<Error> {
        let contradictions = lineage::between(&self.0, &other.0, &|_| true);
        contradictions.iter().find_map(Contradiction::refusal)
    }

    /// Precedes [`Self::other_moment`]. `selector` is this volume's.
    pub fn check_tags(
        &self,
        cloud: Cloud<'_>,
        list_lag: Duration,
        selector: &Selector,
        other: &Self,
    ) {
        companions::check_tags(cloud, list_lag, &self.0, selector, &other.0);
    }

    pub fn other_moment(&self, other: &Self) -> Option<Error> {
        lineage::moments(&self.0, &other.0)
    }
}
