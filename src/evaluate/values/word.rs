//! What all the ranks of the run hold in one word of memory.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::lanes::are_few;
use super::list::List;
use super::value::{Scalar, Value};
use crate::traffic::{Ranks, WorldRank};

/// Unlike a [`Value`], it is indexed by world rank. Writing it costs in proportion to the ranks that write,
/// or to those that do not.
#[derive(Clone, Debug)]
pub enum Word {
    Same(Scalar),
    Few(Rc<Exceptions>),
    Each(Rc<List>),
}

#[derive(Clone, Debug)]
pub struct Exceptions {
    usual: Scalar,
    others: FxHashMap<WorldRank, Scalar>,
}

/// A word lists its exceptions while fewer than one rank in this many has one.
const SPARSE: usize = 16;
const FEWEST_TO_SHARE_LOSSES: usize = 128;

impl Exceptions {
    fn read(&self, ranks: &Ranks) -> Value {
        let in_group = |(&rank, &scalar): (&WorldRank, &Scalar)| Some((ranks.lane_of(rank)? as u32, scalar));
        let mut others: Vec<(u32, Scalar)> = self.others.iter().filter_map(in_group).collect();
        others.sort_unstable_by_key(|other| other.0);
        Value::of_exceptions(ranks.len(), self.usual, others)
    }
}

impl Word {
    #[inline]
    pub fn at(&self, rank: WorldRank) -> Scalar {
        match self {
            Word::Same(scalar) => *scalar,
            Word::Few(few) => few.others.get(&rank).copied().unwrap_or(few.usual),
            Word::Each(all) => all[rank.index()],
        }
    }

    #[inline]
    pub fn read(&self, ranks: &Ranks) -> Value {
        match self {
            Word::Same(scalar) => Value::Same(*scalar),
            Word::Each(all) if all.len() == ranks.len() => Value::of_list(all.clone()),
            Word::Each(all) if ranks.len() > 1 => Value::of_list(List::new(ranks.iter().map(|rank| all[rank.index()]))),
            Word::Few(few) if few.others.len() * SPARSE <= ranks.len() => few.read(ranks),
            _ => Value::from_fn(ranks.len(), |lane| self.at(ranks[lane])),
        }
    }

    /// `world` is the number of ranks in the run.
    #[inline]
    pub fn write(&mut self, ranks: &Ranks, world: usize, value: &Value) {
        match value {
            Value::Same(scalar) if ranks.len() == world => *self = Word::Same(*scalar),
            _ if let Some(exceptions) = value.exceptions().filter(|_| are_few(world - ranks.len(), world)) => {
                self.write_most(ranks, world, exceptions)
            }
            Value::Each(lanes) if ranks.len() == world => *self = Word::Each(lanes.all().clone()),
            _ => self.write_some(ranks, world, value),
        }
    }

    /// What [`Word::write`] takes, in lanes.
    pub fn cost_of_write(ranks: &Ranks, world: usize, value: &Value) -> usize {
        if are_few(world - ranks.len(), world) { world - ranks.len() + value.cost() } else { ranks.len() }
    }

    /// What it takes to read the value, which these ranks hold, and to write another like it.
    pub fn cost_of_change(&self, ranks: &Ranks, world: usize, value: &Value) -> usize {
        if matches!(self, Word::Each(_)) { ranks.len() } else { Word::cost_of_write(ranks, world, value) }
    }

    /// What most of these ranks write becomes the usual scalar, and the few others keep theirs as exceptions.
    fn write_most(&mut self, ranks: &Ranks, world: usize, (usual, odd): (Scalar, &[(u32, Scalar)])) {
        let kept = ranks.absent(world as u32).into_iter().map(|rank| (rank, self.at(rank)));
        let written = odd.iter().map(|&(lane, scalar)| (ranks[lane as usize], scalar));
        let others: FxHashMap<WorldRank, Scalar> = kept.chain(written).filter(|other| other.1 != usual).collect();
        *self = if others.is_empty() { Word::Same(usual) } else { Word::Few(Rc::new(Exceptions { usual, others })) };
    }

    fn write_some(&mut self, ranks: &[WorldRank], world: usize, value: &Value) {
        if let Word::Same(usual) = *self {
            if *value == Value::Same(usual) {
                return;
            }
            *self = if ranks.len() * SPARSE > world {
                Word::Each(List::new(std::iter::repeat_n(usual, world)))
            } else {
                Word::Few(Rc::new(Exceptions { usual, others: FxHashMap::default() }))
            };
        }
        if matches!(self, Word::Few(few) if (few.others.len() + ranks.len()) * SPARSE > world) {
            *self = Word::Each(List::new((0..world as u32).map(|rank| self.at(WorldRank(rank)))));
        }
        let written = ranks.iter().enumerate().map(|(lane, &rank)| (rank, value.at(lane)));
        match self {
            Word::Same(_) => {}
            Word::Few(few) => Rc::make_mut(few).others.extend(written),
            Word::Each(all) => {
                let all = List::change(all);
                written.for_each(|(rank, scalar)| all[rank.index()] = scalar);
            }
        }
    }

    pub fn write_one(&mut self, rank: WorldRank, world: usize, scalar: Scalar) {
        if world == 1 { *self = Word::Same(scalar) } else { self.write_some(&[rank], world, &Value::Same(scalar)) }
    }

    /// A copy in which those ranks hold the value.
    pub fn with(&self, ranks: &Ranks, world: usize, value: &Value) -> Word {
        let mut word = self.clone();
        word.write(ranks, world, value);
        word
    }

    /// Calls `visit` at least once with what each rank holds.
    pub fn each_stored(&self, mut visit: impl FnMut(Scalar)) {
        match self {
            Word::Same(scalar) => visit(*scalar),
            Word::Few(few) => few.others.values().chain([&few.usual]).copied().for_each(visit),
            Word::Each(all) => all.iter().copied().for_each(visit),
        }
    }

    /// A quick test that is never true of words that differ.
    #[inline]
    pub fn is_identical(&self, other: &Word) -> bool {
        match (self, other) {
            (Word::Same(left), Word::Same(right)) => left == right,
            (Word::Few(left), Word::Few(right)) => Rc::ptr_eq(left, right),
            (Word::Each(left), Word::Each(right)) => Rc::ptr_eq(left, right),
            _ => false,
        }
    }

    /// The scalar of all ranks, if they know nothing of it. What only some of them may have done to it can then be
    /// noted for all, which costs less than telling them apart.
    #[inline]
    pub fn lost(&self, world: usize) -> Option<Scalar> {
        match *self {
            Word::Same(scalar) if world >= FEWEST_TO_SHARE_LOSSES && scalar.tag().unknown_bytes() == 0xFF => {
                scalar.doubt().filter(|doubt| !doubt.has_drift()).map(|_| scalar)
            }
            _ => None,
        }
    }
}

/// A word as a key. Two are equal if they are [identical](Word::is_identical).
pub struct WordIdentity(pub Word);

impl PartialEq for WordIdentity {
    fn eq(&self, other: &WordIdentity) -> bool {
        self.0.is_identical(&other.0)
    }
}

impl Eq for WordIdentity {}

impl Hash for WordIdentity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Word::Same(scalar) => scalar.hash(state),
            Word::Few(few) => Rc::as_ptr(few).hash(state),
            Word::Each(all) => Rc::as_ptr(all).hash(state),
        }
    }
}
