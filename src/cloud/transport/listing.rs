//! A list that arrives in pages, with a limit on the memory that it takes.

use std::fmt::Debug;
use std::time::Instant;

use crate::clock::Deadline;
use crate::cloud::{CloudError, CloudResult, Instance, Snapshot, Tags, Volume};

const MAX_PAGES: usize = 2000;
/// About 16,000 volumes with 5 tags each.
const MAX_BYTES: usize = 32 << 20;
const BYTES_PER_ITEM: usize = 850;
const BYTES_PER_TAG: usize = 120;

/// Something that a cloud lists.
pub(crate) trait Listed: Debug {
    fn tags(&self) -> &Tags;
}

/// Gets a page, given the token for it. It returns the page's items and the next page's token.
type Fetch<'a, T> = &'a dyn Fn(Option<&str>, Deadline) -> CloudResult<(Vec<T>, Option<String>)>;

/// The items of every page. A page may be empty and still have a successor.
pub(crate) fn all_pages<T: Listed>(
    action: &str,
    mut deadline: Deadline,
    fetch: Fetch<'_, T>,
) -> CloudResult<Vec<T>> {
    let too_long = |limit: String| {
        let what = format!("the list does not end within the limit of {limit}");
        CloudError::rejected(action, what).with_fix("Narrow it with more tags")
    };
    let mut all = Vec::new();
    let mut bytes = 0;
    let mut token = None;
    for _ in 0..MAX_PAGES {
        let (items, next) = fetch(token.as_deref(), deadline)?;
        bytes += items.iter().map(weight).sum::<usize>();
        if bytes > MAX_BYTES {
            return Err(too_long(format!("32 MiB, which {} items fill", all.len())));
        }
        all.extend(items);
        if next.is_none() {
            return Ok(all);
        }
        if next == token {
            break;
        }
        token = next;
        deadline = deadline.for_next_page(Instant::now());
        if deadline.passed(Instant::now()) {
            let what = "time ran out before the last page";
            return Err(CloudError::transient(action, what));
        }
    }
    Err(too_long(format!("{MAX_PAGES} pages, or repeats itself")))
}

/// The debug text holds every field, so no long one can slip past the limit.
fn weight(item: &impl Listed) -> usize {
    BYTES_PER_ITEM + BYTES_PER_TAG * item.tags().len() + format!("{item:?}").len()
}

impl Listed for Volume {
    fn tags(&self) -> &Tags {
        &self.tags
    }
}

impl Listed for Instance {
    fn tags(&self) -> &Tags {
        &self.tags
    }
}

impl Listed for Snapshot {
    fn tags(&self) -> &Tags {
        &self.tags
    }
}
