//! Integer arithmetic that wraps, in the statements that a bad argument may come from.

use super::{Watch, lanes_where};
use crate::evaluate::code::{CodeOp, Formula};
use crate::evaluate::execution::Group;
use crate::evaluate::values::{Shape, Value};
use crate::ir::{BinaryOp, Span};
use crate::traffic::Ranks;

/// The first time that a statement overflowed.
pub struct Overflow {
    pub statement: Span,
    /// `None` for a conversion.
    pub op: Option<BinaryOp>,
    pub ranks: Ranks,
    /// With the first of those ranks' numbers, such as "65536 * 65536 is 4294967296".
    pub sum: String,
    pub bits: u8,
    pub wrapped: i128,
}

impl Watch<'_, '_> {
    pub(super) fn look_for_overflow(&mut self, group: &Group, op: &CodeOp) {
        let (span, values): (Span, Vec<&Formula>) = match op {
            CodeOp::Assign { value, span, .. } => (*span, vec![value]),
            CodeOp::Call(call) => (call.span, call.arguments.iter().map(|argument| &argument.value).collect()),
            _ => return,
        };
        if self.own.course.suspects.contains(&span) && self.uncertainty().is_none() {
            values.into_iter().for_each(|value| self.find_overflow(group, value, span));
        }
    }

    fn find_overflow(&mut self, group: &Group, formula: &Formula, statement: Span) {
        if let Formula::Select(operands) = formula {
            return self.each_arm(group, operands, &mut |watch, group, arm| watch.find_overflow(group, arm, statement));
        }
        formula.operands().iter().for_each(|operand| self.find_overflow(group, operand, statement));
        if self.own.overflows.iter().any(|known| known.statement == statement) {
            return;
        }
        use BinaryOp::*;
        let (op, from, to, operands) = match formula {
            Formula::Binary(op @ (Add | Subtract | Multiply | ShiftLeft), shape, operands) if shape.is_signed() => {
                (Some(*op), *shape, *shape, operands.each_ref().map(|it| self.run.evaluate(group, it)))
            }
            Formula::Convert(from @ Shape::Int { .. }, to, operand) if to.is_signed() && to.bytes() <= from.bytes() => {
                (None, *from, *to, [self.run.evaluate(group, operand), Value::int(0)])
            }
            _ => return,
        };
        let numbers = |lane: usize| {
            operands.each_ref().map(|it| Some(from.integer_of(it.at(lane).bits)).filter(|_| it.at(lane).is_plain()))
        };
        let exact = |lane: usize| {
            let ([left, right], (least, most)) = (numbers(lane), to.limits());
            op.map_or(left, |op| op.apply(left?, right?)).filter(|result| !(least..=most).contains(result))
        };
        let Some(part) = lanes_where(&group.ranks, &operands.each_ref(), |lane| exact(lane).is_some()) else { return };
        let ([left, right], exact) =
            (numbers(part.lane(0)).map(Option::unwrap_or_default), exact(part.lane(0)).unwrap_or_default());
        let sum = op.map_or(format!("the value is {exact}"), |op| format!("{left} {} {right} is {exact}", op.symbol()));
        let (bits, wrapped) = (8 * to.bytes(), to.integer_of(to.wrap(exact as u64)));
        self.own.overflows.push(Overflow { statement, op, ranks: part.ranks, sum, bits, wrapped });
    }
}
