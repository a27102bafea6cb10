//! Which volumes are mounted inside which, and so must come after them.

use std::path::{Path, PathBuf};

use super::VolumeSpec;
use crate::disk;
use crate::error::{Error, Result};

/// For each volume, by its place in the list, those that it lies inside.
pub(crate) struct Nesting(Vec<Vec<usize>>);

impl Nesting {
    /// Goes by the paths as they are written.
    pub(super) fn as_written(specs: &[VolumeSpec]) -> Result<Self> {
        let paths: Vec<_> = specs
            .iter()
            .map(|spec| spec.mount_points().cloned().collect())
            .collect();
        Self::of_paths(specs, &paths)
    }

    /// Also follows the symlinks under `root`.
    pub(crate) fn of(specs: &[VolumeSpec], root: Option<&Path>) -> Result<Self> {
        let mut paths = Vec::new();
        for spec in specs {
            let resolved = spec
                .mount_points()
                .filter_map(|path| disk::resolve(root, path).ok());
            paths.push(spec.mount_points().cloned().chain(resolved).collect());
        }
        Self::of_paths(specs, &paths)
    }

    pub(crate) fn outer(&self, inner: usize) -> &[usize] {
        &self.0[inner]
    }

    fn of_paths(specs: &[VolumeSpec], paths: &[Vec<PathBuf>]) -> Result<Self> {
        let mut nesting = Self(Vec::new());
        for (inner, own) in paths.iter().enumerate() {
            let outer =
                (0..paths.len()).filter(|outer| *outer != inner && is_below(own, &paths[*outer]));
            nesting.0.push(outer.collect());
        }
        nesting.refuse_circles(specs)?;
        Ok(nesting)
    }

    /// With binds, volumes can each lie inside another, so that none could be mounted first.
    fn refuse_circles(&self, specs: &[VolumeSpec]) -> Result<()> {
        let mut left: Vec<usize> = (0..specs.len()).collect();
        while let Some(outermost) = left
            .iter()
            .position(|inner| self.outer(*inner).iter().all(|outer| !left.contains(outer)))
        {
            left.remove(outermost);
        }
        if left.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = left
            .iter()
            .filter_map(|index| specs[*index].name.as_deref())
            .collect();
        let what = format!(
            "the volumes {} are mounted inside each other",
            names.join(", ")
        );
        Err(Error::usage(what).fix("Move a bind"))
    }
}

fn is_below(inner: &[PathBuf], outer: &[PathBuf]) -> bool {
    inner
        .iter()
        .any(|inner| outer.iter().any(|outer| inner.starts_with(outer)))
}
