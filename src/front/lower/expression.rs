//! Expressions: their side effects are emitted in gcc's order, and what remains is a value or a place.

use super::ctype::TypeKind;
use super::emit::{Lvalue, PendingSteps, Rvalue};
use super::link::LinkedName;
use super::order::{is_plain, is_plain_under};
use super::scope::Binding;
use super::{CType, Done, Lowerer};
use crate::front::lex::literal::Encoding;
use crate::front::lex::{ConfigurationDoubt, Symbol};
use crate::front::syntax::ast::{Expr, ExprKind, TypeName, TypeOrExpr};
use crate::front::syntax::{Understood, fail};
use crate::ir::{self, BinaryOp, ComplexOp, PlaceKind, RegionKind, Span};

pub enum LoweredOperand {
    Value(Rvalue),
    Place(Lvalue),
    /// A function, by its address.
    Function(Rvalue),
}

impl LoweredOperand {
    pub fn ty(&self) -> CType {
        match self {
            LoweredOperand::Value(Rvalue { ty, .. }) | LoweredOperand::Place(Lvalue { ty, .. }) => ty.clone(),
            LoweredOperand::Function(pointer) => pointer.ty.target().unwrap_or(&pointer.ty).clone(),
        }
    }
}

/// Whether anything looks at an expression's value. If not, no temporary is made for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ValueUse {
    Value,
    Discarded,
}

impl Lowerer<'_> {
    /// The value's span is the whole expression.
    pub(super) fn value(&mut self, expr: &Expr) -> Understood<Rvalue> {
        self.value_for(expr, ValueUse::Value)
    }

    pub(super) fn value_for(&mut self, expr: &Expr, usage: ValueUse) -> Understood<Rvalue> {
        let operand = self.operand_for(expr, usage)?;
        match usage {
            ValueUse::Value => self.value_of(operand, expr.span),
            ValueUse::Discarded => Ok(self.void(expr.span)),
        }
    }

    fn value_of(&mut self, operand: LoweredOperand, span: Span) -> Understood<Rvalue> {
        let value = match operand {
            LoweredOperand::Value(value) | LoweredOperand::Function(value) => value,
            LoweredOperand::Place(place) => self.read(&place, span)?,
        };
        Ok(self.spanning(value, span))
    }

    pub(super) fn discard(&mut self, expr: &Expr) -> Done {
        self.operand_for(expr, ValueUse::Discarded).map(drop)
    }

    pub(super) fn condition(&mut self, expr: &Expr) -> Understood<Rvalue> {
        let value = self.tested(expr)?;
        self.scalar(value)
    }

    /// gcc tests `a - b` as `a != b`.
    fn tested(&mut self, expr: &Expr) -> Understood<Rvalue> {
        match expr.without_parentheses().kind {
            ExprKind::Binary(BinaryOp::Subtract, ..) => self.rearranged(expr, |this| this.value(expr)),
            _ => self.value(expr),
        }
    }

    pub(super) fn lvalue(&mut self, expr: &Expr) -> Understood<Lvalue> {
        match self.operand(expr)? {
            LoweredOperand::Place(place) => Ok(place),
            _ => fail(expr.span.first, "an lvalue is needed here"),
        }
    }

    pub(super) fn operand(&mut self, expr: &Expr) -> Understood<LoweredOperand> {
        self.operand_for(expr, ValueUse::Value)
    }

    fn operand_for(&mut self, expr: &Expr, usage: ValueUse) -> Understood<LoweredOperand> {
        let own = |this: &mut Self| this.own_operand(expr, ValueUse::Value).and_then(|it| this.value_of(it, expr.span));
        match if self.is_widened() { self.unsettled(expr, own)? } else { None } {
            Some(value) => Ok(LoweredOperand::Value(value)),
            None => self.own_operand(expr, usage),
        }
    }

    fn own_operand(&mut self, expr: &Expr, usage: ValueUse) -> Understood<LoweredOperand> {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Name(name) => self.named(*name, span),
            ExprKind::Strings => Ok(LoweredOperand::Place(self.strings(span, None))),
            ExprKind::Parenthesized(inner) => self.operand_for(inner, usage),
            ExprKind::Deref(pointer) => self.dereference(pointer, span),
            ExprKind::Index(base, index) => self.subscript(base, index, span).map(LoweredOperand::Place),
            ExprKind::Member { base, name, through_pointer } => {
                self.member_access(base, *name, *through_pointer, span).map(LoweredOperand::Place)
            }
            ExprKind::ComplexPart(part, operand) => self.complex_part(*part, operand, span),
            ExprKind::CompoundLiteral(name, list) => self.compound_literal(name, list, span).map(LoweredOperand::Place),
            ExprKind::Generic(subject, associations) => {
                let chosen = self.generic_choice(subject, associations, span)?;
                self.operand_for(chosen, usage)
            }
            ExprKind::Call(callee, arguments) => match self.chosen_by_builtin(callee, arguments)? {
                Some(chosen) => self.operand_for(chosen, usage),
                None => self.call(callee, arguments, usage, span).map(LoweredOperand::Value),
            },
            ExprKind::Binary(op @ (BinaryOp::And | BinaryOp::Or), left, right) => {
                self.logical(*op, left, right, usage, span).map(LoweredOperand::Value)
            }
            ExprKind::Binary(op, left, right) => self.arithmetic(*op, left, right, span).map(LoweredOperand::Value),
            _ => self.computed(expr, usage).map(LoweredOperand::Value),
        }
    }

    /// The remaining expressions, none of which is an lvalue.
    fn computed(&mut self, expr: &Expr, usage: ValueUse) -> Understood<Rvalue> {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Number => self.number(span),
            ExprKind::Character => self.character(span),
            ExprKind::Bool(truth) => Ok(self.integer((*truth).into(), CType::bool(), span)),
            ExprKind::Nullptr => Ok(self.integer(0, CType::void().pointer(), span)),
            ExprKind::Unary(op, operand) => {
                let operand = self.rearranged(operand, |this| this.value(operand))?;
                self.unary(*op, operand, span)
            }
            ExprKind::Plus(operand) => self.value(operand).and_then(|operand| self.promote(operand)),
            ExprKind::AddressOf(operand) => match self.operand(operand)? {
                LoweredOperand::Function(pointer) => Ok(pointer),
                LoweredOperand::Place(place) => self.address(&place, span),
                LoweredOperand::Value(_) => fail(span.first, "only an lvalue has an address"),
            },
            ExprKind::Step { op, postfix, operand } => self.step(*op, *postfix, operand, usage, span),
            ExprKind::Assign(None, target, source) => self.assignment(target, source, usage, span),
            ExprKind::Assign(Some(op), target, source) => self.compound_assignment(*op, target, source, usage, span),
            ExprKind::Comma(left, right) => self.discard(left).and_then(|()| self.value_for(right, usage)),
            ExprKind::Conditional { condition, then, otherwise } => {
                self.conditional(condition, then.as_deref(), otherwise, usage, span)
            }
            ExprKind::Cast(name, operand) => self.cast_expression(name, operand, usage, span),
            ExprKind::SizeOf(operand) => self.type_or_type_of(operand).and_then(|ty| self.size_value(&ty, span)),
            ExprKind::AlignOf(operand) => {
                self.type_or_type_of(operand).map(|ty| self.alignment_value(&ty, operand, span))
            }
            ExprKind::Statements(compound) => self.statement_expression(compound, usage),
            ExprKind::LabelAddress(label) => Ok(self.label_address(*label, span)),
            ExprKind::VaArg(list, name) => self.va_arg(list, name, span),
            ExprKind::OffsetOf(name, path) => self.offset_of(name, path, span),
            ExprKind::TypesCompatible(left, right) => {
                let (left, right) = (self.type_name(left)?.unqualified(), self.type_name(right)?.unqualified());
                Ok(self.integer(left.is_compatible(&right).into(), CType::int(), span))
            }
            _ => self.value(expr),
        }
    }

    fn type_or_type_of(&mut self, operand: &TypeOrExpr) -> Understood<CType> {
        match operand {
            TypeOrExpr::Type(name) => self.type_name(name),
            TypeOrExpr::Expr(expr) => self.type_of(expr),
        }
    }

    fn named(&mut self, name: Symbol, span: Span) -> Understood<LoweredOperand> {
        let text = self.name(name);
        Ok(match self.lookup(name) {
            Some(Binding::Local(variable, ty)) => {
                LoweredOperand::Place(self.make_place(PlaceKind::Variable(variable), ty, span))
            }
            Some(Binding::Linked(linked)) if linked.ty.signature().is_some() => {
                let address = self.function_address(&linked, span);
                LoweredOperand::Function(if self.may_be_absent(&linked) { self.perhaps_null(address) } else { address })
            }
            Some(Binding::Linked(linked)) => {
                let variable = self.variable_id(&linked);
                LoweredOperand::Place(self.make_place(PlaceKind::Variable(variable), linked.ty.clone(), span))
            }
            Some(Binding::Enumerator(value, ty)) => {
                LoweredOperand::Value(self.make(ir::ExprKind::Int { value, name: Some(text.clone()) }, ty, span))
            }
            Some(Binding::Parameter(ty)) => {
                LoweredOperand::Value(self.unmodelled("a parameter", &[], ty.unqualified(), span))
            }
            Some(Binding::Typedef(_) | Binding::Broken) => {
                return fail(span.first, format!("the declaration of `{text}` is not understood"));
            }
            None if matches!(&**text, "__func__" | "__FUNCTION__" | "__PRETTY_FUNCTION__") => {
                let function = self.frame.function.as_ref().map(|function| &*self.program[function.id].name);
                let units: Vec<u32> = function.unwrap_or_default().bytes().chain([0]).map(u32::from).collect();
                LoweredOperand::Place(self.literal(&units, Encoding::Plain, span))
            }
            None => return fail(span.first, format!("`{text}` is not declared")),
        })
    }

    pub(super) fn function_address(&mut self, linked: &LinkedName, span: Span) -> Rvalue {
        let function = self.function_id(linked);
        self.make(ir::ExprKind::Function(function), linked.ty.clone().pointer(), span)
    }

    fn dereference(&mut self, pointer: &Expr, span: Span) -> Understood<LoweredOperand> {
        let pointer = self.value(pointer)?;
        match pointer.ty.target().and_then(CType::signature) {
            Some(_) => Ok(LoweredOperand::Function(pointer)),
            None => self.deref(&pointer, span).map(LoweredOperand::Place),
        }
    }

    fn subscript(&mut self, base: &Expr, index: &Expr, span: Span) -> Understood<Lvalue> {
        let mut array = match self.operand(base)? {
            LoweredOperand::Place(place) if place.ty.is_array() || place.ty.is_unmodelled() => place,
            LoweredOperand::Value(vector) if vector.ty.is_unmodelled() => self.materialize(vector)?,
            other => {
                let mut earlier = [self.value_of(other, base.span)?];
                let index = self.after(&mut earlier, |this| this.value(index))?;
                let ([pointer], index) = (earlier, self.unsettled_offset(index, base.span));
                let pointer = self.binary(BinaryOp::Add, pointer, index, span)?;
                return self.deref(&pointer, span);
            }
        };
        let (index, effects) = self.capture(|this| this.value(index))?;
        if effects.clobbers {
            array.place = self.protect_place(array.place)?;
        }
        self.append(effects);
        let index = self.unsettled_offset(index, base.span);
        self.element(&array, index, span)
    }

    fn member_access(&mut self, base: &Expr, name: Symbol, through_pointer: bool, span: Span) -> Understood<Lvalue> {
        let record = match self.operand(base)? {
            pointer if through_pointer => {
                let pointer = self.value_of(pointer, base.span)?;
                let pointer = self.unknown_if(pointer, self.doubt(base.span) == ConfigurationDoubt::Type, base.span);
                self.deref(&pointer, base.span)?
            }
            LoweredOperand::Place(place) => place,
            LoweredOperand::Value(value) | LoweredOperand::Function(value) => self.materialize(value)?,
        };
        self.named_member(record, name, span)
    }

    fn complex_part(&mut self, part: u8, operand: &Expr, span: Span) -> Understood<LoweredOperand> {
        let operand = self.operand(operand)?;
        let index = self.integer(part.into(), CType::int(), span);
        Ok(match (operand.ty().kind, operand) {
            (TypeKind::Complex(rank), LoweredOperand::Place(place)) => {
                LoweredOperand::Place(self.lane(&place, &CType::float(rank), index, span)?)
            }
            (TypeKind::Complex(rank), LoweredOperand::Value(value)) => {
                LoweredOperand::Value(self.partwise(ComplexOp::Part(part), &[value], CType::float(rank), span))
            }
            (_, real) if part == 0 => real,
            (_, real) => {
                let zero = self.integer(0, CType::int(), span);
                LoweredOperand::Value(self.convert(zero, &real.ty())?)
            }
        })
    }

    fn generic_choice<'e>(
        &mut self,
        subject: &TypeOrExpr,
        associations: &'e [(Option<TypeName>, Expr)],
        span: Span,
    ) -> Understood<&'e Expr> {
        let ty = match subject {
            TypeOrExpr::Type(name) => self.type_name(name)?,
            TypeOrExpr::Expr(expr) => self.unevaluated(|this| this.value(expr))?.ty,
        };
        let mut default = None;
        for (name, choice) in associations {
            match name {
                Some(name) if self.type_name(name)?.is_compatible(&ty) => return Ok(choice),
                Some(_) => {}
                None => default = Some(choice),
            }
        }
        default.map_or_else(|| fail(span.first, "no association of `_Generic` fits"), Ok)
    }

    fn cast_expression(&mut self, name: &TypeName, operand: &Expr, usage: ValueUse, span: Span) -> Understood<Rvalue> {
        let ty = self.type_name(name)?;
        if ty.is_void() || usage == ValueUse::Discarded {
            return self.value_for(operand, ValueUse::Discarded);
        }
        let value = self.rearranged(operand, |this| this.value(operand))?;
        self.cast(value, &ty, span)
    }

    fn arithmetic(&mut self, op: BinaryOp, left: &Expr, right: &Expr, span: Span) -> Understood<Rvalue> {
        let operand = |this: &mut Self, expr: &Expr, other: &Expr| match (op, &other.without_parentheses().kind) {
            (BinaryOp::Add | BinaryOp::Remainder, ExprKind::Number) => this.value(expr),
            (BinaryOp::Add, _) if is_plain(other) && is_plain_under(op, expr) => this.value(expr),
            _ => this.rearranged(expr, |this| this.value(expr)),
        };
        let start = self.mark();
        let (mut first, middle) = (operand(self, left, right)?, self.mark());
        let (second, effects) = self.capture(|this| operand(this, right, left))?;
        let end = self.mark();
        if effects.clobbers && !self.reads_left_last(op, left, &first, &second) {
            self.protect(&mut first)?;
        }
        self.append(effects);
        let is_unconverted = [&first, &second].iter().all(|value| value.ty.is_compatible(&first.ty.promoted()));
        let is_plain = is_plain_under(op, left) && is_plain(right) && is_unconverted;
        self.unordered([start, middle, end], vec![first.expr, second.expr], is_plain, span);
        let second = if first.ty.is_pointer() { self.unsettled_offset(second, left.span) } else { second };
        self.binary(op, first, second, span)
    }

    /// gcc moves a bare variable to the right of an operator that allows it, so `x + f()` sees what `f` did to `x`.
    fn reads_left_last(&self, op: BinaryOp, left: &Expr, first: &Rvalue, second: &Rvalue) -> bool {
        use BinaryOp::*;
        !self.tokens().dialect.clang
            && (op.is_comparison() || matches!(op, Add | Multiply | BitAnd | BitOr | BitXor))
            && matches!(left.without_parentheses().kind, ExprKind::Name(_))
            && first.ty.common(&second.ty).is_some_and(|common| common.is_compatible(&first.ty))
    }

    fn logical(&mut self, op: BinaryOp, left: &Expr, right: &Expr, usage: ValueUse, span: Span) -> Understood<Rvalue> {
        let decisive = op == BinaryOp::Or;
        let left = self.condition(left)?;
        let short_cut = self.integer(decisive.into(), CType::int(), span);
        match self.truth_of(&left) {
            Some(truth) if truth == decisive => {
                return self.unevaluated(|this| this.discard(right)).map(|()| short_cut);
            }
            Some(_) if usage == ValueUse::Value => return self.condition(right).and_then(|right| self.truth(right)),
            _ => {}
        }
        let (value, effects) = self.capture(|this| match usage {
            ValueUse::Value => this.condition(right),
            ValueUse::Discarded => this.value_for(right, usage),
        })?;
        if effects.steps.is_empty() {
            return Ok(self.make(ir::ExprKind::Binary(op, left.expr, value.expr), CType::int(), span));
        }
        let (value, short_cut) = match usage {
            ValueUse::Value => (self.truth(value)?, short_cut),
            ValueUse::Discarded => (value.clone(), value),
        };
        let mut arms = [(value, effects), (short_cut, PendingSteps::default())];
        if decisive {
            arms.reverse();
        }
        self.branch(left, arms, span)
    }

    fn conditional(
        &mut self,
        condition: &Expr,
        then: Option<&Expr>,
        otherwise: &Expr,
        usage: ValueUse,
        span: Span,
    ) -> Understood<Rvalue> {
        let mut tested = self.tested(condition)?;
        if then.is_none() {
            tested = self.shareable(tested)?;
        }
        let condition = self.scalar(tested.clone())?;
        let known = self.truth_of(&condition);
        let mut arm = |expr: Option<&Expr>, taken_if: bool| match expr {
            None => Ok((tested.clone(), PendingSteps::default())),
            Some(expr) if known == Some(!taken_if) => {
                Ok((self.unevaluated(|this| this.value_for(expr, usage))?, PendingSteps::default()))
            }
            Some(expr) => self.capture(|this| this.value_for(expr, usage)),
        };
        let ((then, then_effects), (otherwise, other_effects)) = (arm(then, true)?, arm(Some(otherwise), false)?);
        let ty = self.conditional_type(&then, &otherwise);
        let (then, otherwise) = (self.convert(then, &ty)?, self.convert(otherwise, &ty)?);
        let is_pure =
            then_effects.steps.is_empty() && other_effects.steps.is_empty() && (ty.is_scalar() || ty.is_void());
        if known.is_none() && !is_pure {
            return self.branch(condition, [(then, then_effects), (otherwise, other_effects)], span);
        }
        self.append(then_effects);
        self.append(other_effects);
        Ok(self.select(condition, then, otherwise, span))
    }

    /// Runs one of two arms, which have values of one type, and gives the value of the one that ran.
    fn branch(&mut self, condition: Rvalue, arms: [(Rvalue, PendingSteps); 2], span: Span) -> Understood<Rvalue> {
        let ty = arms[0].0.ty.clone();
        let result = if ty.is_void() { None } else { Some(self.temporary(&ty, span)?) };
        let [then, otherwise] = arms.map(|(value, effects)| {
            let span = self.span_of(&value);
            let outer = std::mem::replace(&mut self.frame.steps, effects.steps);
            result.iter().for_each(|result| self.emit_assign(result, &value, span));
            (PendingSteps { steps: std::mem::replace(&mut self.frame.steps, outer), ..effects }, span)
        });
        let (then, otherwise) = (self.seal(then.0, then.1), self.seal_if_any(otherwise.0, otherwise.1));
        self.emit_region(RegionKind::If { condition: condition.expr, then, otherwise }, span);
        Ok(match result {
            Some(result) => self.load(&result, span),
            None => self.void(span),
        })
    }
}
