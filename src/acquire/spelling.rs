//! Slips in the spelling of a tag: pure judgements of text.

use crate::cloud::TagFilter;

const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];
/// What is left at the edge of `db-$MEMBER` when the variable is empty.
const JOINERS: [char; 2] = ['-', '_'];
/// Shorter words, such as `a` and `ab`, are names of members.
const SHORTEST_MISSPELT_WORD: usize = 3;

/// Advice for the first tag that is valid, but looks like another tool's syntax or an unset variable.
pub(crate) fn doubt(tags: &[TagFilter]) -> Option<String> {
    for tag in tags {
        if looks_unfilled(tag) {
            return Some(format!(
                "If a variable was not filled in, write --tag {}=VALUE",
                tag.key
            ));
        }
        let meant = probably_meant(tag);
        if meant != std::slice::from_ref(tag) {
            let flags: Vec<_> = meant.iter().map(|tag| format!("--tag {tag}")).collect();
            return Some(format!("You may have meant {}", flags.join(" ")));
        }
    }
    None
}

fn looks_unfilled(tag: &TagFilter) -> bool {
    if has_variable(&tag.to_string()) {
        return true;
    }
    let Some(value) = &tag.value else {
        return false;
    };
    let is_placeholder = value.starts_with('<') && value.ends_with('>');
    value.is_empty() || is_placeholder || value.trim_matches(JOINERS) != value
}

/// Such as `$NAME`, `${NAME:-x}`, `$(NAME)`, `${var.name}`, `{name}` or `{{ name }}`.
fn has_variable(text: &str) -> bool {
    let is_of_a_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.');
    let is_enclosed = |opening: &str, closing: char| {
        text.split(opening).skip(1).any(|rest| {
            let name = rest.split_once(closing).unwrap_or_default().0;
            !name.is_empty() && name.chars().all(is_of_a_name)
        })
    };
    let follows_a_dollar = text
        .split('$')
        .skip(1)
        .any(|rest| match rest.strip_prefix('{') {
            Some(name) => name.starts_with(|c: char| c.is_ascii_uppercase()),
            None => rest.starts_with(|c: char| c.is_ascii_alphabetic()),
        });
    follows_a_dollar || text.contains("{{") || is_enclosed("{", '}') || is_enclosed("$(", ')')
}

/// The tags that `tag` stands for, if it is in another tool's syntax. Otherwise, the tag itself.
pub(crate) fn probably_meant(tag: &TagFilter) -> Vec<TagFilter> {
    let text = tag.to_string();
    let parts: Vec<&str> = text
        .split([',', ';', ' '])
        .filter(|part| !part.is_empty())
        .collect();
    if let [key, value] = parts[..]
        && let Some(key) = key.strip_prefix("Key=").or(key.strip_prefix("Name=tag:"))
        && let Some(("Value" | "Values", value)) = value.split_once('=')
    {
        return vec![plain(key, value)];
    }
    // A key may well have a colon, so that parts it from a value only where nothing else does.
    let separator = if tag.value.is_some() { '=' } else { ':' };
    let pairs: Option<Vec<_>> = parts
        .iter()
        .map(|part| part.split_once(separator))
        .collect();
    match pairs.as_deref() {
        Some(pairs @ [_, _, ..]) => pairs.iter().map(|(key, value)| plain(key, value)).collect(),
        _ => match text.split_once(separator) {
            Some((key, value)) => vec![plain(key, value)],
            None => vec![TagFilter::any_value(unquoted(&text))],
        },
    }
}

fn plain(key: &str, value: &str) -> TagFilter {
    TagFilter::equals(unquoted(key).trim_start_matches("tag:"), unquoted(value))
}

fn unquoted(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == ',' || QUOTES.contains(&c))
}

/// Whether two keys or two values are the same, but for a slip. Members of one set, such as `etcd-a`
/// and `etcd-b` or `1` and `12`, are not.
pub(crate) fn is_alike(one: &str, other: &str) -> bool {
    let (one, other) = (words(one), words(other));
    if one.len() != other.len() {
        // Without their dots, 1.12 and 11.2 would be the same.
        return one.concat() == other.concat() && numbers(&one) == numbers(&other);
    }
    let differing: Vec<_> = one.iter().zip(&other).filter(|(a, b)| a != b).collect();
    match differing[..] {
        [] => true,
        [(a, b)] => is_misspelling(a, b) && numbers(&one) == numbers(&other),
        _ => false,
    }
}

/// One letter is added, dropped or swapped with the next. Another letter in its place names a sibling.
fn is_misspelling(one: &str, other: &str) -> bool {
    one.len().max(other.len()) >= SHORTEST_MISSPELT_WORD
        && one.len().abs_diff(other.len()) <= char::MAX.len_utf8()
        && strsim::hamming(one, other) != Ok(1)
        && strsim::damerau_levenshtein(one, other) == 1
}

/// The runs of letters and digits, in lower case.
pub(crate) fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

fn numbers(words: &[String]) -> Vec<&str> {
    words
        .iter()
        .flat_map(|word| word.split(|c: char| !c.is_ascii_digit()))
        .filter(|number| !number.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_told_from_other_uses_of_its_signs() {
        for text in [
            "$app",
            "db-${N:-1}",
            "$(APP)",
            "${var.app}",
            "{app}",
            "{{ app }}",
        ] {
            assert!(has_variable(text), "{text}");
        }
        for text in ["$5", "US$", r#"{"a":1}"#, "{}"] {
            assert!(!has_variable(text), "{text}");
        }
    }

    #[test]
    fn a_slip_is_alike_and_a_sibling_is_not() {
        for (one, other) in [
            ("db", "DB"),
            ("db", "db."),
            ("db", "db\u{200b}"),
            ("db", "dbb"),
            ("prod", "prdo"),
            ("etcd-1", "etcd_1"),
            ("etcd-1", "etcd1"),
        ] {
            assert!(is_alike(one, other), "{one} {other}");
        }
        for (one, other) in [
            ("etcd-a", "etcd-b"),
            ("etcda", "etcdb"),
            ("etcd", "etcd-a"),
            ("a", "aa"),
            ("shard-ab", "shard-ba"),
            ("1", "12"),
            ("node12", "node21"),
            ("1.12", "11.2"),
            ("1.2", "12"),
            ("prod", "staging"),
        ] {
            assert!(!is_alike(one, other), "{one} {other}");
        }
    }
}
