//! What Compute Engine takes as a name, a number and a label, and how it links to things.

use crate::cloud::labels::LabelRules;
use crate::text::is_alphanumeric_or;

const MAX_CHARS: usize = 63;

pub(super) const LABELS: LabelRules = LabelRules {
    is_key: |key| key.starts_with(is_letter) && is_label_text(key),
    is_value: is_label_text,
    advice: "Use at most 63 lower-case letters, digits, _ and -, and begin the key with a letter",
};

/// Letters of any script will do, unless they are capitals.
fn is_letter(letter: char) -> bool {
    letter.is_alphabetic() && !letter.is_uppercase()
}

fn is_label_text(text: &str) -> bool {
    let is_allowed =
        |letter: char| is_letter(letter) || letter.is_numeric() || "-_".contains(letter);
    text.chars().count() <= MAX_CHARS && text.chars().all(is_allowed)
}

/// Whether a disk, a snapshot, an instance, a zone or a type can have this name.
pub(super) fn is_name(text: &str) -> bool {
    text.len() <= MAX_CHARS
        && text.starts_with(|first: char| first.is_ascii_lowercase())
        && !text.ends_with('-')
        && is_alphanumeric_or(text, "-")
        && !text.bytes().any(|byte| byte.is_ascii_uppercase())
}

pub(super) fn is_number(text: &str) -> bool {
    !text.starts_with(['0', '+']) && text.parse::<u64>().is_ok()
}

/// The name at the end of a link.
pub(super) fn last_part(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or_default()
}

/// The part of a link that follows `kind`, such as `zones`.
pub(super) fn part_after<'a>(link: &'a str, kind: &str) -> Option<&'a str> {
    let mut parts = link.rsplit('/');
    // From the end, and in pairs, since a project or a disk may itself be named "zones".
    while let (Some(name), Some(its_kind)) = (parts.next(), parts.next()) {
        if its_kind == kind {
            return Some(name);
        }
    }
    None
}

/// `zones/Z`, `regions/R` or `global`, as the start of a path.
pub(super) fn scope_of(link: &str) -> String {
    for kind in ["zones", "regions"] {
        if let Some(name) = part_after(link, kind).filter(|name| is_name(name)) {
            return format!("{kind}/{name}");
        }
    }
    "global".into()
}

/// As `europe-west1`, or a zone of it. In AWS's names a dash comes before the number.
pub(super) fn is_region(text: &str) -> bool {
    let area = text.split('-').nth(1).unwrap_or_default();
    is_name(text) && is_name(area) && area.ends_with(|last: char| last.is_ascii_digit())
}

/// The region of a zone, or the region itself.
pub(super) fn region_of(place: &str) -> &str {
    let end = place.match_indices('-').nth(1);
    end.map_or(place, |(end, _)| &place[..end])
}

/// Whether a zone or a region, by its name or its link, is `region` or within it.
pub(super) fn is_in_region(place: &str, region: &str) -> bool {
    let rest = last_part(place).strip_prefix(region);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_read_by_its_kinds_and_not_by_its_names() {
        let link = "https://host.test/compute/v1/projects/zones/regions/us-east1/disks/zones";
        assert_eq!(scope_of(link), "regions/us-east1");
        assert_eq!(part_after(link, "projects"), Some("zones"));
        assert_eq!(scope_of("projects/p/zones/us-east1-b"), "zones/us-east1-b");
        assert_eq!(scope_of("projects/p/zones/../disks/d"), "global");
    }

    #[test]
    fn a_region_is_told_from_one_of_aws() {
        assert!(["europe-west1", "us-east4-b"].into_iter().all(is_region));
        assert!(
            !["eu-west-1", "eu-west-1a", "us-gov-west-1", "us-1"]
                .into_iter()
                .any(is_region)
        );
    }

    #[test]
    fn a_region_does_not_cover_one_whose_name_is_longer() {
        assert!(is_in_region("zones/europe-west1-b", "europe-west1"));
        assert!(is_in_region("regions/europe-west1", "europe-west1"));
        assert!(!is_in_region("zones/europe-west10-b", "europe-west1"));
    }
}
