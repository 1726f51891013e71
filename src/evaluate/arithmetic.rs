//! C's operators on one rank's values: known numbers, addresses, unknowns, and numbers that drift.

use super::code::Shape;
use super::doubt::{DoubtId, Doubts, Drift};
use super::memory::{Kind, Object};
use super::space::Space;
use super::target::{ObjectId, Reach, gcd};
use super::value::{Scalar, Tag};
use crate::ir::{BinaryOp, UnaryOp};
use crate::traffic::WorldRank;

/// What has been learnt about a loop's turn while it runs with drifting values.
#[derive(Clone, Copy)]
pub struct Trial {
    /// How often it repeats, itself included, before a comparison changes or a value overflows.
    pub repeats: u64,
    /// The number of turns after which the remainders that were asked for repeat.
    pub period: u64,
}

impl Shape {
    /// Cuts an integer to the shape's width, and extends it again.
    #[inline]
    pub fn wrap(self, bits: u64) -> u64 {
        match self {
            Shape::Int { bytes: 8, .. } | Shape::Double | Shape::Pointer => bits,
            Shape::Int { bytes, signed: true } => ((bits << (64 - 8 * bytes)) as i64 >> (64 - 8 * bytes)) as u64,
            _ => bits & ((1 << (8 * self.bytes())) - 1),
        }
    }

    pub fn float_of(self, bits: u64) -> f64 {
        if self == Shape::Float { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    }

    pub fn of_float(self, value: f64) -> u64 {
        if self == Shape::Float { (value as f32).to_bits().into() } else { value.to_bits() }
    }

    pub fn integer_of(self, bits: u64) -> i128 {
        if self.is_signed() { (bits as i64).into() } else { bits.into() }
    }

    pub fn limits(self) -> (i128, i128) {
        let count = 1i128 << (8 * self.bytes());
        if self.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }
}

#[inline]
fn compare<T: PartialOrd>(op: BinaryOp, left: T, right: T) -> Option<u64> {
    op.compare(left, right).map(u64::from)
}

/// `None` where C leaves the result open.
#[inline]
pub fn known_binary(op: BinaryOp, shape: Shape, left: u64, right: u64) -> Option<u64> {
    use BinaryOp::*;
    if shape.is_floating() {
        // Rounding the exact `double` result of two `float`s gives the `float` result.
        let (left, right) = (shape.float_of(left), shape.float_of(right));
        return Some(shape.of_float(match op {
            Add => left + right,
            Subtract => left - right,
            Multiply => left * right,
            Divide => left / right,
            _ => return compare(op, left, right),
        }));
    }
    let signed = shape.is_signed();
    Some(shape.wrap(match op {
        Add => left.wrapping_add(right),
        Subtract => left.wrapping_sub(right),
        Multiply => left.wrapping_mul(right),
        // Narrow division is several times faster, and ranks divide a lot.
        Divide if (left | right) >> 31 == 0 => (left as u32).checked_div(right as u32)?.into(),
        Remainder if (left | right) >> 31 == 0 => (left as u32).checked_rem(right as u32)?.into(),
        Divide if signed => (left as i64).checked_div(right as i64)? as u64,
        Divide => left.checked_div(right)?,
        Remainder if signed => (left as i64).checked_rem(right as i64)? as u64,
        Remainder => left.checked_rem(right)?,
        ShiftLeft | ShiftRight if right >= 8 * u64::from(shape.bytes()) => return None,
        ShiftLeft => left << right,
        ShiftRight if signed => (left as i64 >> right) as u64,
        ShiftRight => left >> right,
        BitAnd => left & right,
        BitOr => left | right,
        BitXor => left ^ right,
        _ if signed => return compare(op, left as i64, right as i64),
        _ => return compare(op, left, right),
    }))
}

#[inline]
fn known_conversion(from: Shape, to: Shape, bits: u64) -> Option<u64> {
    Some(match (from.is_floating(), to) {
        (true, Shape::Bool) => u64::from(from.float_of(bits) != 0.0),
        (false, Shape::Bool) => u64::from(bits != 0),
        (true, Shape::Float | Shape::Double) => to.of_float(from.float_of(bits)),
        (false, Shape::Float) if from.is_signed() => (bits as i64 as f32).to_bits().into(),
        (false, Shape::Float) => (bits as f32).to_bits().into(),
        (false, Shape::Double) => (if from.is_signed() { bits as i64 as f64 } else { bits as f64 }).to_bits(),
        (false, _) => to.wrap(bits),
        (true, _) => {
            let (value, (least, most)) = (from.float_of(bits), to.limits());
            (!value.is_nan() && (least..=most).contains(&(value as i128))).then_some(value as i128 as u64)?
        }
    })
}

fn known_wide_binary(op: BinaryOp, signed: bool, left: u128, right: u128) -> Option<u128> {
    use BinaryOp::*;
    Some(match op {
        Add => left.wrapping_add(right),
        Subtract => left.wrapping_sub(right),
        Multiply => left.wrapping_mul(right),
        Divide if signed => (left as i128).checked_div(right as i128)? as u128,
        Divide => left.checked_div(right)?,
        Remainder if signed => (left as i128).checked_rem(right as i128)? as u128,
        Remainder => left.checked_rem(right)?,
        ShiftLeft | ShiftRight if right >= 128 => return None,
        ShiftLeft => left << right,
        ShiftRight if signed => (left as i128 >> right) as u128,
        ShiftRight => left >> right,
        BitAnd => left & right,
        BitOr => left | right,
        BitXor => left ^ right,
        _ if signed => compare(op, left as i128, right as i128)?.into(),
        _ => compare(op, left, right)?.into(),
    })
}

impl Doubts {
    /// Of two 128-bit integers, given as halves.
    pub fn wide_binary(&mut self, op: BinaryOp, signed: bool, halves: [Scalar; 4]) -> Result<u128, DoubtId> {
        if let Some(first) = halves.iter().find(|half| !half.is_plain()) {
            let mixed = halves.iter().fold(first.doubt().unwrap_or(self.from_address), |sum, &it| self.blur(it, sum));
            let mixed = self.moved(mixed, |_| Reach::ANYWHERE);
            return Err(self.private(mixed));
        }
        let whole = |low: usize| u128::from(halves[low + 1].bits) << 64 | u128::from(halves[low].bits);
        known_wide_binary(op, signed, whole(0), whole(2)).ok_or(self.undefined)
    }

    /// A pointer moved by a known number of bytes.
    #[inline]
    pub fn shifted(&mut self, pointer: Scalar, bytes: i64) -> Scalar {
        match pointer.doubt() {
            None => pointer.moved(bytes),
            Some(doubt) => Scalar::unknown(self.moved(doubt, |reach| reach.shifted(bytes))),
        }
    }

    /// A pointer moved by an amount that is unknown because of `index`.
    pub fn indexed(&mut self, pointer: Scalar, index: DoubtId, change: impl Fn(Reach) -> Reach) -> Scalar {
        let leads_nowhere = !pointer.is_address() && pointer.doubt().is_none_or(|doubt| !self.has_targets(doubt));
        let index = if leads_nowhere { index } else { self.number(index) };
        let pointer = self.blur(pointer, index);
        Scalar::unknown(self.moved(pointer, change))
    }

    /// What a load of that shape makes of the bytes.
    #[inline]
    pub fn loaded(&mut self, raw: Scalar, shape: Shape) -> Scalar {
        if raw.is_plain() { Scalar::known(shape.wrap(raw.bits)) } else { self.loaded_doubtful(raw, shape) }
    }

    #[inline(never)]
    fn loaded_doubtful(&mut self, raw: Scalar, shape: Shape) -> Scalar {
        match raw.doubt() {
            None => Scalar { bits: shape.wrap(raw.bits), ..raw },
            Some(doubt) if shape.is_floating() != self.is_rounded(doubt) && self[doubt].drift.is_some() => {
                Scalar::unknown(self.number(doubt))
            }
            Some(doubt) if shape.is_floating() && !self.is_rounded(doubt) => Scalar::unknown(self.number(doubt)),
            Some(doubt) if self[doubt].drift.is_none() => Scalar::unknown(doubt),
            Some(doubt) if raw.tag().unknown_bytes().count_ones() == u32::from(shape.bytes()) => {
                Scalar { bits: shape.wrap(raw.bits), tag: Tag::new(doubt, 0xFF) }
            }
            Some(doubt) => Scalar::unknown(self.with_drift(doubt, None)),
        }
    }
}

/// An integer that grows by `slope` with each repetition of a trial.
#[derive(Clone, Copy)]
struct Line {
    value: i128,
    slope: i128,
}

impl Space {
    #[inline]
    pub fn binary(&mut self, op: BinaryOp, shape: Shape, left: Scalar, right: Scalar) -> Scalar {
        if left.is_plain()
            && right.is_plain()
            && let Some(bits) = known_binary(op, shape, left.bits, right.bits)
        {
            let finds_equal = matches!(op, BinaryOp::Equal | BinaryOp::NotEqual) && left.bits == right.bits;
            let doubt = finds_equal.then(|| self.shared_handles.get(&{ left.bits })).flatten();
            return doubt.map_or(Scalar::known(bits), |&doubt| Scalar::unknown(doubt));
        }
        self.doubtful_binary(op, shape, left, right)
    }

    #[inline(never)]
    fn doubtful_binary(&mut self, op: BinaryOp, shape: Shape, left: Scalar, right: Scalar) -> Scalar {
        use BinaryOp::*;
        let is_zeroed = matches!(op, Multiply | BitAnd) && (left == Scalar::ZERO || right == Scalar::ZERO);
        if is_zeroed && !shape.is_floating() {
            return Scalar::ZERO;
        }
        let Some(first) = left.doubt().or(right.doubt()) else { return self.address_binary(op, left, right) };
        let followed = match shape.is_floating() {
            true => self.doubts.rounded_binary(op, shape, left, right),
            false => self
                .drifting_binary(op, shape, left, right)
                .or_else(|| self.doubts.signed_binary(op, shape, left, right))
                .or_else(|| self.doubts.ranged_binary(op, shape, left, right))
                .or_else(|| self.doubts.compare_initial(op, left, right)),
        };
        if let Some(result) = followed {
            return result;
        }
        let mixed = self.doubts.blur(left, right.doubt().unwrap_or(first));
        let mixed = self.doubts.blur(right, mixed);
        if op.is_comparison() || shape.is_floating() {
            return Scalar::unknown(self.doubts.number(mixed));
        }
        Scalar::unknown(self.doubts.moved(mixed, |_| Reach::ANYWHERE))
    }

    fn address_binary(&mut self, op: BinaryOp, left: Scalar, right: Scalar) -> Scalar {
        use BinaryOp::*;
        let both = left.is_address() && right.is_address();
        let same_object = both && ObjectId::locate(left.bits).0 == ObjectId::locate(right.bits).0;
        // No address is near zero, which is where null and the predefined handles are.
        let against_null = [left, right].iter().any(|it| it.is_plain() && it.bits < 1 << 32);
        match op {
            _ if left.is_plain() && right.is_plain() => Scalar::unknown(self.doubts.undefined),
            Add if !both => Scalar::address(left.bits.wrapping_add(right.bits)),
            Subtract if right.is_plain() => Scalar::address(left.bits.wrapping_sub(right.bits)),
            Subtract if same_object => Scalar::known(left.bits.wrapping_sub(right.bits)),
            Equal | NotEqual if both && !same_object && self.may_coincide(left, right) => {
                Scalar::unknown(self.doubts.from_address)
            }
            Equal | NotEqual => Scalar::known(u64::from((left.bits == right.bits) == (op == Equal))),
            _ if op.is_comparison() => match compare(op, left.bits, right.bits).filter(|_| same_object || against_null)
            {
                Some(truth) => Scalar::known(truth),
                None => Scalar::unknown(self.doubts.from_address),
            },
            _ => {
                let mixed = self.doubts.blur(left, self.doubts.from_address);
                let mixed = self.doubts.blur(right, mixed);
                let mixed = self.doubts.moved(mixed, |_| Reach::ANYWHERE);
                if op != Subtract || !both {
                    return Scalar::unknown(mixed);
                }
                let distance = self.doubts.with_drift(mixed, Some(Drift { trial: Drift::DISTANCE, slope: 0 }));
                Scalar { bits: left.bits.wrapping_sub(right.bits), tag: Tag::new(distance, 0xFF) }
            }
        }
    }

    /// Whether addresses in two objects may be equal in the run.
    fn may_coincide(&mut self, left: Scalar, right: Scalar) -> bool {
        let [(first, first_offset), (second, second_offset)] =
            [left, right].map(|it| ObjectId::locate(it.bits)).map(|(id, offset)| (&self.memory[id], offset));
        let is_gone = |it: &Object| it.is_reallocated || it.kind == Kind::Released;
        let is_past = |it: &Object, offset: i64| it.bytes > 0 && !(0..it.bytes as i64).contains(&offset);
        let may_adjoin = first.kind == second.kind && matches!(first.kind, Kind::Static | Kind::Stack);
        is_gone(first)
            || is_gone(second)
            || may_adjoin && (is_past(first, first_offset) || is_past(second, second_offset))
            || self.may_be_merged(left, right)
    }

    /// Whether two addresses are in literals that read alike from there on, which a linker may store once.
    fn may_be_merged(&mut self, left: Scalar, right: Scalar) -> bool {
        let is_literal = |it: Scalar| self.memory[ObjectId::locate(it.bits).0].kind == Kind::Constant;
        is_literal(left) && is_literal(right) && {
            let mut bytes = (0..).map(|at| [left, right].map(|it| self.load_one(WorldRank(0), it.moved(at), 1)));
            bytes.find(|[a, b]| a != b || !a.is_plain() || *a == Scalar::ZERO).is_some_and(|[a, b]| a == b)
        }
    }

    /// The operands as lines, if each is known or drifts in one trial, and the doubt of one that drifts.
    fn lines<const N: usize>(&self, shape: Shape, operands: [Scalar; N]) -> Option<([Line; N], DoubtId, u8)> {
        let doubt = operands.iter().find_map(|operand| operand.doubt())?;
        let trial = self.doubts[doubt].drift?.trial;
        let mut lines = operands.map(|operand| Line { value: shape.integer_of(operand.bits), slope: 0 });
        for (line, operand) in lines.iter_mut().zip(operands).filter(|(_, operand)| !operand.is_plain()) {
            line.slope = self.doubts[operand.doubt()?].drift.filter(|drift| drift.trial == trial)?.slope.into();
        }
        (!shape.is_floating() && usize::from(trial) < self.trials.len()).then_some((lines, doubt, trial))
    }

    /// Limits the trial to the repetitions in which the line stays between the bounds.
    fn confine(&mut self, trial: u8, line: Line, least: i128, most: i128) {
        let room = if line.slope > 0 { most - line.value } else { line.value - least };
        if line.slope != 0 {
            let repeats = u64::try_from(room / line.slope.abs() + 1).unwrap_or(u64::MAX);
            let trial = &mut self.trials[usize::from(trial)];
            trial.repeats = trial.repeats.min(repeats);
        }
    }

    fn drifting(&mut self, shape: Shape, line: Line, doubt: DoubtId, trial: u8) -> Option<Scalar> {
        let (least, most) = shape.limits();
        let slope = i64::try_from(line.slope).ok().filter(|_| (least..=most).contains(&line.value))?;
        if slope == 0 {
            return Some(Scalar::known(line.value as u64));
        }
        self.confine(trial, line, least, most);
        let doubt = self.doubts.with_drift(doubt, Some(Drift { trial, slope }));
        Some(Scalar { bits: line.value as u64, tag: Tag::new(doubt, 0xFF) })
    }

    fn drifting_binary(&mut self, op: BinaryOp, shape: Shape, left: Scalar, right: Scalar) -> Option<Scalar> {
        use BinaryOp::*;
        let ([a, b], doubt, trial) = self.lines(shape, [left, right])?;
        let line = match op {
            Add => Line { value: a.value + b.value, slope: a.slope + b.slope },
            Subtract => Line { value: a.value - b.value, slope: a.slope - b.slope },
            Multiply if a.slope == 0 || b.slope == 0 => {
                Line { value: a.value.checked_mul(b.value)?, slope: a.slope * b.value + b.slope * a.value }
            }
            Remainder if b.slope == 0 && b.value > 0 => return self.drifting_remainder(a, b.value, trial),
            BitAnd if b.slope == 0 && b.value > 0 && (b.value + 1).count_ones() == 1 => {
                return self.drifting_remainder(a, b.value + 1, trial);
            }
            _ if op.is_comparison() => {
                let gap = Line { value: a.value - b.value, slope: a.slope - b.slope };
                let truth = compare(op, gap.value, 0)?;
                let holds = |value: i128| compare(op, value, 0) == Some(truth);
                // The outcome can change only at zero, or just beside it.
                let edge = |towards: i128| {
                    let ahead = [-towards, 0, towards].into_iter().filter(|&at| (at - gap.value) * towards > 0);
                    ahead.into_iter().find(|&at| !holds(at)).map_or(towards << 100, |at| at - towards)
                };
                self.confine(trial, gap, edge(-1), edge(1));
                return Some(Scalar::known(truth));
            }
            _ => return None,
        };
        self.drifting(shape, line, doubt, trial)
    }

    fn drifting_remainder(&mut self, line: Line, modulus: i128, trial: u8) -> Option<Scalar> {
        let period = modulus as u64 / gcd(modulus as u64, line.slope.unsigned_abs() as u64);
        if period > 1 || line.value < 0 {
            let known = &mut self.trials[usize::from(trial)].period;
            *known = (*known / gcd(*known, period)).saturating_mul(period);
            return None;
        }
        self.confine(trial, line, 0, 1 << 100);
        Some(Scalar::known((line.value % modulus) as u64))
    }

    #[inline]
    pub fn unary(&mut self, op: UnaryOp, shape: Shape, operand: Scalar) -> Scalar {
        match op {
            UnaryOp::Not => self.binary(BinaryOp::Equal, shape, operand, Scalar::ZERO),
            UnaryOp::Complement => self.binary(BinaryOp::BitXor, shape, operand, Scalar::known(shape.wrap(u64::MAX))),
            UnaryOp::Negate if !shape.is_floating() => self.binary(BinaryOp::Subtract, shape, Scalar::ZERO, operand),
            UnaryOp::Negate if operand.is_plain() => Scalar::known(shape.of_float(-shape.float_of(operand.bits))),
            UnaryOp::Negate => self.binary(BinaryOp::Subtract, shape, Scalar::ZERO, operand),
        }
    }

    #[inline]
    pub fn convert(&mut self, from: Shape, to: Shape, operand: Scalar) -> Scalar {
        if operand.is_plain() {
            let converted = known_conversion(from, to, operand.bits);
            return converted.map_or(Scalar::unknown(self.doubts.undefined), Scalar::known);
        }
        self.doubtful_conversion(from, to, operand)
    }

    #[inline(never)]
    fn doubtful_conversion(&mut self, from: Shape, to: Shape, operand: Scalar) -> Scalar {
        match to {
            Shape::Bool => return self.binary(BinaryOp::NotEqual, from, operand, Scalar::ZERO),
            Shape::Pointer | Shape::Int { bytes: 8, .. } if operand.is_address() => return operand,
            Shape::Float | Shape::Double if from.is_floating() => {
                let known = self.doubts.interval(from, operand).zip(operand.doubt());
                if let Some(kept) = known.and_then(|(ends, why)| self.doubts.between(to, &ends, why)) {
                    return kept;
                }
            }
            Shape::Int { bytes: 4.., signed: true } if self.doubts.sign(operand).is_some() => return operand,
            Shape::Int { .. } if self.doubts.is_initial(operand) => return operand,
            Shape::Int { .. } => {
                let lines = self.lines(from, [operand]);
                if let Some(kept) = lines.and_then(|([line], doubt, trial)| self.drifting(to, line, doubt, trial)) {
                    return kept;
                }
            }
            _ => {}
        }
        if let Some(kept) = self.doubts.ranged_conversion(from, to, operand) {
            return kept;
        }
        let doubt = self.doubts.blur(operand, operand.doubt().unwrap_or(self.doubts.from_address));
        Scalar::unknown(if to.is_floating() { self.doubts.number(doubt) } else { doubt })
    }

    /// Whether a condition, which is an integer or a pointer, holds.
    #[inline]
    pub fn truth(&mut self, condition: Scalar) -> Result<bool, DoubtId> {
        match condition.doubt() {
            None => Ok(condition.bits != 0),
            Some(_) => self.binary(BinaryOp::NotEqual, Shape::LONG, condition, Scalar::ZERO).number().map(|it| it != 0),
        }
    }

    /// `pointer + index * scale`.
    #[inline]
    pub fn offset(&mut self, pointer: Scalar, index: Scalar, scale: i64) -> Scalar {
        match index.doubt() {
            None if index.is_address() => self.binary(BinaryOp::Add, Shape::LONG, pointer, index),
            None => self.doubts.shifted(pointer, (index.bits as i64).wrapping_mul(scale)),
            Some(index) => self.doubts.indexed(pointer, index, |reach| reach.indexed(scale.unsigned_abs())),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_c_leaves_open_is_not_given_a_value() {
        assert_eq!(known_binary(BinaryOp::Divide, Shape::INT, 1, 0), None);
        assert_eq!(known_binary(BinaryOp::ShiftLeft, Shape::INT, 1, 32), None);
        assert_eq!(known_conversion(Shape::Double, Shape::INT, 3e9f64.to_bits()), None);
        assert_eq!(known_conversion(Shape::Double, Shape::INT, (-2.9f64).to_bits()), Some(-2i64 as u64));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn a_comparison_keeps_its_outcome_for_as_long_as_the_trial_repeats(
            start in -30i64..30, slope in -4i64..5, bound in -30i64..30, which in 0usize..6,
        ) {
            use BinaryOp::*;
            let op = [Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual][which];
            let mut space = Space::new(1);
            space.trials.push(Trial { repeats: 100, period: 1 });
            let doubt = space.doubts.with_drift(space.doubts.undefined, Some(Drift { trial: 0, slope }));
            let drifting = Scalar { bits: start as u64, tag: Tag::new(doubt, 0xFF) };
            let outcome = space.binary(op, Shape::INT, drifting, Scalar::int(bound));
            let repeats = space.trials[0].repeats as i64;
            prop_assert!(repeats >= 1);
            for turn in 0..repeats {
                prop_assert_eq!(compare(op, start + slope * turn, bound).map(Scalar::known), Some(outcome));
            }
        }
    }
}
