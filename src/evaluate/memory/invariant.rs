//! Remembers the last operations on numbers that differ from rank to rank.
//!
//! A loop over all ranks or all boxes computes the same from the rank's own number in each turn, and compares it with
//! the turn's. With the results kept, and an index for the comparison, a turn costs what its few owners do.

use std::rc::Rc;

use super::Space;
use crate::evaluate::values::{Scalar, Shape, Value};
use crate::ir::BinaryOp;

/// Fewer lanes are quick to compute again. Cohorts are always fewer, and their operations have effects.
const FEWEST_LANES: usize = 1025;
/// The limits on what is kept: operations, and their lanes together.
const MOST_OPERATIONS: usize = 16;
const MOST_LANES: usize = 1 << 22;
/// Numbers get an index once they have been searched this often.
const SEARCHES_FOR_AN_INDEX: u32 = 8;

/// What is done to each lane.
#[derive(Clone, Copy, PartialEq)]
pub enum LaneOperation {
    /// That many bytes of a word, from that offset on.
    Extract(u8, u8),
    Load(Shape),
    Convert(Shape, Shape),
    /// With this number as the other operand, which is the left one if the flag is set.
    Binary(BinaryOp, Shape, u64, bool),
    Search(Shape),
}

#[derive(Clone)]
enum Outcome {
    Value(Value),
    Searches(u32),
    /// Each lane with its number, by number.
    Index(Rc<[(u64, u32)]>),
}

/// The latest comes first. An operand is known by its address, which keeping it reserves.
#[derive(Default)]
pub struct Invariants(Vec<(Rc<[Scalar]>, LaneOperation, Outcome)>);

impl Invariants {
    fn take(&mut self, operand: &Rc<[Scalar]>, operation: LaneOperation) -> Option<Outcome> {
        let place = self.0.iter().position(|it| Rc::ptr_eq(&it.0, operand) && it.1 == operation)?;
        Some(self.0.remove(place).2)
    }

    fn keep(&mut self, operand: &Rc<[Scalar]>, operation: LaneOperation, outcome: Outcome) {
        self.0.insert(0, (operand.clone(), operation, outcome));
        self.0.truncate(MOST_OPERATIONS.min(MOST_LANES / operand.len()));
    }
}

#[inline]
fn long_list(value: &Value) -> Option<&Rc<[Scalar]>> {
    match value {
        Value::Each(lanes) if lanes.cost() >= FEWEST_LANES && lanes.exceptions().is_none() => Some(lanes.all()),
        _ => None,
    }
}

fn are_plain(scalars: &[Scalar]) -> bool {
    scalars.iter().all(|scalar| scalar.is_plain())
}

impl Space {
    /// What `compute` makes of the value, which must be that operation on each lane.
    #[inline]
    pub fn remembering(
        &mut self,
        value: &Value,
        operation: LaneOperation,
        compute: impl FnOnce(&mut Space) -> Value,
    ) -> Value {
        let known = long_list(value).and_then(|operand| self.invariants.take(operand, operation));
        let (result, is_new) =
            if let Some(Outcome::Value(result)) = known { (result, false) } else { (compute(self), true) };
        // An operation on an unknown value may have effects, as on the length of a trial.
        if let Some(operand) = long_list(value)
            && (!is_new
                || are_plain(result.stored())
                    && (matches!(operation, LaneOperation::Extract(..)) || are_plain(operand)))
        {
            self.invariants.keep(operand, operation, Outcome::Value(result.clone()));
        }
        result
    }

    #[inline]
    pub fn binary_values(&mut self, op: BinaryOp, shape: Shape, left: &Value, right: &Value) -> Value {
        match (left, right) {
            (Value::Same(left), Value::Same(right)) => self.binary(op, shape, *left, *right).into(),
            _ => self.binary_lanes(op, shape, left, right),
        }
    }

    fn binary_lanes(&mut self, op: BinaryOp, shape: Shape, left: &Value, right: &Value) -> Value {
        let compute = |space: &mut Space| space.combine(left, right, |space, a, b| space.binary(op, shape, a, b));
        let (number, lanes, is_left) = match (left, right) {
            (Value::Same(number), lanes) if number.is_plain() && !shape.is_floating() => (*number, lanes, true),
            (lanes, Value::Same(number)) if number.is_plain() && !shape.is_floating() => (*number, lanes, false),
            _ => return compute(self),
        };
        if !matches!(op, BinaryOp::Equal | BinaryOp::NotEqual) {
            return self.remembering(lanes, LaneOperation::Binary(op, shape, number.bits, is_left), compute);
        }
        let Some((operand, index)) = long_list(lanes).and_then(|it| Some((it, self.index_of(it, shape)?))) else {
            return compute(self);
        };
        let sought = shape.wrap(number.bits);
        let found = index[index.partition_point(|it| it.0 < sought)..].iter().take_while(|it| it.0 == sought);
        let found: Vec<_> = found.map(|it| (it.1, self.binary(op, shape, number, operand[it.1 as usize]))).collect();
        self.meter.spend_on_lanes(found.len());
        Value::of_exceptions(operand.len(), Scalar::known((op == BinaryOp::NotEqual).into()), found)
    }

    fn index_of(&mut self, operand: &Rc<[Scalar]>, shape: Shape) -> Option<Rc<[(u64, u32)]>> {
        let outcome = match self.invariants.take(operand, LaneOperation::Search(shape)) {
            Some(Outcome::Searches(SEARCHES_FOR_AN_INDEX)) if are_plain(operand) => {
                let mut index: Vec<(u64, u32)> = operand.iter().map(|it| shape.wrap(it.bits)).zip(0..).collect();
                index.sort_unstable();
                self.meter.spend_on_lanes(4 * operand.len());
                Outcome::Index(index.into())
            }
            Some(Outcome::Searches(count)) => Outcome::Searches(count.saturating_add(1)),
            known => known.unwrap_or(Outcome::Searches(1)),
        };
        self.invariants.keep(operand, LaneOperation::Search(shape), outcome.clone());
        if let Outcome::Index(index) = outcome { Some(index) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: proptest::test_runner::RngSeed::Fixed(16), ..Default::default() })]

        #[test]
        fn a_remembered_result_is_the_computed_one(
            modulus in 2i64..2000,
            steps in prop::collection::vec((0usize..6, -2i64..5, any::<bool>(), any::<bool>()), 200),
        ) {
            use BinaryOp::*;
            let mut space = Space::new(FEWEST_LANES);
            let operands = [0, 2].map(|less| Value::from_fn(FEWEST_LANES, |lane| Scalar::int(lane as i64 % modulus - less)));
            for (which, number, is_left, is_second) in steps {
                let op = [Equal, NotEqual, Equal, Subtract, Less, Remainder][which];
                let (number, lanes) = (Value::int(number), &operands[usize::from(is_second)]);
                let (left, right) = if is_left { (&number, lanes) } else { (lanes, &number) };
                let computed = space.combine(left, right, |space, a, b| space.binary(op, Shape::INT, a, b));
                prop_assert_eq!(space.binary_values(op, Shape::INT, left, right), computed);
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
        assert!(space.meter.work < 10 * ranks as u64, "{}", space.meter.work);
    }
}
