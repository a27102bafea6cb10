//! The settings that make an address follow a volume.

use std::str::FromStr;

use super::VolumeSpec;
use super::values::Parsed;
use crate::accept::Token;
use crate::cloud::{TagFilter, Tagged, Tags};
use crate::text::{fingerprint, is_alphanumeric_or};

const MAX_LABEL_BYTES: usize = 63;
const MAX_NAME_BYTES: usize = 253;
/// The console shows this tag, so each resource has a value of its own.
const LABEL_TAG: &str = "Name";

/// Which addresses follow a volume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressSettings {
    pub dns_name: Option<NameTemplate>,
    pub dns_zone: Option<String>,
    /// Keys, for which the volume's tags give the values.
    pub interface_tags: Vec<String>,
    pub elastic_ip_tags: Vec<String>,
    pub target_groups: Vec<String>,
    /// The selector's keys for which an interface or an Elastic IP may have no other value than the volume.
    pub selector_keys: Vec<String>,
    /// Other values that pass for those keys, since the service's other volumes have them.
    pub shared_tags: Vec<TagFilter>,
}

impl AddressSettings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Stands for these settings in the record.
    pub fn key(&self) -> String {
        fingerprint(&[
            self.dns_name
                .as_ref()
                .map(|name| name.text.as_str())
                .unwrap_or_default(),
            self.dns_zone.as_deref().unwrap_or_default(),
            &self.interface_tags.join("\n"),
            &self.elastic_ip_tags.join("\n"),
            &self.target_groups.join("\n"),
        ])
    }
}

/// Works out which of the selector's tags tell the volume's addresses from other services'.
pub(super) fn note_selector(spec: &mut VolumeSpec) {
    let (selector, settings) = (&spec.selector, &mut spec.addresses);
    if settings.interface_tags.is_empty() && settings.elastic_ip_tags.is_empty() {
        return;
    }
    let with_values = selector.tags.iter().filter(|tag| tag.value.is_some());
    let keys = with_values.map(|tag| &tag.key).chain(&selector.node_tags);
    for key in keys {
        let token = Token::of(Tagged::GUARD, &[key]);
        if key != LABEL_TAG && !spec.accepted.0.contains(&token) {
            settings.selector_keys.push(key.clone());
        }
    }
    for other in &spec.neighbours {
        if !other.may_serve_with(&spec.before) {
            continue;
        }
        let theirs = &other.selector;
        let has_common_tag = selector.tags.iter().any(|tag| theirs.tags.contains(tag))
            || (selector.node_tags.iter()).any(|key| theirs.node_tags.contains(key));
        for tag in &theirs.tags {
            if tag.value.is_none() || selector.tags.contains(tag) {
                continue;
            }
            // The common tag names the service, so this key only tells its volumes apart.
            if has_common_tag && !selector.node_tags.contains(&tag.key) {
                settings.selector_keys.retain(|key| *key != tag.key);
            } else if selector.tags.iter().any(|own| own.key == tag.key) {
                settings.shared_tags.push(tag.clone());
            }
        }
    }
    let keys = &settings.selector_keys;
    settings.shared_tags.retain(|tag| keys.contains(&tag.key));
}

/// A DNS name in which `{KEY}` stands for the volume's tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameTemplate {
    text: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Tag(String),
}

impl FromStr for NameTemplate {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let mut parts = Vec::new();
        let mut rest = text.strip_suffix('.').unwrap_or(text);
        while let Some((before, after)) = rest.split_once('{')
            && let Some((key, after)) = after.split_once('}').filter(|(key, _)| !key.is_empty())
        {
            parts.extend([Part::Text(before.into()), Part::Tag(key.into())]);
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        let template = Self {
            text: text.into(),
            parts,
        };
        if !is_name(&template.joined(&|_| "x".into())) {
            return Err("use a name such as {member}.etcd.internal, with letters, digits, - and _ between its dots".into());
        }
        Ok(template)
    }
}

impl NameTemplate {
    /// The name in lower case, or why these tags give none.
    pub fn fill(&self, tags: &Tags) -> Parsed<String> {
        for part in &self.parts {
            let Part::Tag(key) = part else { continue };
            match tags.get(key) {
                None => return Err(format!("it has no tag {key}")),
                Some(value) if !is_label(value) || value.contains('_') => {
                    return Err(format!(
                        "its tag {key}={value} is not a DNS label: 1 to {MAX_LABEL_BYTES} letters, digits and inner hyphens"
                    ));
                }
                Some(_) => {}
            }
        }
        let name = self.joined(&|key| tags[key].clone());
        if !is_name(&name) {
            return Err(format!("{name} is too long for a DNS name"));
        }
        Ok(name)
    }

    /// With `*` for each value that the selector leaves open.
    pub fn pattern(&self, selector: &[TagFilter]) -> String {
        self.joined(&|key| {
            let value = selector
                .iter()
                .find(|tag| tag.key == key)
                .and_then(|tag| tag.value.clone());
            value
                .filter(|value| is_label(value))
                .unwrap_or_else(|| "*".into())
        })
    }

    fn joined(&self, value_of: &dyn Fn(&str) -> String) -> String {
        let pieces = self.parts.iter().map(|part| match part {
            Part::Text(text) => text.clone(),
            Part::Tag(key) => value_of(key),
        });
        pieces.collect::<String>().to_ascii_lowercase()
    }
}

fn is_label(text: &str) -> bool {
    (1..=MAX_LABEL_BYTES).contains(&text.len())
        && is_alphanumeric_or(text, "-_")
        && text.trim_matches('-') == text
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES && text.contains('.') && text.split('.').all(is_label)
}

pub(super) fn zone(text: &str) -> Parsed<String> {
    let id = text.strip_prefix("/hostedzone/").unwrap_or(text);
    if (1..=32).contains(&id.len()) && is_alphanumeric_or(id, "") {
        return Ok(id.into());
    }
    Err("use the hosted zone's ID, such as Z0123456789ABCDEFGHIJ, and not its name".into())
}

pub(super) fn target_group(text: &str) -> Parsed<String> {
    let is_arn = text.starts_with("arn:")
        && text.contains(":targetgroup/")
        && is_alphanumeric_or(text, ":/-");
    if is_arn || (text.len() <= 32 && is_alphanumeric_or(text, "-")) {
        return Ok(text.into());
    }
    Err("use a target group's name or ARN".into())
}

pub(super) fn hook(text: &str) -> Parsed<String> {
    if text.len() <= 255 && is_alphanumeric_or(text, "-_/") {
        return Ok(text.into());
    }
    Err("use a lifecycle hook's name, with letters, digits, -, _ and /".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(template: &str, value: &str) -> Parsed<String> {
        template
            .parse::<NameTemplate>()?
            .fill(&Tags::from([("k8s.io/Member".into(), value.into())]))
    }

    #[test]
    fn a_tag_fills_one_label_and_no_more() {
        assert_eq!(
            fill("etcd-{k8s.io/Member}.Example.", "A1").unwrap(),
            "etcd-a1.example"
        );
        for value in [
            "",
            "a.b",
            "*",
            "a b",
            "-a",
            "a-",
            "a_b",
            "é",
            "</Name>",
            &"a".repeat(64),
        ] {
            assert!(fill("{k8s.io/Member}.example", value).is_err(), "{value}");
        }
        assert!(fill("etcd-{k8s.io/Member}.example", &"a".repeat(63)).is_err());
        for template in [
            "{}.example",
            "{a.example",
            "a}.example",
            "*.example",
            "a..example",
            "etcd",
            "${a}.example",
        ] {
            assert!(template.parse::<NameTemplate>().is_err(), "{template}");
        }
    }
}
