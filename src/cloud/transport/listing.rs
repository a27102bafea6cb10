//! A list that arrives in pages, with a limit on the memory that it takes.

use std::fmt::Debug;

use crate::cloud::{CloudError, CloudResult, Fault, Instance, Snapshot, Tags, Volume};

/// About 16,000 volumes with 5 tags each.
const MAX_BYTES: usize = 32 << 20;
const BYTES_PER_ITEM: usize = 850;
const BYTES_PER_TAG: usize = 120;

/// Something that a cloud lists.
pub trait Listed: Debug {
    fn tags(&self) -> &Tags;
}

/// The items of the pages so far.
pub(crate) struct Listing<T> {
    pub items: Vec<T>,
    bytes: usize,
}

impl<T: Listed> Listing<T> {
    pub(crate) fn new() -> Self {
        Self {
            items: Vec::new(),
            bytes: 0,
        }
    }

    pub(crate) fn add(
        &mut self,
        action: &str,
        page: impl IntoIterator<Item = T>,
    ) -> CloudResult<()> {
        for item in page {
            // The debug text holds every field, so no long one can slip past the limit.
            self.bytes +=
                BYTES_PER_ITEM + BYTES_PER_TAG * item.tags().len() + format!("{item:?}").len();
            if self.bytes > MAX_BYTES {
                let what = format!(
                    "after {} items, the list is past the limit of 32 MiB",
                    self.items.len()
                );
                return Err(CloudError::new(Fault::Rejected, action, what)
                    .with_fix("Narrow it with more tags"));
            }
            self.items.push(item);
        }
        Ok(())
    }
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
