//! Taking a volume's tags away and putting them back, within the cloud's limits.

use crate::cloud::{Cloud, TagLimits, Tags, Volume};
use crate::error::{Error, Exit, Result};
use crate::steps::FORMAT_TAG;
use crate::steps::claim::move_tags::{self, ASIDE_PREFIX, RUN_TAG, STAGE_TAG};
use crate::steps::claim::{CREATE_TAG, SLOT_TAG, Wait};
use crate::steps::volume::progress::Progress;
use crate::steps::volume::{LAG, existing, is_reserved};

/// The stage, the run, and one tag that is under both of its keys.
const OWN_TAGS: usize = 3;

fn can_go_aside(key: &str) -> bool {
    !is_reserved(key) && !key.starts_with(ASIDE_PREFIX) && key != STAGE_TAG && key != RUN_TAG
}

/// The tags that a move sets aside, wherever they are now.
fn movable(tags: &Tags) -> Tags {
    let mut tags = move_tags::put_back(tags);
    tags.retain(|key, _| can_go_aside(key));
    tags
}

/// What the copy is given.
pub fn carried(source: &Tags) -> Tags {
    let mut tags = movable(source);
    // A copy is never formatted, and a place in a pool belongs to one zone.
    tags.remove(FORMAT_TAG.0);
    if tags.remove(SLOT_TAG).is_some() {
        tags.remove(CREATE_TAG);
    }
    // A volume that is still "pending" may be taken for an unused twin.
    if let Some(mark) = tags.get_mut(CREATE_TAG) {
        *mark = mark.replacen("pending:", "settled:", 1);
    }
    tags
}

pub fn check_fit(volume: &Volume, limits: TagLimits) -> Result<()> {
    let (id, tags) = (&volume.id, movable(&volume.tags));
    let longest = limits.key_chars - ASIDE_PREFIX.len();
    if let Some(key) = tags.keys().find(|key| key.chars().count() > longest) {
        let what = format!(
            "the tag {key} of {id} cannot be set aside: its key has more than {longest} characters"
        );
        return Err(Error::usage(what).fix("Shorten or remove it for the move"));
    }
    match limits.count - OWN_TAGS {
        most if tags.len() > most => Err(Error::usage(format!(
            "{id} has {} tags, and a move takes {most}",
            tags.len()
        ))
        .fix("Remove some for the move")),
        _ => Ok(()),
    }
}

/// Writes tags, and returns the first description that shows the one under `key`. Whatever happened before the
/// write is in that description too, however far descriptions lag.
pub fn write_and_see(cloud: Cloud<'_>, id: &str, tags: &Tags, key: &str) -> Result<Volume> {
    cloud.call(|provider, deadline| provider.set_tags(id, tags, deadline))?;
    see(cloud, id, &|seen| seen.get(key) == tags.get(key))
}

/// The source, once descriptions no longer offer it to nodes.
pub fn seen_aside(cloud: Cloud<'_>, id: &str, tags: &Tags) -> Result<Volume> {
    see(cloud, id, &|seen| {
        movable(tags).keys().all(|key| !seen.contains_key(key))
    })
}

pub fn see(cloud: Cloud<'_>, id: &str, is_current: &dyn Fn(&Tags) -> bool) -> Result<Volume> {
    let mut progress = Progress::new(cloud);
    loop {
        let volume = existing(cloud, id)?;
        if is_current(&volume.tags) {
            return Ok(volume);
        }
        let reason = format!("the cloud does not show the new tags of {id} yet");
        let wait = Wait::new(
            Exit::Unavailable,
            reason,
            "Run it again, unless something else is changing its tags",
        );
        if progress.elapsed() > LAG * 3 {
            return Err(wait.into_error());
        }
        progress.wait(wait)?;
    }
}

pub fn set_aside(cloud: Cloud<'_>, volume: &Volume) -> Result<()> {
    rename(cloud, volume, &|key| {
        can_go_aside(key).then(|| format!("{ASIDE_PREFIX}{key}"))
    })
}

pub fn put_back(cloud: Cloud<'_>, volume: &Volume) -> Result<()> {
    rename(cloud, volume, &|key| {
        key.strip_prefix(ASIDE_PREFIX).map(str::to_owned)
    })
}

/// Each tag is written under its new key before the old one goes, as many at a time as there is room for.
fn rename(
    cloud: Cloud<'_>,
    volume: &Volume,
    new_key: &dyn Fn(&str) -> Option<String>,
) -> Result<()> {
    let (id, wanted) = (&volume.id, move_tags::put_back(&volume.tags));
    let mut left: Vec<_> = volume
        .tags
        .keys()
        .filter_map(|old| Some((old.clone(), new_key(old)?)))
        .collect();
    let mut room = cloud
        .provider
        .tag_limits()
        .count
        .saturating_sub(volume.tags.keys().filter(|it| !is_reserved(it)).count());
    while !left.is_empty() {
        let (mut written, mut removed, mut freed) = (Tags::new(), Vec::new(), 0);
        left.retain(|(old, new)| {
            // After a kill, both keys may be there already.
            let is_doubled = volume.tags.contains_key(new);
            if !is_doubled && written.len() - freed == room {
                return true;
            }
            freed += usize::from(is_doubled);
            let plain = old.strip_prefix(ASIDE_PREFIX).unwrap_or(old);
            written.insert(new.clone(), wanted.get(plain).cloned().unwrap_or_default());
            removed.push(old.clone());
            false
        });
        if written.is_empty() {
            return Err(
                Error::new(Exit::Cloud, format!("{id} has no room for another tag"))
                    .fix("Remove one"),
            );
        }
        cloud.call(|provider, deadline| provider.set_tags(id, &written, deadline))?;
        cloud.call(|provider, deadline| provider.remove_tags(id, &removed, deadline))?;
        room += freed;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tags(pairs: &[(&str, &str)]) -> Tags {
        pairs
            .iter()
            .map(|(key, value)| ((*key).into(), (*value).into()))
            .collect()
    }

    #[test]
    fn a_copy_gets_the_tags_that_are_still_true_of_it() {
        let source = [
            ("volinit:aside:a", "1"),
            ("b", "2"),
            ("aws:c", ""),
            (STAGE_TAG, ""),
            FORMAT_TAG,
        ];
        assert_eq!(carried(&tags(&source)), tags(&[("a", "1"), ("b", "2")]));
        assert_eq!(
            carried(&tags(&[(CREATE_TAG, "pending:x")])),
            tags(&[(CREATE_TAG, "settled:x")])
        );
        assert_eq!(
            carried(&tags(&[(CREATE_TAG, "settled:x"), (SLOT_TAG, "0")])),
            Tags::new()
        );
    }
}
