//! Limits on the memory that a JSON reply may claim. `{"":0}` is 6 bytes in a reply and over 600 in memory.

/// A full page of volumes with 128 tags each has under half as many of either.
const MAX_VALUES: usize = 100_000;
const MAX_CONTAINERS: usize = 10_000;
/// Nova's longest field is a server's user data, of 64 KiB.
const MAX_STRING_BYTES: usize = 128 << 10;

/// The limit that `text` passes, if it is JSON. It is read once, and nothing is built.
pub fn excess(text: &str) -> Option<String> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let (mut values, mut containers, mut longest, mut string_start) = (0, 0, 0, None);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, string_start) {
            (b'"', None) => string_start = Some(at + 1),
            (b'"', Some(start)) => (longest, string_start) = (longest.max(at - start), None),
            (b'\\', Some(_)) => drop(bytes.next()),
            (b',', None) => values += 1,
            (b'{' | b'[', None) => containers += 1,
            _ => {}
        }
    }
    let limits = [
        (values, MAX_VALUES, "values"),
        (containers, MAX_CONTAINERS, "lists and objects"),
        (longest, MAX_STRING_BYTES, "bytes in one string"),
    ];
    limits
        .iter()
        .find(|(count, limit, _)| count > limit)
        .map(|(_, limit, unit)| format!("{limit} {unit}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structure_counts_and_text_does_not() {
        assert_eq!(
            excess(&format!("[{}0]", "0,".repeat(MAX_VALUES + 1))).unwrap(),
            "100000 values"
        );
        assert!(excess(&format!(r#"["\\", {}0]"#, "{},".repeat(MAX_CONTAINERS))).is_some());
        assert_eq!(
            excess(&format!(r#"["\"{}"]"#, "{".repeat(MAX_CONTAINERS * 2))),
            None
        );
        assert!(excess(&format!(r#"["{}"]"#, "a".repeat(MAX_STRING_BYTES + 1))).is_some());
    }
}
