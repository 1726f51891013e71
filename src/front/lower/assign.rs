//! Assignments, increments and decrements.

use super::call::Prepared;
use super::ctype::TypeKind;
use super::emit::{Lvalue, Rvalue};
use super::expression::ValueUse;
use super::order::{LoweringMark, is_plain};
use super::{CType, Done, Lowerer};
use crate::front::syntax::ast::{Expr, ExprKind};
use crate::front::syntax::{Understood, fail};
use crate::ir::{BinaryOp, PlaceKind, Span};

impl Lowerer<'_> {
    fn modifiable(&mut self, expr: &Expr) -> Understood<Lvalue> {
        let place = self.lvalue(expr)?;
        if place.ty.qualifiers.constant || place.ty.is_array() || place.ty.is_void() {
            return fail(expr.span.first, "this cannot be assigned to");
        }
        Ok(place)
    }

    fn is_plain_variable(&self, place: &Lvalue) -> bool {
        matches!(self.program[place.place].kind, PlaceKind::Variable(_)) && !self.program[place.place].volatile
    }

    /// All of a source but, if it is a call, the call itself.
    fn source(&mut self, source: &Expr) -> Understood<Prepared> {
        let inner = source.without_parentheses();
        match &inner.kind {
            ExprKind::Call(callee, arguments) if self.chosen_by_builtin(callee, arguments)?.is_none() => {
                self.prepare_call(callee, arguments, inner.span)
            }
            _ => self.value(source).map(Prepared::Done),
        }
    }

    /// Initialises a variable.
    pub(super) fn store(&mut self, place: &Lvalue, source: &Expr, span: Span) -> Done {
        let prepared = self.source(source)?;
        self.finish_assignment(place, prepared, source.span, ValueUse::Discarded, span).map(drop)
    }

    /// gcc evaluates the source, then the target. If the source is a call whose result needs no conversion, the
    /// target comes between the arguments and the call.
    pub(super) fn assignment(
        &mut self,
        target: &Expr,
        source: &Expr,
        usage: ValueUse,
        span: Span,
    ) -> Understood<Rvalue> {
        let is_variable = matches!(target.without_parentheses().kind, ExprKind::Name(_));
        if self.tokens().dialect.clang && !is_variable && self.is_record(target)? {
            return self.target_first(target, source, usage, span);
        }
        let start = self.mark();
        let (mut prepared, middle) = (self.source(source)?, self.mark());
        let (mut place, effects) = self.capture(|this| this.modifiable(target))?;
        self.unordered_target([start, middle], source, !effects.steps.is_empty(), span);
        if let Prepared::Call(call) = &prepared {
            let is_direct = call.result.is_pointer() && place.ty.is_pointer()
                || self.intern(&call.result) == self.intern(&place.ty);
            if !is_direct || self.tokens().dialect.clang && !self.is_plain_variable(&place) {
                prepared = Prepared::Done(self.finish_call(prepared, ValueUse::Value)?);
            }
        }
        if effects.clobbers {
            prepared.values().iter_mut().try_for_each(|value| self.protect(value))?;
        }
        self.append(effects);
        if matches!(&prepared, Prepared::Call(call) if call.clobbers) {
            place.place = self.protect_place(place.place)?;
        }
        self.finish_assignment(&place, prepared, source.span, usage, span)
    }

    fn is_record(&mut self, expr: &Expr) -> Understood<bool> {
        Ok(matches!(self.unevaluated(|this| this.lvalue(expr))?.ty.kind, TypeKind::Record(_)))
    }

    /// clang finds the target of a struct or union before it evaluates the source.
    fn target_first(&mut self, target: &Expr, source: &Expr, usage: ValueUse, span: Span) -> Understood<Rvalue> {
        let mut place = self.modifiable(target)?;
        let (value, effects) = self.capture(|this| this.value(source))?;
        if effects.clobbers {
            place.place = self.protect_place(place.place)?;
        }
        self.append(effects);
        self.finish_assignment(&place, Prepared::Done(value), source.span, usage, span)
    }

    /// gcc may simplify a source to a bare call, and leaves its variables unread until the target has had its effects.
    fn unordered_target(&mut self, [start, middle]: [LoweringMark; 2], source: &Expr, has_effects: bool, span: Span) {
        let is_plain = match source.without_parentheses().kind {
            ExprKind::Call(..) => true,
            ExprKind::Binary(op, ref left, ref right) if matches!(right.kind, ExprKind::Number) => {
                let neutral = if matches!(op, BinaryOp::Multiply | BinaryOp::Divide) { b"1" } else { b"0" };
                is_plain(left) && self.tokens().spelling(right.span.first) != neutral
            }
            ExprKind::Binary(..) => !has_effects,
            _ => false,
        };
        self.unordered([start, middle, self.mark()], Vec::new(), is_plain, span);
    }

    fn finish_assignment(
        &mut self,
        place: &Lvalue,
        prepared: Prepared,
        source: Span,
        usage: ValueUse,
        span: Span,
    ) -> Understood<Rvalue> {
        match prepared {
            Prepared::Call(call)
                if self.is_plain_variable(place) && self.intern(&call.result) == self.intern(&place.ty) =>
            {
                self.emit_call(call, Some(place));
                self.read(place, span)
            }
            _ => {
                let value = self.finish_call(prepared, ValueUse::Value)?;
                let value = self.spanning(value, source);
                self.assign_value(place, value, usage, span)
            }
        }
    }

    /// Converts and stores a value, and gives what was stored.
    pub(super) fn assign_value(
        &mut self,
        place: &Lvalue,
        value: Rvalue,
        usage: ValueUse,
        span: Span,
    ) -> Understood<Rvalue> {
        let value = self.convert(value, &place.ty)?;
        let mut value = self.unsettled_number(value, span);
        // Storing may change what the place's own address is computed from, and a bit-field drops bits.
        let reads_back = self.is_plain_variable(place) || self.bit_field(place.place).is_some();
        if usage == ValueUse::Value && !reads_back {
            value = self.keep(value)?;
        }
        self.emit_assign(place, &value, span);
        if usage == ValueUse::Value && reads_back { self.read(place, span) } else { Ok(value) }
    }

    pub(super) fn compound_assignment(
        &mut self,
        op: BinaryOp,
        target: &Expr,
        source: &Expr,
        usage: ValueUse,
        span: Span,
    ) -> Understood<Rvalue> {
        let start = self.mark();
        let (mut earlier, middle) = ([self.value(source)?], self.mark());
        let (place, effects) = self.capture(|this| this.modifiable(target))?;
        self.unordered_target([start, middle], source, !effects.steps.is_empty(), span);
        if effects.clobbers {
            self.protect(&mut earlier[0])?;
        }
        self.append(effects);
        let (old, [operand]) = (self.read(&place, target.span)?, earlier);
        let operand = self.unsettled_offset(operand, target.span);
        let new = self.binary(op, old, operand, span)?;
        self.assign_value(&place, new, usage, span)
    }

    pub(super) fn step(
        &mut self,
        op: BinaryOp,
        postfix: bool,
        target: &Expr,
        usage: ValueUse,
        span: Span,
    ) -> Understood<Rvalue> {
        let place = self.modifiable(target)?;
        let (old, one) = (self.read(&place, target.span)?, self.integer(1, CType::int(), span));
        let kept = if postfix && usage == ValueUse::Value { Some(self.keep(old.clone())?) } else { None };
        let one = self.unsettled_offset(one, target.span);
        let new = self.binary(op, old, one, span)?;
        let new = self.assign_value(&place, new, if postfix { ValueUse::Discarded } else { usage }, span)?;
        Ok(kept.unwrap_or(new))
    }
}
