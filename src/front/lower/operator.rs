//! Conversions, and the operators on values that have been lowered already.

use super::constant::wrap;
use super::ctype::TypeKind;
use super::emit::Rvalue;
use super::{CType, Lowerer};
use crate::front::flags::CompilerFamily;
use crate::front::syntax::{Understood, fail};
use crate::ir::{BinaryOp, ComplexOp, ExprKind, InstructionKind, Span, UnaryOp};

/// Whether each value of one integer type is a value of the other.
fn holds(wide: &CType, narrow: &CType) -> bool {
    wide.precision().zip(narrow.precision()).is_some_and(|((bits, unsigned), (own_bits, own_unsigned))| {
        if unsigned == own_unsigned { own_bits <= bits } else { own_unsigned && own_bits < bits }
    })
}

impl Lowerer<'_> {
    /// Brings what was computed in 64 bits into the range of its type, if that is a bit-field's.
    fn narrowed(&mut self, value: Rvalue) -> Understood<Rvalue> {
        let (Some(width), Some((_, unsigned))) = (value.ty.width, value.ty.precision()) else { return Ok(value) };
        let (span, ty) = (self.span_of(&value), value.ty.clone());
        if self.unit().options.family == CompilerFamily::Other {
            return Ok(self.unmodelled("arithmetic on a wide bit-field", &[value], ty, span));
        }
        let wide = CType { width: None, ..ty.clone() };
        let [mask, sign] = [(1 << width) - 1, 1 << (width - 1)].map(|bits| self.integer(bits, wide.clone(), span));
        let mut cut = self.binary(BinaryOp::BitAnd, Rvalue { expr: value.expr, ty: wide }, mask, span)?;
        if !unsigned {
            cut = self.binary(BinaryOp::BitXor, cut, sign.clone(), span)?;
            cut = self.binary(BinaryOp::Subtract, cut, sign, span)?;
        }
        Ok(Rvalue { expr: cut.expr, ty })
    }

    /// As by assignment or a cast. Pointers and integers mix freely, as they do in old C.
    pub(super) fn convert(&mut self, value: Rvalue, to: &CType) -> Understood<Rvalue> {
        let (span, to, from) = (self.span_of(&value), to.unqualified(), &value.ty);
        let is_computed = |ty: &CType| ty.is_scalar() || ty.is_unmodelled();
        let mixes_pointer_and_float =
            |pointer: &CType, other: &CType| pointer.is_pointer() && !other.is_pointer() && !other.is_integer();
        if to.is_void() {
            Ok(self.void(span))
        } else if to.width.is_some() && !holds(&to, from) {
            let wide = self.convert(value, &CType { width: None, ..to.clone() })?;
            self.narrowed(Rvalue { expr: wide.expr, ty: to })
        } else if !to.is_array() && self.intern(&to) == self.program[value.expr].ty {
            Ok(Rvalue { expr: value.expr, ty: to })
        } else if to.is_pointer() && self.is_foreign_result(&value) {
            fail(span.first, "a function that is not declared gives a pointer")
        } else if !is_computed(from)
            || !is_computed(&to)
            || mixes_pointer_and_float(from, &to)
            || mixes_pointer_and_float(&to, from)
        {
            fail(span.first, "the value cannot be converted to the type that is needed")
        } else if from.is_unmodelled() || to.is_unmodelled() {
            Ok(self.partwise(ComplexOp::Convert, std::slice::from_ref(&value), to.clone(), span))
        } else {
            let kind = self.fold_conversion(&value, &to).unwrap_or(ExprKind::Convert(value.expr));
            Ok(self.make(kind, to, span))
        }
    }

    /// Also GNU C's cast to a union, from the type of one of its members.
    pub(super) fn cast(&mut self, value: Rvalue, to: &CType, span: Span) -> Understood<Rvalue> {
        if let TypeKind::Record(record) = to.kind
            && self.program.types.records[record].is_union
            && let Some(members) = self.member_types.get(record)
            && let Some(index) = members.iter().position(|member| member.unqualified().is_compatible(&value.ty))
        {
            let union = self.temporary(&to.unqualified(), span)?;
            let member = self.field(&union, record, index, span);
            self.emit(InstructionKind::Zero(union.place), span);
            self.emit_assign(&member, &value, span);
            return Ok(self.load(&union, span));
        }
        self.convert(value, to)
    }

    /// A value that can be compared with zero.
    pub(super) fn scalar(&mut self, value: Rvalue) -> Understood<Rvalue> {
        if value.ty.is_scalar() { Ok(value) } else { self.convert(value, &CType::bool()) }
    }

    /// An `int` that is 0 or 1.
    pub(super) fn truth(&mut self, value: Rvalue) -> Understood<Rvalue> {
        let span = self.span_of(&value);
        match self.program[value.expr].kind {
            ExprKind::Binary(op, ..) if op.is_comparison() || matches!(op, BinaryOp::And | BinaryOp::Or) => Ok(value),
            ExprKind::Unary(UnaryOp::Not, _) => Ok(value),
            _ => {
                let zero = self.integer(0, CType::int(), span);
                self.binary(BinaryOp::NotEqual, value, zero, span)
            }
        }
    }

    pub(super) fn promote(&mut self, value: Rvalue) -> Understood<Rvalue> {
        let ty = value.ty.promoted();
        self.convert(value, &ty)
    }

    pub(super) fn unary(&mut self, op: UnaryOp, operand: Rvalue, span: Span) -> Understood<Rvalue> {
        let (operand, ty) = match op {
            UnaryOp::Not => (self.scalar(operand)?, CType::int()),
            _ if operand.ty.is_unmodelled() => {
                let ty = operand.ty.clone();
                return Ok(self.partwise(ComplexOp::Unary(op), &[operand], ty, span));
            }
            _ if operand.ty.is_integer() || op == UnaryOp::Negate && operand.ty.is_real() => {
                let ty = operand.ty.promoted();
                (self.promote(operand)?, ty)
            }
            _ => return fail(span.first, format!("`{}` does not take this operand", op.symbol())),
        };
        let kind = self.fold_unary(op, &operand).unwrap_or(ExprKind::Unary(op, operand.expr));
        let result = self.make(kind, ty, span);
        self.narrowed(result)
    }

    /// Any operator but `&&` and `||`.
    pub(super) fn binary(&mut self, op: BinaryOp, left: Rvalue, right: Rvalue, span: Span) -> Understood<Rvalue> {
        use BinaryOp::*;
        let misfit = || fail(span.first, format!("`{}` does not take these operands", op.symbol()));
        let common = match (op, left.ty.is_pointer(), right.ty.is_pointer()) {
            (_, false, false) => left.ty.common(&right.ty),
            (Add | Subtract, true, false) => return self.offset(left, right, op == Subtract, span),
            (Add, false, true) => return self.offset(right, left, false, span),
            (Subtract, true, true) => return self.distance(left, right, span),
            (_, is_left, _) if op.is_comparison() => Some(if is_left { &left.ty } else { &right.ty }.clone()),
            _ => None,
        };
        let Some(common) = common else { return misfit() };
        if common.is_unmodelled() {
            let is_truth = op.is_comparison() && matches!(common.kind, TypeKind::Complex(_));
            // Clang gives an integer operand an imaginary part, which can change the sign of a zero.
            let widens = self.tokens().dialect.clang && matches!(common.kind, TypeKind::Complex(_));
            let operands = [left, right].map(|it| match widens && it.ty.is_integer() {
                true => self.partwise(ComplexOp::Convert, &[it], common.clone(), span),
                false => it,
            });
            let ty = if is_truth { CType::int() } else { common };
            return Ok(self.partwise(ComplexOp::Binary(op), &operands, ty, span));
        }
        let (left, right) = match op {
            Remainder | ShiftLeft | ShiftRight | BitAnd | BitOr | BitXor if !common.is_integer() => return misfit(),
            ShiftLeft | ShiftRight => (self.promote(left)?, self.promote(right)?),
            _ => (self.convert(left, &common)?, self.convert(right, &common)?),
        };
        let ty = if op.is_comparison() { CType::int() } else { left.ty.clone() };
        let kind = self.fold_binary(op, &left, &right, &ty).unwrap_or(ExprKind::Binary(op, left.expr, right.expr));
        let result = self.make(kind, ty, span);
        if matches!(op, Add | Subtract | Multiply | ShiftLeft) { self.narrowed(result) } else { Ok(result) }
    }

    fn pointer_scale(&mut self, pointer: &Rvalue, span: Span) -> Understood<Rvalue> {
        self.scale(pointer.ty.target().unwrap_or(&pointer.ty), span)
    }

    fn offset(&mut self, pointer: Rvalue, index: Rvalue, backwards: bool, span: Span) -> Understood<Rvalue> {
        let (mut index, scale) = (self.index(index)?, self.pointer_scale(&pointer, span)?);
        if backwards {
            index = self.unary(UnaryOp::Negate, index.clone(), self.span_of(&index))?;
        }
        let fixed = self.fold_unary(UnaryOp::Not, &pointer).and_then(|_| {
            wrap(self.integer_of(&pointer)? + self.integer_of(&index)? * self.integer_of(&scale)?, &pointer.ty)
        });
        Ok(match fixed {
            Some(address) => self.integer(address, pointer.ty, span),
            None => self.make(
                ExprKind::Offset { pointer: pointer.expr, index: index.expr, scale: scale.expr },
                pointer.ty,
                span,
            ),
        })
    }

    fn distance(&mut self, left: Rvalue, right: Rvalue, span: Span) -> Understood<Rvalue> {
        let scale = self.pointer_scale(&left, span)?;
        let fixed = || {
            let bytes = wrap(self.integer_of(&left)? - self.integer_of(&right)?, &CType::long())?;
            wrap(bytes.checked_div(self.integer_of(&scale)?)?, &CType::long())
        };
        Ok(match fixed() {
            Some(elements) => self.integer(elements, CType::long(), span),
            None => self.make(
                ExprKind::Distance { left: left.expr, right: right.expr, scale: scale.expr },
                CType::long(),
                span,
            ),
        })
    }

    /// The type of `c ? then : otherwise`.
    pub(super) fn conditional_type(&self, then: &Rvalue, otherwise: &Rvalue) -> CType {
        let is_null =
            |value: &Rvalue| self.integer_of(value) == Some(0) && value.ty.target().is_none_or(CType::is_void);
        match (then.ty.target(), otherwise.ty.target()) {
            _ if then.ty.is_void() || otherwise.ty.is_void() => CType::void(),
            (Some(_), Some(_)) if is_null(then) => otherwise.ty.clone(),
            (Some(left), Some(right)) if !is_null(otherwise) => {
                let is_same =
                    left.unqualified().is_compatible(&right.unqualified()) || left.is_array() && right.is_array();
                let target = if is_same { left.clone().composite(right) } else { CType::void() };
                target.qualified(left.qualifiers | right.qualifiers).pointer()
            }
            (Some(_), _) => then.ty.clone(),
            (None, Some(_)) => otherwise.ty.clone(),
            (None, None) => then.ty.common(&otherwise.ty).unwrap_or_else(|| then.ty.clone()),
        }
    }

    /// `condition ? then : otherwise`, for arms of one scalar type and without effects.
    pub(super) fn select(&mut self, condition: Rvalue, then: Rvalue, otherwise: Rvalue, span: Span) -> Rvalue {
        match self.truth_of(&condition) {
            Some(truth) => {
                if truth {
                    then
                } else {
                    otherwise
                }
            }
            None => {
                let kind = ExprKind::Select { condition: condition.expr, then: then.expr, otherwise: otherwise.expr };
                self.make(kind, then.ty, span)
            }
        }
    }
}
