//! Integers that are known to lie in a range, because they come from a floating-point interval.
//!
//! A size that may be 79 or 80 often gives the same count of messages either way.

use super::doubt::{DoubtId, Doubts, Drift};
use super::shape::Shape;
use super::value::{Scalar, Tag};
use crate::ir::BinaryOp;

/// A width is rounded up to this many significant bits, so that few doubts serve many numbers.
const WIDTH_BITS: u32 = 8;
const WIDEST: i128 = 1 << 40;

impl Doubts {
    /// The least and the greatest value of an integer.
    pub fn range(&self, shape: Shape, number: Scalar) -> Option<[i128; 2]> {
        let width = match number.doubt() {
            Some(doubt) => self[doubt].drift.filter(|drift| drift.trial == Drift::RANGED)?.slope,
            None => number.is_plain().then_some(0)?,
        };
        let least = shape.integer_of(number.bits);
        Some([least, least + i128::from(width)])
            .filter(|it| matches!(shape, Shape::Int { .. }) && it[1] <= shape.limits().1)
    }

    /// An integer between the least and the greatest of these, unless the shape would wrap one.
    pub fn ranged(&mut self, shape: Shape, ends: &[i128], why: DoubtId) -> Option<Scalar> {
        let (least, most, (floor, ceiling)) = (*ends.iter().min()?, *ends.iter().max()?, shape.limits());
        if least < floor || most > ceiling || most - least > WIDEST {
            return None;
        }
        let (bits, width) = (least as u64, (most - least) as u64);
        let Some(top) = width.checked_ilog2() else { return Some(Scalar::known(bits)) };
        let slope = width.next_multiple_of(1 << top.saturating_sub(WIDTH_BITS)) as i64;
        Some(Scalar { bits, tag: Tag::new(self.with_drift(why, Some(Drift { trial: Drift::RANGED, slope })), 0xFF) })
    }

    /// An integer between `least` and the greatest that the shape has.
    pub fn at_least(&mut self, shape: Shape, least: i64, why: DoubtId) -> Scalar {
        let drift = Drift { trial: Drift::RANGED, slope: shape.limits().1 as i64 - least };
        Scalar { bits: least as u64, tag: Tag::new(self.with_drift(why, Some(drift)), 0xFF) }
    }

    pub fn ranged_binary(&mut self, op: BinaryOp, shape: Shape, left: Scalar, right: Scalar) -> Option<Scalar> {
        // The top of a range may pass the type's end on the way, as in `limit + 1 - base`, and come back.
        if matches!(op, BinaryOp::Add | BinaryOp::Subtract)
            && shape.is_signed()
            && right.is_plain()
            && left.doubt().is_some_and(|doubt| self.is_marked(doubt, Drift::RANGED))
        {
            let [least, step] = [left.bits, right.bits].map(|bits| shape.integer_of(bits));
            let (least, (floor, ceiling)) =
                (if op == BinaryOp::Add { least + step } else { least - step }, shape.limits());
            return (floor..=ceiling).contains(&least).then_some(Scalar { bits: least as u64, ..left });
        }
        let ([a, b], [c, d]) = (self.range(shape, left)?, self.range(shape, right)?);
        let corners = [(a, c), (a, d), (b, c), (b, d)];
        if op.is_comparison() {
            let is_order = !matches!(op, BinaryOp::Equal | BinaryOp::NotEqual);
            let is_decided =
                b < c || d < a || is_order && corners.iter().all(|&(x, y)| op.compare(x, y) == op.compare(a, c));
            return op.compare(a, c).filter(|_| is_decided).map(|holds| Scalar::int(holds.into()));
        }
        let mut ends = [0; 4];
        for (end, (x, y)) in ends.iter_mut().zip(corners) {
            *end = match op {
                BinaryOp::Add => x + y,
                BinaryOp::Subtract => x - y,
                BinaryOp::Multiply => x.checked_mul(y)?,
                BinaryOp::Divide if c > 0 || d < 0 => x / y,
                _ => return None,
            };
        }
        let why = self.mix(left.doubt().or(right.doubt())?, right.doubt().or(left.doubt())?);
        self.ranged(shape, &ends, why)
    }

    /// A conversion of a range, or of an interval to an integer.
    pub fn ranged_conversion(&mut self, from: Shape, to: Shape, operand: Scalar) -> Option<Scalar> {
        let why = operand.doubt()?;
        let ends = match from.is_floating() {
            true => self.interval(from, operand)?.map(|end| end as i128),
            false => self.range(from, operand)?,
        };
        match to {
            Shape::Int { .. } => self.ranged(to, &ends, why),
            Shape::Float if !from.is_floating() => self.between(to, &ends.map(|end| (end as f32).into()), why),
            Shape::Double if !from.is_floating() => self.between(to, &ends.map(|end| end as f64), why),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::evaluate::values::known_binary;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn a_range_holds_the_result_for_all_operands(
            starts in [-9i64..9, -9i64..9], widths in [1i64..4, 0i64..4], signed: bool, which in 0usize..7,
        ) {
            use BinaryOp::*;
            let (op, shape) = ([Add, Subtract, Multiply, Divide, Less, GreaterEqual, Equal][which], Shape::Int { bytes: 4, signed });
            let (mut doubts, starts) = (Doubts::new(), starts.map(|it| if signed { it } else { it.abs() }));
            let [left, right] = [0, 1].map(|it| {
                doubts.ranged(shape, &[starts[it], starts[it] + widths[it]].map(i128::from), doubts.undefined).unwrap()
            });
            let result = doubts.ranged_binary(op, shape, left, right);
            prop_assert!(result.is_some() || !signed || which > 2);
            for [least, most] in result.map(|it| doubts.range(shape, it).unwrap()).into_iter() {
                for (x, y) in (0..=widths[0]).flat_map(|x| (0..=widths[1]).map(move |y| (x, y))) {
                    let real = known_binary(op, shape, (starts[0] + x) as u64, (starts[1] + y) as u64).unwrap();
                    prop_assert!((least..=most).contains(&shape.integer_of(real)));
                }
            }
        }
    }
}
