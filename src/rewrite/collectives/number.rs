//! Numbers that know how they would change on more ranks.
//!
//! The anchors (0, the size, the rank, the root and a loop's counter) lie on a line. A gap between neighbours is wide
//! if it is [`WIDE`] or more. Any run, on any number of ranks, shrinks to a small one by cutting its wide gaps to just
//! that. If each decision of the small run comes out the same however much those gaps grow, the large run does the
//! same as the small one. So a pattern that holds up to [`SMALL_SIZES`] with such decisions holds at every size.

use super::skeleton::Anchor;
use super::term::{Width, apply};
use crate::ir::BinaryOp;

const WIDE: i128 = 4;
/// Room for six wide gaps: between the anchors, a second rank and a second turn of the loop.
pub const SMALL_SIZES: u32 = 6 * WIDE as u32;

const ANCHORS: usize = Anchor::Counter as usize + 1;

#[derive(Clone, Copy)]
pub struct Number {
    pub value: i128,
    /// How much it grows with each anchor. `None` unless it is a linear function of them.
    pub slopes: Option<[i128; ANCHORS]>,
}

impl Number {
    pub fn constant(value: i128) -> Number {
        Number { value, slopes: Some([0; ANCHORS]) }
    }

    pub fn irregular(value: i128) -> Number {
        Number { value, slopes: None }
    }

    /// `self + factor * other`.
    fn add(self, factor: i128, other: Number) -> Option<Number> {
        let slopes = self.slopes.zip(other.slopes).map(|(own, others)| {
            std::array::from_fn(|anchor| own[anchor].saturating_add(factor.saturating_mul(others[anchor])))
        });
        let slopes = slopes.filter(|slopes: &[i128; ANCHORS]| slopes.iter().all(|&slope| i32::try_from(slope).is_ok()));
        Some(Number { value: self.value.checked_add(factor.checked_mul(other.value)?)?, slopes })
    }

    fn is_constant(self) -> bool {
        self.slopes == Some([0; ANCHORS])
    }
}

/// Where the anchors lie. One that is not in use lies at 0.
#[derive(Clone, Copy)]
pub struct Line(pub [i128; ANCHORS]);

impl Line {
    pub fn anchor(&self, anchor: usize) -> Number {
        Number { value: self.0[anchor], slopes: Some(std::array::from_fn(|other| (other == anchor).into())) }
    }

    /// How much a number grows with each wide gap.
    fn growths(&self, slopes: [i128; ANCHORS]) -> impl Iterator<Item = i128> {
        let places = self.0;
        let all = move || places.into_iter().chain([0]);
        let is_above_wide_gap =
            move |&top: &i128| all().filter(|&it| it < top).max().is_some_and(|it| top - it >= WIDE);
        all().filter(is_above_wide_gap).map(move |top| {
            // A gap below 0 grows downwards.
            let moves = |place: i128| if top > 0 { i128::from(place >= top) } else { -i128::from(place < top) };
            places.iter().zip(slopes).map(|(&place, slope)| moves(place) * slope).sum()
        })
    }

    /// Whether the sign of a number stays as it is when the wide gaps grow.
    pub fn keeps_sign(&self, number: Number) -> bool {
        number
            .slopes
            .is_some_and(|slopes| self.growths(slopes).all(|it| it == 0 || it.signum() == number.value.signum()))
    }

    /// Whether a number stays beside 0 or an anchor.
    pub fn is_anchored(&self, number: Number) -> bool {
        let anchors = (0..ANCHORS).map(|anchor| self.anchor(anchor)).chain([Number::constant(0)]);
        anchors.filter_map(|anchor| number.add(-1, anchor)).any(|distance| {
            distance.value.abs() <= WIDE / 2
                && distance.slopes.is_some_and(|it| self.growths(it).all(|growth| growth == 0))
        })
    }

    pub fn wrapped(&self, number: Number, width: Width) -> Number {
        let value = width.wrap(number.value);
        let never_wraps = value == number.value && width.bytes >= 4 && (width.signed || self.keeps_sign(number));
        Number { value, slopes: number.slopes.filter(|_| never_wraps || number.is_constant()) }
    }

    pub fn binary(&self, op: BinaryOp, width: Width, left: Number, right: Number) -> Option<Number> {
        let value = apply(op, left.value, right.value)?;
        let regular_if = |holds: bool| if holds { Number::constant(value) } else { Number::irregular(value) };
        let result = match op {
            _ if op.is_comparison() => return Some(regular_if(self.keeps_sign(left.add(-1, right)?))),
            BinaryOp::Add => left.add(1, right)?,
            BinaryOp::Subtract => left.add(-1, right)?,
            BinaryOp::Multiply if left.is_constant() => Number::constant(0).add(left.value, right)?,
            BinaryOp::Multiply if right.is_constant() => Number::constant(0).add(right.value, left)?,
            BinaryOp::Remainder if left.value >= 0 && right.value > 0 => {
                let rest = left.add(-(left.value / right.value), right)?;
                if self.keeps_sign(rest) && self.keeps_sign(right.add(-1, rest)?) {
                    rest
                } else {
                    Number::irregular(value)
                }
            }
            _ => regular_if(left.is_constant() && right.is_constant()),
        };
        Some(self.wrapped(result, width))
    }
}
