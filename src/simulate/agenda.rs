//! What is due, by time and then in its own order.
//!
//! Thousands of ranks act at the same instant, and a binary heap of them misses the cache at every level. This is a
//! radix heap, which moves its entries in bulk, and sorts those of one instant when that comes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(super) struct Agenda<T> {
    present: u64,
    /// What was waiting for the present, with the first at the end.
    due: Vec<T>,
    /// What has been added since, for the present or an earlier time.
    added: BinaryHeap<Reverse<(u64, T)>>,
    /// By the highest bit in which the time differs from the present.
    later: [Vec<(u64, T)>; 64],
    /// A bit for each of those lists that is not empty.
    filled: u64,
}

impl<T: Ord + Copy> Agenda<T> {
    /// With these at time 0.
    pub fn new(first: impl IntoIterator<Item = T>) -> Agenda<T> {
        let mut due = Vec::from_iter(first);
        due.sort_by_key(|&it| Reverse(it));
        Agenda { present: 0, due, added: BinaryHeap::new(), later: [const { Vec::new() }; 64], filled: 0 }
    }

    pub fn push(&mut self, time: u64, entry: T) {
        if time <= self.present {
            return self.added.push(Reverse((time, entry)));
        }
        let bit = (time ^ self.present).ilog2();
        self.later[bit as usize].push((time, entry));
        self.filled |= 1 << bit;
    }

    pub fn pop(&mut self) -> Option<(u64, T)> {
        if self.due.is_empty() && self.added.is_empty() && self.filled != 0 {
            self.advance();
        }
        match (self.due.last(), self.added.peek()) {
            (Some(&due), added) if added.is_none_or(|added| (self.present, due) <= added.0) => {
                self.due.pop().map(|entry| (self.present, entry))
            }
            _ => self.added.pop().map(|added| added.0),
        }
    }

    /// The first list has the earliest time. Its other entries then differ from the present in a lower bit.
    fn advance(&mut self) {
        let bit = self.filled.trailing_zeros() as usize;
        let mut nearest = std::mem::take(&mut self.later[bit]);
        self.filled &= self.filled - 1;
        self.present = nearest.iter().map(|entry| entry.0).min().unwrap_or(self.present);
        for (time, entry) in nearest.drain(..) {
            if time == self.present { self.due.push(entry) } else { self.push(time, entry) }
        }
        self.later[bit] = nearest;
        self.due.sort();
        self.due.reverse();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn entries_come_in_the_order_of_a_heap(
            first in prop::collection::vec(0..9u8, 0..5),
            steps in prop::collection::vec(prop::option::weighted(0.6, (0..20u64, 0..60u32, 0..9u8)), 0..200),
        ) {
            let mut heap = BinaryHeap::from_iter(first.iter().map(|&entry| Reverse((0, entry))));
            let mut agenda = Agenda::new(first);
            for step in steps.into_iter().chain([None; 205]) {
                match step {
                    Some((time, shift, entry)) => {
                        let time = time << if shift % 4 == 0 { shift } else { 0 };
                        heap.push(Reverse((time, entry)));
                        agenda.push(time, entry);
                    }
                    None => prop_assert_eq!(agenda.pop(), heap.pop().map(|it| it.0)),
                }
            }
        }
    }
}
