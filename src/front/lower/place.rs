//! Places: loading from them, taking their address, and reaching their parts.

use super::constant::wrap;
use super::ctype::TypeKind;
use super::emit::{Lvalue, Rvalue};
use super::{CType, Lowerer};
use crate::front::flags::CompilerFamily;
use crate::front::lex::Symbol;
use crate::front::syntax::ast::{Designator, IntRank, TypeName};
use crate::front::syntax::{Understood, fail};
use crate::ir::*;

impl Lowerer<'_> {
    pub(super) fn load(&mut self, place: &Lvalue, span: Span) -> Rvalue {
        self.make(ExprKind::Load(place.place), place.ty.unqualified(), span)
    }

    pub(super) fn bit_field(&self, place: PlaceId) -> Option<BitField> {
        match self.program[place].kind {
            PlaceKind::Field { record, index, .. } => self.program.types.records[record].fields[index].bits,
            _ => None,
        }
    }

    /// The value of an lvalue: an array decays, and a narrow bit-field is an `int` whatever its declared type.
    pub(super) fn read(&mut self, place: &Lvalue, span: Span) -> Understood<Rvalue> {
        match &place.ty.kind {
            TypeKind::Array(element, _) => return Ok(self.address_as(place, CType::clone(element).pointer(), span)),
            TypeKind::Void => return Ok(self.void(span)),
            TypeKind::Record(record) if self.program.types.records[*record].bytes.is_none() => {
                return fail(span.first, "a value has an incomplete type");
            }
            _ => {}
        }
        if self.frame.mode.constant
            && let Some(expr) = self.constant_content(place.place)
        {
            return Ok(Rvalue { expr, ty: place.ty.unqualified() });
        }
        let value = self.load(place, span);
        match (self.bit_field(place.place), &place.ty.kind) {
            (Some(BitField { width: ..32, .. }), _) => self.convert(value, &CType::int()),
            (Some(BitField { width: 32, .. }), &TypeKind::Int { signed, .. }) => {
                self.convert(value, &CType::integer(IntRank::Int, signed))
            }
            (Some(BitField { width, .. }), TypeKind::Int { rank, .. })
                if width < 8 * rank.bytes() && self.unit().options.family != CompilerFamily::Clang =>
            {
                if *rank == IntRank::Int128 {
                    return fail(span.first, "bit-fields of `__int128` are not supported");
                }
                Ok(Rvalue { expr: value.expr, ty: CType { width: Some(width), ..value.ty } })
            }
            _ => Ok(value),
        }
    }

    pub(super) fn address(&mut self, place: &Lvalue, span: Span) -> Understood<Rvalue> {
        if self.bit_field(place.place).is_some() {
            return fail(span.first, "a bit-field has no address");
        }
        let pointer = place.ty.clone().pointer();
        Ok(match self.program[place.place].kind {
            PlaceKind::Deref(expr) => Rvalue { expr, ty: pointer },
            _ => self.address_as(place, pointer, span),
        })
    }

    fn address_as(&mut self, place: &Lvalue, pointer: CType, span: Span) -> Rvalue {
        match self.program.root_variable(place.place) {
            Some(variable) => self.program.variables[variable].address_taken |= !self.frame.mode.unevaluated,
            None => {
                if let Some(address) = self.displacement(place.place).and_then(|address| wrap(address, &pointer)) {
                    return self.integer(address, pointer, span);
                }
            }
        }
        let address = self.make(ExprKind::Address(place.place), pointer, span);
        match self.program.root_variable(place.place) {
            Some(variable) if self.weak_variables.contains(&variable) => self.perhaps_null(address),
            _ => address,
        }
    }

    /// What the initialiser of a `const` static variable gave to a part of it, which gcc accepts as a constant.
    fn constant_content(&self, place: PlaceId) -> Option<ExprId> {
        let variable = &self.program[self.program.root_variable(place)?];
        let Storage::Static { initializer } = &variable.storage else { return None };
        let identity =
            |place: PlaceId| Some((self.displacement(place)?, self.program[place].ty, self.bit_field(place)));
        let wanted = identity(place)
            .filter(|(.., bits)| variable.qualifiers.constant && bits.is_none() && !self.program[place].volatile)?;
        initializer.iter().rev().find_map(|&assignment| match self.program[assignment].kind {
            InstructionKind::Assign { place, value } if identity(place) == Some(wanted) => Some(value),
            _ => None,
        })
    }

    /// A place's constant offset in its variable. For a part of `*(T *)0`, as the old `offsetof` has it, its address.
    fn displacement(&self, place: PlaceId) -> Option<i128> {
        let constant = |expr: ExprId| match self.program[expr].kind {
            ExprKind::Int { value, ref name } if !name.as_ref().is_some_and(|name| name.starts_with("MPI_")) => {
                Some(value)
            }
            _ => None,
        };
        match self.program[place].kind {
            PlaceKind::Variable(_) => Some(0),
            PlaceKind::Deref(pointer) => constant(pointer),
            PlaceKind::Field { base, record, index } => {
                self.displacement(base)?.checked_add(self.program.types.records[record].fields[index].offset.into())
            }
            PlaceKind::Element { base, index, scale } => {
                self.displacement(base)?.checked_add(constant(index)? * constant(scale)?)
            }
        }
    }

    pub(super) fn deref(&mut self, pointer: &Rvalue, span: Span) -> Understood<Lvalue> {
        match pointer.ty.target() {
            Some(target) => Ok(self.make_place(PlaceKind::Deref(pointer.expr), target.clone(), span)),
            None => fail(span.first, "this is not a pointer"),
        }
    }

    pub(super) fn field(&mut self, base: &Lvalue, record: RecordId, index: usize, span: Span) -> Lvalue {
        let ty = self.member_types[record][index].clone().qualified(base.ty.qualifiers);
        self.make_place(PlaceKind::Field { base: base.place, record, index }, ty, span)
    }

    pub(super) fn named_member(&mut self, base: Lvalue, name: Symbol, span: Span) -> Understood<Lvalue> {
        let record_of = |place: &Lvalue| match place.ty.kind {
            TypeKind::Record(record) => Some(record),
            _ => None,
        };
        let path = record_of(&base).and_then(|record| self.member_path(record, name));
        let member = path.and_then(|path| {
            path.into_iter().try_fold(base, |base, index| Some(self.field(&base, record_of(&base)?, index, span)))
        });
        member.map_or_else(|| fail(span.last, format!("there is no member `{}`", self.name(name))), Ok)
    }

    /// The size of a type, as the scale of an index.
    pub(super) fn scale(&mut self, ty: &CType, span: Span) -> Understood<Rvalue> {
        let bytes = self.size_value(ty, span)?;
        self.convert(bytes, &CType::long())
    }

    pub(super) fn index(&mut self, index: Rvalue) -> Understood<Rvalue> {
        if !index.ty.is_integer() {
            return fail(self.span_of(&index).first, "an index is not an integer");
        }
        self.convert(index, &CType::long())
    }

    /// An element of an array or of a vector.
    pub(super) fn element(&mut self, base: &Lvalue, index: Rvalue, span: Span) -> Understood<Lvalue> {
        match &base.ty.kind {
            TypeKind::Array(element, _) => {
                let (index, scale) = (self.index(index)?.expr, self.scale(element, span)?.expr);
                Ok(self.make_place(PlaceKind::Element { base: base.place, index, scale }, CType::clone(element), span))
            }
            TypeKind::Vector { element, .. } => self.lane(base, element, index, span),
            _ => fail(span.first, "this is not an array"),
        }
    }

    /// A part of a vector or a complex number, which the IR reaches through a pointer.
    pub(super) fn lane(&mut self, base: &Lvalue, lane: &CType, index: Rvalue, span: Span) -> Understood<Lvalue> {
        let address = self.address(base, span)?;
        let first = self.convert(address, &lane.clone().pointer())?;
        let pointer = self.binary(BinaryOp::Add, first, index, span)?;
        self.deref(&pointer, span)
    }

    /// A place that holds a value, so that its parts can be reached.
    pub(super) fn materialize(&mut self, value: Rvalue) -> Understood<Lvalue> {
        if let ExprKind::Load(place) = self.program[value.expr].kind {
            return Ok(Lvalue { place, ty: value.ty });
        }
        let span = self.span_of(&value);
        if value.ty.is_void() {
            return fail(span.first, "a void value is used");
        }
        let temporary = self.temporary(&value.ty, span)?;
        self.emit_assign(&temporary, &value, span);
        Ok(temporary)
    }

    pub(super) fn offset_of(&mut self, name: &TypeName, path: &[Designator], span: Span) -> Understood<Rvalue> {
        let pointer = self.type_name(name)?.pointer();
        let null = self.integer(0, pointer, span);
        let mut place = self.deref(&null, span)?;
        for designator in path {
            place = match designator {
                Designator::Member(name) => self.named_member(place, *name, span)?,
                Designator::Index { first, .. } => {
                    let index = self.value(first)?;
                    self.element(&place, index, span)?
                }
            };
        }
        let address = self.address(&place, span)?;
        self.convert(address, &CType::size_t())
    }

    /// The same place, with an address that the calls about to be emitted cannot change.
    pub(super) fn protect_place(&mut self, place: PlaceId) -> Understood<PlaceId> {
        let mut copy = self.program[place].clone();
        match &mut copy.kind {
            PlaceKind::Variable(_) => return Ok(place),
            PlaceKind::Deref(pointer) => *pointer = self.protect_address(*pointer)?,
            PlaceKind::Field { base, .. } => *base = self.protect_place(*base)?,
            PlaceKind::Element { base, index, .. } => {
                (*base, *index) = (self.protect_place(*base)?, self.protect_address(*index)?);
            }
        }
        Ok(self.program.places.alloc(copy))
    }

    /// Protects a pointer or index, keeping the shape of `pointer + index` for those who analyse it.
    fn protect_address(&mut self, expr: ExprId) -> Understood<ExprId> {
        if !self.is_exposed(expr) {
            return Ok(expr);
        }
        let mut copy = self.program[expr].clone();
        if let ExprKind::Offset { pointer, index, .. } = &mut copy.kind {
            (*pointer, *index) = (self.protect_address(*pointer)?, self.protect_address(*index)?);
        } else {
            let variable = self.new_local(None, &CType::long(), copy.span)?;
            self.program.variables[variable].ty = copy.ty;
            let kept = Place { kind: PlaceKind::Variable(variable), ty: copy.ty, span: copy.span, volatile: false };
            let place = self.program.places.alloc(kept);
            self.emit(InstructionKind::Assign { place, value: expr }, copy.span);
            copy.kind = ExprKind::Load(place);
        }
        Ok(self.program.exprs.alloc(copy))
    }
}
