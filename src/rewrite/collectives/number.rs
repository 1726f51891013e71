//! Numbers that know how they would change on more ranks.
//!
//! The anchors (0, the size, the rank, the root and a loop's counter) lie on a line. A gap between neighbours is wide
//! if it is [`WIDE`] or more. Any run, on any number of ranks, shrinks to a small one by cutting its wide gaps to just
//! that. If each decision of the small run comes out the same however much those gaps grow, the large run does the
//! same as the small one. So a pattern that holds up to [`SMALL_SIZES`] with such decisions holds at every size.

use super::skeleton::Anchor;
use crate::algebra::IntegerType;
use crate::ir::BinaryOp;

pub const WIDE: i128 = 4;
/// Room for six wide gaps: between the anchors, a second rank and a second turn of the loop.
pub const SMALL_SIZES: u32 = 6 * WIDE as u32;

const ANCHORS: usize = Anchor::Counter as usize + 1;

/// A steeper number counts as irregular, which keeps slopes from overflowing.
const STEEPEST: i128 = 1 << 30;

type Slopes = [i128; ANCHORS];

#[derive(Clone, Copy)]
pub struct SlopedNumber {
    pub value: i128,
    /// How much it grows with each anchor. `None` unless it is a linear function of them.
    pub slopes: Option<Slopes>,
}

impl SlopedNumber {
    pub fn constant(value: i128) -> SlopedNumber {
        SlopedNumber { value, slopes: Some([0; ANCHORS]) }
    }

    pub fn irregular(value: i128) -> SlopedNumber {
        SlopedNumber { value, slopes: None }
    }

    /// `self + factor * other`.
    pub fn add(self, factor: i128, other: SlopedNumber) -> Option<SlopedNumber> {
        let value = self.value.checked_add(factor.checked_mul(other.value)?)?;
        let (Some([a, b, c, d]), Some([e, f, g, h])) = (self.slopes, other.slopes) else {
            return Some(SlopedNumber::irregular(value));
        };
        let (a, b, c, d) = (a + factor * e, b + factor * f, c + factor * g, d + factor * h);
        Some(SlopedNumber {
            value,
            slopes: (a.abs() + b.abs() + c.abs() + d.abs() <= STEEPEST).then_some([a, b, c, d]),
        })
    }

    fn is_constant(self) -> bool {
        matches!(self.slopes, Some([0, 0, 0, 0]))
    }
}

/// Where the anchors lie. One that is not in use lies at 0.
pub struct AnchorLine {
    pub places: [i128; ANCHORS],
    /// For each wide gap, how each anchor moves when it grows. `None` once there is no point in knowing.
    gaps: Option<Vec<Slopes>>,
}

impl AnchorLine {
    /// On a line that is not `measured`, every number that depends on an anchor is irregular.
    pub fn new(places: [i128; ANCHORS], measured: bool) -> AnchorLine {
        let gaps = measured.then(|| {
            let mut sorted = [&places[..], &[0]].concat();
            sorted.sort_unstable();
            let tops = sorted.windows(2).filter(|ends| ends[1] - ends[0] >= WIDE).map(|ends| ends[1]);
            // A gap below 0 grows downwards.
            tops.map(|top| places.map(|at| if top > 0 { i128::from(at >= top) } else { -i128::from(at < top) }))
                .collect()
        });
        AnchorLine { places, gaps }
    }

    pub fn move_counter(&mut self, place: i128) {
        self.places[Anchor::Counter as usize] = place;
        *self = AnchorLine::new(self.places, self.gaps.is_some());
    }

    pub fn anchor(&self, anchor: usize) -> SlopedNumber {
        let mut slopes = [0; ANCHORS];
        slopes[anchor] = 1;
        SlopedNumber { value: self.places[anchor], slopes: self.gaps.is_some().then_some(slopes) }
    }

    /// Whether, as any wide gap grows, a number either stays or moves in the direction of `sign`.
    fn moves_only(&self, number: SlopedNumber, sign: i128) -> bool {
        let (Some([a, b, c, d]), Some(gaps)) = (number.slopes, &self.gaps) else { return false };
        gaps.iter().all(|[e, f, g, h]| {
            let growth = a * e + b * f + c * g + d * h;
            growth == 0 || growth.signum() == sign
        })
    }

    /// Whether the sign of a number stays as it is when the wide gaps grow.
    pub fn keeps_sign(&self, number: SlopedNumber) -> bool {
        self.moves_only(number, number.value.signum())
    }

    /// Whether a number stays beside 0 or an anchor.
    pub fn is_anchored(&self, number: SlopedNumber) -> bool {
        let is_beside =
            |anchor| number.add(-1, anchor).is_some_and(|it| it.value.abs() <= WIDE / 2 && self.moves_only(it, 0));
        number.slopes.is_some()
            && (is_beside(SlopedNumber::constant(0)) || (0..ANCHORS).any(|it| is_beside(self.anchor(it))))
    }

    pub fn wrapped(&self, number: SlopedNumber, width: IntegerType) -> SlopedNumber {
        let value = width.wrap(number.value);
        let never_wraps = value == number.value && width.bytes >= 4 && (width.signed || self.keeps_sign(number));
        SlopedNumber { value, slopes: number.slopes.filter(|_| never_wraps || number.is_constant()) }
    }

    pub fn binary(
        &self,
        op: BinaryOp,
        width: IntegerType,
        left: SlopedNumber,
        right: SlopedNumber,
    ) -> Option<SlopedNumber> {
        let value = op.apply(left.value, right.value)?;
        let regular_if =
            |holds: bool| if holds { SlopedNumber::constant(value) } else { SlopedNumber::irregular(value) };
        let result = match op {
            _ if op.is_comparison() => return Some(regular_if(self.keeps_sign(left.add(-1, right)?))),
            BinaryOp::Add => left.add(1, right)?,
            BinaryOp::Subtract => left.add(-1, right)?,
            BinaryOp::Multiply if left.is_constant() => SlopedNumber::constant(0).add(left.value, right)?,
            BinaryOp::Multiply if right.is_constant() => SlopedNumber::constant(0).add(right.value, left)?,
            BinaryOp::Remainder if left.value >= 0 && right.value > 0 => {
                let rest = left.add(-(left.value / right.value), right)?;
                if self.keeps_sign(rest) && self.keeps_sign(right.add(-1, rest)?) {
                    rest
                } else {
                    SlopedNumber::irregular(value)
                }
            }
            _ => regular_if(left.is_constant() && right.is_constant()),
        };
        Some(self.wrapped(result, width))
    }
}
