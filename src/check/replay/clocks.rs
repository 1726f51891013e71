//! What a rank knows of how far the others have come since all ranks last met.

use std::rc::Rc;

use crate::traffic::WorldRank;

/// A vector clock, without the ranks of which nothing is known. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Clock {
    /// Sorted.
    times: Rc<Vec<(WorldRank, u32)>>,
    /// Its rank may know more than it shows.
    pub is_blind: bool,
}

impl Clock {
    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn knows(&self, (rank, time): (WorldRank, u32)) -> bool {
        self.times.binary_search_by_key(&rank, |it| it.0).is_ok_and(|at| self.times[at].1 >= time)
    }

    pub fn set(&mut self, rank: WorldRank, time: u32) {
        let times = Rc::make_mut(&mut self.times);
        match times.binary_search_by_key(&rank, |it| it.0) {
            Ok(at) => times[at].1 = time,
            Err(at) => times.insert(at, (rank, time)),
        }
    }

    /// What all of them know together.
    pub fn joined<'c>(clocks: impl IntoIterator<Item = &'c Clock>) -> Clock {
        let (mut is_blind, mut distinct) = (false, Vec::<&Rc<_>>::new());
        for clock in clocks {
            is_blind |= clock.is_blind;
            let is_new = !clock.times.is_empty() && distinct.last().is_none_or(|last| !Rc::ptr_eq(last, &clock.times));
            distinct.extend(is_new.then_some(&clock.times));
        }
        if let [only] = distinct[..] {
            return Clock { times: only.clone(), is_blind };
        }
        let mut times: Vec<(WorldRank, u32)> = distinct.iter().flat_map(|times| times.iter().copied()).collect();
        times.sort_by_key(|&(rank, time)| (rank, std::cmp::Reverse(time)));
        times.dedup_by_key(|it| it.0);
        Clock { times: times.into(), is_blind }
    }

    pub fn learn(&mut self, other: &Clock) {
        *self = Clock::joined([&*self, other]);
    }
}
