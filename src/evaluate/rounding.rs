//! Floating-point numbers that are known to within a bound, as the sum of a reduction is, whose order MPI chooses.
//!
//! Such a number is unknown to all but the operations here. They keep the bound, and decide a comparison if it has one
//! outcome for the whole interval: a checksum that is far from its tolerance does not end the evaluation.

use super::arithmetic::known_binary;
use super::code::Shape;
use super::doubt::{DoubtId, Doubts, Drift};
use super::value::{Scalar, Tag};
use crate::ir::BinaryOp;

/// The least and the greatest value.
pub type Interval = [f64; 2];

impl Shape {
    /// The largest relative error of one operation.
    pub fn epsilon(self) -> f64 {
        if self == Shape::Float { f32::EPSILON.into() } else { f64::EPSILON }
    }
}

impl Doubts {
    pub fn is_rounded(&self, doubt: DoubtId) -> bool {
        self.is_marked(doubt, Drift::ROUNDED)
    }

    pub fn interval(&self, shape: Shape, number: Scalar) -> Option<Interval> {
        let middle = Some(shape.float_of(number.bits)).filter(|middle| middle.is_finite())?;
        let Some(doubt) = number.doubt() else { return Some([middle; 2]) };
        let error = 2f64.powi(self[doubt].drift.filter(|drift| drift.trial == Drift::ROUNDED)?.slope as i32);
        Some([(middle - error).next_down(), (middle + error).next_up()])
    }

    /// A number that lies between the least and the greatest of these, once rounded to the shape.
    pub fn between(&mut self, shape: Shape, ends: &[f64], why: DoubtId) -> Option<Scalar> {
        let (least, most) = (ends.iter().copied().reduce(f64::min)?, ends.iter().copied().reduce(f64::max)?);
        let bits = shape.of_float(least / 2.0 + most / 2.0);
        let error =
            (most - least) / 2.0 + 4.0 * shape.epsilon() * least.abs().max(most.abs()) + f64::from(f32::MIN_POSITIVE);
        if !ends.iter().chain([&error, &shape.float_of(bits)]).all(|it| it.is_finite()) {
            return None;
        }
        let drift = Drift { trial: Drift::ROUNDED, slope: error.log2().ceil() as i64 };
        Some(Scalar { bits, tag: Tag::new(self.with_drift(why, Some(drift)), 0xFF) })
    }

    pub fn rounded_binary(&mut self, op: BinaryOp, shape: Shape, left: Scalar, right: Scalar) -> Option<Scalar> {
        let ([a, b], [c, d]) = (self.interval(shape, left)?, self.interval(shape, right)?);
        let corners =
            [(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| known_binary(op, Shape::Double, x.to_bits(), y.to_bits()));
        if op.is_comparison() {
            return corners[0].filter(|_| b < c || d < a).map(Scalar::known);
        }
        let why = self.mix(left.doubt().or(right.doubt())?, right.doubt().or(left.doubt())?);
        let corners = corners.map(|corner| corner.map_or(f64::NAN, f64::from_bits));
        self.between(shape, &corners, why).filter(|_| op != BinaryOp::Divide || c > 0.0 || d < 0.0)
    }

    /// A function of the C library, if it is one whose range follows from the ends of its arguments.
    pub fn rounded_function(&mut self, name: &str, shape: Shape, arguments: &[Scalar]) -> Option<Scalar> {
        let why = arguments.iter().filter_map(|it| it.doubt()).reduce(|left, right| self.mix(left, right))?;
        let intervals: Vec<Interval> = arguments.iter().map(|&it| self.interval(shape, it)).collect::<Option<_>>()?;
        let ends = match (name.strip_suffix('f').unwrap_or(name), &intervals[..]) {
            ("fabs", &[[a, b]]) => [if a < 0.0 && 0.0 < b { 0.0 } else { a.abs().min(b.abs()) }, a.abs().max(b.abs())],
            ("sqrt", &[ends]) => ends.map(f64::sqrt),
            ("fmax", &[[a, b], [c, d]]) => [a.max(c), b.max(d)],
            ("fmin", &[[a, b], [c, d]]) => [a.min(c), b.min(d)],
            _ => return None,
        };
        self.between(shape, &ends, why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_is_decided_only_outside_the_bound() {
        let mut doubts = Doubts::new();
        let number = |value: f64| Scalar::known(value.to_bits());
        let sum = doubts.between(Shape::Double, &[1.0, 1.0 + 1e-12], doubts.undefined).unwrap();
        let difference = doubts.rounded_binary(BinaryOp::Subtract, Shape::Double, sum, number(1.0)).unwrap();
        let mut exceeds = |limit| doubts.rounded_binary(BinaryOp::Greater, Shape::Double, difference, number(limit));
        assert_eq!([exceeds(1e-8), exceeds(5e-13), exceeds(-1e-8)], [Some(Scalar::ZERO), None, Some(Scalar::int(1))]);
        assert_eq!(doubts.rounded_binary(BinaryOp::Divide, Shape::Double, number(1.0), difference), None);
    }
}
