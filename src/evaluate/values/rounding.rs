//! Floating-point numbers that are known to lie in an interval: a sum whose order MPI chooses, or a result that the
//! compiler may round otherwise than it is written.
//!
//! Such a number is unknown to all but the operations here and in `pure`. They keep the interval, and decide a
//! comparison if it has one outcome for all of it: a checksum that is far from its tolerance does not end the evaluation.

use super::doubt::{DoubtId, Doubts, Drift};
use super::shape::{Shape, known_binary};
use super::value::{Scalar, Tag};
use crate::ir::BinaryOp;

/// The least and the greatest value.
pub type FloatRange = [f64; 2];

/// The low bits of an interval's width that are rounded away, so that few doubts serve many numbers.
const DROPPED_BITS: u32 = 44;
/// In epsilons, the error of a product, a quotient or a function that the compiler may compute in any way.
pub const RELAXED_ERROR: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leeway {
    /// A product may enter a sum unrounded.
    Fused,
    /// Any rule of algebra may be applied.
    Relaxed,
    /// Likewise, but nothing is added to the result.
    RelaxedLast,
}

impl Shape {
    /// The largest relative error of one operation.
    pub fn epsilon(self) -> f64 {
        if self == Shape::Float { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// The bound of the numbers that are `tame`.
    fn largest_tame(self) -> f64 {
        2f64.powi(if self == Shape::Float { 20 } else { 40 })
    }

    /// Whether the number has so few bits that sums of such are exact in any order.
    pub fn is_tame(self, number: f64) -> bool {
        number.abs() < self.largest_tame() && (number * if self == Shape::Float { 4.0 } else { 256.0 }).fract() == 0.0
    }

    /// Whether the number is neither infinite nor so small that it may be flushed to zero.
    pub fn is_ordinary(self, number: f64) -> bool {
        number == 0.0 || if self == Shape::Float { (number as f32).is_normal() } else { number.is_normal() }
    }

    pub(super) fn beside(self, number: f64) -> FloatRange {
        match self {
            Shape::Float => [(number as f32).next_down().into(), (number as f32).next_up().into()],
            _ => [number.next_down(), number.next_up()],
        }
    }
}

pub(super) fn corners([a, b]: FloatRange, [c, d]: FloatRange) -> [(f64, f64); 4] {
    [(a, c), (a, d), (b, c), (b, d)]
}

/// The results at the corners, between which all others lie, since rounding keeps order.
fn results(op: BinaryOp, left: FloatRange, right: FloatRange) -> Option<[f64; 4]> {
    let result = |(x, y): (f64, f64)| known_binary(op, Shape::Double, x.to_bits(), y.to_bits());
    let results = corners(left, right).map(|corner| result(corner).map_or(f64::NAN, f64::from_bits));
    (op != BinaryOp::Divide || right[0] > 0.0 || right[1] < 0.0).then_some(results)
}

impl Doubts {
    pub fn is_rounded(&self, doubt: DoubtId) -> bool {
        self.is_marked(doubt, Drift::ROUNDED)
    }

    pub fn interval(&self, shape: Shape, number: Scalar) -> Option<FloatRange> {
        let least = Some(shape.float_of(number.bits)).filter(|least| least.is_finite())?;
        let Some(doubt) = number.doubt() else { return Some([least; 2]) };
        let width = self[doubt].drift.filter(|drift| drift.trial == Drift::ROUNDED)?.slope;
        Some([least, least + f64::from_bits((width as u64) << DROPPED_BITS)])
    }

    /// A number that lies between the least and the greatest of these, once rounded to the shape.
    pub fn between(&mut self, shape: Shape, ends: &[f64], why: DoubtId) -> Option<Scalar> {
        let rounded = || ends.iter().map(|&end| shape.float_of(shape.of_float(end)));
        let (least, most) = (rounded().min_by(f64::total_cmp)?, rounded().max_by(f64::total_cmp)?);
        if !rounded().chain([most - least]).all(f64::is_finite) {
            return None;
        }
        let bits = shape.of_float(least);
        if least == most {
            return (least.to_bits() == most.to_bits()).then_some(Scalar::known(bits));
        }
        let width = if least + (most - least) < most { (most - least).next_up() } else { most - least };
        let drift = Drift { trial: Drift::ROUNDED, slope: width.to_bits().div_ceil(1 << DROPPED_BITS) as i64 };
        Some(Scalar { bits, tag: Tag::new(self.with_drift(why, Some(drift)), 0xFF) })
    }

    pub fn rounded_binary(&mut self, op: BinaryOp, shape: Shape, left: Scalar, right: Scalar) -> Option<Scalar> {
        let (first, second) = (self.interval(shape, left)?, self.interval(shape, right)?);
        if op.is_comparison() {
            let outcomes = corners(first, second).map(|(x, y)| op.compare(x, y));
            let is_apart = first[1] < second[0] || second[1] < first[0];
            let is_order = !matches!(op, BinaryOp::Equal | BinaryOp::NotEqual);
            let is_decided = is_apart || is_order && outcomes.iter().all(|&it| it == outcomes[0]);
            return outcomes[0].filter(|_| is_decided).map(|holds| Scalar::int(holds.into()));
        }
        let why = self.mix(left.doubt().or(right.doubt())?, right.doubt().or(left.doubt())?);
        self.between(shape, &results(op, first, second)?, why)
    }

    /// An operation that the compiler need not carry out as it is written.
    pub fn loose_binary(
        &mut self,
        op: BinaryOp,
        shape: Shape,
        leeway: Leeway,
        operands: [Scalar; 2],
        why: DoubtId,
    ) -> Scalar {
        let why = operands.iter().filter_map(|it| it.doubt()).fold(why, |why, doubt| self.mix(doubt, why));
        let result = match leeway {
            Leeway::Fused => self.fused_product(shape, operands, why),
            _ => self.relaxed_binary(op, shape, leeway, operands, why),
        };
        result.unwrap_or_else(|| Scalar::unknown(self.number(why)))
    }

    /// A product that may enter a sum before it is rounded.
    fn fused_product(&mut self, shape: Shape, [left, right]: [Scalar; 2], why: DoubtId) -> Option<Scalar> {
        let is_plain = left.is_plain() && right.is_plain();
        let written = known_binary(BinaryOp::Multiply, shape, left.bits, right.bits).filter(|_| is_plain);
        let Some((first, second)) = self.interval(shape, left).zip(self.interval(shape, right)) else {
            return written.map(Scalar::known);
        };
        let ends = corners(first, second).map(|(x, y)| {
            let product = shape.float_of(shape.of_float(x * y));
            let (residue, [below, above]) = (x.mul_add(y, -product), shape.beside(product));
            [if residue < 0.0 { below } else { product }, if residue > 0.0 { above } else { product }]
        });
        self.between(shape, ends.as_flattened(), why)
    }

    fn relaxed_binary(
        &mut self,
        op: BinaryOp,
        shape: Shape,
        leeway: Leeway,
        operands: [Scalar; 2],
        why: DoubtId,
    ) -> Option<Scalar> {
        let [left, right] = operands;
        let (first, second) = (self.interval(shape, left)?, self.interval(shape, right)?);
        if !first.into_iter().chain(second).all(|end| shape.is_ordinary(end)) {
            return None;
        }
        if op.is_comparison() {
            let written =
                known_binary(op, shape, left.bits, right.bits).filter(|_| left.is_plain() && right.is_plain());
            return written.map(Scalar::known).or_else(|| self.rounded_binary(op, shape, left, right));
        }
        let results = results(op, first, second).filter(|results| results.iter().all(|&it| shape.is_ordinary(it)))?;
        let tame = operands.map(|it| it.is_plain() && shape.is_tame(shape.float_of(it.bits)));
        // A quotient becomes a product with a reciprocal, which for a `float` may be an estimate.
        let has_exact_reciprocal = shape == Shape::Double && second[0].to_bits() << 12 == 0;
        if tame == [true; 2] && shape.is_tame(results[0]) && (op != BinaryOp::Divide || has_exact_reciprocal) {
            return Some(Scalar::known(shape.of_float(results[0])));
        }
        let size = |ends: &[f64]| ends.iter().fold(0.0, |most: f64, end| most.max(end.abs()));
        let error = match (op, leeway) {
            (BinaryOp::Multiply | BinaryOp::Divide, _) => RELAXED_ERROR * size(&results),
            // A tame term may be what is left of larger ones, to which the other is added first.
            (_, Leeway::RelaxedLast) => {
                RELAXED_ERROR * (size(&first) + size(&second))
                    + if tame.contains(&true) { shape.largest_tame() } else { 0.0 }
            }
            // The error of a sum that is added to again depends on terms that are still to come.
            _ => return None,
        } * shape.epsilon();
        self.between(shape, results.map(|it| [it - error, it + error]).as_flattened(), why)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn number(value: f64) -> Scalar {
        Scalar::known(value.to_bits())
    }

    #[test]
    fn a_comparison_is_decided_only_outside_the_bound() {
        let mut doubts = Doubts::new();
        let sum = doubts.between(Shape::Double, &[1.0, 1.0 + 1e-12], doubts.undefined).unwrap();
        let difference = doubts.rounded_binary(BinaryOp::Subtract, Shape::Double, sum, number(1.0)).unwrap();
        let mut exceeds = |limit| doubts.rounded_binary(BinaryOp::Greater, Shape::Double, difference, number(limit));
        assert_eq!([exceeds(1e-8), exceeds(5e-13), exceeds(-1e-8)], [Some(Scalar::ZERO), None, Some(Scalar::int(1))]);
        assert_eq!(doubts.rounded_binary(BinaryOp::Divide, Shape::Double, number(1.0), difference), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn an_interval_holds_the_written_result_and_the_compilers(a in -1e3..1e3f64, b in 0.1..1e3f64, c in -1e6..1e6f64) {
            let (mut doubts, shape) = (Doubts::new(), Shape::Double);
            let why = doubts.undefined;
            let product = doubts.loose_binary(BinaryOp::Multiply, shape, Leeway::Fused, [number(a), number(b)], why);
            let quotient = doubts.loose_binary(BinaryOp::Divide, shape, Leeway::Relaxed, [number(a), number(b)], why);
            let sum = doubts.rounded_binary(BinaryOp::Add, shape, product, number(c)).unwrap_or(number(a * b + c));
            for (scalar, results) in [(sum, [a * b + c, a.mul_add(b, c)]), (quotient, [a / b, a * b.recip()])] {
                let [least, most] = doubts.interval(shape, scalar).unwrap();
                prop_assert!(results.iter().all(|it| (least..=most).contains(it)) && most - least < 1e-8);
            }
        }
    }
}
