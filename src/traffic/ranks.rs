//! Sets of ranks, and values that such a set shares or holds one each of.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A rank in `MPI_COMM_WORLD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct WorldRank(pub u32);

impl WorldRank {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for WorldRank {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// World ranks in ascending order, cheap to clone. A rank's index in the set is its *lane*.
#[derive(Clone, Debug, Eq)]
pub struct Ranks(Arc<[WorldRank]>);

impl Ranks {
    pub fn all(size: u32) -> Ranks {
        (0..size).map(WorldRank).collect()
    }

    pub fn one(rank: WorldRank) -> Ranks {
        Ranks(Arc::new([rank]))
    }

    /// The ranks below `size` that are not in the set. It takes time in proportion to their number.
    pub fn absent(&self, size: u32) -> Vec<WorldRank> {
        fn search(ranks: &[WorldRank], among: Range<u32>, absent: &mut Vec<WorldRank>) {
            let half = ranks.len() / 2;
            match ranks.get(half) {
                _ if ranks.len() == among.len() => {}
                None => absent.extend(among.map(WorldRank)),
                Some(middle) => {
                    search(&ranks[..half], among.start..middle.0, absent);
                    search(&ranks[half + 1..], middle.0 + 1..among.end, absent);
                }
            }
        }
        let mut absent = Vec::new();
        search(self, 0..size, &mut absent);
        absent
    }

    pub fn lane_of(&self, rank: WorldRank) -> Option<usize> {
        if self.get(rank.index()) == Some(&rank) { Some(rank.index()) } else { self.binary_search(&rank).ok() }
    }
}

impl PartialEq for Ranks {
    fn eq(&self, other: &Ranks) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl std::ops::Deref for Ranks {
    type Target = [WorldRank];

    fn deref(&self) -> &[WorldRank] {
        &self.0
    }
}

/// The ranks must come in ascending order.
impl FromIterator<WorldRank> for Ranks {
    fn from_iter<I: IntoIterator<Item = WorldRank>>(ranks: I) -> Ranks {
        let ranks: Arc<[WorldRank]> = ranks.into_iter().collect();
        debug_assert!(ranks.is_sorted_by(|a, b| a < b));
        Ranks(ranks)
    }
}

/// One value for all the ranks of a [`Ranks`], or one for each lane.
#[derive(Clone, Debug, PartialEq)]
pub enum PerRank<T> {
    Same(T),
    Each(Arc<[T]>),
}

impl<T> PerRank<T> {
    pub fn at(&self, lane: usize) -> &T {
        match self {
            PerRank::Same(value) => value,
            PerRank::Each(values) => &values[lane],
        }
    }

    /// Each stored value: a single one if all lanes share it.
    pub fn stored(&self) -> &[T] {
        match self {
            PerRank::Same(value) => std::slice::from_ref(value),
            PerRank::Each(values) => values,
        }
    }
}

/// Takes one value for each lane, and keeps a single one if they are all equal.
impl<T: Clone + PartialEq> FromIterator<T> for PerRank<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> PerRank<T> {
        let values: Arc<[T]> = values.into_iter().collect();
        match values.split_first() {
            Some((first, rest)) if rest.iter().all(|value| value == first) => PerRank::Same(first.clone()),
            _ => PerRank::Each(values),
        }
    }
}
