//! Ranges of addresses, each with a key, that can be searched for those which overlap another.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Default)]
pub struct Intervals {
    /// The end of each, by its start and its key.
    ends: BTreeMap<(u64, u64), u64>,
    /// No range that starts further back than this can reach an address.
    longest: u64,
}

impl Intervals {
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn insert(&mut self, range: Range<u64>, key: u64) {
        self.longest = self.longest.max(range.end - range.start);
        let end = self.ends.entry((range.start, key)).or_default();
        *end = range.end.max(*end);
    }

    pub fn remove(&mut self, start: u64, key: u64) {
        self.ends.remove(&(start, key));
    }

    pub fn retain(&mut self, mut keep: impl FnMut(u64) -> bool) {
        self.ends.retain(|&(_, key), _| keep(key));
    }

    /// Gives each range that may overlap, as its key if it does. Those that do not are the cost of the search.
    pub fn search(&self, range: Range<u64>) -> impl Iterator<Item = Option<u64>> + '_ {
        let first = range.start.saturating_sub(self.longest).min(range.end);
        self.ends.range((first, 0)..(range.end, 0)).map(move |(&(_, key), &end)| (end > range.start).then_some(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_only_adjoin_do_not_overlap() {
        let mut intervals = Intervals::default();
        [(0..100, 1), (10..20, 2), (20..30, 3), (30..40, 4)].into_iter().for_each(|it| intervals.insert(it.0, it.1));
        assert_eq!(intervals.search(20..30).flatten().collect::<Vec<_>>(), [1, 3]);
        intervals.remove(0, 1);
        assert_eq!(intervals.search(19..21).flatten().collect::<Vec<_>>(), [2, 3]);
    }
}
