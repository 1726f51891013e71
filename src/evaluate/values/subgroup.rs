//! Parts of a group of ranks: how values divide it, and how its parts are united.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::lanes::{COPIES_PER_LANE, Variety, are_few};
use super::list::List;
use super::value::{Scalar, Value};
use crate::traffic::{Ranks, WorldRank};

/// Some of a group's ranks, with the lanes that they have in the group.
#[derive(Clone)]
pub struct Subgroup {
    pub ranks: Ranks,
    lanes: Selection,
}

/// Lanes are listed in ascending order.
#[derive(Clone)]
enum Selection {
    All,
    Only(Vec<u32>),
    AllBut(Vec<u32>),
}

/// The items, without those at these places.
fn without<T: Copy>(items: &[T], places: &[u32]) -> Vec<T> {
    let (mut kept, mut start) = (Vec::with_capacity(items.len()), 0);
    for end in places.iter().map(|&place| place as usize).chain([items.len()]) {
        kept.extend_from_slice(&items[start..end]);
        start = end + 1;
    }
    kept
}

impl Subgroup {
    pub fn whole(ranks: &Ranks) -> Subgroup {
        Subgroup { ranks: ranks.clone(), lanes: Selection::All }
    }

    /// The lanes must be in ascending order.
    pub fn of_lanes(ranks: &Ranks, lanes: Vec<u32>) -> Subgroup {
        if lanes.len() == ranks.len() {
            return Subgroup::whole(ranks);
        }
        Subgroup { ranks: lanes.iter().map(|&lane| ranks[lane as usize]).collect(), lanes: Selection::Only(lanes) }
    }

    fn all_but(ranks: &Ranks, lanes: Vec<u32>) -> Subgroup {
        if lanes.is_empty() {
            return Subgroup::whole(ranks);
        }
        Subgroup { ranks: without(ranks, &lanes).into_iter().collect(), lanes: Selection::AllBut(lanes) }
    }

    /// The lanes that `keep` accepts, if there are any.
    pub fn filter(ranks: &Ranks, mut keep: impl FnMut(usize) -> bool) -> Option<Subgroup> {
        let lanes: Vec<u32> = (0..ranks.len() as u32).filter(|&lane| keep(lane as usize)).collect();
        (!lanes.is_empty()).then(|| Subgroup::of_lanes(ranks, lanes))
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.lanes, Selection::All)
    }

    /// What it took to make the part, in lanes.
    pub fn cost(&self) -> usize {
        match &self.lanes {
            Selection::All => 0,
            Selection::Only(lanes) => lanes.len(),
            Selection::AllBut(lanes) => lanes.len() + self.ranks.len() / COPIES_PER_LANE,
        }
    }

    /// A part of this part, as a part of the whole group.
    pub fn narrowed(&self, inner: Subgroup) -> Subgroup {
        let lanes = match (&self.lanes, &inner.lanes) {
            (Selection::All, lanes) | (lanes, Selection::All) => lanes.clone(),
            _ => Selection::Only((0..inner.ranks.len()).map(|lane| self.lane(inner.lane(lane)) as u32).collect()),
        };
        Subgroup { ranks: inner.ranks, lanes }
    }

    /// The group's lane for this part's lane.
    pub fn lane(&self, lane: usize) -> usize {
        match &self.lanes {
            Selection::All => lane,
            Selection::Only(lanes) => lanes[lane] as usize,
            Selection::AllBut(gaps) => {
                let mut shifted = lane;
                loop {
                    match lane + gaps.partition_point(|&gap| gap as usize <= shifted) {
                        next if next == shifted => return shifted,
                        next => shifted = next,
                    }
                }
            }
        }
    }

    /// Splits a group into the parts that agree on `key`, in the order of their first ranks.
    pub fn by_lane<K: Copy + Eq + Hash>(ranks: &Ranks, mut key: impl FnMut(usize) -> K) -> Vec<(K, Subgroup)> {
        let first = key(0);
        let Some((other, second)) = (1..ranks.len()).map(|lane| (lane, key(lane))).find(|it| it.1 != first) else {
            return vec![(first, Subgroup::whole(ranks))];
        };
        let mut parts: Vec<(K, Vec<u32>)> = vec![(first, (0..other as u32).collect()), (second, vec![other as u32])];
        let mut index: FxHashMap<K, usize> = FxHashMap::default();
        for lane in other + 1..ranks.len() {
            let key = key(lane);
            let early = parts.iter().take(4).position(|part| part.0 == key);
            let at = early.unwrap_or_else(|| *index.entry(key).or_insert(parts.len()));
            if at == parts.len() {
                parts.push((key, Vec::new()));
            }
            parts[at].1.push(lane as u32);
        }
        Subgroup::keyed(ranks, parts)
    }

    /// Apart from [`Subgroup::by_lane`], so that it is not compiled again for each closure.
    #[inline(never)]
    fn keyed<K>(ranks: &Ranks, parts: Vec<(K, Vec<u32>)>) -> Vec<(K, Subgroup)> {
        parts.into_iter().map(|(key, lanes)| (key, Subgroup::of_lanes(ranks, lanes))).collect()
    }

    /// As [`Subgroup::by_lane`], for a key that is the same in all lanes but the odd ones.
    #[inline(never)]
    fn by_odd_lane<K: Copy + Eq + Hash>(
        ranks: &Ranks,
        (usual, odd): (usize, &[u32]),
        key: &mut dyn FnMut(usize) -> K,
    ) -> Vec<(K, Subgroup)> {
        let (usual, mut gaps, mut others) = (key(usual), Vec::new(), FxHashMap::<K, Vec<u32>>::default());
        for (lane, key) in odd.iter().map(|&lane| (lane, key(lane as usize))).filter(|it| it.1 != usual) {
            gaps.push(lane);
            others.entry(key).or_default().push(lane);
        }
        let mut parts = Subgroup::keyed(ranks, others.into_iter().collect());
        parts.push((usual, Subgroup::all_but(ranks, gaps)));
        parts.sort_unstable_by_key(|part| part.1.ranks[0]);
        parts
    }

    /// Splits a group into the parts that agree on what `key` makes of the value.
    pub fn by<K: Copy + Eq + Hash>(
        ranks: &Ranks,
        value: &Value,
        mut key: impl FnMut(Scalar) -> K,
    ) -> Vec<(K, Subgroup)> {
        match value {
            Value::Same(scalar) => vec![(key(*scalar), Subgroup::whole(ranks))],
            Value::Each(lanes) => match Variety::of([value]).odd_lanes() {
                Some(odd) => Subgroup::by_odd_lane(ranks, odd, &mut |lane| key(lanes.at(lane))),
                None => Subgroup::by_lane(ranks, |lane| key(lanes.at(lane))),
            },
        }
    }

    pub fn by_value(ranks: &Ranks, value: &Value) -> Vec<(Scalar, Subgroup)> {
        Subgroup::by(ranks, value, |scalar| scalar)
    }

    pub fn by_pair(ranks: &Ranks, first: &Value, second: &Value) -> Vec<((Scalar, Scalar), Subgroup)> {
        let mut pair = |lane: usize| (first.at(lane), second.at(lane));
        if let (Value::Same(_), Value::Same(_)) = (first, second) {
            return vec![(pair(0), Subgroup::whole(ranks))];
        }
        match Variety::of([first, second]).odd_lanes() {
            Some(odd) => Subgroup::by_odd_lane(ranks, odd, &mut pair),
            None => Subgroup::by_lane(ranks, pair),
        }
    }
}

impl Value {
    /// The value that a part of the group holds.
    pub fn of(&self, part: &Subgroup) -> Value {
        let Value::Each(all) = self else { return self.clone() };
        match (&part.lanes, all.exceptions()) {
            (Selection::All, _) => self.clone(),
            (Selection::Only(lanes), _) => Value::from_fn(lanes.len(), |lane| all.at(lanes[lane] as usize)),
            (Selection::AllBut(gaps), None) => Value::of_list(List::new(without(all, gaps))),
            (Selection::AllBut(gaps), Some((usual, others))) => {
                let kept =
                    |&(lane, scalar): &(u32, Scalar)| Some((lane - gaps.binary_search(&lane).err()? as u32, scalar));
                Value::of_exceptions(part.ranks.len(), usual, others.iter().filter_map(kept).collect())
            }
        }
    }
}

/// All the ranks of these sets, which may overlap.
pub fn union(sets: &[Ranks]) -> Ranks {
    let Some(largest) = sets.iter().max_by_key(|set| set.len()) else { return Ranks::all(0) };
    let others = sets.iter().filter(|&set| set != largest);
    let mut ranks: Vec<WorldRank> = others.flat_map(|set| set.iter().copied()).collect();
    if ranks.is_empty() {
        return largest.clone();
    }
    if !are_few(ranks.len(), largest.len()) {
        ranks.extend_from_slice(largest);
        // The stable sort merges the runs that are already in order.
        ranks.sort();
        ranks.dedup();
        return ranks.into_iter().collect();
    }
    ranks.sort_unstable();
    ranks.dedup();
    let (mut all, mut start) = (Vec::with_capacity(largest.len() + ranks.len()), 0);
    for (rank, end) in ranks.into_iter().filter_map(|rank| Some((rank, largest.binary_search(&rank).err()?))) {
        all.extend_from_slice(&largest[start..end]);
        all.push(rank);
        start = end;
    }
    all.extend_from_slice(&largest[start..]);
    all.into_iter().collect()
}

/// What [`union`] takes, in lanes.
pub fn cost_of_union(sets: &[Ranks]) -> usize {
    let (all, largest) = sets.iter().fold((0, 0), |(all, largest), set| (all + set.len(), set.len().max(largest)));
    if are_few(all - largest, largest) { all - largest + largest / COPIES_PER_LANE } else { all }
}
