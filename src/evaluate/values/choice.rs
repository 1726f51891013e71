//! Integers that are known to be one of a few, so that a send to one has a few destinations rather than any.
//!
//! No known value is ever derived from such a set, not even the outcome of a comparison. A set that was read through
//! an unknown pointer may still lack what later turns of a loop will store there.

use std::rc::Rc;

use super::doubt::{DoubtId, Doubts, Drift};
use super::shape::{Shape, known_binary};
use super::value::{Scalar, Tag};
use crate::ir::BinaryOp;

/// Enough for all neighbours in three dimensions.
pub const MOST_CHOICES: usize = 32;

impl Doubts {
    /// The values, in order, that an unknown integer may have.
    pub fn choices(&self, number: Scalar) -> Option<Rc<[i64]>> {
        let drift = self[number.doubt()?].drift.filter(|drift| drift.trial == Drift::CHOICE)?;
        self.choices.get_index(drift.slope as usize).cloned()
    }

    fn possible_values(&self, number: Scalar) -> Option<Rc<[i64]>> {
        if number.is_plain() { Some(Rc::new([number.bits as i64])) } else { self.choices(number) }
    }

    /// An unknown integer that has one of these values, unless they are none or too many.
    pub fn one_of(&mut self, mut values: Vec<i64>, why: DoubtId) -> Option<Scalar> {
        values.sort_unstable();
        values.dedup();
        self.work += 10 + values.len() as u64;
        (1..=MOST_CHOICES).contains(&values.len()).then(|| {
            let drift = Drift { trial: Drift::CHOICE, slope: self.choices.insert_full(values.into()).0 as i64 };
            Scalar { bits: 0, tag: Tag::new(self.with_drift(why, Some(drift)), 0xFF) }
        })
    }

    /// As [`Doubts::join_whole`], but it keeps the values. Unless it `may_grow`, they must all be those of `left`.
    pub fn join_choices(&mut self, left: Scalar, right: Scalar, why: DoubtId, may_grow: bool) -> Scalar {
        let joined = self.join_whole(left, right, why);
        let mut choice = || {
            let (left, right) = (self.possible_values(left)?, self.possible_values(right)?);
            (may_grow || right.iter().all(|it| left.contains(it))).then_some(())?;
            self.one_of([left, right].concat(), joined.doubt()?)
        };
        choice().unwrap_or(joined)
    }

    pub fn chosen_binary(&mut self, op: BinaryOp, shape: Shape, left: Scalar, right: Scalar) -> Option<Scalar> {
        if op.is_comparison() || self.choices(left).or_else(|| self.choices(right)).is_none() {
            return None;
        }
        let (lefts, rights) = (self.possible_values(left)?, self.possible_values(right)?);
        let pairs = lefts.iter().flat_map(|&left| rights.iter().map(move |&right| (left as u64, right as u64)));
        let values = pairs.map(|(left, right)| Some(known_binary(op, shape, left, right)? as i64));
        let values = values.collect::<Option<_>>()?;
        let why = self.mix(left.doubt().or(right.doubt())?, right.doubt().or(left.doubt())?);
        self.one_of(values, why)
    }

    /// The same choice in another integer type.
    pub fn rechosen(&mut self, shape: Shape, number: Scalar) -> Option<Scalar> {
        let values = self.choices(number).filter(|_| matches!(shape, Shape::Int { .. }))?;
        self.one_of(values.iter().map(|&it| shape.wrap(it as u64) as i64).collect(), number.doubt()?)
    }
}
