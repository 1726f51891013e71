//! Lets a load leap over the part of memory's history in which nothing wrote its objects.
//!
//! Versions are numbered in the order in which they are made, from 0. Each has a parent, which is the latest version
//! that every path to it passes. So all that lies between a version and an ancestor has a number between theirs.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::flow::{Footprint, Occurrences};

/// A footprint of more objects is not indexed by them.
const MOST_OBJECTS: usize = 16;
/// A leap passes at most this many writes with such a footprint.
const MOST_WIDE_WRITES: usize = 64;

#[derive(Clone, Copy, Default)]
struct HistoryLink {
    parent: usize,
    /// A further ancestor, at the distances of skew binary numbers, so that a climb takes logarithmic time.
    far: usize,
    depth: usize,
}

#[derive(Default)]
pub struct Leaps {
    /// From version 1 on.
    links: Vec<HistoryLink>,
    narrow: Occurrences,
    wide: Vec<(usize, Rc<Footprint>)>,
    /// For each footprint that was read, a stretch of `wide` that spares it. Keeping the footprint reserves its address.
    spared: FxHashMap<*const Footprint, (Rc<Footprint>, Range<usize>)>,
}

impl Leaps {
    fn link(&self, version: usize) -> HistoryLink {
        version.checked_sub(1).map_or(HistoryLink::default(), |index| self.links[index])
    }

    fn add(&mut self, parent: usize) {
        let near = self.link(parent);
        let (far, further) = (self.link(near.far), self.link(self.link(near.far).far));
        let is_even = near.depth - far.depth == far.depth - further.depth;
        self.links.push(HistoryLink { parent, far: if is_even { far.far } else { parent }, depth: near.depth + 1 });
    }

    /// The next version is `before` with a write.
    pub fn add_write(&mut self, before: usize, written: &Rc<Footprint>) {
        self.add(before);
        match written.object_count() <= MOST_OBJECTS {
            true => self.narrow.add(self.links.len(), &written.objects()),
            false => self.wide.push((self.links.len(), written.clone())),
        }
    }

    /// The next version is one of these two.
    pub fn add_join(&mut self, mut one: usize, mut other: usize) {
        while one != other {
            (one, other) = (self.link(self.climb(one.max(other), one.min(other) + 1)).parent, one.min(other));
        }
        self.add(one);
    }

    /// The earliest of a version and its ancestors that is not below `floor`.
    fn climb(&self, mut version: usize, floor: usize) -> usize {
        while version > floor && self.link(version).parent >= floor {
            let HistoryLink { parent, far, .. } = self.link(version);
            version = if far >= floor { far } else { parent };
        }
        version
    }

    /// A version, as early as can be told quickly, in which `read` holds what it does in this one.
    pub fn leap(&mut self, version: usize, read: &Rc<Footprint>) -> usize {
        if read.object_count() > MOST_OBJECTS {
            return version;
        }
        let last = |versions: &[usize]| versions[..versions.partition_point(|&it| it <= version)].last().copied();
        let narrow = self.narrow.in_footprint(read).filter_map(last).max().unwrap_or(0);
        let [first, end] = [narrow, version].map(|version| self.wide.partition_point(|it| it.0 <= version));
        let start = self.start_of_spared(first.max(end.saturating_sub(MOST_WIDE_WRITES))..end, read);
        self.climb(version, if start > first { self.wide[start - 1].0 } else { narrow })
    }

    /// The earliest of these wide writes from which on none of them touches `read`.
    fn start_of_spared(&mut self, writes: Range<usize>, read: &Rc<Footprint>) -> usize {
        if writes.is_empty() {
            return writes.end;
        }
        let (_, spared) = self.spared.entry(Rc::as_ptr(read)).or_insert_with(|| (read.clone(), 0..0));
        let mut start = writes.end;
        while start > writes.start {
            match start - 1 {
                last if spared.contains(&last) => start = spared.start,
                last if self.wide[last].1.overlaps(read) => break,
                last => start = last,
            }
        }
        *spared = start..writes.end;
        start.max(writes.start)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        /// `seen` has, for each version, the writes of object 0 that some path to it passes last.
        #[test]
        fn a_leap_lands_where_a_load_sees_the_same_writes(
            steps in prop::collection::vec((0..4usize, prop::option::of(0..9usize), 0..6u32, any::<bool>()), 1..80),
        ) {
            let (mut leaps, mut seen) = (Leaps::default(), vec![BTreeSet::from([0])]);
            let [written, spared] = [0..1, 99..100].map(|objects| Rc::new(Footprint::of_numbers(objects)));
            for (back, other, first, is_wide) in steps {
                let [version, before] = [seen.len(), (seen.len() - 1).saturating_sub(back)];
                if let Some(other) = other.map(|back| (version - 1).saturating_sub(back)) {
                    leaps.add_join(before, other);
                    seen.push(&seen[before] | &seen[other]);
                } else {
                    leaps.add_write(before, &Rc::new(Footprint::of_numbers(first..first + if is_wide { 20 } else { 1 })));
                    seen.push(if first == 0 { BTreeSet::from([version]) } else { seen[before].clone() });
                }
                prop_assert_eq!(&seen[leaps.leap(version, &written)], &seen[version]);
                prop_assert_eq!(leaps.leap(version, &spared) == 0, leaps.wide.len() <= MOST_WIDE_WRITES);
            }
        }
    }
}
