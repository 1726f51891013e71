//! Evaluates expressions to affine sums, pointers and conditions.
//!
//! A sum stands for its value modulo the width of its type. It is brought into the type's range only where that
//! matters: in a comparison, a division or a widening.

use super::symbols::{UnknownCause, UnknownReason};
use super::{AffineValue, AffineWalker};
use crate::algebra::{IntegerType, UNBOUNDED};
use crate::decompose::constraints::{Affine, Condition};
use crate::decompose::directive::{Expression, fold};
use crate::decompose::mapping::WorkPlacement;
use crate::front::NameMeaning;
use crate::ir::BinaryOp::{self, *};
use crate::ir::{DataNode, ExprId, ExprKind, Span, Type, TypeId, UnaryOp};

impl AffineWalker<'_> {
    /// An unknown value gets a symbol of its own.
    pub(super) fn sum(&mut self, value: AffineValue, span: Span) -> Affine {
        match value {
            AffineValue::Int(sum) => sum,
            AffineValue::Unknown(doubt) => self.symbols.unknown(doubt),
            _ => self.symbols.unknown(UnknownCause::other(span, "an address is used as a number")),
        }
    }

    pub(super) fn integer(&mut self, expr: ExprId) -> Affine {
        let value = self.value(expr);
        self.sum(value, self.program[expr].span)
    }

    /// The bits of an integer type, and whether it is signed.
    fn width(&self, ty: TypeId) -> Option<(u32, bool)> {
        match self.program.types[ty] {
            Type::Bool => Some((1, false)),
            Type::Int { bytes: bytes @ ..=8, signed } => Some((8 * u32::from(bytes), signed)),
            _ => None,
        }
    }

    fn not_affine(&self, expr: ExprId) -> UnknownCause {
        UnknownCause { span: self.program[expr].span, reason: UnknownReason::NotAffine(expr) }
    }

    /// The value of an integer expression, within the range of its type. Signed arithmetic does not overflow.
    fn in_range(&mut self, expr: ExprId) -> Affine {
        let sum = self.integer(expr);
        let Some((bits, false)) = self.width(self.program[expr].ty) else { return sum };
        let (interval, modulus) = (self.symbols.interval(&sum), 1i128 << bits);
        if self.tested_turn.is_some_and(|turn| sum.coefficient(turn) != 0) {
            return sum;
        }
        if (modulus..UNBOUNDED).contains(&interval.high) || (1 - UNBOUNDED..-modulus).contains(&interval.low) {
            return self.symbols.unknown(self.not_affine(expr));
        }
        self.symbols.choice(self.symbols.not_negative(sum.clone()), sum.clone(), sum + modulus)
    }

    /// Makes `sum` the value of `expr`.
    fn result(&self, expr: ExprId, sum: Option<Affine>) -> AffineValue {
        let typed = sum.zip(self.width(self.program[expr].ty)).filter(|(sum, _)| sum.is_moderate());
        let Some((mut sum, (bits, signed))) = typed else { return AffineValue::Unknown(self.not_affine(expr)) };
        if bits > 1 && (!signed || sum.as_constant().is_some()) {
            let nearest = IntegerType { bytes: (bits / 8) as u8, signed: signed || sum.as_constant().is_none() };
            sum.constant = nearest.wrap(sum.constant);
        }
        AffineValue::Int(sum)
    }

    pub(super) fn value(&mut self, expr: ExprId) -> AffineValue {
        let program = self.program;
        match program[expr].kind {
            ExprKind::Int { .. } if self.is_pointer(program[expr].ty) => AffineValue::Elsewhere,
            ExprKind::Int { value, .. } => self.result(expr, Some(value.into())),
            ExprKind::Function(function) => AffineValue::Function(function),
            ExprKind::Load(place) => self.load(place),
            ExprKind::Address(place) => self.address(place),
            ExprKind::Convert(operand) => self.converted(expr, operand),
            ExprKind::Unary(UnaryOp::Not, _) | ExprKind::Binary(And | Or, ..) => self.truth(expr),
            ExprKind::Binary(operator, ..) if operator.is_comparison() => self.truth(expr),
            ExprKind::Unary(..) | ExprKind::Binary(..) if self.width(program[expr].ty).is_none() => {
                self.unmodelled(expr)
            }
            ExprKind::Unary(operator, operand) => {
                let negated = -self.integer(operand);
                self.result(expr, Some(negated + -i128::from(operator == UnaryOp::Complement)))
            }
            ExprKind::Binary(operator, left, right) => {
                let operand =
                    if matches!(operator, Divide | Remainder | ShiftRight) { Self::in_range } else { Self::integer };
                let (left, right) = (operand(self, left), operand(self, right));
                let unknown = self.symbols.first_doubt([&left, &right]);
                match (self.arithmetic(operator, left, right), unknown) {
                    (None, Some(doubt)) => AffineValue::Unknown(doubt),
                    (sum, _) => self.result(expr, sum),
                }
            }
            ExprKind::Select { condition, then, otherwise } => {
                let condition = self.condition(condition);
                let then = self.under(condition.clone(), |walker| walker.value(then));
                let otherwise = self.under(condition.negated(), |walker| walker.value(otherwise));
                match (then, otherwise) {
                    (Some(then), Some(otherwise)) => self.either(&condition, then, otherwise, program[expr].span),
                    (then, otherwise) => then.or(otherwise).unwrap_or(AffineValue::Elsewhere),
                }
            }
            ExprKind::Offset { pointer, index, scale } => match (self.value(pointer), self.bytes(index, scale)) {
                (AffineValue::Into(array, offset), bytes) => AffineValue::Into(array, offset + bytes),
                (AffineValue::Allocation(_), _) => AffineValue::Elsewhere,
                (other, _) => other,
            },
            ExprKind::Distance { left, right, scale } => {
                match (self.value(left), self.value(right), self.integer(scale).as_constant()) {
                    (AffineValue::Into(_, left), AffineValue::Into(_, right), Some(scale @ 1..)) => {
                        AffineValue::Int(self.symbols.floor(&(left - right), scale))
                    }
                    _ => AffineValue::Unknown(self.not_affine(expr)),
                }
            }
            ExprKind::Float(_) | ExprKind::Unmodelled { .. } => self.unmodelled(expr),
        }
    }

    /// Evaluates the operands for the sake of their accesses.
    fn unmodelled(&mut self, expr: ExprId) -> AffineValue {
        let mut operands = Vec::new();
        self.program.each_operand(expr, |node| {
            operands.extend(if let DataNode::Expr(operand) = node { Some(operand) } else { None })
        });
        operands.into_iter().for_each(|operand| _ = self.value(operand));
        AffineValue::Unknown(UnknownCause::other(self.program[expr].span, "it depends on floating-point data"))
    }

    /// `index * scale`.
    pub(super) fn bytes(&mut self, index: ExprId, scale: ExprId) -> Affine {
        let (steps, scale) = (self.integer(index), self.integer(scale));
        let bytes = self.arithmetic(Multiply, steps, scale);
        bytes.unwrap_or_else(|| self.symbols.unknown(self.not_affine(index)))
    }

    fn converted(&mut self, expr: ExprId, operand: ExprId) -> AffineValue {
        let (from, to) = (self.program[operand].ty, self.program[expr].ty);
        match (self.width(from), self.width(to)) {
            (_, Some((1, _))) => self.truth(operand),
            (Some((narrow, _)), Some((wide, _))) if narrow < wide => {
                let sum = self.in_range(operand);
                self.result(expr, Some(sum))
            }
            (Some(_), Some((narrow, signed))) => {
                let sum = self.integer(operand);
                let (interval, half) = (self.symbols.interval(&sum), 1i128 << (narrow - 1));
                let fits = -half <= interval.low && interval.high < if signed { half } else { 2 * half };
                let is_kept = fits || sum.as_constant().is_some() || (narrow >= 32 && !interval.is_bounded());
                self.result(expr, is_kept.then_some(sum))
            }
            _ => match self.value(operand) {
                value if self.is_pointer(from) && self.is_pointer(to) => value,
                AffineValue::Int(null) if self.is_pointer(to) && null == 0.into() => AffineValue::Elsewhere,
                AffineValue::Unknown(doubt) => AffineValue::Unknown(doubt),
                _ => AffineValue::Unknown(self.not_affine(expr)),
            },
        }
    }

    fn arithmetic(&mut self, operator: BinaryOp, left: Affine, right: Affine) -> Option<Affine> {
        let power = |bits: i128| (0..62).contains(&bits).then(|| 1i128 << bits);
        let sum = match (operator, left.as_constant(), right.as_constant()) {
            (_, Some(left), Some(right)) => fold(operator, left, right)?.into(),
            (Add, ..) => left + right,
            (Subtract, ..) => left - right,
            (Multiply, Some(factor), _) => right * factor,
            (Multiply, _, Some(factor)) => left * factor,
            (ShiftLeft, _, Some(bits)) => left * power(bits)?,
            (ShiftRight, _, Some(bits)) => self.symbols.floor(&left, power(bits)?),
            (Divide | Remainder, _, Some(0)) => return None,
            (Divide, _, Some(divisor)) => self.symbols.quotient(&left, divisor),
            (Remainder, _, Some(divisor)) => self.symbols.remainder(&left, divisor),
            (BitAnd, _, Some(mask @ 0..)) if (mask + 1).count_ones() == 1 => self.symbols.residue(&left, mask + 1),
            (BitAnd, Some(_), None) => return self.arithmetic(BitAnd, right, left),
            _ => return None,
        };
        sum.is_moderate().then_some(sum)
    }

    /// Evaluates with one more condition in the guard, unless that condition never holds.
    fn under<T>(&mut self, condition: Condition, evaluate: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (condition != Condition::Constant(false)).then(|| {
            self.state.guard.push(condition);
            let result = evaluate(self);
            self.state.guard.pop();
            result
        })
    }

    pub(super) fn either(
        &mut self,
        condition: &Condition,
        then: AffineValue,
        otherwise: AffineValue,
        span: Span,
    ) -> AffineValue {
        match (then, otherwise) {
            (then, otherwise) if then == otherwise => then,
            (AffineValue::Int(then), AffineValue::Int(otherwise)) => {
                AffineValue::Int(self.symbols.choice(condition.clone(), then, otherwise))
            }
            (AffineValue::Into(array, then), AffineValue::Into(other, otherwise)) if array == other => {
                AffineValue::Into(array, self.symbols.choice(condition.clone(), then, otherwise))
            }
            (
                AffineValue::Elsewhere | AffineValue::Allocation(_),
                AffineValue::Elsewhere | AffineValue::Allocation(_),
            ) => AffineValue::Elsewhere,
            (AffineValue::Unknown(doubt), _) | (_, AffineValue::Unknown(doubt)) => AffineValue::Unknown(doubt),
            _ => AffineValue::Unknown(UnknownCause::other(span, "a pointer may point to one of several objects")),
        }
    }

    fn truth(&mut self, expr: ExprId) -> AffineValue {
        let condition = self.condition(expr);
        AffineValue::Int(self.symbols.choice(condition, 1.into(), 0.into()))
    }

    pub(super) fn condition(&mut self, expr: ExprId) -> Condition {
        match self.program[expr].kind {
            ExprKind::Unary(UnaryOp::Not, operand) => self.condition(operand).negated(),
            ExprKind::Binary(operator @ (And | Or), left, right) => {
                let left = self.condition(left);
                let goes_on = if operator == And { left.clone() } else { left.negated() };
                match self.under(goes_on, |walker| walker.condition(right)) {
                    Some(right) if operator == And => left.and(right),
                    Some(right) => left.or(right),
                    None => left,
                }
            }
            ExprKind::Binary(operator, left, right) if operator.is_comparison() => {
                let difference = match self.width(self.program[left].ty) {
                    Some(_) => self.in_range(left) - self.in_range(right),
                    None => self.pointer_difference(expr, left, right),
                };
                match operator {
                    Less => self.symbols.not_negative(-difference + -1),
                    LessEqual => self.symbols.not_negative(-difference),
                    Greater => self.symbols.not_negative(difference + -1),
                    GreaterEqual => self.symbols.not_negative(difference),
                    NotEqual => self.symbols.not_zero(difference),
                    _ => self.symbols.not_zero(difference).negated(),
                }
            }
            _ => match self.value(expr) {
                AffineValue::Into(..) | AffineValue::Allocation(_) | AffineValue::Function(_) => {
                    Condition::Constant(true)
                }
                value => {
                    let sum = self.sum(value, self.program[expr].span);
                    self.symbols.not_zero(sum)
                }
            },
        }
    }

    /// Unknown for floating-point operands too.
    fn pointer_difference(&mut self, comparison: ExprId, left: ExprId, right: ExprId) -> Affine {
        let is_null = matches!(self.program[self.program.unconverted(right)].kind, ExprKind::Int { value: 0, .. });
        match (self.value(left), self.value(right)) {
            (AffineValue::Into(array, left), AffineValue::Into(other, right)) if array == other => left - right,
            (AffineValue::Into(..) | AffineValue::Allocation(_), _) if is_null => 1.into(),
            (AffineValue::Unknown(doubt), _) | (_, AffineValue::Unknown(doubt)) => self.symbols.unknown(doubt),
            _ => self.symbols.unknown(self.not_affine(comparison)),
        }
    }

    /// A subscript of a `loop` or `task` directive.
    pub(super) fn position(&mut self, expression: &Expression, placement: &WorkPlacement) -> Affine {
        let sum = match expression {
            Expression::Number(number) => Some(Affine::from(*number)),
            Expression::Name(name) => match placement.names[name] {
                NameMeaning::Enumerator(value) => Some(value.into()),
                NameMeaning::Variable(variable) => {
                    let value = self.read(variable, placement.span);
                    Some(self.sum(value, placement.span))
                }
                _ => None,
            },
            Expression::Binary(operator, operands) => {
                let (left, right) = (self.position(&operands[0], placement), self.position(&operands[1], placement));
                self.arithmetic(*operator, left, right)
            }
            Expression::Select(parts) => {
                let holds = self.position(&parts[0], placement).as_constant();
                holds.map(|holds| self.position(&parts[if holds != 0 { 1 } else { 2 }], placement))
            }
        };
        sum.unwrap_or_else(|| {
            self.symbols.unknown(UnknownCause::other(placement.span, "the directive's subscript is not affine"))
        })
    }
}
