//! Before `--create` makes an empty volume: is the real one there, and the selector just misses it?

use std::collections::BTreeMap;

use super::race::Race;
use super::search::Search;
use crate::cloud::{Among, Cloud, TagFilter, Volume};
use crate::config::VolumeSpec;
use crate::error::{Error, Exit, Result};
use crate::identity::VolumeId;
use crate::state::tags::{self, CREATE_TAG, CreateMark};
use crate::suspicion;

/// Refuses if a volume was created for this selector less one tag, and warns if one nearly matches.
/// Returns the full matches that it came across, since one may have appeared after the search.
pub(crate) fn check(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
) -> Result<Vec<VolumeId>> {
    let mut hits = Vec::new();
    let mut suspects = BTreeMap::new();
    for missed in &search.tags {
        let mut rest = search.tags.clone();
        rest.retain(|tag| tag != missed);
        for volume in neighbours(cloud, spec, &rest, missed)? {
            let is_rival = !spec.selector.pool || search.is_in_zone(&volume);
            // A launch template's tags land on every root disk, and those go with their instances.
            if !is_rival || volume.is_gone() || volume.is_deleted_on_termination() {
                continue;
            }
            if missed.matches(&volume.tags) {
                hits.push(volume.id);
                continue;
            }
            let value = volume.tags.get(&missed.key);
            // A restore under one more tag is no mistake, and is not empty.
            if value.is_none()
                && was_created_for(&volume, &rest, spec)
                && !spec.options.has_source()
            {
                return Err(edited(&volume, missed, search));
            }
            let is_close = value.is_none_or(|value| looks_like(value, missed));
            if is_close || was_created_for(&volume, &search.tags, spec) {
                suspects.insert(volume.id, missed);
            }
        }
    }
    if let Some((id, missed)) = suspects.first_key_value() {
        suspicion::warn(
            format!(
                "a new volume is made for {}, although {id} lacks only {missed}",
                search.wanted()
            ),
            format!(
                "If {id} has the data, stop the service, delete the new volume, and correct the tag"
            ),
        );
    }
    Ok(hits)
}

/// Volumes that may differ from the selector in the tag `missed` alone. One page will do for a warning.
fn neighbours(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    rest: &[TagFilter],
    missed: &TagFilter,
) -> Result<Vec<Volume>> {
    let filter = match rest {
        [] => vec![TagFilter::any_value(&missed.key)],
        rest => rest.to_vec(),
    };
    let mut page = cloud.call(|provider, deadline| {
        provider
            .volumes()?
            .first_page(&filter, Among::All, deadline)
    })?;
    if !page.is_complete && !rest.is_empty() && !spec.selector.pool {
        let purpose = Race {
            tags: rest,
            is_pool: false,
        }
        .purpose(None);
        for mark in [tags::settled(&purpose), tags::pending(&purpose)] {
            page.volumes
                .extend(cloud.list(&[TagFilter::equals(CREATE_TAG, mark)])?);
        }
    }
    Ok(page.volumes)
}

fn was_created_for(volume: &Volume, tags: &[TagFilter], spec: &VolumeSpec) -> bool {
    let race = Race {
        tags,
        is_pool: spec.selector.pool,
    };
    let purpose = race.purpose(tags::slot(&volume.tags));
    CreateMark::of(&volume.tags).is_some_and(|mark| mark.purpose == purpose)
}

fn edited(volume: &Volume, added: &TagFilter, search: &Search<'_>) -> Error {
    let id = &volume.id;
    let what = format!(
        "no volume matches {}, and none is created, because {id} was created for the same tags without {added}",
        search.wanted()
    );
    Error::new(Exit::Refused, what).fix(format!(
        "If it has the data, run `volinit volume tag {id} {added}`. If a second volume is meant, give {id} \
         another value for {}",
        added.key
    ))
}

/// Whether the wanted value could be a slip for `actual`. Members of one set, such as `etcd-a` and
/// `etcd-b` or `1` and `12`, do not count.
fn looks_like(actual: &str, wanted: &TagFilter) -> bool {
    let wanted = wanted.value.as_deref().unwrap_or_default().to_lowercase();
    let actual = actual.to_lowercase();
    let first = wanted.split([',', ' ']).next().unwrap_or_default();
    if wanted.is_empty() || first.trim_matches(['"', '\'']) == actual {
        return true;
    }
    let is_one_substitution = strsim::hamming(&wanted, &actual) == Ok(1);
    let has_same_digits = digits(&wanted) == digits(&actual);
    strsim::damerau_levenshtein(&wanted, &actual) == 1 && has_same_digits && !is_one_substitution
}

fn digits(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}

/// Warns of tags that are valid, but look like another tool's syntax or an unset variable.
pub(crate) fn warn_of_mistyped(tags: &[TagFilter]) {
    for tag in tags {
        if let Some(meant) = probably_meant(tag) {
            suspicion::warn(format!("the tag {tag} looks mistyped"), meant);
        }
    }
}

fn probably_meant(tag: &TagFilter) -> Option<String> {
    let text = tag.to_string();
    let parts: Vec<&str> = text
        .split([',', ';', ' '])
        .filter(|part| !part.is_empty())
        .collect();
    if tag.value.as_deref() == Some("") || text.contains(['$', '{']) {
        return Some(format!(
            "If a variable was not filled in, write --tag {}=VALUE",
            tag.key
        ));
    }
    if let [key, value] = parts[..]
        && let Some(key) = key.strip_prefix("Key=").or(key.strip_prefix("Name=tag:"))
        && let Some(value) = value
            .strip_prefix("Value=")
            .or(value.strip_prefix("Values="))
    {
        return Some(format!("Did you mean --tag {key}={value}?"));
    }
    if parts.len() > 1 && parts.iter().all(|part| part.contains('=')) {
        return Some(format!("Did you mean --tag {}?", parts.join(" --tag ")));
    }
    if text.contains(['"', '\'']) || text.starts_with("tag:") {
        let plain = text.trim_start_matches("tag:").replace(['"', '\''], "");
        return Some(format!("Did you mean --tag {plain}?"));
    }
    None
}
