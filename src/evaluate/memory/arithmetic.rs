//! C's operators on one rank's values: known numbers, addresses, unknowns, and numbers that drift.

use super::Space;
use super::invariant::LaneOperation;
use super::objects::{Object, ObjectKind};
use crate::algebra::{gcd, lcm};
use crate::evaluate::values::{
    DoubtId, Drift, ObjectId, Offsets, Reason, Scalar, Shape, Shortcut, Tag, Value, Variety, compare, known_binary,
    known_conversion,
};
use crate::ir::{BinaryOp, UnaryOp};
use crate::traffic::WorldRank;

const MANY_LANES: usize = 128;

fn is_heap(object: &Object) -> bool {
    matches!(object.kind, ObjectKind::Heap(_))
}

/// What has been learnt about a loop's turn while it runs with drifting values.
#[derive(Clone, Copy)]
pub struct TrialLimits {
    /// How often it repeats, itself included, before a comparison changes or a value overflows.
    pub repeats: u64,
    /// The number of turns after which the remainders that were asked for repeat.
    pub period: u64,
}

/// An integer that grows by `slope` with each repetition of a trial.
#[derive(Clone, Copy)]
struct DriftLine {
    value: i128,
    slope: i128,
}

impl Space {
    /// Values that drift with the next trial's number are followed from now on.
    pub fn begin_trial(&mut self) {
        self.trials.push(TrialLimits { repeats: u64::MAX, period: 1 });
    }

    pub fn end_trial(&mut self) -> Option<TrialLimits> {
        self.trials.pop()
    }

    /// The trials in progress.
    pub fn trial_depth(&self) -> usize {
        self.trials.len()
    }

    /// Combines two values lane by lane. What ranks share is theirs alone once it meets something that they do not.
    #[inline]
    pub fn combine(
        &mut self,
        left: &Value,
        right: &Value,
        mut op: impl FnMut(&mut Space, Scalar, Scalar) -> Scalar,
    ) -> Value {
        match (left, right) {
            (Value::Same(left), Value::Same(right)) => Value::Same(op(self, *left, *right)),
            (Value::Same(left), _) => {
                let left = self.doubts.unshare(*left);
                self.apply(right, |space, right| op(space, left, right))
            }
            (_, Value::Same(right)) => {
                let right = self.doubts.unshare(*right);
                self.apply(left, |space, left| op(space, left, right))
            }
            (Value::Each(_), _) => {
                self.meter.spend_on_lanes(left.cost().max(right.cost()));
                left.zip(right, |left, right| op(self, left, right))
            }
        }
    }

    #[inline]
    pub fn apply(&mut self, value: &Value, mut op: impl FnMut(&mut Space, Scalar) -> Scalar) -> Value {
        if let Value::Each(lanes) = value {
            self.meter.spend_on_lanes(lanes.cost());
        }
        value.map(|scalar| op(self, scalar))
    }

    /// Of values that differ between lanes.
    pub(super) fn binary_lanes(&mut self, op: BinaryOp, shape: Shape, left: &Value, right: &Value) -> Value {
        if let Some(why) = self.swallowing(op, shape, left, right).or_else(|| self.swallowing(op, shape, right, left)) {
            return Value::unknown(why);
        }
        let is_shared = |it: &Scalar| self.shared_handles.contains_key(&{ it.bits });
        let may_meet_handle = matches!(op, BinaryOp::Equal | BinaryOp::NotEqual)
            && !self.shared_handles.is_empty()
            && if left.cost() < right.cost() { left } else { right }.stored().iter().any(is_shared);
        match (!may_meet_handle).then(|| left.known_binary(op, shape, right)).flatten() {
            Some(result) => {
                self.meter.spend_on_kernel(left.cost().max(right.cost()));
                result
            }
            None => self.combine(left, right, |space, a, b| space.binary(op, shape, a, b)),
        }
    }

    /// The doubt of a sum or a comparison of many known integers with one of which nothing is known.
    fn swallowing(&mut self, op: BinaryOp, shape: Shape, unknown: &Value, lanes: &Value) -> Option<DoubtId> {
        let &Value::Same(unknown) = unknown else { return None };
        let why = unknown.doubt().filter(|&why| !why.has_drift() && !self.doubts.has_targets(why))?;
        let is_additive = matches!(op, BinaryOp::Add | BinaryOp::Subtract) || op.is_comparison();
        (is_additive && matches!(shape, Shape::Int { .. }) && lanes.cost() >= MANY_LANES && lanes.is_plain())
            .then(|| self.doubts.private(why))
    }

    #[inline]
    pub fn convert_values(&mut self, from: Shape, to: Shape, value: &Value) -> Value {
        if let Value::Same(operand) = *value {
            return self.convert(from, to, operand).into();
        }
        self.remembering(LaneOperation::Convert(from, to), [value; 2], |space| {
            let is_integral = !from.is_floating() && matches!(to, Shape::Int { .. });
            let quick = is_integral.then(|| value.wrapped(to)).flatten();
            let quick = quick.inspect(|_| space.meter.spend_on_kernel(value.cost()));
            quick.unwrap_or_else(|| space.apply(value, |space, it| space.convert(from, to, it)))
        })
    }

    /// Of two 64-bit integers.
    pub fn long_binary(&mut self, op: BinaryOp, left: &Value, right: &Value) -> Value {
        self.binary_values(op, Shape::LONG, left, right)
    }

    pub fn product(&mut self, left: &Value, right: &Value) -> Value {
        self.long_binary(BinaryOp::Multiply, left, right)
    }

    #[inline]
    pub fn offsets(&mut self, pointers: &Value, indices: &Value, scale: i64) -> Value {
        let lanes = pointers.cost().max(indices.cost());
        let quick = (lanes > 1).then(|| pointers.moved(indices, scale)).flatten();
        let quick = quick.inspect(|_| self.meter.spend_on_kernel(lanes));
        quick.unwrap_or_else(|| self.combine(pointers, indices, |space, it, index| space.offset(it, index, scale)))
    }

    /// With `keeps_choices`, an unknown condition gives one of the arms' values rather than any.
    pub fn select(&mut self, [condition, then, otherwise]: [&Value; 3], keeps_choices: bool) -> Value {
        let variety = Variety::of([condition, then, otherwise]);
        let is_uniform = variety.is_uniform();
        if !is_uniform {
            self.meter.spend_on_lanes(variety.cost());
        }
        variety.value(&mut |lane| {
            let chosen = match self.truth(condition.at(lane)) {
                Ok(holds) => if holds { then } else { otherwise }.at(lane),
                Err(doubt) => {
                    let why = self.doubts.number(doubt);
                    let joined = match keeps_choices {
                        true => self.doubts.join_choices(then.at(lane), otherwise.at(lane), why, true),
                        false => self.doubts.join_whole(then.at(lane), otherwise.at(lane), why),
                    };
                    if self.doubts[why].shared { joined } else { self.doubts.unshare(joined) }
                }
            };
            if is_uniform { chosen } else { self.doubts.unshare(chosen) }
        })
    }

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
                .or_else(|| self.affine_binary(op, shape, left, right))
                .or_else(|| self.doubts.signed_binary(op, shape, left, right))
                .or_else(|| self.doubts.ranged_binary(op, shape, left, right))
                .or_else(|| self.doubts.chosen_binary(op, shape, left, right))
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
        Scalar::unknown(self.doubts.moved(mixed, &|_| Offsets::ANYWHERE))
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
            Equal | NotEqual if both && self.may_be_stale(left, right) => {
                let reason = Reason::new("it compares the address of a block that may have been freed since", None);
                Scalar::unknown(self.doubts.skipped(Shortcut::Recycling, reason))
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
                let mixed = self.doubts.moved(mixed, &|_| Offsets::ANYWHERE);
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
        let is_gone = |it: &Object| it.is_reallocated || it.kind == ObjectKind::Released;
        let may_succeed = |old: &Object, new: &Object| is_heap(new) && old.freed.is_some_and(|freed| freed < new.born);
        let is_past = |it: &Object, offset: i64| it.bytes > 0 && !(0..it.bytes as i64).contains(&offset);
        let may_adjoin = first.kind == second.kind && matches!(first.kind, ObjectKind::Static | ObjectKind::Stack);
        is_gone(first)
            || is_gone(second)
            || may_succeed(first, second)
            || may_succeed(second, first)
            || may_adjoin && (is_past(first, first_offset) || is_past(second, second_offset))
            || self.may_be_merged(left, right)
    }

    /// Whether one of two heap addresses may be that of an earlier block with its identity. Two in one block, other
    /// than its start, are a cursor and its end.
    fn may_be_stale(&self, left: Scalar, right: Scalar) -> bool {
        let [first, second] = [left, right].map(|it| ObjectId::locate(it.bits));
        let objects = [first, second].map(|it| &self.memory[it.0]);
        objects.into_iter().all(is_heap)
            && objects.iter().any(|it| it.is_recycled)
            && (first.0 != second.0 || (first.1, second.1) == (0, 0))
    }

    /// Whether two addresses are in literals that read alike from there on, which a linker may store once.
    fn may_be_merged(&mut self, left: Scalar, right: Scalar) -> bool {
        let is_literal = |it: Scalar| self.memory[ObjectId::locate(it.bits).0].kind == ObjectKind::Constant;
        is_literal(left) && is_literal(right) && {
            let mut bytes = (0..).map(|at| [left, right].map(|it| self.load_one(WorldRank(0), it.moved(at), 1)));
            bytes.find(|[a, b]| a != b || !a.is_plain() || *a == Scalar::ZERO).is_some_and(|[a, b]| a == b)
        }
    }

    /// The operands as lines, if each is known or drifts in one trial, and the doubt of one that drifts.
    fn lines<const N: usize>(&self, shape: Shape, operands: [Scalar; N]) -> Option<([DriftLine; N], DoubtId, u8)> {
        let doubt = operands.iter().find_map(|operand| operand.doubt())?;
        let trial = self.doubts[doubt].drift?.trial;
        let mut lines = operands.map(|operand| DriftLine { value: shape.integer_of(operand.bits), slope: 0 });
        for (line, operand) in lines.iter_mut().zip(operands).filter(|(_, operand)| !operand.is_plain()) {
            line.slope = self.doubts[operand.doubt()?].drift.filter(|drift| drift.trial == trial)?.slope.into();
        }
        (!shape.is_floating() && usize::from(trial) < self.trials.len()).then_some((lines, doubt, trial))
    }

    /// Limits the trial to the repetitions in which the line stays between the bounds.
    fn confine(&mut self, trial: u8, line: DriftLine, least: i128, most: i128) {
        let room = if line.slope > 0 { most - line.value } else { line.value - least };
        if line.slope != 0 {
            let repeats = u64::try_from(room / line.slope.abs() + 1).unwrap_or(u64::MAX);
            let trial = &mut self.trials[usize::from(trial)];
            trial.repeats = trial.repeats.min(repeats);
        }
    }

    fn drifting(&mut self, shape: Shape, line: DriftLine, doubt: DoubtId, trial: u8) -> Option<Scalar> {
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
            Add => DriftLine { value: a.value + b.value, slope: a.slope + b.slope },
            Subtract => DriftLine { value: a.value - b.value, slope: a.slope - b.slope },
            Multiply if a.slope == 0 || b.slope == 0 => {
                DriftLine { value: a.value.checked_mul(b.value)?, slope: a.slope * b.value + b.slope * a.value }
            }
            Remainder if b.slope == 0 && b.value > 0 => return self.drifting_remainder(a, b.value, trial),
            BitAnd if b.slope == 0 && b.value > 0 && (b.value + 1).count_ones() == 1 => {
                return self.drifting_remainder(a, b.value + 1, trial);
            }
            _ if op.is_comparison() => {
                let gap = DriftLine { value: a.value - b.value, slope: a.slope - b.slope };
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

    fn drifting_remainder(&mut self, line: DriftLine, modulus: i128, trial: u8) -> Option<Scalar> {
        let period = modulus / gcd(modulus, line.slope);
        if period > 1 || line.value < 0 {
            let known = &mut self.trials[usize::from(trial)].period;
            *known = u64::try_from(lcm((*known).into(), period)).unwrap_or(u64::MAX);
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
            Shape::Pointer if operand.is_address() => return operand,
            Shape::Int { bytes: 8, .. } if operand.is_address() => {
                self.memory.mark_numbered(ObjectId::locate(operand.bits).0);
                return operand;
            }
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
                let kept = lines.and_then(|([line], doubt, trial)| self.drifting(to, line, doubt, trial));
                if let Some(kept) = kept.or_else(|| self.affine_conversion(from, to, operand)) {
                    return kept;
                }
            }
            _ => {}
        }
        if let Some(kept) =
            self.doubts.ranged_conversion(from, to, operand).or_else(|| self.doubts.rechosen(to, operand))
        {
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

    /// An element of an array of `count` elements of `scale` bytes.
    #[inline]
    pub fn element(&mut self, array: Scalar, index: Scalar, scale: u64, count: u64) -> Scalar {
        match index.doubt() {
            Some(why) => {
                self.ask_for_values(index);
                self.doubts.indexed(array, why, &|reach| reach.within(scale, count))
            }
            None => self.offset(array, index, scale as i64),
        }
    }

    /// `pointer + index * scale`.
    #[inline]
    pub fn offset(&mut self, pointer: Scalar, index: Scalar, scale: i64) -> Scalar {
        match index.doubt() {
            None if index.is_address() => self.binary(BinaryOp::Add, Shape::LONG, pointer, index),
            None => self.doubts.shifted(pointer, (index.bits as i64).wrapping_mul(scale)),
            Some(why) => {
                self.ask_for_values(index);
                self.doubts.indexed(pointer, why, &|reach| reach.indexed(scale.unsigned_abs()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn a_comparison_keeps_its_outcome_for_as_long_as_the_trial_repeats(
            start in -30i64..30, slope in -4i64..5, bound in -30i64..30, which in 0usize..6,
        ) {
            use BinaryOp::*;
            let op = [Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual][which];
            let mut space = Space::new(1);
            space.trials.push(TrialLimits { repeats: 100, period: 1 });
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
