//! Finds the maximal repeats of a text of integers, in time linear in its length.
//!
//! A *maximal repeat* occurs at two places that differ both in the symbol before it and in the symbol after it. The
//! substrings that differ after are the inner nodes of the suffix tree, which are the intervals of the suffix array
//! that share a prefix. One pass visits those, children first, and notes whether their suffixes differ before.

use libsais::SuffixArrayConstruction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MaximalRepeat {
    pub length: u32,
    /// How often it occurs. Occurrences may overlap.
    pub count: u32,
    /// Where it occurs first.
    pub first: u32,
    /// The distance between two occurrences that are close, though maybe not the closest. If that is less than the
    /// length, they overlap, and the repeat is periodic.
    pub gap: u32,
    /// Where its occurrences begin in the suffix array.
    interval: u32,
}

/// What is known of some suffixes that are neighbours in the array.
#[derive(Clone, Copy)]
struct SuffixInterval {
    shared: u32,
    interval: u32,
    first: u32,
    gap: u32,
    /// The symbol before each of them, or `DIVERSE`.
    before: i32,
}

const DIVERSE: i32 = -1;

/// Suffixes are looked up this many at a time, so that their cache misses overlap.
const BATCH: usize = 1024;

impl SuffixInterval {
    fn absorb(&mut self, child: SuffixInterval) {
        self.gap = self.gap.min(child.gap).min(self.first.abs_diff(child.first));
        self.first = self.first.min(child.first);
        self.before = if self.before == child.before { self.before } else { DIVERSE };
    }
}

pub struct SuffixArray {
    suffixes: Vec<i32>,
}

impl SuffixArray {
    /// Calls `visit` with each maximal repeat. Symbols must be dense from 0. The text is borrowed as scratch space, and
    /// comes back unchanged.
    pub fn with_repeats(text: &mut [i32], mut visit: impl FnMut(MaximalRepeat)) -> SuffixArray {
        if text.len() < 2 {
            return SuffixArray { suffixes: Vec::new() };
        }
        let sorted = SuffixArrayConstruction::for_text_mut(text).in_owned_buffer32().single_threaded().run();
        let sorted = sorted.expect("the symbols are not negative, and a timeline's length is limited");
        let prefixes = sorted.plcp_construction().single_threaded().run().expect("the suffix array is the text's");
        let (suffixes, shared_with_previous, _) = prefixes.into_parts();
        let mut open: Vec<SuffixInterval> = Vec::new();
        let leaf = |index: usize| {
            let suffix = suffixes[index] as usize;
            let before = if suffix == 0 { DIVERSE } else { text[suffix - 1] };
            let shared = suffixes.get(index + 1).map_or(0, |&next| shared_with_previous[next as usize] as u32);
            SuffixInterval { shared, interval: index as u32, first: suffix as u32, gap: u32::MAX, before }
        };
        let batch =
            |start: usize| (start..suffixes.len().min(start + BATCH)).map(leaf).collect::<Vec<SuffixInterval>>();
        for mut done in (0..suffixes.len()).step_by(BATCH).flat_map(batch) {
            let SuffixInterval { shared, interval: index, .. } = done;
            while let Some(mut node) = open.pop_if(|node| node.shared > shared) {
                node.absorb(done);
                if node.before == DIVERSE {
                    let SuffixInterval { shared: length, interval, first, gap, .. } = node;
                    visit(MaximalRepeat { length, count: index + 1 - interval, first, gap, interval });
                }
                done = SuffixInterval { shared, ..node };
            }
            match open.last_mut() {
                Some(node) if node.shared == shared => node.absorb(done),
                _ => open.push(done),
            }
        }
        SuffixArray { suffixes }
    }

    /// A few places where the repeat occurs, spread over all of them.
    pub fn some_occurrences(&self, repeat: &MaximalRepeat) -> impl Iterator<Item = u32> {
        const FEW: usize = 8;
        let suffixes = &self.suffixes[repeat.interval as usize..][..repeat.count as usize];
        suffixes.iter().step_by(suffixes.len().div_ceil(FEW)).map(|&start| start as u32)
    }

    /// Where the repeat occurs, in ascending order.
    pub fn occurrences(&self, repeat: &MaximalRepeat) -> Vec<u32> {
        let suffixes = &self.suffixes[repeat.interval as usize..][..repeat.count as usize];
        let mut starts: Vec<u32> = suffixes.iter().map(|&start| start as u32).collect();
        starts.sort_unstable();
        starts
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn by_suffix_array(text: &[i32]) -> BTreeMap<Vec<i32>, Vec<u32>> {
        let (mut scratch, mut repeats) = (text.to_vec(), Vec::new());
        let array = SuffixArray::with_repeats(&mut scratch, |repeat| repeats.push(repeat));
        assert_eq!(scratch, text);
        let entry = |repeat: &MaximalRepeat| {
            let starts = array.occurrences(repeat);
            assert_eq!(starts[0], repeat.first);
            assert!(starts.iter().any(|start| starts.contains(&(start + repeat.gap))) && repeat.gap > 0);
            (text[repeat.first as usize..][..repeat.length as usize].to_vec(), starts)
        };
        let found: BTreeMap<_, _> = repeats.iter().map(entry).collect();
        assert_eq!(found.len(), repeats.len());
        found
    }

    /// Slides the text along itself. Each unbroken run of equal symbols is a maximal pair.
    fn by_convolution(text: &[i32]) -> BTreeMap<Vec<i32>, Vec<u32>> {
        let mut repeats = BTreeSet::new();
        for shift in 1..text.len() {
            let aligned: Vec<Option<i32>> =
                text.iter().zip(&text[shift..]).map(|(a, b)| (a == b).then_some(*a)).collect();
            let runs = aligned.split(Option::is_none).filter(|run| !run.is_empty());
            repeats.extend(runs.map(|run| run.iter().flatten().copied().collect::<Vec<i32>>()));
        }
        let starts =
            |repeat: &[i32]| (0..text.len() as u32).filter(|&at| text[at as usize..].starts_with(repeat)).collect();
        repeats.into_iter().map(|repeat| (repeat.clone(), starts(&repeat))).collect()
    }

    #[test]
    fn the_published_example_has_two_maximal_repeats() {
        let text = [17, 18, 23, 17, 18, 5, 17, 18, 5, 9];
        let expected = BTreeMap::from([(vec![17, 18], vec![0, 3, 6]), (vec![17, 18, 5], vec![3, 6])]);
        assert_eq!(by_suffix_array(&text), expected);
        assert_eq!(by_convolution(&text), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_suffix_array_agrees_with_convolution(
            pieces in prop::collection::vec((prop::collection::vec(0..4i32, 1..5), 1..5usize), 0..6),
        ) {
            let text: Vec<i32> = pieces.iter().flat_map(|(piece, times)| piece.repeat(*times)).collect();
            prop_assert_eq!(by_suffix_array(&text), by_convolution(&text));
        }
    }
}
