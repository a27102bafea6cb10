//! Taking a volume's tags away and putting them back, within the cloud's limits.

use super::Kind;
use crate::acquire::lookup::live;
use crate::cloud::{Cloud, DESCRIPTION_LAG, TagLimits, Tags, Volume};
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::order::gather;
use crate::state::tags::is_reserved;
use crate::state::tags::{
    self as stored, ASIDE_PREFIX, CREATE_TAG, FORMAT_TAG, FROM_SET_TAG, PENDING_PREFIX,
    RESTORE_TAG, RUN_TAG, SETTLED_PREFIX, SLOT_TAG, STAGE_TAG, VOID_TAG,
};
use crate::wait::{Polling, Wait};

/// The stage, the run, and one tag that is under both of its keys.
pub(super) const OWN_TAGS: usize = 3;

fn can_go_aside(key: &str) -> bool {
    !is_reserved(key)
        && !key.starts_with(ASIDE_PREFIX)
        && ![STAGE_TAG, RUN_TAG, RESTORE_TAG, VOID_TAG].contains(&key)
}

/// The tags that a move sets aside, wherever they are now.
pub(super) fn movable(tags: &Tags) -> Tags {
    let mut tags = stored::put_back(tags);
    tags.retain(|key, _| can_go_aside(key));
    tags
}

/// What the copy is given.
pub(in crate::backup) fn carried(source: &Tags) -> Tags {
    let mut tags = movable(source);
    // A copy is never formatted, and a place in a pool belongs to one zone.
    tags.remove(FORMAT_TAG);
    tags.remove(FROM_SET_TAG);
    if tags.remove(SLOT_TAG).is_some() {
        tags.remove(CREATE_TAG);
    }
    // A volume that is still "pending" may be taken for an unused duplicate.
    if let Some(mark) = tags.get_mut(CREATE_TAG) {
        *mark = mark.replacen(PENDING_PREFIX, SETTLED_PREFIX, 1);
    }
    tags
}

pub(super) fn check_fit(volume: &Volume, limits: TagLimits, kind: Kind) -> Result<()> {
    let id = &volume.id;
    let tags = movable(&volume.tags);
    let longest = limits.key_chars - ASIDE_PREFIX.len();
    if let Some(key) = tags.keys().find(|key| key.chars().count() > longest) {
        let what = format!(
            "the tag {key} of {id} cannot be set aside: its key has more than {longest} characters"
        );
        return Err(Error::usage(what).fix("Shorten or remove it for now"));
    }
    // A restore has its mark as well.
    let most = limits.count - OWN_TAGS - usize::from(kind != Kind::Move);
    if tags.len() > most {
        return Err(Error::usage(format!(
            "{id} has {} tags, and at most {most} can be set aside",
            tags.len()
        ))
        .fix("Remove some for now"));
    }
    Ok(())
}

/// Writes tags, and returns the first description that shows the one under `key`. Whatever happened before the
/// write is in that description too, however far descriptions lag.
pub(super) fn write_and_see(
    cloud: Cloud<'_>,
    id: &VolumeId,
    tags: &Tags,
    key: &str,
) -> Result<Volume> {
    cloud.set_tags(id, tags)?;
    see(cloud, id, &|seen| seen.get(key) == tags.get(key))
}

pub(in crate::backup) fn has_any(volume: &Volume) -> bool {
    volume.tags.keys().any(|key| key.starts_with(ASIDE_PREFIX))
}

/// Whether no selector can match it any more.
pub(super) fn is_all_aside(old: &Volume) -> bool {
    !old.tags.keys().any(|key| can_go_aside(key))
}

pub(super) fn see(
    cloud: Cloud<'_>,
    id: &VolumeId,
    is_current: &dyn Fn(&Tags) -> bool,
) -> Result<Volume> {
    until_current(cloud, id.as_str(), &mut || {
        Ok(live(cloud, id)?.filter(|volume| is_current(&volume.tags)))
    })
}

/// Repeats `look` while it gets nothing but old descriptions of `what`.
pub(super) fn until_current<T>(
    cloud: Cloud<'_>,
    what: &str,
    look: &mut dyn FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let mut waiter = cloud.waiter(Polling::Command);
    loop {
        if let Some(current) = look()? {
            return Ok(current);
        }
        let reason = format!("the cloud does not show the new tags of {what} yet");
        let wait = Wait::new(
            Exit::Unavailable,
            reason,
            "Run it again, unless something else is changing its tags",
        );
        if waiter.elapsed() > DESCRIPTION_LAG * 3 {
            return Err(wait.into_error());
        }
        waiter.wait(wait)?;
    }
}

pub(super) fn set_aside(cloud: Cloud<'_>, volume: &Volume) -> Result<()> {
    let mut renames = Vec::new();
    for (key, value) in &volume.tags {
        if can_go_aside(key) {
            renames.push(Rename {
                old: key,
                new: format!("{ASIDE_PREFIX}{key}"),
                value,
            });
        }
    }
    rename(cloud, volume, renames)
}

pub(super) fn put_back(cloud: Cloud<'_>, volume: &Volume) -> Result<()> {
    let mut renames = Vec::new();
    for (key, value) in &volume.tags {
        if let Some(plain) = key.strip_prefix(ASIDE_PREFIX) {
            // A tag that is in both places keeps the value in place.
            renames.push(Rename {
                old: key,
                new: plain.to_owned(),
                value: volume.tags.get(plain).unwrap_or(value),
            });
        }
    }
    rename(cloud, volume, renames)
}

/// One tag on its way to another key.
struct Rename<'a> {
    old: &'a String,
    new: String,
    value: &'a String,
}

/// Each tag is written under its new key before the old one goes, as many at a time as there is room for.
fn rename(cloud: Cloud<'_>, volume: &Volume, mut left: Vec<Rename<'_>>) -> Result<()> {
    let id = &volume.id;
    let in_use = volume.tags.keys().filter(|key| !is_reserved(key)).count();
    let mut room = cloud.profile().tag_limits.count.saturating_sub(in_use);
    while !left.is_empty() {
        let mut batch = Vec::new();
        let mut added = 0;
        for rename in std::mem::take(&mut left) {
            // After a kill, both keys may be there already, and then the write takes no room.
            if volume.tags.contains_key(&rename.new) {
                batch.push(rename);
            } else if added < room {
                added += 1;
                batch.push(rename);
            } else {
                left.push(rename);
            }
        }
        if batch.is_empty() {
            return Err(
                Error::new(Exit::Cloud, format!("{id} has no room for another tag"))
                    .fix("Remove one"),
            );
        }
        let pairs = batch
            .iter()
            .map(|rename| (rename.new.clone(), rename.value.clone()));
        let written: Tags = gather(pairs);
        let removed: Vec<_> = batch.iter().map(|rename| rename.old.clone()).collect();
        cloud.set_tags(id, &written)?;
        cloud.remove_tags(id, &removed)?;
        room += batch.len() - added;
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
            (FORMAT_TAG, "allowed"),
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
