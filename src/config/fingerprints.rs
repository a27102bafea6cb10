//! The three fingerprints of a selector. Each is stored, so none may change. The order of flags matters to none.

use std::collections::BTreeSet;

use super::Selector;
use crate::cloud::TagFilter;
use crate::identity::VolumeId;
use crate::order::Order;
use crate::order::gather;
use crate::text::fingerprint;

impl Selector {
    /// Names the selector as it is written, in records and locks. It needs no cloud.
    pub fn key(&self) -> String {
        of_terms(self.terms())
    }
}

/// Names a selector in the tags of sets and restores. `tags` have this node's values.
pub(crate) fn selection(tags: &[TagFilter], id: Option<&VolumeId>) -> String {
    let tags = tags.iter().map(TagFilter::to_string);
    of_terms(tags.chain(id.map(VolumeId::to_string)).collect())
}

/// Names what a volume is created for, in its tags: these tags, and this place in a pool.
pub(crate) fn purpose(tags: &[TagFilter], slot: Option<u32>) -> String {
    let pairs: BTreeSet<_> = gather(
        tags.iter()
            .map(|tag| [tag.key.as_str(), tag.value.as_deref().unwrap_or_default()]),
    );
    let slot = slot.map(|slot| slot.to_string()).unwrap_or_default();
    let mut parts: Vec<&str> = pairs.into_iter().flatten().collect();
    parts.push(&slot);
    fingerprint(&parts)
}

fn of_terms(mut terms: Vec<String>) -> String {
    terms.order();
    terms.dedup();
    fingerprint(&Vec::from_iter(terms.iter().map(String::as_str)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_values_never_change() {
        let selector = Selector {
            tags: vec![TagFilter::any_value("b"), TagFilter::equals("a", "1")],
            node_tags: vec!["c".into()],
            id: Some(VolumeId::new("vol-1")),
            ..Selector::default()
        };
        let Selector { tags, id, .. } = &selector;
        assert_eq!(selector.key(), "178e32e7fe040aaa4c6bf2fa6ae49baa");
        assert_eq!(
            selection(tags, id.as_ref()),
            "0d3c403824c6e177a9f7a8a78452d76f"
        );
        assert_eq!(purpose(tags, Some(2)), "f8af1c4a153686a6eef2dc715caac064");
    }
}
