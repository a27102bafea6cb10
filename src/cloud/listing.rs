//! A list that arrives in pages, with a limit on the memory that it takes.

use super::{CloudError, CloudResult, Fault, Instance, Snapshot, Tags, Volume};

/// About 16,000 volumes with 5 tags each.
const MAX_BYTES: usize = 32 << 20;
/// Estimates, with the allocator's overhead.
const BYTES_PER_ITEM: usize = 1300;
const BYTES_PER_PART: usize = 128;

pub trait Listed {
    /// The bytes that it holds beyond what any item does.
    fn weight(&self) -> usize;
}

pub struct Listing<T> {
    pub items: Vec<T>,
    bytes: usize,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            bytes: 0,
        }
    }
}

impl<T: Listed> Listing<T> {
    pub fn add(&mut self, action: &str, page: impl IntoIterator<Item = T>) -> CloudResult<()> {
        for item in page {
            self.bytes += BYTES_PER_ITEM + item.weight();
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

fn weigh(tags: &Tags, texts: &[&String], optional: &[&Option<String>]) -> usize {
    let texts = texts
        .iter()
        .copied()
        .chain(optional.iter().copied().flatten())
        .map(String::len);
    tags.iter()
        .map(|(key, value)| BYTES_PER_PART + key.len() + value.len())
        .chain(texts)
        .sum()
}

impl Listed for Volume {
    fn weight(&self) -> usize {
        let optional = [&self.name, &self.volume_type, &self.kms_key, &self.source];
        let attachments = self
            .attachments
            .iter()
            .map(|it| BYTES_PER_PART + weigh(&Tags::new(), &[&it.instance], &[&it.device]));
        weigh(&self.tags, &[&self.id, &self.zone, &self.status], &optional)
            + attachments.sum::<usize>()
    }
}

impl Listed for Instance {
    fn weight(&self) -> usize {
        weigh(
            &self.tags,
            &[&self.id, &self.name, &self.zone, &self.state],
            &[&self.private_ip, &self.public_ip],
        )
    }
}

impl Listed for Snapshot {
    fn weight(&self) -> usize {
        weigh(
            &self.tags,
            &[&self.id, &self.volume_id, &self.status],
            &[&self.progress],
        )
    }
}
