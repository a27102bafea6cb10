//! Before a create or a first format: is the real volume there, and the selector just misses it?

use std::collections::BTreeMap;

use super::before_create::id_for_token;
use super::search::Search;
use super::spelling::{self, is_alike};
use crate::cloud::{Among, Cloud, CloudResult, Fault, Page, TagFilter, Volume};
use crate::config::VolumeSpec;
use crate::config::fingerprints::purpose;
use crate::error::{Error, Result};
use crate::identity::VolumeId;
use crate::order::Order;
use crate::state::tags::{self, CREATE_TAG, CreateMark, OWN_PREFIX};

const LOST_ITS_TAGS: &str =
    "was created for this selector and still exists, but no longer has its tags";

/// How a volume misses the selector. The likeliest to be the real one comes first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Miss {
    /// It was created for this very selector.
    LostItsTags,
    /// It has every tag, but for slips in the spelling.
    Spelling,
    /// It has some of the tags, and no value at all for these.
    Lacks(Vec<TagFilter>),
}

/// The volumes among which a near match may be. In a large account they are asked for by their tags.
pub(crate) fn surroundings(cloud: Cloud<'_>, search: &Search<'_>) -> Result<Vec<Volume>> {
    match first_page(cloud, &[]) {
        Ok(page) if page.is_complete => return Ok(page.volumes),
        Err(error) if error.fault() != Fault::Rejected => return Err(error.into()),
        _ => {}
    }
    let mut volumes = BTreeMap::new();
    for tags in questions(&search.tags) {
        for volume in first_page(cloud, &tags)?.volumes {
            volumes.insert(volume.id.clone(), volume);
        }
    }
    Ok(volumes.into_values().collect())
}

fn first_page(cloud: Cloud<'_>, tags: &[TagFilter]) -> CloudResult<Page> {
    cloud.call(|provider, deadline| provider.volumes()?.first_page(tags, Among::All, deadline))
}

/// The filters that find most near matches, since a cloud compares tags exactly.
fn questions(wanted: &[TagFilter]) -> Vec<Vec<TagFilter>> {
    let meant = as_meant(wanted);
    let mut all = vec![created_for(wanted)];
    for missed in &meant {
        let mut rest = meant.clone();
        rest.retain(|tag| tag != missed);
        if rest.is_empty() {
            all.push(vec![TagFilter::any_value(&missed.key)]);
        } else {
            all.extend([created_for(&rest), rest]);
        }
    }
    all.push(meant.iter().map(tidied).collect());
    all
}

fn created_for(tags: &[TagFilter]) -> Vec<TagFilter> {
    let mark = tags::settled(&purpose(tags, None));
    vec![TagFilter::equals(CREATE_TAG, mark)]
}

fn tidied(tag: &TagFilter) -> TagFilter {
    TagFilter {
        key: tag.key.to_lowercase(),
        value: tag
            .value
            .as_ref()
            .map(|value| spelling::words(value).join("-")),
    }
}

fn as_meant(tags: &[TagFilter]) -> Vec<TagFilter> {
    tags.iter().flat_map(spelling::probably_meant).collect()
}

/// Whether the selector of another volume in `spec`'s config matches this one.
fn is_for_another_table(spec: &VolumeSpec, volume: &Volume) -> bool {
    spec.neighbours.iter().any(|table| {
        let other = &table.selector;
        let has_node_tags = other
            .node_tags
            .iter()
            .all(|key| volume.tags.contains_key(key));
        Some(&table.name) != spec.name.as_ref()
            && !other.kops
            && other.id.as_ref().is_none_or(|id| *id == volume.id)
            && has_node_tags
            && TagFilter::all_match(&other.tags, &volume.tags)
    })
}

/// Set if one of `others`, none of which matches, nearly does. One token covers them all.
/// What would stand in for it is `blank`, or else a volume that is yet to be created.
pub(crate) fn refusal(
    cloud: Cloud<'_>,
    spec: &VolumeSpec,
    search: &Search<'_>,
    others: &[&Volume],
    blank: Option<&Volume>,
) -> Result<Option<Error>> {
    let may_lack_tags = |volume: &Volume| match blank {
        // Someone has given the blank volume all the tags, and this one serves another instance.
        Some(blank) => !volume.is_free() && volume.holders() != blank.holders(),
        // A restore under one more tag is no mistake, and is not empty.
        None => spec.options.has_source(),
    };
    let mut near = Vec::new();
    for volume in others {
        match miss(volume, &search.tags) {
            Some(Miss::Lacks(_)) if may_lack_tags(volume) => {}
            Some(_) if is_for_another_table(spec, volume) || cloud.is_root_disk(volume)? => {}
            Some(miss) => near.push((miss, &volume.id)),
            None => {}
        }
    }
    let Some((miss, id)) = near.iter().min() else {
        return Ok(None);
    };
    let (why, mut fix) = match miss {
        Miss::LostItsTags => (LOST_ITS_TAGS.to_owned(), tag_again(id, search)),
        Miss::Spelling => (
            "has these tags in another spelling".to_owned(),
            "If it has the data, correct the selector".to_owned(),
        ),
        Miss::Lacks(tags) => (
            format!("lacks only {}", in_a_row(tags)),
            format!(
                "If it has the data, run `volinit volume tag {id} {}`",
                in_a_row(tags)
            ),
        ),
    };
    let wanted = search.wanted();
    let mut what = match blank {
        Some(Volume { id: blank, .. }) => {
            if *miss != Miss::Spelling {
                fix += &format!(", and take the tags off {blank}");
            }
            format!("{blank} matches {wanted}, but is not formatted, because {id} {why}")
        }
        None => format!("no volume matches {wanted}, and none is created, because {id} {why}"),
    };
    if near.len() > 1 {
        what += &format!(", and {} more nearly match", near.len() - 1);
    }
    let fix = spelling::doubt(&search.tags).unwrap_or(fix);
    let ids = near.iter().map(|(_, id)| id.as_str());
    let ids = ids.chain(blank.and_then(id_for_token)).collect();
    Ok(Some(with_token(Error::refused(what).fix(fix), search, ids)))
}

/// Fails unless another volume may be created, although `earlier` has the name that this selector gives.
pub(super) fn pass_over(spec: &VolumeSpec, search: &Search<'_>, earlier: &Volume) -> Result<()> {
    let id = &earlier.id;
    // A tag can be lost by accident, but another value is someone's choice.
    let was_put_to_other_use = search.tags.iter().any(|tag| {
        let value = earlier.tags.get(&tag.key);
        value.is_some_and(|value| !value.is_empty() && !fits(tag, value))
    });
    // A node's only volume is never replaced without a token.
    if was_put_to_other_use && (spec.selector.pool || !search.is_for_a_node()) {
        log::warn!("passing over {id}, which {LOST_ITS_TAGS}");
        return Ok(());
    }
    let refusal = Error::refused(format!("{id} {LOST_ITS_TAGS}"));
    let fix = tag_again(id, search);
    if search.is_for_a_node() {
        let refusal = with_token(refusal.fix(fix), search, vec![id.as_str()]);
        return spec.accepted.overrule(refusal);
    }
    Err(refusal
        .fix(fix + ". To start with an empty volume, give it another value for one of these"))
}

fn tag_again(id: &VolumeId, search: &Search<'_>) -> String {
    let tags = in_a_row(&search.tags);
    format!("Tag it again with `volinit volume tag {id} {tags}`")
}

/// Gives a refusal the token which says that none of these volumes is the selector's.
pub(crate) fn with_token(refusal: Error, search: &Search<'_>, mut ids: Vec<&str>) -> Error {
    ids.order();
    let purpose = purpose(&search.tags, None);
    refusal.unless_accepted("near-match", &[ids, vec![&purpose]].concat())
}

fn in_a_row(tags: &[TagFilter]) -> String {
    let tags: Vec<_> = tags.iter().map(TagFilter::to_string).collect();
    tags.join(" ")
}

fn miss(volume: &Volume, wanted: &[TagFilter]) -> Option<Miss> {
    if was_created_for(volume, wanted) {
        return Some(Miss::LostItsTags);
    }
    miss_of_tags(volume, wanted).or_else(|| miss_of_tags(volume, &as_meant(wanted)))
}

fn miss_of_tags(volume: &Volume, wanted: &[TagFilter]) -> Option<Miss> {
    let mut shared = Vec::new();
    let mut lacking = Vec::new();
    for tag in wanted {
        let values = values_for(volume, &tag.key);
        if values.is_empty() {
            lacking.push(tag.clone());
        } else if values.iter().any(|value| fits(tag, value)) {
            shared.push(tag.clone());
        } else {
            // Another value makes it a sibling.
            return None;
        }
    }
    if shared.is_empty() {
        return None;
    }
    if lacking.is_empty() {
        return Some(Miss::Spelling);
    }
    // Many unrelated volumes share one tag of several, such as the environment's.
    let is_near =
        lacking.len() == 1 || was_created_for(volume, &shared) || has_nothing_but(volume, &shared);
    is_near.then_some(Miss::Lacks(lacking))
}

/// The volume's value for `key`, or else its values for the keys that are spelt alike.
fn values_for<'v>(volume: &'v Volume, key: &str) -> Vec<&'v String> {
    if let Some(value) = volume.tags.get(key) {
        return vec![value];
    }
    let alike = volume.tags.iter().filter(|(other, _)| is_alike(key, other));
    alike.map(|(_, value)| value).collect()
}

fn fits(tag: &TagFilter, actual: &str) -> bool {
    tag.value
        .as_ref()
        .is_none_or(|wanted| wanted.is_empty() || is_alike(wanted, actual))
}

fn has_nothing_but(volume: &Volume, shared: &[TagFilter]) -> bool {
    volume.tags.keys().all(|key| {
        key == "Name"
            || key.starts_with(OWN_PREFIX)
            || shared.iter().any(|tag| is_alike(&tag.key, key))
    })
}

pub(crate) fn was_created_for(volume: &Volume, tags: &[TagFilter]) -> bool {
    let purpose = purpose(tags, tags::slot(&volume.tags));
    CreateMark::of(&volume.tags).is_some_and(|mark| mark.purpose == purpose)
}
