//! The value of an expression for each rank of a group, and its assignment.

use super::Execution;
use super::frame::{ActivationId, Group};
use crate::evaluate::code::{Destination, Formula};
use crate::evaluate::memory::ObjectKind;
use crate::evaluate::values::{DoubtId, Offsets, Reason, Scalar, Shape, Tag, Value, Variety};
use crate::ir::{BinaryOp, Program, Span, VariableId};
use crate::traffic::Ranks;

impl Execution<'_> {
    pub fn evaluate(&mut self, group: &Group, expr: &Formula) -> Value {
        self.space.meter.spend(1);
        match expr {
            Formula::Constant(scalar) => Value::Same(*scalar),
            Formula::Slot(slot) => self.frames[group.frame].slots[*slot as usize].read(&group.ranks),
            Formula::Local(index) => self.local(group, *index as usize).into(),
            Formula::VolatileLoad(..) if self.course.signals.is_some() => {
                Value::unknown(self.course.signals.unwrap_or(self.space.doubts.undefined))
            }
            Formula::Load(address, shape) | Formula::VolatileLoad(address, shape) => {
                let address = self.evaluate(group, address);
                self.space.load_shaped(&group.ranks, &address, *shape)
            }
            Formula::Unary(op, shape, operand) => {
                let operand = self.evaluate(group, operand);
                self.space.apply(&operand, |space, operand| space.unary(*op, *shape, operand))
            }
            Formula::Binary(op, shape, operands) => {
                self.space.meter.floating += u64::from(shape.is_floating());
                let (left, right) = (self.evaluate(group, &operands[0]), self.evaluate(group, &operands[1]));
                if *op == BinaryOp::BitAnd
                    && let Some(aligned) = self.aligned(&left, &right)
                {
                    return aligned;
                }
                self.space.binary_values(*op, *shape, &left, &right)
            }
            Formula::Loose { op, shape, leeway, span, operands } => {
                let what = "the compiler's flags let it round this otherwise than it is written";
                let ([left, right], why) = self.inexact_operands(group, operands, what, *span);
                self.space
                    .combine(&left, &right, |space, a, b| space.doubts.loose_binary(*op, *shape, *leeway, [a, b], why))
            }
            Formula::Enclosed { op, shape, span, operands } => {
                let what = "`long double` and complex numbers are followed only to within a rounding error";
                let ([left, right], why) = self.inexact_operands(group, operands, what, *span);
                self.space.combine(&left, &right, |space, a, b| space.doubts.enclosed(*op, *shape, [a, b], why))
            }
            Formula::Convert(from, to, operand) => {
                let operand = self.evaluate(group, operand);
                self.space.convert_values(*from, *to, &operand)
            }
            Formula::Select(operands) => self.select(group, operands, false),
            Formula::Choice(operand) => match &**operand {
                Formula::Select(operands) => self.select(group, operands, true),
                Formula::Load(address, shape) => {
                    let address = self.evaluate(group, address);
                    let loaded = self.space.load_shaped(&group.ranks, &address, *shape);
                    // What a summarised loop reads is thrown away, or comes with a request to run the loop.
                    if address.doubt().is_none() || self.is_summarising() {
                        return loaded;
                    }
                    self.space.narrow_load(&group.ranks, &address, *shape, loaded)
                }
                other => self.evaluate(group, other),
            },
            Formula::Shifted(pointer, bytes) => {
                let pointer = self.evaluate(group, pointer);
                match pointer {
                    Value::Same(pointer) => self.space.doubts.shifted(pointer, *bytes).into(),
                    _ => self.space.offsets(&pointer, &Value::int(*bytes), 1),
                }
            }
            Formula::Member(array, bytes) => {
                let array = self.evaluate(group, array);
                self.space.apply(&array, |space, array| space.doubts.member(array, *bytes))
            }
            Formula::Offset(operands) => {
                let (pointer, index) = (self.evaluate(group, &operands[0]), self.evaluate(group, &operands[1]));
                let (index, scale) = match self.evaluate(group, &operands[2]) {
                    Value::Same(scale) if scale.is_plain() => (index, scale.bits as i64),
                    scale => (self.space.product(&index, &scale), 1),
                };
                self.space.offsets(&pointer, &index, scale)
            }
            Formula::Element { operands, scale, count } => {
                let (array, index) = (self.evaluate(group, &operands[0]), self.evaluate(group, &operands[1]));
                self.space.combine(&array, &index, |space, array, index| space.element(array, index, *scale, *count))
            }
            Formula::Wide { op, signed, is_high, operands } => {
                let halves = operands.each_ref().map(|half| self.evaluate(group, half));
                let variety = Variety::of(&halves);
                self.space.meter.spend_on_lanes(4 * variety.cost());
                variety.value(&mut |lane| {
                    let result = self.space.doubts.wide_binary(*op, *signed, halves.each_ref().map(|it| it.at(lane)));
                    Scalar::from_number(result.map(|result| (result >> if *is_high { 64 } else { 0 }) as i64))
                })
            }
            Formula::OrZero(operand) => {
                let operand = self.evaluate(group, operand);
                let is_unset = |it: Scalar| it.doubt().is_some_and(|it| self.space.doubts.is_unset(it));
                operand.map(|it| if is_unset(it) { Scalar::ZERO } else { it })
            }
            Formula::Unmodelled { what, span, operands } => {
                let reason = || Reason::new(format!("this is {what}, which is not modelled"), Some(*span));
                let mut doubt = self.stock_doubt(*span, what, |run| run.space.doubts.because(reason()));
                for operand in operands {
                    for &scalar in self.evaluate(group, operand).stored().iter().filter(|it| !it.is_plain()) {
                        doubt = self.space.doubts.blur(scalar, doubt);
                    }
                }
                Value::unknown(self.space.doubts.moved(doubt, &|_| Offsets::ANYWHERE))
            }
        }
    }

    /// With the doubt of a result that is not exact for that reason.
    fn inexact_operands(
        &mut self,
        group: &Group,
        operands: &[Formula; 2],
        what: &'static str,
        span: Span,
    ) -> ([Value; 2], DoubtId) {
        self.space.meter.floating += 1;
        let values = operands.each_ref().map(|operand| self.evaluate(group, operand));
        let why = self.stock_doubt(span, what, |run| run.space.doubts.because(Reason::new(what, Some(span))));
        let is_shared = matches!(values, [Value::Same(_), Value::Same(_)]) && group.ranks.len() == self.space.world;
        (values, self.space.doubts.with_shared(why, is_shared))
    }

    fn select(&mut self, group: &Group, operands: &[Formula; 3], keeps_choices: bool) -> Value {
        let condition = self.evaluate(group, &operands[0]);
        if let Value::Same(condition) = condition
            && let Ok(holds) = self.space.truth(condition)
        {
            return self.evaluate(group, &operands[if holds { 1 } else { 2 }]);
        }
        // Values have no effects and never trap, so all lanes may compute both arms.
        let (then, otherwise) = (self.evaluate(group, &operands[1]), self.evaluate(group, &operands[2]));
        self.space.select([&condition, &then, &otherwise], keeps_choices)
    }

    pub fn assign(&mut self, group: &Group, to: &Destination, value: Value) {
        match to {
            Destination::Slot(slot, _) => self.set_slot(group.frame, &group.ranks, *slot, value),
            Destination::Scalar(address, shape) => {
                let address = self.evaluate(group, address);
                self.space.store(&group.ranks, &address, shape.bytes(), value);
            }
            Destination::Aggregate(address, bytes) => {
                let address = self.evaluate(group, address);
                self.space.copy(&group.ranks, &address, &value, &Value::int(*bytes as i64));
            }
        }
    }

    #[inline]
    pub fn set_slot(&mut self, frame: ActivationId, ranks: &Ranks, slot: u32, value: Value) {
        let value = self.space.for_storing(ranks, value);
        self.frames[frame].slots[slot as usize].write(ranks, self.space.world, &value);
    }

    /// Adds an assignment to the chain of reasons of an unknown value, where the user could name the variable.
    #[inline]
    pub fn explained(&mut self, value: Value, variable: Option<VariableId>, span: Span) -> Value {
        match variable {
            Some(variable) if value.doubt().is_some() => self.explained_by(value, variable, span),
            _ => value,
        }
    }

    fn explained_by(&mut self, value: Value, variable: VariableId, span: Span) -> Value {
        let program = self.program;
        let step = || {
            let name = program[variable].name.as_deref().unwrap_or_default();
            let step = Reason::new(format!("`{name}` is assigned here"), Some(span));
            step.with_remedy(assumption_for(program, variable, span))
        };
        if self.is_summarising() || program.sources.is_system(span) {
            return value;
        }
        let mut last = None;
        value.map(|scalar| match (scalar.doubt(), last) {
            (None, _) => scalar,
            (_, Some((before, after))) if before == scalar => after,
            (Some(doubt), _) => {
                let linked = self.space.doubts.link(doubt, span, step);
                let keeps_bits = linked == doubt || self.space.doubts[linked].drift.is_some();
                let kept = Scalar { tag: Tag::new(linked, scalar.tag().unknown_bytes()), ..scalar };
                last.insert((scalar, if keeps_bits { kept } else { Scalar::unknown(linked) })).1
            }
        })
    }

    /// Assigns a value whose type need not be the destination's, as happens without a prototype.
    pub fn pass(&mut self, group: &Group, to: &Destination, value: Value, shape: Option<Shape>) {
        let value = match (shape, to.shape()) {
            (from, to) if from == to => value,
            (Some(from), Some(to)) if from.is_floating() == to.is_floating() => {
                self.space.convert_values(from, to, &value)
            }
            _ => Value::unknown(value.doubt().unwrap_or(self.space.doubts.undefined)),
        };
        self.assign(group, to, value);
    }

    fn local(&mut self, group: &Group, index: usize) -> Scalar {
        let frame = &mut self.frames[group.frame];
        let (bytes, unset) = (frame.code.locals[index], Scalar::unknown(self.space.doubts.unset));
        let object =
            frame.locals[index].get_or_insert_with(|| self.space.memory.allocate(ObjectKind::Stack, bytes, unset));
        Scalar::address(object.address())
    }
}

/// The option that gives an integer variable a value after the line of `span`.
pub fn assumption_for(program: &Program, variable: VariableId, span: Span) -> Option<String> {
    let is_integer = matches!(program.types[program[variable].ty], crate::ir::Type::Int { .. } | crate::ir::Type::Bool);
    let name = program[variable].name.as_deref().filter(|_| is_integer)?;
    Some(format!("--assume {}:{name}=N", program.sources.position(span)))
}
