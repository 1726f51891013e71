//! Integers of which only the sign is known, such as the result of `strcmp`, whose size a compiler may change, and
//! the first letter of the program's name, which is known only not to start an option.

use super::doubt::{DoubtId, Doubts, Drift};
use super::shape::Shape;
use super::value::{Scalar, Tag};
use crate::ir::BinaryOp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Negative = -1,
    Either = 0,
    Positive = 1,
}

impl Doubts {
    pub fn with_sign(&mut self, sign: Sign, why: DoubtId) -> Scalar {
        let doubt = self.with_drift(why, Some(Drift { trial: Drift::SIGNED, slope: sign as i64 }));
        Scalar { bits: 0, tag: Tag::new(doubt, 0xFF) }
    }

    pub fn sign(&self, number: Scalar) -> Option<Sign> {
        let drift = self[number.doubt()?].drift.filter(|drift| drift.trial == Drift::SIGNED)?;
        [Sign::Negative, Sign::Either, Sign::Positive].into_iter().find(|&sign| sign as i64 == drift.slope)
    }

    pub fn initial(&mut self, why: DoubtId) -> Scalar {
        let doubt = self.with_drift(why, Some(Drift { trial: Drift::INITIAL, slope: 0 }));
        Scalar { bits: 0, tag: Tag::new(doubt, 0xFF) }
    }

    pub fn is_initial(&self, letter: Scalar) -> bool {
        letter.doubt().is_some_and(|doubt| self.is_marked(doubt, Drift::INITIAL))
    }

    pub fn compare_initial(&self, op: BinaryOp, left: Scalar, right: Scalar) -> Option<Scalar> {
        let (vague, known) = if left.is_plain() { (right, left) } else { (left, right) };
        let differ = self.is_initial(vague) && [b'-', 0].map(|it| Scalar::int(it.into())).contains(&known);
        (differ && matches!(op, BinaryOp::Equal | BinaryOp::NotEqual))
            .then(|| Scalar::int((op == BinaryOp::NotEqual).into()))
    }

    /// An operation on such an integer and a known one, if the sign decides it.
    pub fn signed_binary(&mut self, op: BinaryOp, shape: Shape, left: Scalar, right: Scalar) -> Option<Scalar> {
        let (vague, known) = if left.is_plain() { (right, left) } else { (left, right) };
        let sign = self.sign(vague).filter(|_| known.is_plain() && shape.is_signed())?;
        let (number, why) = (known.bits as i64, vague.doubt()?);
        let (opposite, [least, most]) = match sign {
            Sign::Negative => (Sign::Positive, [i32::MIN, -1].map(i64::from)),
            Sign::Either => (Sign::Either, [i32::MIN, i32::MAX].map(i64::from)),
            Sign::Positive => (Sign::Negative, [1, i32::MAX].map(i64::from)),
        };
        let outcome = |end: i64| if left.is_plain() { op.compare(number, end) } else { op.compare(end, number) };
        match (op, number) {
            (BinaryOp::Multiply, 1) => Some(vague),
            (BinaryOp::Multiply, -1) => Some(self.with_sign(opposite, why)),
            (BinaryOp::Subtract, 0) if left.is_plain() => Some(self.with_sign(opposite, why)),
            (BinaryOp::Equal | BinaryOp::NotEqual, _) if number != 0 && (least..=most).contains(&number) => None,
            _ => outcome(least).filter(|&holds| outcome(most) == Some(holds)).map(|holds| Scalar::int(holds.into())),
        }
    }
}
