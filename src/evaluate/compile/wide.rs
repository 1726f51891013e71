//! Compiles 128-bit integers, each as two halves of 64 bits.

use std::rc::Rc;

use super::CodeCompiler;
use super::value::{UNSIGNED_LONG, binary, convert, select};
use crate::evaluate::code::Formula;
use crate::evaluate::values::Shape;
use crate::ir::{BinaryOp, ExprId, ExprKind, Type, UnaryOp};

/// Each half evaluates both halves of its operands, so the cost doubles with each level.
const DEEPEST: u32 = 8;

/// Low, then high.
type Halves = [Formula; 2];

fn operation(op: BinaryOp, signed: bool, [a, b]: Halves, [c, d]: Halves) -> Halves {
    let operands = Rc::new([a, b, c, d]);
    [false, true].map(|is_high| Formula::Wide { op, signed, is_high, operands: operands.clone() })
}

impl CodeCompiler<'_> {
    /// Whether the expression is signed, if it is a 128-bit integer.
    fn wide_sign(&self, id: ExprId) -> Option<bool> {
        match self.program.types[self.program[id].ty] {
            Type::Int { bytes: 16, signed } => Some(signed),
            _ => None,
        }
    }

    /// Of any integer.
    fn halves(&mut self, id: ExprId, depth: u32) -> Option<Halves> {
        let Some(signed) = self.wide_sign(id) else {
            let (shape, low) = (self.shape(self.program[id].ty).filter(|it| !it.is_floating())?, self.scalar(id));
            let sign = binary(BinaryOp::ShiftRight, Shape::LONG, low.clone(), Formula::int(63));
            return Some([low, if shape.is_signed() { sign } else { Formula::int(0) }]);
        };
        let depth = Some(depth + 1).filter(|&depth| depth <= DEEPEST)?;
        let constant = |value: i128| [value as i64, (value >> 64) as i64].map(Formula::int);
        Some(match self.program[id].kind {
            ExprKind::Int { value, .. } => constant(value),
            ExprKind::Load(place) if self.bit_field(place).is_none() => {
                let address = self.address(place);
                [0, 8].map(|offset| Formula::Load(Box::new(address.clone().shifted(offset)), UNSIGNED_LONG))
            }
            ExprKind::Convert(operand) => self.halves(operand, depth - 1)?,
            ExprKind::Unary(UnaryOp::Negate, it) => {
                operation(BinaryOp::Subtract, signed, constant(0), self.halves(it, depth)?)
            }
            ExprKind::Unary(UnaryOp::Complement, it) => {
                operation(BinaryOp::BitXor, signed, constant(-1), self.halves(it, depth)?)
            }
            ExprKind::Binary(op, left, right) => {
                operation(op, signed, self.halves(left, depth)?, self.halves(right, depth)?)
            }
            ExprKind::Select { condition, then, otherwise } => {
                let (condition, [a, b], [c, d]) =
                    (self.condition(condition), self.halves(then, depth)?, self.halves(otherwise, depth)?);
                [select(condition.clone(), a, c), select(condition, b, d)]
            }
            _ => return None,
        })
    }

    /// Puts the value in a temporary, and gives its address.
    pub(super) fn stored_wide(&mut self, id: ExprId) -> Option<Formula> {
        let halves = self.wide_sign(id).and_then(|_| self.halves(id, 0))?;
        self.stored_halves(self.program[id].ty, halves, UNSIGNED_LONG, self.program[id].span)
    }

    pub(super) fn wide_condition(&mut self, id: ExprId) -> Option<Formula> {
        let [low, high] = self.wide_sign(id).and_then(|_| self.halves(id, 0))?;
        Some(binary(BinaryOp::BitOr, UNSIGNED_LONG, low, high))
    }

    /// A narrower integer that is computed from 128-bit ones.
    pub(super) fn narrowed_wide(&mut self, id: ExprId) -> Option<Formula> {
        let shape = self.shape(self.program[id].ty).filter(|shape| !shape.is_floating())?;
        let is_zero = |op, condition| binary(op, UNSIGNED_LONG, condition, Formula::int(0));
        let [low, _] = match self.program[id].kind {
            ExprKind::Convert(operand) if shape == Shape::Bool => {
                return Some(is_zero(BinaryOp::NotEqual, self.wide_condition(operand)?));
            }
            ExprKind::Unary(UnaryOp::Not, operand) => {
                return Some(is_zero(BinaryOp::Equal, self.wide_condition(operand)?));
            }
            ExprKind::Convert(operand) => self.wide_sign(operand).and_then(|_| self.halves(operand, 0))?,
            ExprKind::Binary(op, left, right) => {
                operation(op, self.wide_sign(left)?, self.halves(left, 1)?, self.halves(right, 1)?)
            }
            _ => return None,
        };
        Some(convert(UNSIGNED_LONG, shape, low))
    }
}
