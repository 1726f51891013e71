//! The compiler's builtins that are not plain functions: they become values and instructions.

use super::call::Prepared;
use super::ctype::TypeKind;
use super::emit::Rvalue;
use super::expression::ValueUse;
use super::{CType, Lowerer};
use crate::front::syntax::ast::{Expr, FloatRank, IntRank, TypeName};
use crate::front::syntax::{Understood, fail};
use crate::ir::{BinaryOp, ComplexOp, ExprKind, InstructionKind, Span, UnaryOp};

/// The value and type of `inf`, `huge_valf`, `nanl` and the like.
fn special_float(name: &str, long_double: FloatRank) -> Option<(f64, FloatRank)> {
    let stems = [("huge_val", f64::INFINITY), ("inf", f64::INFINITY), ("nans", f64::NAN), ("nan", f64::NAN)];
    let (suffix, value) = stems.iter().find_map(|(stem, value)| Some((name.strip_prefix(stem)?, *value)))?;
    match suffix {
        "f" | "f32" => Some((value, FloatRank::Float)),
        "" | "f64" | "f32x" => Some((value, FloatRank::Double)),
        "l" => Some((value, long_double)),
        "f64x" => Some((value, FloatRank::LongDouble)),
        "q" | "f128" => Some((value, FloatRank::Quad)),
        _ => None,
    }
}

/// The operator of `add_overflow`, `umull_overflow` and the like.
fn checked_operation(name: &str) -> Option<BinaryOp> {
    let name = name.strip_suffix("_overflow")?;
    let operators = [("add", BinaryOp::Add), ("sub", BinaryOp::Subtract), ("mul", BinaryOp::Multiply)];
    operators.into_iter().find(|(word, _)| name.contains(word)).map(|(_, op)| op)
}

impl Lowerer<'_> {
    /// The argument that `__builtin_choose_expr` stands for, which may be an lvalue.
    pub(super) fn chosen_by_builtin<'e>(
        &mut self,
        callee: &Expr,
        arguments: &'e [Expr],
    ) -> Understood<Option<&'e Expr>> {
        match (arguments, self.undeclared(callee)) {
            ([condition, then, otherwise], Some(name)) if &**self.name(name) == "__builtin_choose_expr" => {
                Ok(Some(if self.constant_integer(condition)? != 0 { then } else { otherwise }))
            }
            _ => Ok(None),
        }
    }

    /// Operands that gcc may evaluate in any order.
    pub(super) fn values<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Understood<Vec<Rvalue>> {
        let (mut values, start) = (Vec::new(), self.mark());
        for expr in exprs {
            let middle = self.mark();
            let value = self.after(&mut values, |this| this.value(expr))?;
            if value.ty.is_void() {
                return fail(expr.span.first, "a void value is used");
            }
            values.push(value);
            if values.len() > 1 {
                let yielded = values.iter().map(|value| value.expr).collect();
                self.unordered([start, middle, self.mark()], yielded, false, expr.span);
            }
        }
        Ok(values)
    }

    /// `None` if a call of that name is an ordinary call.
    pub(super) fn builtin(&mut self, name: &str, arguments: &[Expr], span: Span) -> Understood<Option<Rvalue>> {
        let Some(name) = name.strip_prefix("__builtin_") else { return self.atomic(name, arguments, span) };
        if let Some((value, rank)) = special_float(name, FloatRank::long_double(&self.tokens().dialect)) {
            return Ok(Some(self.make(ExprKind::Float(value), CType::float(rank), span)));
        }
        Ok(Some(match (name, arguments) {
            ("expect" | "expect_with_probability", [value, ..]) => {
                self.value(value).and_then(|value| self.convert(value, &CType::long()))?
            }
            ("assume_aligned", [pointer, ..]) => {
                self.value(pointer).and_then(|value| self.convert(value, &CType::void().pointer()))?
            }
            ("prefetch" | "va_end", [pointer, ..]) => self.value_for(pointer, ValueUse::Discarded)?,
            ("assume", _) => self.void(span),
            ("constant_p", [expr]) => {
                let value = self.unevaluated(|this| this.folded(expr))?;
                // An optimiser may find more. System headers only choose between forms of one computation with it.
                let is_open = self.tokens().dialect.optimizes && !self.frame.mode.constant && !self.is_system(span);
                match self.truth_of(&value) {
                    None if is_open => self.unmodelled("a question to the optimiser", &[], CType::int(), span),
                    truth => self.integer(truth.is_some().into(), CType::int(), span),
                }
            }
            ("object_size" | "dynamic_object_size", _) => {
                self.unmodelled("an object's size", &[], CType::size_t(), span)
            }
            ("classify_type", [expr]) => self.classify_type(expr, span)?,
            ("va_start" | "c23_va_start", [list, ..]) => {
                let list = self.va_list(list)?.expr;
                self.emit(InstructionKind::VaStart { list }, span);
                self.void(span)
            }
            ("va_copy", [target, source]) => {
                let (target, source) = (self.va_list(target)?, self.va_list(source)?);
                let (target, source) = (self.deref(&target, span)?, self.deref(&source, span)?);
                let state = self.load(&source, span);
                self.emit_assign(&target, &state, span);
                self.void(span)
            }
            ("complex" | "shuffle", [_, _, ..]) => {
                let values = self.values(arguments)?;
                match values[0].ty.kind {
                    TypeKind::Float(rank) => {
                        self.partwise(ComplexOp::Make, &values, TypeKind::Complex(rank).into(), span)
                    }
                    _ => self.unmodelled("vector arithmetic", &values, values[0].ty.clone(), span),
                }
            }
            ("tgmath", [_, ..]) => self.type_generic_call(arguments, span)?,
            _ => match (checked_operation(name), arguments) {
                (Some(op), [_, _, _]) => self.checked(op, arguments, span)?,
                _ => return self.float_test(name, arguments, span),
            },
        }))
    }

    fn classify_type(&mut self, expr: &Expr, span: Span) -> Understood<Rvalue> {
        let class = match self.unevaluated(|this| this.value(expr))?.ty.kind {
            TypeKind::Int { .. } => 1,
            TypeKind::Pointer(_) => 5,
            TypeKind::Float(_) => 8,
            TypeKind::Complex(_) => 9,
            TypeKind::Record(record) => 12 + i128::from(self.program.types.records[record].is_union),
            _ => -1,
        };
        Ok(self.integer(class, CType::int(), span))
    }

    fn va_list(&mut self, list: &Expr) -> Understood<Rvalue> {
        let pointer = self.value(list)?;
        match pointer.ty.target().map(|target| &target.kind) {
            Some(TypeKind::VaState { .. }) => Ok(pointer),
            _ => fail(list.span.first, "this is not a `va_list`"),
        }
    }

    pub(super) fn va_arg(&mut self, list: &Expr, name: &TypeName, span: Span) -> Understood<Rvalue> {
        let (list, ty) = (self.va_list(list)?.expr, self.type_name(name)?.unqualified());
        let result = self.temporary(&ty, span)?;
        self.emit(InstructionKind::VaArg { result: result.place, list }, span);
        self.read(&result, span)
    }

    /// Computes in 128 bits, stores the result, and tells whether it was cut.
    fn checked(&mut self, op: BinaryOp, arguments: &[Expr], span: Span) -> Understood<Rvalue> {
        let (values, wide) = (self.values(arguments)?, CType::integer(IntRank::Int128, true));
        let (left, right) = (self.convert(values[0].clone(), &wide)?, self.convert(values[1].clone(), &wide)?);
        let exact = self.binary(op, left, right, span).and_then(|exact| self.keep(exact))?;
        let target = self.deref(&values[2], span)?;
        let stored = self.assign_value(&target, exact.clone(), ValueUse::Value, span)?;
        let differs = self.binary(BinaryOp::NotEqual, stored, exact, span)?;
        self.convert(differs, &CType::bool())
    }

    /// `isnan`, `isless` and their kin, as comparisons.
    fn float_test(&mut self, name: &str, arguments: &[Expr], span: Span) -> Understood<Option<Rvalue>> {
        use BinaryOp::*;
        let operands = match name {
            "isnan" | "isinf" | "isinf_sign" | "isfinite" | "isnormal" | "signbit" | "signbitf" | "signbitl" => 1,
            "isgreater" | "isgreaterequal" | "isless" | "islessequal" | "islessgreater" | "isunordered" => 2,
            "fpclassify" => 6,
            _ => return Ok(None),
        };
        if arguments.len() != operands {
            return fail(span.first, "the call has the wrong number of arguments");
        }
        let values: Vec<Rvalue> =
            self.values(arguments)?.into_iter().map(|value| self.shareable(value)).collect::<Understood<_>>()?;
        let (first, last) = (&values[0], &values[operands - 1]);
        let [infinity, negative] = [f64::INFINITY, f64::NEG_INFINITY]
            .map(|bound| self.make(ExprKind::Float(bound), CType::float(FloatRank::Float), span));
        let (left, joint, right) = match name {
            "isnan" => ((NotEqual, first, first), Or, None),
            "isgreater" => ((Greater, first, last), Or, None),
            "isgreaterequal" => ((GreaterEqual, first, last), Or, None),
            "isless" => ((Less, first, last), Or, None),
            "islessequal" => ((LessEqual, first, last), Or, None),
            "isinf" | "isinf_sign" => ((Equal, first, &infinity), Subtract, Some((Equal, first, &negative))),
            "isfinite" => ((Less, first, &infinity), BitAnd, Some((Greater, first, &negative))),
            "islessgreater" => ((Less, first, last), BitOr, Some((Greater, first, last))),
            "isunordered" => ((NotEqual, first, first), BitOr, Some((NotEqual, last, last))),
            _ => return self.float_class(name, &values, span).map(Some),
        };
        let left = self.binary(left.0, left.1.clone(), left.2.clone(), span)?;
        let Some(right) = right else { return Ok(Some(left)) };
        let right = self.binary(right.0, right.1.clone(), right.2.clone(), span)?;
        self.binary(joint, left, right, span).map(Some)
    }

    /// `fpclassify` and `isnormal`. `signbit` has no form in arithmetic, and its true value differs between compilers.
    fn float_class(&mut self, name: &str, values: &[Rvalue], span: Span) -> Understood<Rvalue> {
        let tested = values[values.len() - 1].clone();
        let least_normal = match tested.ty.kind {
            TypeKind::Float(FloatRank::Float) if !name.starts_with("signbit") => f64::from(f32::MIN_POSITIVE),
            TypeKind::Float(FloatRank::Double) if !name.starts_with("signbit") => f64::MIN_POSITIVE,
            _ => return Ok(self.unmodelled("the class of a floating-point number", values, CType::int(), span)),
        };
        let classes = match values {
            [_] => [0, 0, 1, 0, 0].map(|is_normal| self.integer(is_normal, CType::int(), span)).to_vec(),
            _ => {
                values[..5].iter().map(|class| self.convert(class.clone(), &CType::int())).collect::<Understood<_>>()?
            }
        };
        let [zero, normal, infinity] =
            [0.0, least_normal, f64::INFINITY].map(|bound| self.make(ExprKind::Float(bound), tested.ty.clone(), span));
        let is_negative = self.binary(BinaryOp::Less, tested.clone(), zero.clone(), span)?;
        let negated = self.unary(UnaryOp::Negate, tested.clone(), span)?;
        let size = self.select(is_negative, negated, tested, span);
        // The classes are NaN, infinite, normal, subnormal and zero. A NaN passes none of the tests.
        let tests = [
            (BinaryOp::Equal, zero.clone(), 4),
            (BinaryOp::Greater, zero, 3),
            (BinaryOp::GreaterEqual, normal, 2),
            (BinaryOp::Equal, infinity, 1),
        ];
        tests.into_iter().try_fold(classes[0].clone(), |otherwise, (op, bound, class)| {
            let passes = self.binary(op, size.clone(), bound, span)?;
            Ok(self.select(passes, classes[class].clone(), otherwise, span))
        })
    }

    /// `<tgmath.h>`: a family of functions, and then the arguments whose types choose one of them.
    fn type_generic_call(&mut self, operands: &[Expr], span: Span) -> Understood<Rvalue> {
        let parameters = |this: &mut Self, function: &Expr| -> Understood<Vec<CType>> {
            let ty = this.type_of(function)?;
            Ok(ty.signature().and_then(|signature| signature.parameters.clone()).unwrap_or_default())
        };
        let count = parameters(self, &operands[0])?.len();
        let (functions, arguments) = operands.split_at(operands.len().saturating_sub(count));
        let family: Vec<Vec<CType>> =
            functions.iter().map(|function| parameters(self, function)).collect::<Understood<_>>()?;
        let varies = |&index: &usize| {
            family.iter().any(|list| list.len() == count && !list[index].is_compatible(&family[0][index]))
        };
        let generic: Vec<usize> = (0..count).filter(varies).collect();
        let mut values = Vec::new();
        self.arguments(&mut values, arguments, span)?;
        let floating = |&index: &usize| {
            if values[index].ty.is_integer() { CType::float(FloatRank::Double) } else { values[index].ty.clone() }
        };
        let wanted = generic.iter().map(floating).reduce(|left, right| left.common(&right).unwrap_or(left));
        let fits = |exactly: bool| {
            let (wanted, index) = (wanted.as_ref()?, generic[0]);
            let holds = |ty: &CType| ty.common(wanted).is_some_and(|common| common.is_compatible(ty));
            family.iter().position(|list| {
                list.get(index).is_some_and(|ty| if exactly { ty.is_compatible(wanted) } else { holds(ty) })
            })
        };
        let Some(chosen) = fits(true).or(fits(false)) else {
            return fail(span.first, "no function of the family fits");
        };
        values.insert(0, self.value(&functions[chosen])?);
        let call = self.pending_call(values, span)?;
        self.finish_call(Prepared::Call(call), ValueUse::Value)
    }
}
