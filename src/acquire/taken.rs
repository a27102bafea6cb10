//! A mount point that already shows a disk which the selector does not match.

use super::discover::Candidates;
use super::host;
use super::refusals::{refuse_abandoned, unfinished_move};
use super::remembered::device_of;
use crate::cloud::Volume;
use crate::config::VolumeSpec;
use crate::context::Context;
use crate::disk;
use crate::error::{Error, Exit, Result};

/// Attaching is pointless if something else is mounted on the mount point.
pub(crate) fn refuse_taken_mount_point(
    context: &Context,
    spec: &VolumeSpec,
    candidates: &Candidates<'_>,
) -> Result<()> {
    let refusal = match disk::check_mount_point(None, &spec.disk, context.site()) {
        Err(refusal) if refusal.exit == Exit::Refused => refusal,
        _ => return Ok(()),
    };
    let volumes = &candidates.matches.volumes;
    // A stale list may hide that the mounted volume is one of the matches.
    let is_recorded_here = volumes.iter().any(|volume| {
        candidates.search.last_mount.is(&volume.id) && candidates.search.is_here(volume)
    });
    if is_recorded_here
        || volumes
            .iter()
            .any(|volume| is_mounted_there(context, spec, candidates, volume))
    {
        return Ok(());
    }
    if let Some(error) = lost_tags(context, spec, candidates) {
        return Err(error);
    }
    // The guards of the mount know more of a volume that is here, such as which directory it shows.
    if volumes
        .iter()
        .any(|volume| candidates.search.is_here(volume))
    {
        return Ok(());
    }
    Err(refusal)
}

fn is_mounted_there(
    context: &Context,
    spec: &VolumeSpec,
    candidates: &Candidates<'_>,
    volume: &Volume,
) -> bool {
    let found = host::find_device(
        context.cloud(),
        volume,
        &candidates.node.id,
        spec.selector.device_path(),
    );
    // Where a disk goes by its attachment's name, an old description lacks that, and a record may have it.
    let recorded = || {
        let records = context.ledger.records(Some(&candidates.node.id));
        let mut own = records.of_volume(&volume.id);
        own.find_map(|record| device_of(context, spec, record))
    };
    let Some(device) = found.ok().flatten().or_else(recorded) else {
        return false;
    };
    disk::check_mount_point(Some(&device), &spec.disk, context.site()).is_ok()
}

/// Set if what is mounted is the recorded volume, which no longer matches.
fn lost_tags(context: &Context, spec: &VolumeSpec, candidates: &Candidates<'_>) -> Option<Error> {
    let id = candidates.search.last_mount.volume()?;
    let volume = context
        .cloud()
        .try_once(|provider, deadline| provider.volumes()?.describe(id, deadline))??;
    let missing: Vec<String> = candidates
        .search
        .tags
        .iter()
        .filter(|tag| !tag.matches(&volume.tags))
        .map(ToString::to_string)
        .collect();
    if missing.is_empty() || !is_mounted_there(context, spec, candidates, &volume) {
        return None;
    }
    // With its tags back, it would rival its successor.
    if let Err(refusal) = refuse_abandoned(&volume) {
        return Some(refusal);
    }
    if let Some(wait) = unfinished_move(&volume) {
        return Some(wait.into_error());
    }
    let missing = missing.join(" ");
    let what = format!(
        "{id} is mounted on {}, but lacks the tag {missing}",
        spec.disk.mount.as_ref()?.display()
    );
    Some(Error::new(Exit::Refused, what).fix(format!(
        "Put it back with `volinit volume tag {id} {missing}`, or correct the selector. \
         If another volume is to take its place, run `volinit down` first"
    )))
}
