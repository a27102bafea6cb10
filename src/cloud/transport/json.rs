//! JSON replies, read straight into structs, with a limit on the memory that they may claim.
//!
//! Fields that a struct does not name are skipped and cost nothing. Only lists and maps can cost
//! far more in memory than in the reply, so a struct declares them as [`List`] and [`Map`].

use std::cell::Cell;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

/// A full page of volumes with 128 tags each takes under a quarter of this.
const MAX_BYTES: usize = 16 << 20;
/// What an item costs besides its own size.
const BYTES_PER_ITEM: usize = 64;

thread_local! {
    /// What the current [`parse`] has spent. serde has no way to pass it to a field.
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

/// Why a reply was not read. The parser's own message is dropped, since it could quote a secret.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum JsonError {
    Malformed,
    TooLarge,
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, JsonError> {
    SPENT.set(0);
    match serde_json::from_str(text) {
        Ok(value) => Ok(value),
        Err(_) if SPENT.get() > MAX_BYTES => Err(JsonError::TooLarge),
        Err(_) => Err(JsonError::Malformed),
    }
}

/// The value under `key` in an object.
pub(crate) fn field<'a, T: Deserialize<'a>>(text: &'a str, key: &str) -> Result<T, JsonError> {
    let Map::<&RawValue>(fields) = parse(text)?;
    parse(fields.get(key).ok_or(JsonError::Malformed)?.get())
}

/// An array whose items count towards the limit.
pub(crate) struct List<T>(pub Vec<T>);

/// An object whose entries count towards the limit.
pub(crate) struct Map<T>(pub BTreeMap<String, T>);

/// An item that is charged to the limit as it is read.
struct Counted<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Counted<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        SPENT.set(SPENT.get() + size_of::<T>() + BYTES_PER_ITEM);
        if SPENT.get() > MAX_BYTES {
            return Err(de::Error::custom("too large"));
        }
        T::deserialize(input).map(Self)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let items = Vec::<Counted<T>>::deserialize(input)?;
        Ok(Self(items.into_iter().map(|item| item.0).collect()))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Map<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut entries = BTreeMap::new();
        for (key, value) in BTreeMap::<String, Counted<T>>::deserialize(input)? {
            entries.insert(key, value.0);
        }
        Ok(Self(entries))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_read_counts_and_what_is_skipped_does_not() {
        let text = format!(r#"{{"long": [{}0], "short": [1]}}"#, "0,".repeat(300_000));
        assert_eq!(
            field::<List<u8>>(&text, "long").err(),
            Some(JsonError::TooLarge)
        );
        assert_eq!(field::<List<u8>>(&text, "short").unwrap().0, [1]);
        assert_eq!(
            field::<List<u8>>(&text, "other").err(),
            Some(JsonError::Malformed)
        );
    }
}
