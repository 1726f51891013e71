//! Literals, and the folding of operators on constants.
//!
//! What C leaves undefined, such as a division by zero, is not folded, except that signed integers wrap as in gcc.

use super::ctype::TypeKind;
use super::emit::{Lvalue, Rvalue};
use super::{CType, Lowerer, LoweringMode};
use crate::algebra::IntegerType;
use crate::front::lex::literal::{self, Encoding, NumberLiteral};
use crate::front::syntax::ast::{self, FloatRank, IntRank};
use crate::front::syntax::{Understood, fail};
use crate::ir::{BinaryOp, ComplexOp, ExprKind, Length, PlaceKind, Span, Storage, UnaryOp};

/// An integer brought into a type's range. `None` where an `i128` cannot hold the result.
pub fn wrap(value: i128, ty: &CType) -> Option<i128> {
    let (bytes, signed) = match ty.kind {
        TypeKind::Int { rank: IntRank::Bool, .. } => return Some((value != 0).into()),
        TypeKind::Int { rank, signed } => (rank.bytes(), signed),
        TypeKind::Pointer(_) => (8, false),
        _ => return None,
    };
    let ty = IntegerType { bytes, signed };
    Some(ty.wrap(value)).filter(|&value| ty.range().contains(value))
}

fn integer_operation(op: BinaryOp, left: i128, right: i128, ty: &CType) -> Option<i128> {
    let TypeKind::Int { rank, .. } = ty.kind else { return None };
    let shift = u32::try_from(right).ok().filter(|&shift| shift < 8 * u32::from(rank.bytes()));
    let exact = match op {
        BinaryOp::Add => left.wrapping_add(right),
        BinaryOp::Subtract => left.wrapping_sub(right),
        BinaryOp::Multiply => left.wrapping_mul(right),
        BinaryOp::Divide => left.checked_div(right)?,
        BinaryOp::Remainder => left.checked_rem(right)?,
        BinaryOp::ShiftLeft => left << shift?,
        BinaryOp::ShiftRight => left >> shift?,
        BinaryOp::BitAnd => left & right,
        BinaryOp::BitOr => left | right,
        BinaryOp::BitXor => left ^ right,
        _ => op.compare(left, right)?.into(),
    };
    wrap(exact, ty)
}

/// A `double` holds more than twice a `float`'s digits, so rounding twice gives a `float` operation's own result.
fn round(value: f64, ty: &CType) -> Option<ExprKind> {
    match ty.kind {
        TypeKind::Float(FloatRank::Float) => Some(ExprKind::Float(f64::from(value as f32))),
        TypeKind::Float(FloatRank::Double | FloatRank::ShortLongDouble) => Some(ExprKind::Float(value)),
        _ => None,
    }
}

fn unnamed(value: i128) -> ExprKind {
    ExprKind::Int { value, name: None }
}

impl Lowerer<'_> {
    pub(super) fn integer_of(&self, value: &Rvalue) -> Option<i128> {
        match self.program[value.expr].kind {
            ExprKind::Int { value, .. } => Some(value),
            _ => None,
        }
    }

    pub(super) fn truth_of(&self, value: &Rvalue) -> Option<bool> {
        match self.program[value.expr].kind {
            ExprKind::Int { value, .. } => Some(value != 0),
            ExprKind::Float(value) => Some(value != 0.0),
            _ => None,
        }
    }

    /// An operand's constant. One of MPI's differs between vendors, so it is left in sight wherever C allows.
    fn foldable(&self, value: &Rvalue) -> Option<&ExprKind> {
        match &self.program[value.expr].kind {
            ExprKind::Int { name: Some(name), .. } if name.starts_with("MPI_") && !self.frame.mode.constant => None,
            kind => Some(kind),
        }
    }

    pub(super) fn fold_unary(&self, op: UnaryOp, operand: &Rvalue) -> Option<ExprKind> {
        match (op, self.foldable(operand)?) {
            (UnaryOp::Not, _) => self.truth_of(operand).map(|truth| unnamed((!truth).into())),
            (UnaryOp::Negate, ExprKind::Int { value, .. }) => wrap(value.wrapping_neg(), &operand.ty).map(unnamed),
            (UnaryOp::Complement, ExprKind::Int { value, .. }) => wrap(!value, &operand.ty).map(unnamed),
            (UnaryOp::Negate, ExprKind::Float(value)) => Some(ExprKind::Float(-value)),
            _ => None,
        }
    }

    pub(super) fn fold_binary(&self, op: BinaryOp, left: &Rvalue, right: &Rvalue, ty: &CType) -> Option<ExprKind> {
        match (self.foldable(left)?, self.foldable(right)?) {
            (&ExprKind::Int { value: left, .. }, &ExprKind::Int { value: right, .. }) => {
                integer_operation(op, left, right, ty).map(unnamed)
            }
            (&ExprKind::Float(first), &ExprKind::Float(second)) if round(first, &left.ty).is_some() => match op {
                BinaryOp::Add => round(first + second, ty),
                BinaryOp::Subtract => round(first - second, ty),
                BinaryOp::Multiply => round(first * second, ty),
                BinaryOp::Divide => round(first / second, ty),
                _ => op.compare(first, second).map(|truth| unnamed(truth.into())),
            },
            _ => None,
        }
    }

    pub(super) fn fold_conversion(&self, value: &Rvalue, to: &CType) -> Option<ExprKind> {
        let keeps_name = |number: i128| to.is_pointer() || wrap(number, to) == Some(number);
        let constant = match self.integer_of(value) {
            Some(number) if keeps_name(number) => &self.program[value.expr].kind,
            _ => self.foldable(value)?,
        };
        match (constant, &to.kind) {
            (ExprKind::Int { value, .. }, TypeKind::Float(FloatRank::Float)) => round(f64::from(*value as f32), to),
            (ExprKind::Int { value, .. }, TypeKind::Float(_)) => round(*value as f64, to),
            (ExprKind::Int { value, name }, _) => {
                Some(ExprKind::Int { value: wrap(*value, to)?, name: name.clone().filter(|_| keeps_name(*value)) })
            }
            // A `long double` constant may lie on either side of the `double` that stands for it.
            (ExprKind::Float(number), TypeKind::Float(FloatRank::Float))
                if round(*number, &value.ty).is_none() && number.next_down() as f32 != number.next_up() as f32 =>
            {
                None
            }
            (ExprKind::Float(value), TypeKind::Float(_)) => round(*value, to),
            (ExprKind::Float(value), TypeKind::Int { rank: IntRank::Bool, .. }) => {
                Some(unnamed((*value != 0.0).into()))
            }
            // A `long double` constant is only as exact as a `double`.
            (ExprKind::Float(number), _) if round(*number, &value.ty).is_some() || number.abs() < 2f64.powi(53) => {
                wrap(*number as i128, to).filter(|&whole| whole as f64 == number.trunc()).map(unnamed)
            }
            _ => None,
        }
    }

    /// Lowers an expression that is meant to be constant, though it need not be.
    pub(super) fn folded(&mut self, expr: &ast::Expr) -> Understood<Rvalue> {
        self.in_mode(LoweringMode { constant: true, integer: true, ..self.frame.mode }, |this| this.value(expr))
    }

    pub(super) fn constant_integer(&mut self, expr: &ast::Expr) -> Understood<i128> {
        let value = self.unevaluated(|this| this.folded(expr))?;
        match self.integer_of(&value) {
            Some(constant) if !value.ty.is_void() => Ok(constant),
            _ => fail(expr.span.first, "an integer constant is needed here"),
        }
    }

    pub(super) fn number(&mut self, span: Span) -> Understood<Rvalue> {
        let (spelling, dialect) = (self.tokens().spelling(span.first), &self.tokens().dialect);
        let rank_of = |bytes: u8| match bytes {
            16 if spelling.iter().any(|letter| matches!(letter, b'l' | b'L')) => FloatRank::long_double(dialect),
            _ => FloatRank::of_bytes(bytes),
        };
        let mut number = literal::number(spelling);
        if self.unit().options.single_precision_constants && !matches!(number, Some(NumberLiteral::Integer { .. })) {
            // Only a constant that has no suffix can take this one.
            number = literal::number(&[spelling, b"f"].concat()).or(number);
        }
        match number {
            Some(NumberLiteral::Integer { value, decimal, unsigned, longs }) => {
                let ranks = [IntRank::Int, IntRank::Long, IntRank::LongLong, IntRank::Int128];
                let candidates = ranks[longs..].iter().flat_map(|&rank| [(rank, true), (rank, false)]);
                let ty = candidates
                    .filter(|&(_, signed)| if signed { !unsigned } else { unsigned || !decimal })
                    .map(|(rank, signed)| CType::integer(rank, signed))
                    .find(|ty| wrap(value.into(), ty) == Some(value.into()));
                Ok(self.integer(value.into(), ty.unwrap_or_else(CType::size_t), span))
            }
            Some(NumberLiteral::Float { value, bytes }) => {
                Ok(self.make(ExprKind::Float(value), CType::float(rank_of(bytes)), span))
            }
            Some(NumberLiteral::Precise) => {
                Ok(self.unmodelled("a constant that is finer than a `double`", &[], CType::float(rank_of(16)), span))
            }
            Some(NumberLiteral::Imaginary { value, bytes }) => {
                Ok(self.partwise(ComplexOp::Imaginary(value), &[], TypeKind::Complex(rank_of(bytes)).into(), span))
            }
            None => fail(span.first, "this number is not understood"),
        }
    }

    pub(super) fn char_type(&self, encoding: Encoding) -> CType {
        let dialect = &self.tokens().dialect;
        match encoding {
            Encoding::Plain | Encoding::Utf8 => CType::integer(IntRank::PlainChar, !dialect.unsigned_char),
            Encoding::Utf16 => CType::integer(IntRank::Short, false),
            Encoding::Utf32 => CType::integer(IntRank::Int, false),
            Encoding::Wide => {
                let (bytes, signed) = dialect.wchar;
                CType::integer(if bytes == 2 { IntRank::Short } else { IntRank::Int }, signed)
            }
        }
    }

    /// The encoding whose code units a literal holds.
    fn stored_as(&self, encoding: Encoding) -> Encoding {
        if encoding == Encoding::Wide && self.tokens().dialect.wchar.0 == 2 { Encoding::Utf16 } else { encoding }
    }

    pub(super) fn character(&mut self, span: Span) -> Understood<Rvalue> {
        let spelling = self.tokens().spelling(span.first);
        let (encoding, mut units) = (Encoding::of(spelling), Vec::new());
        literal::decode(spelling, self.stored_as(encoding), &mut units);
        let own =
            if encoding == Encoding::Utf8 { CType::integer(IntRank::Char, false) } else { self.char_type(encoding) };
        let value = match (encoding, &units[..]) {
            (Encoding::Plain, [_, _, ..]) => {
                wrap(units.iter().fold(0, |packed, &unit| packed << 8 | i128::from(unit as u8)), &CType::int())
            }
            (_, units) => units.last().and_then(|&unit| wrap(unit.into(), &own)),
        };
        let Some(value) = value else { return fail(span.first, "the character constant is empty") };
        Ok(self.integer(value, if encoding == Encoding::Plain { CType::int() } else { own }, span))
    }

    /// The array of adjacent string literals, cut to at most so many elements.
    pub(super) fn strings(&mut self, span: Span, most: Option<u64>) -> Lvalue {
        let tokens = self.tokens();
        let spellings = (span.first..=span.last).map(|token| tokens.spelling(token));
        let encoding = spellings.clone().map(Encoding::of).max().unwrap_or(Encoding::Plain);
        let mut units = Vec::new();
        spellings.for_each(|spelling| literal::decode(spelling, self.stored_as(encoding), &mut units));
        units.push(0);
        units.truncate(most.map_or(usize::MAX, |most| most as usize));
        self.literal(&units, encoding, span)
    }

    /// Equal literals are one object, as they are under gcc.
    pub(super) fn literal(&mut self, units: &[u32], encoding: Encoding, span: Span) -> Lvalue {
        let element = self.char_type(encoding);
        let width = element.size(&mut self.program.types).unwrap_or(1) as usize;
        let bytes: Vec<u8> = units.iter().flat_map(|unit| unit.to_le_bytes().into_iter().take(width)).collect();
        let ty = element.array(Length::Fixed(units.len() as u64));
        let key = (self.intern(&ty), bytes);
        let variable = self.literals.get(&key).copied().unwrap_or_else(|| {
            let variable = self.new_variable(None, &ty, span, Storage::Literal(key.1.clone()));
            self.program.variables[variable].qualifiers.constant = true;
            self.literals.insert(key, variable);
            variable
        });
        self.make_place(PlaceKind::Variable(variable), ty, span)
    }
}
