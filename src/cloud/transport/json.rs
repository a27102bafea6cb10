//! JSON replies, read straight into structs, with a limit on the memory that they may claim.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

/// An item can cost 100 times as much in memory as in the reply. A full page of volumes with 128
/// tags each has about a third as many.
pub(crate) const MAX_ITEMS: usize = 100_000;

/// An object whose values are not read yet.
pub(crate) type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// Why a reply was not read. The parser's own message is dropped, since it could quote a secret.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum JsonError {
    Malformed,
    TooLarge,
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, JsonError> {
    // Every item of a list or an object but the first follows a comma.
    if text.bytes().filter(|byte| *byte == b',').count() >= MAX_ITEMS {
        return Err(JsonError::TooLarge);
    }
    serde_json::from_str(text).map_err(|_| JsonError::Malformed)
}

/// The value under `key` in an object.
pub(crate) fn field<'a, T: Deserialize<'a>>(text: &'a str, key: &str) -> Result<T, JsonError> {
    let fields: Fields<'_> = parse(text)?;
    parse(fields.get(key).ok_or(JsonError::Malformed)?.get())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_read_up_to_the_limit() {
        let list = |items: usize| format!(r#"{{"list": [{}0]}}"#, "0,".repeat(items - 1));
        let read = |text: String, key| field::<Vec<u8>>(&text, key).map(|list| list.len());
        assert_eq!(read(list(MAX_ITEMS), "list"), Ok(MAX_ITEMS));
        assert_eq!(read(list(MAX_ITEMS + 1), "list"), Err(JsonError::TooLarge));
        assert_eq!(read(list(1), "other"), Err(JsonError::Malformed));
    }
}
