//! Sorting, with the algorithm compiled once. The standard library's takes 4 KiB of the binary for
//! each place that sorts, or that collects into a `BTreeMap` or a `BTreeSet`.

use std::cmp::Ordering;

/// Stable sorts, as the standard library's `sort`, `sort_by_key` and `sort_by`.
pub(crate) trait Order<T> {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    fn order_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.order_by(|one, other| key(one).cmp(&key(other)));
    }

    fn order(&mut self)
    where
        T: Ord,
    {
        self.order_by(T::cmp);
    }
}

impl<T> Order<T> for [T] {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        let swaps = swaps(self.len(), &|one, other| compare(&self[one], &self[other]));
        for (place, other) in swaps.into_iter().enumerate() {
            self.swap(place, other);
        }
    }
}

/// For each place in turn, the place to swap it with.
#[inline(never)]
fn swaps(length: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut sources = Vec::from_iter(0..length);
    sources.sort_by(|one, other| compare(*one, *other));
    for place in 0..length {
        // An earlier swap may have moved the item that belongs here.
        while sources[place] < place {
            sources[place] = sources[sources[place]];
        }
    }
    sources
}

/// As `collect`, for a map or a set.
pub(crate) fn gather<T, C: Default + Extend<T>>(items: impl IntoIterator<Item = T>) -> C {
    let mut all = C::default();
    all.extend(items);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_that_of_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..200 {
            let mut ours = Vec::from_iter((0..length).map(|place| (random.u8(..20), place)));
            let mut theirs = ours.clone();
            ours.order_by_key(|(key, _)| *key);
            theirs.sort_by_key(|(key, _)| *key);
            assert_eq!(ours, theirs);
        }
    }
}
