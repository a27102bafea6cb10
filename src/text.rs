//! Small rules about text that several layers share.

/// A switch as people write it, in any case.
pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Escapes control characters, so that a tag cannot forge a line or drive a terminal.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// A short name, safe in a path or a token, that stands for `parts`. Stored names depend on it.
pub(crate) fn fingerprint(parts: &[&str]) -> String {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part.as_bytes());
    }
    hash.finish().as_ref()[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Whether `text` has only ASCII letters and digits, and characters of `others`.
pub(crate) fn is_alphanumeric_or(text: &str, others: &str) -> bool {
    text.chars()
        .all(|character| character.is_ascii_alphanumeric() || others.contains(character))
}

/// Names the first character that shows as nothing or as a space, and is no space. These are the
/// other blanks, and what Unicode calls default-ignorable. Editors do show control characters.
pub(crate) fn invisible_character(text: &str) -> Option<String> {
    let found = text.chars().find(|character| {
        let is_ignorable = matches!(u32::from(*character),
            0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f
            | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0x2800 | 0x3164 | 0xfe00..=0xfe0f
            | 0xfeff | 0xffa0 | 0xfff0..=0xfffb | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a
            | 0xe0000..=0xe0fff);
        is_ignorable || (character.is_whitespace() && !matches!(character, ' ' | '\n'))
    })?;
    let kind = if found.is_whitespace() {
        "blank"
    } else {
        "character"
    };
    Some(format!("the invisible {kind} U+{:04X}", u32::from(found)))
}

/// Refuses a path that is not what it seems. It would be made beside the one that the service uses.
pub(crate) fn check_literal(path: &str) -> Result<(), String> {
    if let Some(character) = invisible_character(path) {
        return Err(format!("has {character} in it"));
    }
    if path.contains("${") || path.contains("{{") {
        return Err("has a variable in it, which volinit does not expand".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(
            printable("é\nvolinit: ok\x1b[2J"),
            "é\\nvolinit: ok\\u{1b}[2J"
        );
    }

    #[test]
    fn a_fingerprint_keeps_its_parts_apart() {
        assert_ne!(fingerprint(&["ab", "c"]), fingerprint(&["a", "bc"]));
    }
}
