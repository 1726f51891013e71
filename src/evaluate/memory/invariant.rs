//! Remembers operations on numbers that differ from rank to rank.
//!
//! Over the turns of a loop, ranks hold few different lists of numbers: a sweep over their sites has one list of `x`
//! for each column. So equal lists are made one, a list is known by its address, and an operation on it is done once.
//! A loop over all ranks or all boxes compares such a list with the turn's number. With an index for that, a turn costs
//! what its few owners do.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::{Rc, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Space;
use crate::evaluate::values::{List, Scalar, Shape, Value};
use crate::ir::BinaryOp;

/// Fewer lanes are quick to compute again.
const FEWEST_LANES: usize = 256;
/// The limits on what is kept: operations, the lanes of lists that nothing else holds, and indices.
const MOST_OPERATIONS: usize = 1 << 18;
const MOST_LANES: usize = 1 << 22;
const MOST_INDICES: usize = 4;
/// A list is looked up by this many of its scalars.
const SAMPLES: usize = 24;
/// Numbers get an index once they have been searched this often.
const SEARCHES_FOR_AN_INDEX: u32 = 8;

/// What is done to each lane.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum LaneOperation {
    /// That many bytes of a word, from that offset on.
    Extract(u8, u8),
    Insert(u8, u8),
    Load(Shape),
    Convert(Shape, Shape),
    Binary(BinaryOp, Shape),
    Search(Shape),
}

/// The weak reference reserves a list's address, and no longer leads to it once it is changed.
enum Operand {
    Same(Scalar),
    List(Weak<List>),
}

impl Operand {
    fn of(value: &Value) -> Option<Operand> {
        match value {
            Value::Same(scalar) => Some(Operand::Same(*scalar)),
            _ => long_list(value).map(|list| Operand::List(Rc::downgrade(list))),
        }
    }

    fn value(&self) -> Option<Value> {
        match self {
            Operand::Same(scalar) => Some(Value::Same(*scalar)),
            Operand::List(list) => list.upgrade().map(Value::of_list),
        }
    }

    fn identity(&self) -> Result<Scalar, *const List> {
        match self {
            Operand::Same(scalar) => Ok(*scalar),
            Operand::List(list) => Err(list.as_ptr()),
        }
    }
}

impl PartialEq for Operand {
    fn eq(&self, other: &Operand) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Operand {}

impl Hash for Operand {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Each lane with its number, by number.
type Index = Rc<[(u64, u32)]>;
type Operation = (LaneOperation, [Operand; 2]);

#[derive(Default)]
pub struct Invariants {
    results: FxHashMap<Operation, Operand>,
    /// The last list that had those samples.
    lists: FxHashMap<u64, Weak<List>>,
    /// Lists that have been computed twice, oldest first, and their lanes together. One that has come up only once is
    /// not kept, so that a loop which never repeats itself reuses the same few blocks of memory.
    kept: VecDeque<Rc<List>>,
    kept_lanes: usize,
    searches: FxHashMap<Operation, u32>,
    indices: VecDeque<(Operation, Index)>,
}

impl Invariants {
    pub fn forget_results(&mut self) {
        (self.results, self.searches) = Default::default();
    }

    fn keep(&mut self, list: &Rc<List>) {
        self.kept_lanes += list.len();
        self.kept.push_back(list.clone());
        while self.kept_lanes > MOST_LANES {
            self.kept_lanes -= self.kept.pop_front().map_or(0, |oldest| oldest.len());
        }
    }

    fn unique(&mut self, value: Value) -> Value {
        let Some(list) = long_list(&value) else { return value };
        if self.lists.len() >= MOST_OPERATIONS {
            self.lists.clear();
        }
        // The stride is odd and no power of two, so that the samples differ in each coordinate of a mesh.
        let samples: [Scalar; SAMPLES] = std::array::from_fn(|sample| list[sample * 2_654_435_761 % list.len()]);
        let hash = FxBuildHasher.hash_one((list.len(), samples));
        match self.lists.get(&hash).map(Weak::upgrade) {
            Some(Some(earlier)) if earlier == *list => return Value::of_list(earlier),
            Some(None) => self.keep(list),
            _ => {}
        }
        self.lists.insert(hash, Rc::downgrade(list));
        value
    }
}

#[inline]
fn long_list(value: &Value) -> Option<&Rc<List>> {
    match value {
        Value::Each(lanes) => lanes.list().filter(|list| list.len() >= FEWEST_LANES),
        Value::Same(_) => None,
    }
}

impl Space {
    /// The value, as the very list that an equal one has, so that what was computed from that is remembered.
    pub fn unique(&mut self, value: Value) -> Value {
        self.invariants.unique(value)
    }

    /// What `compute` makes of the operands, which must be that operation on each lane. One operand is given twice.
    #[inline]
    pub fn remembering(
        &mut self,
        operation: LaneOperation,
        operands: [&Value; 2],
        compute: impl FnOnce(&mut Space) -> Value,
    ) -> Value {
        let is_long = operands.iter().any(|operand| long_list(operand).is_some());
        let key = is_long.then(|| Operand::of(operands[0]).zip(Operand::of(operands[1]))).flatten();
        let Some(key) = key.map(|(left, right)| (operation, [left, right])) else { return compute(self) };
        self.meter.spend(2);
        if let Some(result) = self.invariants.results.get(&key).and_then(Operand::value) {
            return result;
        }
        let result = compute(self);
        self.remember(key, operands, result)
    }

    #[inline(never)]
    fn remember(&mut self, key: Operation, [left, right]: [&Value; 2], result: Value) -> Value {
        // An operation on an unknown value may have effects, as on the length of a trial or on the cuts of a cohort.
        let has_no_effect = match key.0 {
            LaneOperation::Extract(..) if result.is_plain() => true,
            LaneOperation::Extract(..) | LaneOperation::Insert(..) => {
                let is_inert = |it: Scalar| it.doubt().map_or(it.is_plain(), |it| self.doubts[it].drift.is_none());
                let word = match left {
                    Value::Same(word) => Some(*word),
                    _ => long_list(left).filter(|list| list.common_tag().is_some()).map(|list| list[0]),
                };
                word.is_some_and(is_inert) && (matches!(key.0, LaneOperation::Extract(..)) || right.is_plain())
            }
            _ => left.is_plain() && right.is_plain() && result.is_plain(),
        };
        if !has_no_effect {
            return result;
        }
        let result = self.invariants.unique(result);
        if self.invariants.results.len() >= MOST_OPERATIONS {
            self.invariants.forget_results();
        }
        self.invariants.results.extend(Operand::of(&result).map(|result| (key, result)));
        result
    }

    /// A half of a word has been replaced, as a counter beside a rank is at each turn. Neither needs extracting again.
    pub(super) fn remember_halves(&mut self, [old, new]: [&Value; 2], offset: u8, stored: &Value) {
        if long_list(new).is_none() || !offset.is_multiple_of(4) || !new.is_plain() {
            return;
        }
        let key =
            |word: &Value, offset| Some((LaneOperation::Extract(offset, 4), [Operand::of(word)?, Operand::of(word)?]));
        let results = &mut self.invariants.results;
        let other = key(old, 4 - offset).and_then(|key| Operand::of(&results.get(&key)?.value()?));
        results.extend(key(new, 4 - offset).zip(other));
        if let Value::Same(stored) = stored {
            results
                .extend(key(new, offset).map(|key| (key, Operand::Same(Scalar::known((stored.bits as u32).into())))));
        }
    }

    #[inline]
    pub fn binary_values(&mut self, op: BinaryOp, shape: Shape, left: &Value, right: &Value) -> Value {
        match (left, right) {
            (Value::Same(left), Value::Same(right)) => self.binary(op, shape, *left, *right).into(),
            _ => self.remembering(LaneOperation::Binary(op, shape), [left, right], |space| {
                space.search(op, shape, left, right).unwrap_or_else(|| space.binary_lanes(op, shape, left, right))
            }),
        }
    }

    /// A test for equality with one number, if the other operand has an index.
    fn search(&mut self, op: BinaryOp, shape: Shape, left: &Value, right: &Value) -> Option<Value> {
        let ((&Value::Same(number), lanes) | (lanes, &Value::Same(number))) = (left, right) else { return None };
        (matches!(op, BinaryOp::Equal | BinaryOp::NotEqual) && number.is_plain() && !shape.is_floating())
            .then_some(())?;
        let (operand, index) = (long_list(lanes)?, self.index_of(lanes, shape)?);
        let sought = shape.wrap(number.bits);
        let found = index[index.partition_point(|it| it.0 < sought)..].iter().take_while(|it| it.0 == sought);
        let found: Vec<_> = found.map(|it| (it.1, self.binary(op, shape, number, operand[it.1 as usize]))).collect();
        self.meter.spend_on_lanes(found.len());
        Some(Value::of_exceptions(operand.len(), Scalar::known((op == BinaryOp::NotEqual).into()), found))
    }

    fn index_of(&mut self, numbers: &Value, shape: Shape) -> Option<Index> {
        let key = || Some((LaneOperation::Search(shape), [Operand::of(numbers)?, Operand::Same(Scalar::ZERO)]));
        let (sought, Invariants { searches, indices, .. }) = (key()?, &mut self.invariants);
        if let Some(known) = indices.iter().find(|it| it.0 == sought) {
            return Some(known.1.clone());
        }
        if searches.len() >= MOST_OPERATIONS {
            searches.clear();
        }
        let count = searches.entry(key()?).or_default();
        *count += 1;
        (*count > SEARCHES_FOR_AN_INDEX && numbers.is_plain()).then(|| *count = 0)?;
        let mut index: Vec<(u64, u32)> = numbers.stored().iter().map(|it| shape.wrap(it.bits)).zip(0..).collect();
        index.sort_unstable();
        self.meter.spend_on_lanes(4 * index.len());
        indices.truncate(MOST_INDICES - 1);
        indices.push_front((sought, index.into()));
        Some(indices[0].1.clone())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::evaluate::memory::ObjectKind;
    use crate::traffic::{Ranks, WorldRank};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: proptest::test_runner::RngSeed::Fixed(16), ..Default::default() })]

        #[test]
        fn a_remembered_result_is_the_computed_one(
            modulus in 2i64..2000,
            steps in prop::collection::vec((0usize..13, 0usize..4, any::<[prop::sample::Index; 2]>(), any::<bool>()), 300),
        ) {
            use BinaryOp::*;
            let mut space = Space::new(FEWEST_LANES);
            let lists = [0, 2].map(|less| Value::from_fn(FEWEST_LANES, |lane| Scalar::int(lane as i64 % modulus - less)));
            let mut operands = Vec::from_iter([-2, 0, 1, 3, 1 << 30].map(Value::int).into_iter().chain(lists));
            for (op, shape, places, is_kept) in steps {
                let op = [Add, Subtract, Multiply, Divide, Remainder, BitAnd, ShiftLeft, Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual][op];
                let shape = [Shape::INT, Shape::LONG, Shape::Int { bytes: 8, signed: false }, Shape::Int { bytes: 4, signed: false }][shape];
                let [left, right] = places.map(|place| place.get(&operands).clone());
                let computed = space.combine(&left, &right, |space, a, b| space.binary(op, shape, a, b));
                let result = space.binary_values(op, shape, &left, &right);
                prop_assert_eq!(&result, &computed);
                let converted = space.apply(&result, |space, it| space.convert(shape, Shape::INT, it));
                prop_assert_eq!(space.convert_values(shape, Shape::INT, &result), converted);
                operands.extend((is_kept && operands.len() < 10).then_some(result));
            }
        }

        #[test]
        fn parts_of_a_word_hold_what_was_last_stored(
            steps in prop::collection::vec((0i64..4, 0i64..3, prop::option::weighted(0.2, 0u32..3)), 60),
        ) {
            let (mut space, ranks) = (Space::new(FEWEST_LANES), Ranks::all(FEWEST_LANES as u32));
            let word = space.memory.allocate(ObjectKind::Static, 8, Scalar::unknown(space.doubts.unset)).address();
            let place = |part: i64| Scalar::address(word + 2 * part as u64);
            let mut expected = [[None; FEWEST_LANES]; 4];
            for (part, step, alone) in steps {
                let numbers = Value::from_fn(FEWEST_LANES, |lane| Scalar::int(lane as i64 * step));
                let numbers = space.unique(numbers);
                if let Some(rank) = alone {
                    space.store_one(WorldRank(rank), place(part).bits, 2, Scalar::int(7));
                    expected[part as usize][rank as usize] = Some(7);
                } else {
                    expected[part as usize] = std::array::from_fn(|lane| Some(lane as i64 * step));
                    space.store(&ranks, &place(part).into(), 2, numbers);
                }
                for (part, expected) in (0..).zip(expected) {
                    let loaded = space.load_shaped(&ranks, &place(part).into(), Shape::Int { bytes: 2, signed: true });
                    prop_assert_eq!(std::array::from_fn(|lane| loaded.at(lane).number().ok()), expected);
                }
            }
        }
    }

    #[test]
    fn a_search_for_each_rank_in_turn_is_linear() {
        let ranks = 20_000;
        let (mut space, own) = (Space::new(ranks), Value::from_fn(ranks, |lane| Scalar::int(lane as i64)));
        for turn in 0..ranks {
            let next = space.binary_values(BinaryOp::Add, Shape::INT, &own, &Value::int(1));
            let is_it = space.binary_values(BinaryOp::Equal, Shape::INT, &Value::int(turn as i64 + 1), &next);
            assert_eq!((is_it.cost(), is_it.at(turn)), (2, Scalar::int(1)));
        }
        assert!(space.meter.work < 12 * ranks as u64, "{}", space.meter.work);
    }
}
