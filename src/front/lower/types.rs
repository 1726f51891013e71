//! The types that specifiers and declarators name, and their sizes.

use std::rc::Rc;

use super::ctype::TypeKind;
use super::emit::Rvalue;
use super::scope::Binding;
use super::{CType, Lowerer, LoweringMode};
use crate::front::syntax::ast::{self, *};
use crate::front::syntax::{Understood, fail};
use crate::ir::{BinaryOp, Length, PlaceKind, Span};

/// gcc's limit.
const LARGEST_ALIGNMENT: i128 = 1 << 28;

/// The attributes of a declaration: those among its specifiers, and those of one declarator.
pub fn attributes<'a>(specifiers: &'a Specifiers, declarator: &'a Declarator) -> impl Iterator<Item = &'a Attribute> {
    specifiers.attributes.iter().chain(&declarator.attributes)
}

fn without_const(mut ty: CType) -> CType {
    ty.qualifiers.constant = false;
    if let TypeKind::Array(element, _) = &mut ty.kind {
        *element = Rc::new(without_const(CType::clone(element)));
    }
    ty
}

impl Lowerer<'_> {
    /// Also declares the tags and enumerators that the specifiers define.
    pub(super) fn base_type(&mut self, specifiers: &Specifiers) -> Understood<CType> {
        let span = specifiers.span;
        let keeping = |ty: CType, keeps_qualifiers: bool| if keeps_qualifiers { ty } else { ty.unqualified() };
        let ty = match &specifiers.base {
            BaseType::Void => CType::void(),
            BaseType::Int { rank, signed } => {
                CType { keeps_sign: specifiers.says_signed, ..CType::integer(*rank, *signed) }
            }
            BaseType::Float(rank) => CType::float(*rank),
            BaseType::Complex(rank) => TypeKind::Complex(*rank).into(),
            BaseType::VaList => {
                let bytes = if self.tokens().dialect.x86_64 { 24 } else { 32 };
                CType::from(TypeKind::VaState { bytes }).array(Length::Fixed(1))
            }
            BaseType::Typedef(name) => match self.lookup(*name) {
                Some(Binding::Typedef(ty)) => ty,
                _ => return fail(span.first, format!("the type `{}` is not understood", self.name(*name))),
            },
            BaseType::Record(record) => self.record_type(record, span)?,
            BaseType::Enum(enumeration) => self.enum_type(enumeration, span)?,
            BaseType::OfType { name, keeps_qualifiers } => keeping(self.type_name(name)?, *keeps_qualifiers),
            BaseType::OfExpr { operand, keeps_qualifiers } => keeping(self.type_of(operand)?, *keeps_qualifiers),
            BaseType::Inferred => return fail(span.first, "there is no initialiser to take the type from"),
        };
        Ok(ty.qualified(specifiers.qualifiers))
    }

    /// The type of an expression, which is evaluated only if that type has a variable length.
    pub(super) fn type_of(&mut self, expr: &ast::Expr) -> Understood<CType> {
        let ty = self.unevaluated(|this| this.operand(expr))?.ty();
        if ty.is_variably_modified() && !self.frame.mode.unevaluated { Ok(self.operand(expr)?.ty()) } else { Ok(ty) }
    }

    pub(super) fn type_name(&mut self, name: &TypeName) -> Understood<CType> {
        let base = self.base_type(&name.specifiers)?;
        self.declared_type(base, &name.specifiers, &name.declarator)
    }

    pub(super) fn declared_type(
        &mut self,
        base: CType,
        specifiers: &Specifiers,
        declarator: &Declarator,
    ) -> Understood<CType> {
        let base = attributes(specifiers, declarator)
            .try_fold(base, |ty, attribute| self.resized(ty, attribute, declarator.span))?;
        self.note_strides(declarator.derivations.split_last().map_or(&[], |(_, inner)| inner));
        let ty = self.derived(base, &declarator.derivations, declarator.span)?;
        Ok(if self.is_optional(declarator.span) { without_const(ty) } else { ty })
    }

    /// Applies `mode` and `vector_size`.
    pub(super) fn resized(&mut self, ty: CType, attribute: &Attribute, span: Span) -> Understood<CType> {
        let kind = match (attribute, &ty.kind) {
            (Attribute::VectorSize(size), _) => match u32::try_from(self.constant_integer(size)?) {
                Ok(bytes) if bytes.is_power_of_two() && ty.is_real() => {
                    TypeKind::Vector { element: Rc::new(ty.unqualified()), bytes: bytes.into() }
                }
                _ => return fail(size.span.first, "this is not the size of a vector"),
            },
            (Attribute::Mode(mode), &TypeKind::Int { signed, .. }) => {
                let rank = match &**mode {
                    "QI" | "byte" => IntRank::Char,
                    "HI" => IntRank::Short,
                    "SI" => IntRank::Int,
                    "DI" | "word" | "pointer" | "unwind_word" => IntRank::Long,
                    "TI" => IntRank::Int128,
                    _ => return fail(span.first, format!("the mode {mode} is not understood")),
                };
                TypeKind::Int { rank, signed }
            }
            (Attribute::Mode(mode), TypeKind::Float(_) | TypeKind::Complex(_)) => {
                let rank = match mode.strip_suffix(['F', 'C']) {
                    Some("H") => FloatRank::Half,
                    Some("S") => FloatRank::Float,
                    Some("D") => FloatRank::Double,
                    Some("X") => FloatRank::LongDouble,
                    Some("T" | "K") => FloatRank::Quad,
                    _ => return fail(span.first, format!("the mode {mode} is not understood")),
                };
                if ty.is_real() { TypeKind::Float(rank) } else { TypeKind::Complex(rank) }
            }
            _ => return Ok(ty),
        };
        Ok(CType { kind, ..ty })
    }

    fn derived(&mut self, base: CType, derivations: &[Derivation], span: Span) -> Understood<CType> {
        derivations.iter().try_fold(base, |ty, derivation| match derivation {
            Derivation::Pointer(qualifiers) => Ok(ty.pointer().qualified(*qualifiers)),
            Derivation::Array { length, .. } => self.array_type(ty, length.as_ref(), span),
            Derivation::Function(_) if ty.is_array() || ty.signature().is_some() => {
                fail(span.first, "a function returns an array or a function")
            }
            Derivation::Function(parameters) => self.function_type(ty, parameters, span),
        })
    }

    fn array_type(&mut self, element: CType, length: Option<&ast::Expr>, span: Span) -> Understood<CType> {
        let is_sized = self.frame.mode.prototype || element.is_variably_modified();
        let Some(bytes) = element.size(&mut self.program.types).or(is_sized.then_some(1)) else {
            return fail(span.first, "the elements of an array have an incomplete type");
        };
        let Some(length) = length else { return Ok(element.array(Length::Unspecified)) };
        let value = match self.frame.mode.prototype {
            true => self.unevaluated(|this| this.folded(length))?,
            false => self.folded(length)?,
        };
        let fits = |count: &u64| count.checked_mul(bytes).is_some_and(|total| total <= i64::MAX as u64);
        Ok(element.array(match self.integer_of(&value) {
            _ if !value.ty.is_integer() => return fail(length.span.first, "an array's length is not an integer"),
            Some(count) => match u64::try_from(count).ok().filter(fits) {
                Some(count) => Length::Fixed(count),
                None => return fail(length.span.first, "an array's length is negative or too large"),
            },
            None if self.frame.mode.prototype => Length::Unspecified,
            None => {
                let value = self.convert(value, &CType::size_t())?;
                let variable = self.new_local(None, &value.ty, length.span)?;
                let place = self.make_place(PlaceKind::Variable(variable), CType::size_t(), length.span);
                self.emit_assign(&place, &value, length.span);
                Length::Variable(variable)
            }
        }))
    }

    fn function_type(&mut self, result: CType, parameters: &Parameters, span: Span) -> Understood<CType> {
        if !parameters.prototype {
            return Ok(CType::function(result.unqualified(), None, false));
        }
        let declare = |this: &mut Self, parameter: &TypeName| {
            let ty = this.parameter_type(parameter)?;
            if let Some(name) = parameter.declarator.name {
                this.bind(name, Binding::Parameter(ty.clone()), parameter.declarator.span.last);
            }
            Ok(ty.unqualified())
        };
        let mut types: Vec<CType> = self.in_mode(LoweringMode { prototype: true, ..self.frame.mode }, |this| {
            this.scoped(span.last, |this| parameters.list.iter().map(|parameter| declare(this, parameter)).collect())
        })?;
        if types.len() == 1 && types[0].is_void() {
            types.clear();
        }
        if types.iter().any(CType::is_void) {
            return fail(span.first, "a parameter has the type `void`");
        }
        Ok(CType::function(result.unqualified(), Some(types), parameters.variadic))
    }

    /// Arrays and functions become pointers.
    pub(super) fn parameter_type(&mut self, parameter: &TypeName) -> Understood<CType> {
        let TypeName { specifiers, declarator } = parameter;
        if let Some((Derivation::Array { qualifiers, .. }, inner)) = declarator.derivations.split_last() {
            let base = self.base_type(specifiers)?;
            let base =
                attributes(specifiers, declarator).try_fold(base, |ty, it| self.resized(ty, it, declarator.span))?;
            return Ok(self.derived(base, inner, declarator.span)?.pointer().qualified(*qualifiers));
        }
        let ty = self.type_name(parameter)?;
        Ok(match &ty.kind {
            TypeKind::Array(element, _) => TypeKind::Pointer(element.clone()).into(),
            TypeKind::Function(_) => ty.pointer(),
            _ => ty,
        })
    }

    /// The largest alignment that the attributes ask for.
    pub(super) fn requested_alignment<'t>(
        &mut self,
        attributes: impl Iterator<Item = &'t Attribute>,
    ) -> Understood<Option<u64>> {
        let mut largest = None;
        for attribute in attributes {
            let alignment = match attribute {
                Attribute::Aligned(None) => self.tokens().dialect.biggest_alignment,
                Attribute::Aligned(Some(expr)) => match self.constant_integer(expr)? {
                    0 => continue,
                    bytes @ 1..=LARGEST_ALIGNMENT if bytes.count_ones() == 1 => bytes as u64,
                    _ => return fail(expr.span.first, "this is not an alignment"),
                },
                _ => continue,
            };
            largest = largest.max(Some(alignment));
        }
        Ok(largest)
    }

    /// GNU C's `__alignof__` of a variable or member is that of its declaration, which is not kept.
    pub(super) fn alignment_value(&mut self, ty: &CType, operand: &TypeOrExpr, span: Span) -> Rvalue {
        let is_declared = |expr: &ast::Expr| {
            matches!(expr.without_parentheses().kind, ExprKind::Name(_) | ExprKind::Member { .. } | ExprKind::Deref(_))
        };
        if matches!(operand, TypeOrExpr::Expr(expr) if is_declared(expr)) && self.unit().changes_alignment() {
            return self.unmodelled("an object's alignment", &[], CType::size_t(), span);
        }
        let alignment = ty.alignment(&mut self.program.types);
        self.integer(alignment.into(), CType::size_t(), span)
    }

    /// As a `size_t`. As in GNU C, `void` and functions have the size 1.
    pub(super) fn size_value(&mut self, ty: &CType, span: Span) -> Understood<Rvalue> {
        if let Some(bytes) = ty.size(&mut self.program.types) {
            return Ok(self.integer(bytes.into(), CType::size_t(), span));
        }
        let (element, count) = match &ty.kind {
            TypeKind::Void | TypeKind::Function(_) => return Ok(self.integer(1, CType::size_t(), span)),
            TypeKind::Array(element, Length::Fixed(count)) => {
                (element, self.integer((*count).into(), CType::size_t(), span))
            }
            TypeKind::Array(element, Length::Variable(variable)) => {
                let place = self.make_place(PlaceKind::Variable(*variable), CType::size_t(), span);
                (element, self.load(&place, span))
            }
            _ => return fail(span.first, "the size of an incomplete type is needed"),
        };
        let bytes = self.size_value(element, span)?;
        self.binary(BinaryOp::Multiply, count, bytes, span)
    }
}
