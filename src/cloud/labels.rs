//! Tags in a cloud whose labels have no colon and at most 63 characters. The spelling is a stored format.
//!
//! Only volinit's own tags are respelt. A user's label is sent as it is, or refused.

use super::{CloudError, CloudResult, TagFilter, Tags};

const OWN_TAG: &str = "volinit:";
const OWN_LABEL: &str = "volinit_";
/// After the prefix, this is followed by another whole key.
const ASIDE_TAG: &str = "aside:";
const ASIDE_LABEL: &str = "aside_";
/// Only the tags of a set have commas, and they have no dash.
const WITH_COMMAS: &str = "volinit:set-";
const MAX_VALUE_CHARS: usize = 63;

/// What one cloud's labels may be.
#[derive(Clone, Copy, Debug)]
pub struct LabelRules {
    pub is_key: fn(&str) -> bool,
    pub is_value: fn(&str) -> bool,
    /// Says the two rules to a person.
    pub advice: &'static str,
}

impl LabelRules {
    /// The labels that hold `tags`.
    pub fn spell(&self, tags: &Tags) -> CloudResult<Tags> {
        let mut labels = Tags::new();
        for (key, value) in tags {
            self.check(key, Some(value))?;
            labels.extend(pieces(key, value));
        }
        Ok(labels)
    }

    /// `labels` with `added` written and `removed` taken out. All the others stay exactly as they are.
    pub fn change(&self, labels: &Tags, added: &Tags, removed: &[String]) -> CloudResult<Tags> {
        let mut changed = labels.clone();
        for key in added.keys().chain(removed) {
            let mut place = 1;
            while changed.remove(&piece_key(key, place)).is_some() && is_own(key) {
                place += 1;
            }
        }
        changed.extend(self.spell(added)?);
        Ok(changed)
    }

    /// What to ask the server for, which may match more than `filters` do. `None` if no label can match.
    pub fn narrow(&self, filters: &[TagFilter]) -> CloudResult<Option<Vec<TagFilter>>> {
        let mut narrowed = Vec::new();
        for TagFilter { key, value } in filters {
            match self.check(key, value.as_deref()) {
                Ok(()) => {}
                // A user's key can be too long to be set aside, and then it never was.
                Err(_) if key.starts_with(OWN_TAG) => return Ok(None),
                Err(error) => return Err(error),
            }
            let first = value.as_ref().map(|value| pieces(key, value).remove(0).1);
            narrowed.push(TagFilter {
                key: spell_key(key),
                // Servers differ on how to ask for an empty value.
                value: first.filter(|value| !value.is_empty()),
            });
        }
        Ok(Some(narrowed))
    }

    pub(crate) fn check(&self, key: &str, value: Option<&str>) -> CloudResult<()> {
        let refuse = |why: &str, fix: &str| {
            let tag = TagFilter {
                key: key.into(),
                value: value.map(str::to_owned),
            };
            Err(CloudError::usage(format!("the tag {tag}"), why).with_fix(fix))
        };
        if key.starts_with(OWN_LABEL) {
            let fix =
                format!("Use another key. In a command, volinit's own are written {OWN_TAG}NAME");
            return refuse("that key is reserved", &fix);
        }
        let value = value.unwrap_or_default();
        let mut labels = Tags::new();
        for (label, piece) in pieces(key, value) {
            if !(self.is_key)(&label) || !(self.is_value)(&piece) {
                return refuse("no label of this cloud can be spelt so", self.advice);
            }
            labels.insert(label, piece);
        }
        if read(&labels).get(key).is_none_or(|back| back != value) {
            let fix = format!("Use a key that does not begin with {OWN_TAG}");
            return refuse("its label would be read as another tag", &fix);
        }
        Ok(())
    }
}

/// The tags that `labels` hold.
pub fn read(labels: &Tags) -> Tags {
    let mut tags = Tags::new();
    for (label, value) in labels {
        let key = read_key(label);
        if !is_own(&key) {
            tags.insert(key, value.clone());
        } else if !key.contains('_') {
            let mut whole = value.clone();
            whole.extend((2..).map_while(|place| labels.get(&piece_key(&key, place)).cloned()));
            if key.contains(WITH_COMMAS) {
                whole = whole.replace('-', ",");
            }
            tags.insert(key, whole.replace('_', ":"));
        }
    }
    tags
}

pub(crate) fn spell_key(key: &str) -> String {
    let Some(name) = key.strip_prefix(OWN_TAG) else {
        return key.to_owned();
    };
    match name.strip_prefix(ASIDE_TAG) {
        Some(inner) => format!("{OWN_LABEL}{ASIDE_LABEL}{}", spell_key(inner)),
        None => format!("{OWN_LABEL}{name}"),
    }
}

fn read_key(label: &str) -> String {
    let Some(name) = label.strip_prefix(OWN_LABEL) else {
        return label.to_owned();
    };
    match name.strip_prefix(ASIDE_LABEL) {
        Some(inner) => format!("{OWN_TAG}{ASIDE_TAG}{}", read_key(inner)),
        None => format!("{OWN_TAG}{name}"),
    }
}

/// Whether the value is volinit's own. That of a user's tag which is aside is not.
fn is_own(key: &str) -> bool {
    match key.strip_prefix(OWN_TAG) {
        Some(name) => name.strip_prefix(ASIDE_TAG).is_none_or(is_own),
        None => false,
    }
}

/// The labels of one tag. A long value of volinit's goes on under `KEY_2`, `KEY_3` and so on.
fn pieces(key: &str, value: &str) -> Vec<(String, String)> {
    if !is_own(key) || value.is_empty() {
        return vec![(spell_key(key), value.to_owned())];
    }
    let letters = Vec::from_iter(value.replace(':', "_").replace(',', "-").chars());
    let mut pieces = Vec::new();
    for (index, piece) in letters.chunks(MAX_VALUE_CHARS).enumerate() {
        pieces.push((piece_key(key, index + 1), piece.iter().collect()));
    }
    pieces
}

fn piece_key(key: &str, place: usize) -> String {
    match place {
        1 => spell_key(key),
        _ => format!("{}_{place}", spell_key(key)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::is_alphanumeric_or;

    const RULES: LabelRules = LabelRules {
        is_key: |key| key.len() <= 63 && is_alphanumeric_or(key, "-_"),
        is_value: |value| value.len() <= 63 && is_alphanumeric_or(value, "-_"),
        advice: "",
    };

    fn tags(pairs: &[(&str, &str)]) -> Tags {
        pairs
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()))
            .collect()
    }

    #[test]
    fn the_stored_spelling_never_changes() {
        let long = format!("1:draft:{}:set-20260131-093000-4f2a", "a".repeat(32));
        let own = tags(&[
            ("my_key", "a_b-c"),
            ("volinit:aside:my_key_2", "a_b"),
            ("volinit:aside:volinit:from-set", "1:set-1:42"),
            ("volinit:create", "pending:0a"),
            ("volinit:restore", &long),
            ("volinit:set", "set-1"),
            ("volinit:set-of", "1:0a:1b,2c"),
        ]);
        let labels = tags(&[
            ("my_key", "a_b-c"),
            ("volinit_aside_my_key_2", "a_b"),
            ("volinit_aside_volinit_from-set", "1_set-1_42"),
            ("volinit_create", "pending_0a"),
            ("volinit_restore", &long.replace(':', "_")[..63]),
            ("volinit_restore_2", "2a"),
            ("volinit_set", "set-1"),
            ("volinit_set-of", "1_0a_1b-2c"),
        ]);
        assert_eq!(RULES.spell(&own), Ok(labels.clone()));
        assert_eq!(read(&labels), own);
    }

    #[test]
    fn a_change_leaves_no_piece_behind_and_touches_no_other_label() {
        let mut labels = RULES
            .spell(&tags(&[("volinit:a", &"x".repeat(200))]))
            .unwrap();
        let others = tags(&[("b_2", "1"), ("volinit_later_thing", "1"), ("é", "é")]);
        labels.extend(others.clone());
        labels.insert("b".into(), "1".into());

        let shorter = RULES
            .change(&labels, &tags(&[("volinit:a", "y")]), &[])
            .unwrap();
        assert_eq!(read(&shorter)["volinit:a"], "y");
        let removed = ["volinit:a".into(), "b".into()];
        assert_eq!(RULES.change(&labels, &Tags::new(), &removed), Ok(others));
    }

    #[test]
    fn a_label_of_the_user_is_never_respelt() {
        for (key, value) in [
            ("a:b", "c"),
            ("a", "b:c"),
            ("volinit_create", "x"),
            ("a", &"x".repeat(64)),
        ] {
            assert!(
                RULES.narrow(&[TagFilter::equals(key, value)]).is_err(),
                "{key}"
            );
        }
        let aside = TagFilter::any_value(format!("volinit:aside:{}", "k".repeat(60)));
        assert_eq!(RULES.narrow(&[aside]), Ok(None));
    }
}
